"""Norms, softmax and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.builder import Builder, Tensor, type_of
from dnnl_runtime.torch.aten.numbers import cast, counting, widened
from dnnl_runtime.torch.aten.structure import swap_axes
from dnnl_runtime.torch.aten.table import converts, require

Axes: TypeAlias = Sequence[int] | int | None

_LONGEST_RUNNING_COUNT = 8192


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    b: Builder,
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _: float,
    epsilon: float,
) -> list[Tensor]:
    vectors = *_affine(b, gamma, beta, mean.shape), cast(b, mean, DataType.f32), cast(b, variance, DataType.f32)
    return [b.op("BatchNormInference", x, *vectors, epsilon=epsilon, data_format="NCX")]


@converts("_native_batch_norm_legit.no_stats")
def _batch_norm_of_batch(
    b: Builder, x: Tensor, gamma: Tensor | None, beta: Tensor | None, is_training: bool, _: float, epsilon: float
) -> list[Tensor]:
    """Instance norm arrives as this, with its batch among the channels."""
    require(is_training and x.shape[0] == 1, "it normalizes over a batch")
    return _group_norm(b, x, gamma, beta, 1, x.shape[1], 0, x.shape[1], epsilon)


@converts("native_layer_norm")
def layer_norm(
    b: Builder, x: Tensor, dims: Sequence[int], gamma: Tensor | None, beta: Tensor | None, epsilon: float
) -> list[Tensor]:
    affine = _affine(b, gamma, beta, tuple(dims)) if gamma or beta else ()
    axis = -len(dims)
    return [
        b.op("LayerNorm", x, *affine, epsilon=epsilon, begin_norm_axis=axis, use_affine=bool(affine), keep_stats=False)
    ]


@converts("native_group_norm")
def _group_norm(
    b: Builder,
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    epsilon: float,
) -> list[Tensor]:
    affine = _affine(b, gamma, beta, (channels,)) if gamma or beta else ()
    return [
        b.op(
            "GroupNorm",
            x,
            *affine,
            groups=groups,
            epsilon=epsilon,
            use_affine=bool(affine),
            keep_stats=False,
            data_format="NCX",
        )
    ]


def _softmax(kind: str, b: Builder, x: Tensor, axis: int, *_: Any, **attrs: Any) -> Tensor:
    return b.reshape(b.op(kind, _with_an_axis(b, cast(b, x, b.dtype)), axis=axis, **attrs), b.dims)


@converts("sum.dim_IntList")
def _sum(b: Builder, x: Tensor, axes: Axes, *_: Any) -> Tensor:
    x = cast(b, x, b.dtype)
    if b.dtype.is_float or b.dtype == DataType.boolean:
        return _reduce("ReduceSum" if b.dtype.is_float else "ReduceMax", b, x, axes)
    return _reduce("ReduceSum", b, x, axes, wrap=True)


@converts("sum.default")
def _sum_all(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return _sum(b, x, None)


@converts("cumsum.default")
def _running_count(b: Builder, x: Tensor, axis: int, *_: Any) -> Tensor:
    """Language models count flags to find positions. A product with a triangle of ones is exact, but quadratic."""
    require(x.dtype == DataType.boolean and x.shape, "it runs here only on booleans")
    length = x.shape[axis]
    require(length <= _LONGEST_RUNNING_COUNT, f"it runs here only on up to {_LONGEST_RUNNING_COUNT} elements")
    places = counting(b, length)
    triangle = b.op("LessEqual", b.reshape(places, (length, 1)), places)
    counts = b.op("MatMul", swap_axes(b, cast(b, x, DataType.f32), axis, -1), cast(b, triangle, DataType.f32))
    whole = b.bounded(b.op("TypeCast", swap_axes(b, counts, axis, -1), dtype=DataType.s64), (0, length))
    return cast(b, whole, b.dtype)


@converts("mean.dim")
def _mean(b: Builder, x: Tensor, axes: Axes, *_: Any) -> Tensor:
    """Unlike a sum, it does not round the elements to a 16-bit `dtype` first."""
    return _reduce("ReduceMean", b, widened(b, x), axes)


@converts("mean.default")
def _mean_of_all(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return _mean(b, x, None)


@converts("var_mean.correction")
def _variance_and_mean(b: Builder, x: Tensor, axes: Axes, correction: float | None, *_: Any) -> list[Tensor]:
    mean, axes, freedom = _moments(b, x, axes, correction)
    squares = b.op("SquaredDifference", x, mean, dtype=DataType.f64)
    if correction == 0:
        variance = b.op("ReduceMean", squares, axes=axes, dtype=b.dtype)
    else:
        variance = b.op("Divide", b.op("ReduceSum", squares, axes=axes), freedom, dtype=b.dtype)
    return [b.reshape(each, b.dims) for each in (variance, cast(b, mean, b.dtype))]


@converts("var.correction")
def _variance(b: Builder, *args: Any) -> Tensor:
    return _variance_and_mean(b, *args)[0]


@converts("std.correction")
def _deviation(b: Builder, x: Tensor, axes: Axes, correction: float | None, *_: Any) -> Tensor:
    mean, axes, freedom = _moments(b, x, axes, correction)
    length = b.op("ReduceL2", b.op("Subtract", x, mean, dtype=DataType.f64), axes=axes)
    return b.reshape(b.op("Divide", length, b.op("Sqrt", freedom), dtype=b.dtype), b.dims)


def _moments(b: Builder, x: Tensor, axes: Axes, correction: float | None) -> tuple[Tensor, Dims, Tensor]:
    """The mean, its axes and the degrees of freedom, for a variance that is worked out in f64 as PyTorch's is.

    In f32 the squares could overflow or vanish, and the rounding of the mean would pass for a spread.
    """
    require(type_of(x).is_float, f"it takes the variance of {x.dtype} numbers")
    x = _with_an_axis(b, x)
    axes = _listed(x, axes)
    freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    require(freedom > 0, "it has no degree of freedom")
    mean = b.op("ReduceMean", x, axes=axes, keep_dims=True, dtype=DataType.f64)
    return mean, axes, cast(b, freedom, DataType.f64)


@converts("linalg_vector_norm")
def _norm(b: Builder, x: Tensor, order: float, axes: Axes, *_: Any) -> Tensor:
    require(order in (1, 2), f"its order is {order}")
    return _reduce("ReduceL1" if order == 1 else "ReduceL2", b, cast(b, x, b.dtype), axes)


def _reduce(kind: str, b: Builder, x: Tensor, axes: Axes = None, *_: Any, **attrs: Any) -> Tensor:
    x = _with_an_axis(b, x)
    keeps_dims = len(b.dims) == len(x.shape)
    return b.op(kind, x, axes=_listed(x, axes), keep_dims=keeps_dims, dtype=b.dtype, **attrs)


def _test(kind: str, b: Builder, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    require(b.dtype == DataType.boolean and axes != [], f"it tests {type_of(x)} elements, or along no axis")
    return _reduce(kind, b, cast(b, x, b.dtype), axes)


def _extreme(kind: str, b: Builder, x: Tensor, axis: int, *_: Any) -> list[Tensor]:
    """The values without their indices."""
    return [_reduce(kind, b, x, axis)]


def _with_an_axis(b: Builder, x: Tensor) -> Tensor:
    """PyTorch lets 0 and -1 name an axis of a scalar."""
    return b.reshape(x, x.shape or (1,))


def _listed(x: Tensor, axes: Axes) -> Dims:
    return (axes,) if isinstance(axes, int) else tuple(axes or range(len(x.shape)))


def _affine(b: Builder, gamma: Tensor | None, beta: Tensor | None, dims: Dims) -> list[Tensor]:
    pairs = (gamma, 1), (beta, 0)
    return [cast(b, each, DataType.f32) if each else b.constant(neutral, DataType.f32, dims) for each, neutral in pairs]


converts("_softmax")(partial(_softmax, "SoftMax"))
converts("_safe_softmax")(partial(_softmax, "SoftMax", mode="inf_as_zero"))
converts("_log_softmax")(partial(_softmax, "LogSoftmax"))
for name, test, kind in (("max", "any", "ReduceMax"), ("min", "all", "ReduceMin")):
    converts(f"a{name}", f"{name}.default")(partial(_reduce, kind))
    converts(f"{name}.dim")(partial(_extreme, kind))
    converts(test)(partial(_test, kind))
