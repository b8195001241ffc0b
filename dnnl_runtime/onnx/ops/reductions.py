"""Sums, extremes and their positions along axes."""

from __future__ import annotations

import math

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.layouts import replaced
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.algebra import (
    axes_of,
    axis_of,
    concat,
    euclidean_norm,
    full,
    is_nan,
    positions,
    reduce,
    where,
)
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.folding import limits
from dnnl_runtime.onnx.integers import mean
from dnnl_runtime.onnx.ops.arithmetic import absolute
from dnnl_runtime.onnx.ops.casts import cast
from dnnl_runtime.onnx.ops.indexing import take_along
from dnnl_runtime.onnx.values import Value

MOST_TOP_K = 1024


def _axes(call: Call, x: Value, axes: Value | None) -> list[int]:
    named = call.numbers("axes", axes) if not axes or axes.size else None
    return axes_of(named or ([] if call["noop_with_empty_axes"] else range(x.rank)), x.rank)


@converts("ReduceMax", "ReduceMin")
def _extreme(call: Call, x: Value, axes: Value | None = None) -> Value:
    return reduce(call.node.op_type.removeprefix("Reduce"), x, _axes(call, x, axes), keep=bool(call["keepdims"]))


@converts("ReduceSum", "ReduceL1", "ReduceSumSquare")
def _sum(call: Call, x: Value, axes: Value | None = None) -> Value:
    terms = x
    if call.node.op_type == "ReduceL1":
        terms = absolute(x)
    elif call.node.op_type == "ReduceSumSquare":
        terms = x.widened() * x.widened()
    return reduce("Sum", terms, _axes(call, x, axes), keep=bool(call["keepdims"])).to(x.dtype)


@converts("ReduceProd")
def _product(call: Call, x: Value, axes: Value | None = None) -> Value:
    return reduce("Prod", x, _axes(call, x, axes), keep=bool(call["keepdims"]))


@converts("ReduceMean")
def _mean(call: Call, x: Value, axes: Value | None = None) -> Value:
    over = _axes(call, x, axes)
    if x.dtype.is_float:
        return reduce("Mean", x, over, keep=bool(call["keepdims"]))
    return _as_asked(call, mean(x, over), over)


@converts("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
def _function_of_a_sum(call: Call, x: Value, axes: Value | None = None) -> Value:
    over, real = _axes(call, x, axes), x.widened() if x.dtype.is_float else x.to(DataType.f64)
    if call.node.op_type == "ReduceL2":
        result = euclidean_norm(real, over)
    elif call.node.op_type == "ReduceLogSum":
        result = reduce("Sum", real, over, keep=True).apply("Log")
    else:
        peak = reduce("Max", real, over, keep=True)
        peak = where(peak.apply("Abs") < math.inf, peak, 0)
        result = reduce("Sum", (real - peak).apply("Exp"), over, keep=True).apply("Log") + peak
    return _as_asked(call, cast(result, x.dtype), over)


def _as_asked(call: Call, result: Value, axes: list[int]) -> Value:
    """Without the reduced axes, unless the node keeps them."""
    return result.reshape(n for axis, n in enumerate(result.shape) if call["keepdims"] or axis not in axes)


def position_of(name: str, x: Value, axis: int, *, last: bool = False) -> Value:
    """Where the Max or the Min is, with the axis kept. NaN is the largest value, above infinity."""
    count, places, choice = x.shape[axis], positions(x.shape, axis), "Max" if last else "Min"
    check(count, f"axis {axis} is empty")
    if x.dtype.is_float and name == "Min":
        is_hit = x.equals(reduce("Min", _nan_as_infinity(x), [axis], keep=True))
        # A row of NaN has no hit, and then the remainder leads to its first or last place.
        place = reduce(choice, where(is_hit, places, -1 if last else count), [axis], keep=True)
        return place.apply("Mod", count, dtype=DataType.s64)
    is_hit = x.equals(reduce(name, x, [axis], keep=True))
    is_hit = is_hit | is_nan(x) if x.dtype.is_float else is_hit
    return reduce(choice, where(is_hit, places, limits(DataType.s32)[not last]), [axis], keep=True)


def _nan_as_infinity(x: Value) -> Value:
    return where(is_nan(x), x.like(math.inf), x)


@converts("ArgMax", "ArgMin")
def _arg_extreme(call: Call, x: Value) -> Value:
    axis = axis_of(call["axis"], x.rank)
    places = position_of(call.node.op_type.removeprefix("Arg"), x, axis, last=bool(call["select_last_index"]))
    return _as_asked(call, places, [axis]).to(DataType.s64)


@converts("TopK")
def _top_k(call: Call, x: Value, k: Value | None = None) -> Results:
    axis, count = axis_of(call["axis"], x.rank), int(k.number() if k else call["k"])
    check(0 <= count <= x.shape[axis], f"k is {count}, but axis {axis} has {x.shape[axis]} elements")
    if count > MOST_TOP_K:
        raise Unimplemented(f"k is {count}; each takes a pass of its own, and {MOST_TOP_K} are supported")
    name, extent = "Min" if call["largest"] == 0 else "Max", x.shape[axis]
    keys, ranks = x, positions(x.shape, axis)  # Among equal keys, the lowest rank wins.
    if x.dtype.is_float:  # NaN ties with infinity, and its rank breaks the tie in its favour or against it.
        keys = _nan_as_infinity(x)
        ranks = where(is_nan(x) if name == "Max" else x.equals(x), ranks - extent, ranks)
    chosen, is_left = [], full(x.shape, True, DataType.boolean)
    for _ in range(count):
        best = reduce(name, where(is_left, keys, limits(x.dtype)[name == "Min"]), [axis], keep=True)
        chosen.append(
            reduce("Min", where(keys.equals(best) & is_left, ranks, limits(DataType.s32)[1]), [axis], keep=True)
        )
        is_left = is_left & ranks.apply("NotEqual", chosen[-1])
    winners = concat(chosen, axis) if chosen else full(replaced(x.shape, axis, 0), 0, DataType.s32)
    indices = winners.apply("Mod", extent, dtype=DataType.s64)
    return take_along(x, indices, axis), indices
