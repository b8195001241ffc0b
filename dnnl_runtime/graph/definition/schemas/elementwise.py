"""Ops in which each output element depends on one element of each input."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.logical_tensor import Dims
from dnnl_runtime.graph.definition.schemas.base import (
    DATA_FORMAT,
    WRAP,
    Attribute,
    Attrs,
    Schema,
    channel_axis,
    common_shape,
    flag,
    number,
    one_of,
    stated_type,
)
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType


def broadcast(what: str, a: Dims, b: Dims) -> Dims:
    """Broadcast two shapes by NumPy's rule. `what` names them in the error message."""
    rank, dims = max(len(a), len(b)), []
    for x, y in zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True):
        # `same` is tried first because, unlike `==`, it adds no guard on a symbol.
        if same(y, 1) or (not same(x, 1) and (x == y or y == 1)):
            dims.append(x)
        else:
            check(x == 1, f"{what} {a} and {b} do not broadcast")
            dims.append(y)
    return tuple(dims)


def check_broadcasts(name: str, dims: Dims, whole: Dims) -> None:
    check(
        broadcast(f"the result and {name},", whole, dims) == whole, f"{name} {dims} is larger than the result, {whole}"
    )


def check_per_channel(attrs: Attrs, src: Dims, **vectors: Dims) -> None:
    check(len(src) >= 2, f"src has dims {src}, expected batch and channels at least")
    channels = src[channel_axis(attrs, len(src))]
    for name, dims in vectors.items():
        has = f"src {src} as {attrs['data_format']} has {channels} channels"
        check(dims == (channels,), f"{name} has dims {dims}, but {has}")


def slope_dims(attrs: Attrs, src: Dims, alpha: Dims) -> Dims:
    """Return the dims of a PReLU's slopes, padded with ones to the rank of src."""
    if len(alpha) == 1 and len(src) > 1 and attrs["per_channel_broadcast"]:
        alpha += (1,) * (len(src) - 1 - channel_axis(attrs, len(src)))
    check_broadcasts("alpha", alpha, src)
    return (1,) * (len(src) - len(alpha)) + alpha


def _broadcast_shape(attrs: Attrs, dims: Dims, *others: Dims) -> Dims:
    for other in others:
        is_allowed = attrs["auto_broadcast"] == "numpy" or dims == other
        check(is_allowed, f"dims {dims} and {other} differ, and auto_broadcast is 'none'")
        dims = broadcast("dims", dims, other)
    return dims


def _prelu_shapes(attrs: Attrs, src: Dims, alpha: Dims, diff_dst: Dims | None = None) -> list[Dims]:
    slope_dims(attrs, src, alpha)
    return [common_shape(attrs, src, src if diff_dst is None else diff_dst), alpha]


def _dropout_shapes(attrs: Attrs, src: Dims, *scalars: Dims) -> list[Dims]:
    for name, dims in zip(("seed", "offset", "probability"), scalars, strict=True):
        check(all(dim == 1 for dim in dims), f"{name} has dims {dims}, expected one number")
    return [src, src]


def _bias_gradient_shape(attrs: Attrs, diff_dst: Dims) -> Dims:
    check_per_channel(attrs, diff_dst)
    return (diff_dst[channel_axis(attrs, len(diff_dst))],)


def _bias_add_shape(attrs: Attrs, src: Dims, bias: Dims) -> Dims:
    check_per_channel(attrs, src, bias=bias)
    return src


def _clamp_shape(attrs: Attrs, src: Dims) -> Dims:
    check(attrs["min"] <= attrs["max"], f"min is {attrs['min']}, above max, {attrs['max']}")
    return src


def common_type(dtypes: Sequence[DataType]) -> DataType:
    check(len(set(dtypes)) == 1, f"the inputs are {' and '.join(dtypes)}, so the output needs a dtype of its own")
    return dtypes[0]


