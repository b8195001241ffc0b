"""Norms, softmax and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from dnnl_runtime.graph.building.layers import batch_norm, group_norm, layer_norm
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.live_weights import norm_in_small_ops
from dnnl_runtime.torch.aten.numbers import as_float, cast
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

Axes: TypeAlias = Sequence[int] | int | None


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(call: AtenCall, x: Traced, gamma: Traced | None, beta: Traced | None, *rest: Any) -> list[Traced]:
    mean, variance, _, epsilon = rest
    result = batch_norm(x, gamma, beta, mean, variance, epsilon=epsilon)
    return [result if call.options.frozen else norm_in_small_ops(result)]


@converts("_native_batch_norm_legit.no_stats")
def _instance_norm(call: AtenCall, x: Traced, gamma: Traced | None, beta: Traced | None, *rest: Any) -> list[Traced]:
    """It arrives as a batch norm, with its batch among the channels."""
    is_training, _, epsilon = rest
    require(is_training and x.shape[0] == 1, "it normalizes over a batch")
    return [group_norm(x, x.shape[1], gamma, beta, epsilon)]


@converts("native_layer_norm")
def _layer_norm(call: AtenCall, x: Traced, dims: Dims, *rest: Any) -> list[Traced]:
    gamma, beta, epsilon = rest
    return [layer_norm(x, -len(dims), gamma, beta, epsilon)]


@converts("native_group_norm")
def _group_norm(call: AtenCall, x: Traced, gamma: Traced | None, beta: Traced | None, *rest: Any) -> list[Traced]:
    *_, groups, epsilon = rest
    return [group_norm(x, groups, gamma, beta, epsilon)]


def _softmax(kind: str, call: AtenCall, x: Traced, axis: int, *_: Any, **attrs: Any) -> Traced:
    return op(kind, _with_an_axis(cast(x, call.dtype)), axis=axis, **attrs).reshape(call.dims)


@converts("sum.dim_IntList")
def _sum(call: AtenCall, x: Traced, axes: Axes, *_: Any) -> Traced:
    return _reduce("ReduceMax" if call.dtype == "boolean" else "ReduceSum", call, cast(x, call.dtype), axes)


@converts("cumsum.default")
def _running_sum(call: AtenCall, x: Traced, axis: int, *_: Any) -> Traced:
    """PyTorch adds floats in a wider type than the graph does."""
    is_whole = not x.dtype.is_float and not call.dtype.is_float and call.dtype != "boolean"
    require(is_whole or x.dtype == "boolean", "it runs here only on integers and booleans")
    return cast(op("CumSum", _with_an_axis(x.to(DataType.s64)), axis=axis), call.dtype).reshape(x.shape)


@converts("mean.dim")
def _mean(call: AtenCall, x: Traced, axes: Axes, *_: Any) -> Traced:
    """Unlike a sum, it does not round the elements to a 16-bit `dtype` first."""
    return _reduce("ReduceMean", call, as_float(x), axes)


@converts("var_mean.correction")
def _variance_and_mean(call: AtenCall, x: Traced, axes: Axes, correction: float | None, *_: Any) -> list[Traced]:
    mean, axes, freedom = _moments(x, axes, correction)
    squares = op("SquaredDifference", x, mean, dtype=DataType.f64)
    if correction == 0:
        variance = op("ReduceMean", squares, axes=axes, dtype=call.dtype)
    else:
        variance = op("Divide", op("ReduceSum", squares, axes=axes), freedom, dtype=call.dtype)
    return [each.reshape(call.dims) for each in (variance, cast(mean, call.dtype))]


@converts("std.correction")
def _deviation(call: AtenCall, x: Traced, axes: Axes, correction: float | None, *_: Any) -> Traced:
    mean, axes, freedom = _moments(x, axes, correction)
    length = op("ReduceL2", op("Subtract", x, mean, dtype=DataType.f64), axes=axes)
    return op("Divide", length, op("Sqrt", freedom), dtype=call.dtype).reshape(call.dims)


def _moments(x: Traced, axes: Axes, correction: float | None) -> tuple[Traced, Dims, Traced]:
    """The mean, its axes and the degrees of freedom, for a variance that is worked out in f64 as PyTorch's is.

    In f32 the squares could overflow or vanish, and the rounding of the mean would pass for a spread.
    """
    require(x.dtype.is_float, f"it takes the variance of {x.dtype} numbers")
    x = _with_an_axis(x)
    axes = _listed(x, axes)
    freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    require(freedom > 0, "it has no degree of freedom")
    mean = op("ReduceMean", x, axes=axes, keep_dims=True, dtype=DataType.f64)
    return mean, axes, cast(freedom, DataType.f64)


@converts("linalg_vector_norm")
def _norm(call: AtenCall, x: Traced, order: float, axes: Axes, *_: Any) -> Traced:
    require(order in (1, 2), f"its order is {order}")
    return _reduce("ReduceL1" if order == 1 else "ReduceL2", call, cast(x, call.dtype), axes)


def _reduce(kind: str, call: AtenCall, x: Traced, axes: Axes = None, *_: Any) -> Traced:
    x = _with_an_axis(x)
    keeps_dims = len(call.dims) == x.rank
    return op(kind, x, axes=_listed(x, axes), keep_dims=keeps_dims, dtype=call.dtype)


def _test(kind: str, call: AtenCall, x: Traced, axes: Axes = None, *_: Any) -> Traced:
    require(call.dtype == "boolean" and axes != [], f"it tests {x.dtype} elements, or along no axis")
    return _reduce(kind, call, cast(x, call.dtype), axes)


def _extreme(kind: str, call: AtenCall, x: Traced, axis: int, *_: Any) -> list[Traced]:
    """The values without their indices."""
    return [_reduce(kind, call, x, axis)]


def _with_an_axis(x: Traced) -> Traced:
    """PyTorch lets 0 and -1 name an axis of a scalar."""
    return x.reshape(x.shape or (1,))


def _listed(x: Traced, axes: Axes) -> Dims:
    return (axes,) if isinstance(axes, int) else tuple(axes or range(x.rank))


converts("sum.default")(lambda call, x, *_: _sum(call, x, None))
converts("mean.default")(lambda call, x, *_: _mean(call, x, None))
converts("var.correction")(lambda *args: _variance_and_mean(*args)[0])
converts("_softmax")(partial(_softmax, "SoftMax"))
converts("_safe_softmax")(partial(_softmax, "SoftMax", mode="inf_as_zero"))
converts("_log_softmax")(partial(_softmax, "LogSoftmax"))
for name, test, kind in (("max", "any", "ReduceMax"), ("min", "all", "ReduceMin")):
    converts(f"a{name}", f"{name}.default")(partial(_reduce, kind))
    converts(f"{name}.dim")(partial(_extreme, kind))
    converts(test)(partial(_test, kind))
