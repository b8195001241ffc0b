"""Sums, extremes and their positions along axes."""

from __future__ import annotations

import math

from dnnl_runtime.graph.building.algebra import absolute, axes_of, axis_of, euclidean_norm, reduce, where
from dnnl_runtime.graph.building.traced import Traced, op, op_with_outputs
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.integers import mean
from dnnl_runtime.onnx.ops.casts import cast


def _axes(call: Call, x: Traced, axes: Traced | None) -> list[int]:
    named = call.numbers("axes", axes) if not axes or axes.size else None
    return axes_of(named or ([] if call["noop_with_empty_axes"] else range(x.rank)), x.rank)


@converts("ReduceMax", "ReduceMin")
def _extreme(call: Call, x: Traced, axes: Traced | None = None) -> Traced:
    return reduce(call.node.op_type.removeprefix("Reduce"), x, _axes(call, x, axes), keep=bool(call["keepdims"]))


@converts("ReduceSum", "ReduceL1", "ReduceSumSquare")
def _sum(call: Call, x: Traced, axes: Traced | None = None) -> Traced:
    terms = x
    if call.node.op_type == "ReduceL1":
        terms = absolute(x)
    elif call.node.op_type == "ReduceSumSquare":
        terms = x.widened() * x.widened()
    return reduce("Sum", terms, _axes(call, x, axes), keep=bool(call["keepdims"])).to(x.dtype)


@converts("ReduceProd")
def _product(call: Call, x: Traced, axes: Traced | None = None) -> Traced:
    return reduce("Prod", x, _axes(call, x, axes), keep=bool(call["keepdims"]))


@converts("ReduceMean")
def _mean(call: Call, x: Traced, axes: Traced | None = None) -> Traced:
    over = _axes(call, x, axes)
    if x.dtype.is_float:
        return reduce("Mean", x, over, keep=bool(call["keepdims"]))
    return _as_asked(call, mean(x, over), over)


@converts("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
def _function_of_a_sum(call: Call, x: Traced, axes: Traced | None = None) -> Traced:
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


def _as_asked(call: Call, result: Traced, axes: list[int]) -> Traced:
    """Drop the reduced axes, unless the node has `keepdims`."""
    return result.reshape(n for axis, n in enumerate(result.shape) if call["keepdims"] or axis not in axes)


def position_of(name: str, x: Traced, axis: int, *, last: bool = False, dtype: DataType = DataType.s32) -> Traced:
    """Emit ArgMax or ArgMin with the axis kept. NaN counts as the largest value, above infinity."""
    return op(f"Arg{name}", x, axis=axis, keep_dims=True, last=last, dtype=dtype)


@converts("ArgMax", "ArgMin")
def _arg_extreme(call: Call, x: Traced) -> Traced:
    name, axis = call.node.op_type.removeprefix("Arg"), axis_of(call["axis"], x.rank)
    return _as_asked(call, position_of(name, x, axis, last=bool(call["select_last_index"]), dtype=DataType.s64), [axis])


@converts("TopK")
def _top_k(call: Call, x: Traced, k: Traced | None = None) -> Results:
    order = {"axis": axis_of(call["axis"], x.rank), "largest": call["largest"] != 0}
    return op_with_outputs(2, "TopK", [x], {"k": k.number() if k else call["k"], **order})
