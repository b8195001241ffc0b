"""Running sums and products."""

from __future__ import annotations

from dnnl_runtime.onnx.algebra import axis_of
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.values import Value, op


@converts("CumSum", "CumProd")
def _cumulative(call: Call, x: Value, axis: Value) -> Value:
    exclusive, reverse = bool(call["exclusive"]), bool(call["reverse"])
    return op(call.node.op_type, x, axis=axis_of(axis.number(), x.rank), exclusive=exclusive, reverse=reverse)
