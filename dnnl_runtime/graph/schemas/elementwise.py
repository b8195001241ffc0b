"""Ops in which each output element depends on one element of each input."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.logical_tensor import Dims
from dnnl_runtime.graph.schemas.base import DATA_FORMAT, Attrs, Schema, channel_axis, number, one_of
from dnnl_runtime.layout import DataType


def broadcast(what: str, a: Dims, b: Dims) -> Dims:
    """NumPy's rule."""
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))
    check(all(x == y or 1 in (x, y) for x, y in pairs), f"{what} {a} and {b} do not broadcast")
    return tuple(y if x == 1 else x for x, y in pairs)


def check_per_channel(attrs: Attrs, src: Dims, **vectors: Dims) -> None:
    check(len(src) >= 2, f"src has dims {src}, expected batch and channels at least")
    channels = src[channel_axis(attrs, len(src))]
    for name, dims in vectors.items():
        has = f"src {src} as {attrs['data_format']} has {channels} channels"
        check(dims == (channels,), f"{name} has dims {dims}, but {has}")


def _binary_shape(attrs: Attrs, a: Dims, b: Dims) -> Dims:
    check(a == b or attrs["auto_broadcast"] == "numpy", f"dims {a} and {b} differ, and auto_broadcast is 'none'")
    return broadcast("dims", a, b)


def _bias_add_shape(attrs: Attrs, src: Dims, bias: Dims) -> Dims:
    check_per_channel(attrs, src, bias=bias)
    return src


def _clamp_shape(attrs: Attrs, src: Dims) -> Dims:
    check(attrs["min"] <= attrs["max"], f"min is {attrs['min']}, above max, {attrs['max']}")
    return src


def _common_type(dtypes: Sequence[DataType]) -> DataType:
    check(len(set(dtypes)) == 1, f"the inputs are {' and '.join(dtypes)}, so the output needs a dtype of its own")
    return dtypes[0]


def _stated_type(dtypes: Sequence[DataType]) -> DataType:
    raise InvalidArguments("the output needs the dtype to convert to")


_UNARY = ("Abs", "Exp", "HardSwish", "Log", "Mish", "Reciprocal", "ReLU", "Round", "Sigmoid", "Sqrt", "Square", "Tanh")
_ARITHMETIC = ("Add", "Subtract", "Multiply", "Divide", "Maximum", "Minimum", "SquaredDifference")
_SOURCES = ("src_0", "src_1")
_BROADCAST = {"auto_broadcast": one_of("numpy", "none")}

SCHEMAS = {
    **dict.fromkeys(_UNARY, Schema()),
    "Clamp": Schema(attributes={"min": number(), "max": number()}, shape=_clamp_shape),
    "Elu": Schema(attributes={"alpha": number()}),
    "GELU": Schema(attributes={"mode": one_of("gelu_erf", "gelu_tanh")}),
    "HardSigmoid": Schema(attributes={"alpha": number(), "beta": number()}),
    "LeakyReLU": Schema(attributes={"alpha": number()}),
    "Pow": Schema(attributes={"beta": number()}),
    "SoftPlus": Schema(attributes={"beta": number(1.0)}),
    **dict.fromkeys(_ARITHMETIC, Schema(_SOURCES, _BROADCAST, _binary_shape, _common_type)),
    "GreaterEqual": Schema(_SOURCES, _BROADCAST, _binary_shape, lambda dtypes: DataType.boolean),
    "BiasAdd": Schema(("src", "bias"), DATA_FORMAT, _bias_add_shape),
    "Reorder": Schema(),
    "TypeCast": Schema(dtype=_stated_type),
}
