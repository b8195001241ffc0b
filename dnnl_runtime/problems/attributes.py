"""Primitive attributes: post-ops, quantization, dropout and math modes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.post_ops import PostOp, SumOp, operands_of, with_operands
from dnnl_runtime.problems.quantization import Quant

MAX_POST_OPS = 32
ACCUMULATION_MODES = ("strict", "relaxed", "any", "f32", "f16", "s32")
ROUNDING_MODES = ("environment", "stochastic")
SCRATCHPAD_MODES = ("library", "user")

_QUANTS = ("scales", "zero_points", "precomputed_reductions")

DROPOUT_PROBABILITY, DROPOUT_SEED = "dropout[probability]", "dropout[seed]"
DROPOUT_OFFSET, DROPOUT_MASK = "dropout[offset]", "dropout[mask]"
ROUNDING_SEED = "rounding_seed"


@dataclass(frozen=True, kw_only=True)
class Dropout:
    """The dropout attribute, which zeroes results at random and scales up the rest.

    The fields choose the optional arguments of an execution. The probability and the seed are always required.
    """

    mask: bool = False
    """Whether there is a u8 output, with the layout of dst, that holds 1 where the result was kept."""
    offset: bool = False
    """Whether there is an offset input, which selects another random sequence for the same seed."""


@dataclass(frozen=True, kw_only=True)
class Attributes:
    post_ops: tuple[PostOp, ...] = ()
    scales: tuple[tuple[str, Quant], ...] = ()
    """Pairs of a tensor's name and its `Quant`, as are the next two fields."""
    zero_points: tuple[tuple[str, Quant], ...] = ()
    precomputed_reductions: tuple[tuple[str, Quant], ...] = ()
    """Sums over groups of src that the caller supplies. An implementation may use them or compute its own."""
    dropout: Dropout | None = None
    rounding: str = "environment"
    fpmath: str = "strict"
    """The narrower type in which an implementation may compute on f32 data. It never has to."""
    accumulation: str = "strict"
    """Whether an implementation may accumulate in a narrower type. It never has to."""
    deterministic: bool = False
    scratchpad: str = "library"
    wrap: bool = field(default=False, repr=False)  # Not in the repr, which is the key in tuning registries.
    """Whether an integer result wraps around on overflow, instead of saturating."""

    quantize_src: int = field(default=0, repr=False)
    """If not 0, an implementation may quantize a float src to 8 bits, in blocks of up to this size along k."""

    def __post_init__(self) -> None:
        count = len(self.post_ops)
        check(count <= MAX_POST_OPS, f"there are {count} post-ops, the limit is {MAX_POST_OPS}")
        check(self.quantize_src >= 0, f"quantize_src is {self.quantize_src}, expected the size of a block, or 0")
        for position, op in enumerate(self.post_ops):
            check(isinstance(op, PostOp), f"post_ops[{position}] is {op!r}, expected a result of dnnl.post.*")

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        """The tensors that the post-ops read, by argument name."""
        return {name: desc for i, op in enumerate(self.post_ops) for name, desc in operands_of(op, i).items()}

    @property
    def reads_dst(self) -> bool:
        return any(isinstance(op, SumOp) and op.scale for op in self.post_ops)

    @property
    def changes_values(self) -> bool:
        """Whether the result differs from that of the bare operation."""
        return bool(self.post_ops or self.scales or self.zero_points or self.dropout or self.rounding == "stochastic")

    def scale(self, tensor: str) -> Quant | None:
        return dict(self.scales).get(tensor)

    def zero_point(self, tensor: str) -> Quant | None:
        return dict(self.zero_points).get(tensor)

    def modes(self) -> Attributes:
        """Return only the attributes that control the arithmetic: fpmath, accumulation and deterministic."""
        return Attributes(fpmath=self.fpmath, accumulation=self.accumulation, deterministic=self.deterministic)

    @property
    def tags(self) -> dict[str, str]:
        """The layout tags of the scales, zero points and precomputed reductions that have one, by argument name."""
        quants = ((f"{key}[{name}]", quant) for key in _QUANTS for name, quant in getattr(self, key))
        return {name: quant.tag for name, quant in quants if quant.tag}

    def with_tags(self, layouts: Mapping[str, object]) -> Attributes:
        """Resolve each "any" in `tags` to the layout that `layouts` gives for that argument, or else to row-major."""

        def placed(argument: str, quant: Quant) -> Quant:
            tag = str(layouts[argument]) if argument in layouts else None
            return replace(quant, tag=tag) if quant.tag == "any" else quant

        if "any" not in self.tags.values():
            return self
        changes: dict[str, Any] = {
            key: tuple((name, placed(f"{key}[{name}]", quant)) for name, quant in getattr(self, key)) for key in _QUANTS
        }
        return replace(self, **changes)

    def with_operands(self, descs: Mapping[str, MemoryDesc]) -> Attributes:
        return replace(self, post_ops=tuple(with_operands(op, i, descs) for i, op in enumerate(self.post_ops)))

    def map_operands(self, function: Callable[[MemoryDesc], MemoryDesc]) -> Attributes:
        return self.with_operands({name: function(desc) for name, desc in self.operands.items()})
