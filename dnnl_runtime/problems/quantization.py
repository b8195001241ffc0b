"""Descriptions of scales and zero points. A quantized value means real = scale * (stored - zero point)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.layout import RUNTIME_DIM, DataType, DataTypeLike, MemoryDesc, integer, integers

QUANTIZATION_MODES = ("static", "dynamic_mx", "dynamic_fp")
DYNAMIC_SCALE_TYPES = {"dynamic_mx": DataType.e8m0, "dynamic_fp": DataType.f8_e4m3}
_DYNAMIC_GROUPS = {"dynamic_mx": 32, "dynamic_fp": 16}


@dataclass(frozen=True, init=False)
class Quant:
    """The shape and type of a tensor's scales or zero points. Their values are passed at execution.

    Bit d of `mask` is set if they vary along axis d. `groups` gives, for the last axes, how many consecutive elements
    share a value. For example, on [k, n] weights, `Quant(mask=2)` is one value per column, and `Quant(mask=3,
    groups=(32, 1))` is one per 32 rows of each column. With a dynamic `mode`, the primitive computes the scales of its
    dst, and they are an output.

    The values are row-major unless `tag` names another layout. With "any" the implementation chooses, and
    `pd.desc("scales[weights]")` returns its choice.
    """

    mask: int
    groups: tuple[int, ...]
    dtype: DataType | None
    mode: str
    tag: str | None = field(default=None, repr=False)  # Not in the repr, which is the key in tuning registries.

    def __init__(
        self,
        mask: int = 0,
        groups: Sequence[int] = (),
        dtype: DataTypeLike | None = None,
        mode: str = "static",
        *,
        tag: str | None = None,
    ) -> None:
        mask, groups, mode = integer("mask", mask), integers("groups", groups), choose("mode", mode, QUANTIZATION_MODES)
        check(mask >= 0, f"mask is {mask}, expected 0 or more")
        check(all(size > 0 for size in groups), f"groups are {groups}, expected sizes of 1 or more")
        dtype = DYNAMIC_SCALE_TYPES.get(mode) if dtype is None else DataType.of(dtype)
        if mode != "static":
            check(dtype == DYNAMIC_SCALE_TYPES[mode], f"{mode} scales are {DYNAMIC_SCALE_TYPES[mode]}, not {dtype}")
            groups = groups or (1, _DYNAMIC_GROUPS[mode])
        check(isinstance(tag, str | None), f"tag is {tag!r}, expected a string such as 'any'")
        vars(self).update(mask=mask, groups=groups, dtype=dtype, mode=mode, tag=tag)

    @property
    def is_dynamic(self) -> bool:
        return self.mode != "static"

    def typed(self, default: DataType) -> Quant:
        return self if self.dtype else replace(self, dtype=default)

    def blocks(self, rank: int) -> tuple[int, ...]:
        """Return for each axis how many consecutive elements share a value, or 0 if the whole axis does."""
        sizes = (1,) * (rank - len(self.groups)) + self.groups
        return tuple(size if self.mask >> axis & 1 else 0 for axis, size in enumerate(sizes))

    def desc(self, what: str, tensor: MemoryDesc) -> MemoryDesc:
        """Return the descriptor of the values for `tensor`, with the same rank. `what` names them in errors."""
        rank, whose = tensor.ndims, f"{what}, for dims {tensor.dims},"
        check(self.mask < 1 << rank, f"{whose} have the mask {self.mask}, which names an axis past the last")
        check(len(self.groups) <= rank, f"{whose} have more groups than axes: {self.groups}")
        for axis, size in enumerate(self.groups, start=rank - len(self.groups)):
            extent = tensor.dims[axis]
            check(size == 1 or self.mask >> axis & 1, f"{whose} have groups along axis {axis}, which the mask lacks")
            check(extent == RUNTIME_DIM or not extent % size, f"{whose} have groups of {size}, which do not divide it")
        dims = [
            1 if not size else extent if extent == RUNTIME_DIM else extent // size
            for extent, size in zip(tensor.dims, self.blocks(rank), strict=True)
        ]
        assert self.dtype is not None
        try:
            return MemoryDesc(dims, self.dtype, self.tag)
        except InvalidArguments as error:
            raise InvalidArguments(f"{whose} would have dims {tuple(dims)}: {error}") from None


def scales_argument(tensor: str) -> str:
    return f"scales[{tensor}]"


def zero_points_argument(tensor: str) -> str:
    return f"zero_points[{tensor}]"
