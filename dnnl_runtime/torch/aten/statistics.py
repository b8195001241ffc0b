"""Norms, softmax and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from dnnl_runtime.graph.layouts import Dims
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.builder import Builder, Tensor, type_of
from dnnl_runtime.torch.aten.numbers import cast, combine, counting, demand_within
from dnnl_runtime.torch.aten.structure import swap_axes
from dnnl_runtime.torch.aten.table import converts, require

Axes: TypeAlias = Sequence[int] | int | None

_SAFE_TERM = 1 << 31  # Fewer than 2 ** 32 terms of this size cannot overflow s64.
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


@converts("_softmax")
def _softmax(b: Builder, x: Tensor, axis: int, *_: Any) -> Tensor:
    return b.op("SoftMax", cast(b, x, b.dtype), axis=axis)


@converts("_safe_softmax")
def _safe_softmax(b: Builder, x: Tensor, axis: int, *_: Any) -> Tensor:
    return b.op("SoftMax", cast(b, x, b.dtype), axis=axis, mode="inf_as_zero")


@converts("_log_softmax")
def _log_softmax(b: Builder, x: Tensor, axis: int, *_: Any) -> Tensor:
    return b.op("LogSoftmax", cast(b, x, b.dtype), axis=axis)


@converts("sum.dim_IntList")
def _sum(b: Builder, x: Tensor, axes: Axes, *_: Any) -> Tensor:
    if b.dtype.is_float:
        return _reduce("ReduceSum", b, x, axes)
    require(b.dtype == DataType.s64 and math.prod(x.shape) < 2 * _SAFE_TERM, f"it sums in {b.dtype}, which may wrap")
    x = cast(b, x, b.dtype)
    demand_within(b, x, -_SAFE_TERM, _SAFE_TERM)
    return _reduce("ReduceSum", b, x, axes)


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


@converts("mean.default")
def _mean_of_all(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return _reduce("ReduceMean", b, x)


@converts("var_mean.correction")
def _variance_and_mean(b: Builder, x: Tensor, axes: Axes, correction: float | None, *_: Any) -> list[Tensor]:
    x, axes = cast(b, x, DataType.f32), _listed(x, axes)
    freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    require(freedom > 0, "it has no degree of freedom")
    mean = b.op("ReduceMean", x, axes=axes, keep_dims=True)
    squares = b.op("ReduceSum", b.op("Square", b.op("Subtract", x, mean)), axes=axes, keep_dims=True)
    variance = combine(b, "Divide", squares, freedom, DataType.f32)
    return [cast(b, b.reshape(each, b.dims), b.dtype) for each in (variance, mean)]


@converts("var.correction")
def _variance(b: Builder, *args: Any) -> Tensor:
    return _variance_and_mean(b, *args)[0]


@converts("std.correction")
def _deviation(b: Builder, *args: Any) -> Tensor:
    require(b.dtype != DataType.f16, "its variance may overflow f16")
    return b.op("Sqrt", _variance(b, *args))


@converts("linalg_vector_norm")
def _norm(b: Builder, x: Tensor, order: float, axes: Axes, *_: Any) -> Tensor:
    require(order in (1, 2), f"its order is {order}")
    return _reduce("ReduceL1" if order == 1 else "ReduceL2", b, x, axes)


def _reduce(kind: str, b: Builder, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    return b.op(kind, cast(b, x, b.dtype), axes=_listed(x, axes), keep_dims=len(b.dims) == len(x.shape))


def _test(kind: str, b: Builder, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    require(b.dtype == DataType.boolean and axes != [], f"it tests {type_of(x)} elements, or along no axis")
    return _reduce(kind, b, x, axes)


def _extreme(kind: str, b: Builder, x: Tensor, axis: int, *_: Any) -> list[Tensor]:
    """The values without their indices."""
    return [_reduce(kind, b, x, axis)]


def _listed(x: Tensor, axes: Axes) -> Dims:
    require(x.shape, "it reduces a scalar")
    return (axes,) if isinstance(axes, int) else tuple(axes or range(len(x.shape)))


def _affine(b: Builder, gamma: Tensor | None, beta: Tensor | None, dims: Dims) -> list[Tensor]:
    pairs = (gamma, 1), (beta, 0)
    return [cast(b, each, DataType.f32) if each else b.constant(neutral, DataType.f32, dims) for each, neutral in pairs]


converts("mean.dim")(partial(_reduce, "ReduceMean"))
for name, test, kind in (("max", "any", "ReduceMax"), ("min", "all", "ReduceMin")):
    converts(f"a{name}", f"{name}.default")(partial(_reduce, kind))
    converts(f"{name}.dim")(partial(_extreme, kind))
    converts(test)(partial(_test, kind))
