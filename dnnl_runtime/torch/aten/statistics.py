"""Softmax and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from dnnl_runtime.graph.building.algebra import narrow, pick, reduce, stack, where
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.numbers import as_float, cast
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

Axes: TypeAlias = Sequence[int] | int | None


def _softmax(kind: str, call: AtenCall, x: Traced, axis: int, *_: Any, **attrs: Any) -> Traced:
    return op(kind, with_an_axis(cast(x, call.dtype)), axis=axis, **attrs).reshape(call.dims)


@converts("sum.dim_IntList")
def _sum(call: AtenCall, x: Traced, axes: Axes, *_: Any) -> Traced:
    return reduction("ReduceMax" if call.dtype == "boolean" else "ReduceSum", call, cast(x, call.dtype), axes)


@converts("mean.dim")
def _mean(call: AtenCall, x: Traced, axes: Axes, *_: Any) -> Traced:
    """Take the mean. Unlike a sum, it does not first round the elements to a 16-bit `dtype`."""
    return reduction("ReduceMean", call, as_float(x), axes)


@converts("var_mean.correction")
def _variance_and_mean(call: AtenCall, x: Traced, axes: Axes, correction: float | None, *_: Any) -> list[Traced]:
    return call.as_results(_corrected_moments(x, axes, correction)[::-1])


@converts("std.correction")
def _deviation(call: AtenCall, x: Traced, axes: Axes, correction: float | None, *_: Any) -> Traced:
    return op("Sqrt", _corrected_moments(x, axes, correction)[1]).to(call.dtype).reshape(call.dims)


def _corrected_moments(x: Traced, axes: Axes, correction: float | None) -> list[Traced]:
    require(x.dtype.is_float, f"it takes the variance of {x.dtype} numbers")
    x = with_an_axis(x)
    axes = _listed(x, axes)
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = count - (1 if correction is None else correction)
    require(freedom > 0, "it has no degree of freedom")
    mean, variance = moments(x, axes)
    return [mean, variance if correction == 0 else variance * count / cast(freedom, DataType.f64)]


def moments(x: Traced, axes: Dims) -> tuple[Traced, Traced]:
    """Compute the mean and the variance in one pass, with the axes kept. They are f64, as PyTorch's sums are.

    The data is shifted by its first element, which lies within sqrt(n) deviations of the mean. So subtracting the
    squared mean from the mean square loses no more than log2(n) of the 53 bits.
    """
    first = functools.reduce(lambda each, axis: narrow(each, axis, 0, 1), axes, x).widened()
    origin = where(first.apply("Abs") < math.inf, first, 0).to(DataType.f64)
    distances = x.to(DataType.f64) - origin
    offset, squares = in_one_pass("Mean", [distances, distances * distances], axes)
    return origin + offset, (squares - offset * offset).apply("Maximum", 0)


def in_one_pass(name: str, terms: Sequence[Traced], axes: Dims) -> list[Traced]:
    """Reduce several tensors, keeping the axes. They are stacked into one op, so they share a loop and its loads."""
    stacked = reduce(name, stack(terms, 0), [axis % terms[0].rank + 1 for axis in axes], keep=True)
    return [pick(stacked, 0, number) for number in range(len(terms))]


@converts("linalg_vector_norm")
def _norm(call: AtenCall, x: Traced, order: float, axes: Axes, *_: Any) -> Traced:
    require(order in (1, 2), f"its order is {order}")
    return reduction("ReduceL1" if order == 1 else "ReduceL2", call, cast(x, call.dtype), axes)


def reduction(kind: str, call: AtenCall, x: Traced, axes: Axes = None, *_: Any) -> Traced:
    x = with_an_axis(x)
    keeps_dims = len(call.dims) == x.rank
    return op(kind, x, axes=_listed(x, axes), keep_dims=keeps_dims, dtype=call.dtype)


def _test(kind: str, call: AtenCall, x: Traced, axes: Axes = None, *_: Any) -> Traced:
    require(call.dtype == "boolean" and axes != [], f"it tests {x.dtype} elements, or along no axis")
    return reduction(kind, call, cast(x, call.dtype), axes)


def with_an_axis(x: Traced) -> Traced:
    """Reshape a scalar to one element, since PyTorch accepts 0 and -1 as axes of a scalar."""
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
    converts(f"a{name}", f"{name}.default")(partial(reduction, kind))
    converts(test)(partial(_test, kind))
