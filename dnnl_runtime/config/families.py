"""What each `op` of a [[problem]] means: its descriptor function, its shape, and the keys of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from dnnl_runtime import api
from dnnl_runtime.config import notation
from dnnl_runtime.config.notation import DEFAULT_MB, SIZE_KEYS, WINDOW_KEYS, Dims, Sizes, parse_dims, window_keywords
from dnnl_runtime.config.values import Value
from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import BINARY_ALGORITHMS, ELTWISE_ALGORITHMS, Matmul
from dnnl_runtime.problems.base import FORWARD_PROP_KINDS
from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS
from dnnl_runtime.problems.pooling import POOLING_ALGORITHMS
from dnnl_runtime.problems.shapes import broadcast
from dnnl_runtime.problems.softmax import SOFTMAX_ALGORITHMS

Reader: TypeAlias = Callable[[Value], object]


@dataclass(frozen=True)
class Geometry:
    """What a shape says: the dims of the family's tensors, in their order, and keywords for its function."""

    dims: tuple[Dims, ...]
    keywords: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Family:
    function: Callable[..., api.PrimitiveDesc]
    geometry: Callable[[str], Geometry]
    with_batch: Callable[[str, int], str]
    tensors: tuple[str, ...] = ("src", "dst")
    options: Mapping[str, Reader] = field(default_factory=dict)
    """Keys that go to the function as keywords of the same name."""
    required: tuple[str, ...] = ()
    channel_axis: int = 1

    @property
    def has_weights(self) -> bool:
        return "weights" in self.tensors

    def default_tag(self, tensor: str) -> str:
        """The implementation chooses wherever the primitive lets it."""
        is_free = self.has_weights or (tensor == "dst" and self.function is not api.reorder)
        return "any" if is_free else "abx"


def one_of(options: Collection[str]) -> Reader:
    return partial(Value.choice, options=options)


def read_axis(value: Value) -> int:
    return value.integer(-12, 11)


def _convolution(text: str) -> Geometry:
    sizes = Sizes(text, ("g", "mb", "ic", "oc", *WINDOW_KEYS), "mb1ic64ih56oc64kh3ph1")
    mb, groups, ic, oc = sizes.count("mb", DEFAULT_MB), sizes.count("g", 1), sizes.count("ic"), sizes.count("oc")
    check(groups and not ic % groups and not oc % groups, f"g is {groups}, which must divide ic {ic} and oc {oc}")
    axes = sizes.window()
    channels = (groups, oc // groups, ic // groups) if "g" in sizes else (oc, ic)
    src = (mb, ic, *(axis.input for axis in axes))
    weights = (*channels, *(axis.kernel for axis in axes))
    return Geometry((src, weights, (mb, oc, *(axis.output for axis in axes))), window_keywords(axes))


def _pooling(text: str) -> Geometry:
    sizes = Sizes(text, ("mb", "ic", *WINDOW_KEYS), "mb1ic64ih112kh3sh2ph1")
    planes, axes = (sizes.count("mb", DEFAULT_MB), sizes.count("ic")), sizes.window()
    src, dst = (*planes, *(axis.input for axis in axes)), (*planes, *(axis.output for axis in axes))
    return Geometry((src, dst), {"kernel": [axis.kernel for axis in axes], **window_keywords(axes)})


def _inner_product(text: str) -> Geometry:
    sizes = Sizes(text, ("mb", "ic", "oc", *SIZE_KEYS), "mb1ic2048oc1000")
    mb, oc, features = sizes.count("mb", DEFAULT_MB), sizes.count("oc"), (sizes.count("ic"), *sizes.spatial())
    return Geometry(((mb, *features), (oc, *features), (mb, oc)))


def _batch_normalization(text: str) -> Geometry:
    sizes = Sizes(text, ("mb", "ic", "eps", *SIZE_KEYS), "mb1ic64ih56")
    dims = (sizes.count("mb", DEFAULT_MB), sizes.count("ic"), *sizes.spatial())
    return Geometry((dims, dims), {"epsilon": sizes.number("eps", 1 / 16)})


def _matmul(text: str) -> Geometry:
    src, weights, *given = parse_dims(text, (2, 3), "128x768:768x3072")
    dst = Matmul.dst_dims(MemoryDesc(src), MemoryDesc(weights))
    check(given in ([], [dst]), f"the product has dims {dst}, not those after the second colon")
    return Geometry((src, weights, dst))


def _binary(text: str) -> Geometry:
    src0, src1 = parse_dims(text, (2,), "2x64x56x56:1x64x1x1")
    return Geometry((src0, src1, broadcast("the dims", src0, src1)))


def _one_tensor(text: str) -> Geometry:
    return Geometry(tuple(parse_dims(text, (1,), "2x64x56x56") * 2))


_PRODUCT = ("src", "weights", "dst")
_FORWARD = {"prop_kind": one_of(FORWARD_PROP_KINDS)}
_NORMALIZATION_FLAGS = ("use_global_stats", "use_scale", "use_shift", "fuse_norm_relu", "fuse_norm_add_relu")
_with_leading = partial(notation.with_leading, min_rank=2)

FAMILIES = {
    "batch_normalization": Family(
        api.batch_normalization_forward,
        _batch_normalization,
        notation.with_batch,
        options=dict.fromkeys(_NORMALIZATION_FLAGS, Value.boolean) | _FORWARD,
    ),
    "binary": Family(
        api.binary,
        _binary,
        _with_leading,
        ("src0", "src1", "dst"),
        options={"algorithm": one_of(BINARY_ALGORITHMS)},
        required=("algorithm",),
    ),
    "convolution": Family(
        api.convolution_forward,
        _convolution,
        notation.with_batch,
        _PRODUCT,
        options={"algorithm": one_of(CONVOLUTION_ALGORITHMS), **_FORWARD},
    ),
    "eltwise": Family(
        api.eltwise_forward,
        _one_tensor,
        _with_leading,
        options={"algorithm": one_of(ELTWISE_ALGORITHMS), "alpha": Value.number, "beta": Value.number, **_FORWARD},
        required=("algorithm",),
    ),
    "inner_product": Family(api.inner_product_forward, _inner_product, notation.with_batch, _PRODUCT, _FORWARD),
    "matmul": Family(api.matmul, _matmul, partial(notation.with_leading, min_rank=3), _PRODUCT, channel_axis=-1),
    "pooling": Family(
        api.pooling_forward,
        _pooling,
        notation.with_batch,
        options={"algorithm": one_of(POOLING_ALGORITHMS), **_FORWARD},
    ),
    "reorder": Family(api.reorder, _one_tensor, _with_leading),
    "softmax": Family(
        partial(api.softmax_forward, axis=-1),
        _one_tensor,
        _with_leading,
        options={"algorithm": one_of(SOFTMAX_ALGORITHMS), "axis": read_axis, "inf_as_zero": Value.boolean, **_FORWARD},
    ),
}
_BENCHDNN_DRIVERS = {"bnorm": "batch_normalization", "conv": "convolution", "ip": "inner_product", "pool": "pooling"}


def family_name(op: Value) -> str:
    """The key in `FAMILIES` that a user means, by its own name or by that of benchdnn's driver."""
    return _BENCHDNN_DRIVERS.get(str(op.raw).strip().lower()) or op.choice(FAMILIES)