_WITHOUT_ATTRIBUTES = (
    *("Abs", "Exp", "HardSwish", "Log", "Mish", "Reciprocal", "ReLU", "Round", "Sigmoid", "Sqrt", "Square", "Tanh"),
    *("Ceil", "Cos", "Erf", "Expm1", "Floor", "Log1p", "Sign", "Sin", "Trunc"),
)
_UNARY: dict[str, dict[str, Attribute]] = {
    **{kind: {} for kind in _WITHOUT_ATTRIBUTES},
    "Clamp": {"min": number(), "max": number()},
    "Elu": {"alpha": number()},
    "GELU": {"mode": one_of("gelu_erf", "gelu_tanh")},
    "HardSigmoid": {"alpha": number(), "beta": number()},
    "LeakyReLU": {"alpha": number()},
    "Pow": {"beta": number()},
    "SoftPlus": {"beta": number(1.0)},
    "Swish": {"alpha": number(1.0)},
}
_GRADIENTS_FROM_SRC = ("Abs", "GELU", "HardSigmoid", "HardSwish", "Mish", "SoftPlus")
_GRADIENTS_FROM_EITHER = ("Clamp", "Elu", "ReLU", "Sigmoid", "Sqrt", "Tanh")
_WRAPPING = ("Add", "Subtract", "Multiply")
_ARITHMETIC = ("Divide", "Maximum", "Minimum", "SquaredDifference", "FMod", "Mod", "Power", "TruncDivide")
_BITWISE = ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "ShiftLeft", "ShiftRight")
_COMPARISONS = ("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual")
_SOURCES = ("src_0", "src_1")
_BROADCAST = {"auto_broadcast": one_of("numpy", "none")}
_PRELU = {**DATA_FORMAT, "per_channel_broadcast": flag(True)}

SCHEMAS = {
    **{kind: Schema(attributes=attributes) for kind, attributes in _UNARY.items()},
    "Clamp": Schema(attributes=_UNARY["Clamp"], shape=_clamp_shape),
    **{f"{kind}Backward": Schema(("src", "diff_dst"), _UNARY[kind], common_shape) for kind in _GRADIENTS_FROM_SRC},
    **{
        f"{kind}Backward": Schema(("src or dst", "diff_dst"), {**_UNARY[kind], "use_dst": flag(True)}, common_shape)
        for kind in _GRADIENTS_FROM_EITHER
    },
    **dict.fromkeys(_WRAPPING, Schema(_SOURCES, _BROADCAST | WRAP, _broadcast_shape, common_type)),
    **dict.fromkeys(_ARITHMETIC + _BITWISE, Schema(_SOURCES, _BROADCAST, _broadcast_shape, common_type)),
    **dict.fromkeys(_COMPARISONS, Schema(_SOURCES, _BROADCAST, _broadcast_shape, lambda dtypes: DataType.boolean)),
    "Select": Schema(("cond", *_SOURCES), _BROADCAST, _broadcast_shape, lambda dtypes: common_type(dtypes[1:])),
    "BiasAdd": Schema(("src", "bias"), DATA_FORMAT, _bias_add_shape),
    "BiasAddBackward": Schema(("diff_dst",), DATA_FORMAT, _bias_gradient_shape),
    "PReLU": Schema(("src", "alpha"), _PRELU, _prelu_shapes),
    "PReLUBackward": Schema(
        ("src", "alpha", "diff_dst"), _PRELU, _prelu_shapes, outputs=(2,), further_dtype=lambda dtypes: dtypes[1]
    ),
    "Dropout": Schema(
        ("src", "seed", "offset", "probability"),
        shape=_dropout_shapes,
        outputs=(1, 2),
        further_dtype=lambda dtypes: DataType.u8,
    ),
    "BitCast": Schema(dtype=stated_type),
    "Reorder": Schema(),
    "TypeCast": Schema(attributes=WRAP, dtype=stated_type),
}
