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
    flip,
    full,
    is_nan,
    narrow,
    positions,
    reduce,
    where,
)
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.folding import limits
from dnnl_runtime.onnx.integers import mean, product, wrapping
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
    terms = x if x.dtype.is_float else x.to(DataType.s64)
    if call.node.op_type == "ReduceL1":
        terms = absolute(terms)
    elif call.node.op_type == "ReduceSumSquare":
        terms = terms.widened() * terms.widened()
    return cast(reduce("Sum", terms, _axes(call, x, axes), keep=bool(call["keepdims"])), x.dtype)


@converts("ReduceProd")
def _product(call: Call, x: Value, axes: Value | None = None) -> Value:
    return product(x, _axes(call, x, axes), keep=bool(call["keepdims"]))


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
        result = reduce("Sum", real.apply("Square"), over, keep=True).apply("Sqrt")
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


@converts("CumSum", "CumProd")
def _cumulative(call: Call, x: Value, axis: Value) -> Value:
    """Hillis and Steele's scan: each round doubles the run of elements that a result covers."""
    kind, neutral = ("Add", 0) if call.node.op_type == "CumSum" else ("Multiply", 1)
    along, dtype = axis_of(axis.number(), x.rank), x.dtype
    if not x.size:
        return x
    x, count, run = (flip(x, along) if call["reverse"] else x).widened(), x.shape[along], 1
    x = x.to(DataType.s64) if dtype == "s32" and kind == "Add" else x  # Then it wraps once, at the end.
    if call["exclusive"]:
        x = concat([full(replaced(x.shape, along, 1), neutral, x.dtype), narrow(x, along, 0, count - 1)], along)
    while run < count:
        later = wrapping(kind, narrow(x, along, run, count - run), narrow(x, along, 0, count - run))
        x, run = concat([narrow(x, along, 0, run), later], along), run * 2
    return cast(flip(x, along) if call["reverse"] else x, dtype)


def position_of(name: str, x: Value, axis: int, *, last: bool = False, among: Value | None = None) -> Value:
    """Where the Max or the Min is, as s32 with the axis kept. A NaN counts as either."""
    check(x.shape[axis], f"axis {axis} is empty")
    candidates = where(among, x, limits(x.dtype)[name == "Min"]) if among else x
    is_hit = x.equals(reduce(name, candidates, [axis], keep=True))
    is_hit = is_hit | is_nan(x) if x.dtype.is_float else is_hit
    places = where(is_hit & among if among else is_hit, positions(x.shape, axis), limits(DataType.s32)[not last])
    return reduce("Max" if last else "Min", places, [axis], keep=True)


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
    places, is_left = [], full(x.shape, True, DataType.boolean)
    for _ in range(count):
        places.append(position_of("Min" if call["largest"] == 0 else "Max", x, axis, among=is_left))
        is_left = is_left & ~positions(x.shape, axis).equals(places[-1])
    indices = (concat(places, axis) if places else full(replaced(x.shape, axis, 0), 0, DataType.s32)).to(DataType.s64)
    return take_along(x, indices, axis), indices
