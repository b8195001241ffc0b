"""Running sums and products."""

from __future__ import annotations

from dnnl_runtime.graph.building.algebra import axis_of
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.onnx.call import Call, converts


@converts("CumSum", "CumProd")
def _cumulative(call: Call, x: Traced, axis: Traced) -> Traced:
    exclusive, reverse = bool(call["exclusive"]), bool(call["reverse"])
    return op(call.node.op_type, x, axis=axis_of(axis.number(), x.rank), exclusive=exclusive, reverse=reverse)
