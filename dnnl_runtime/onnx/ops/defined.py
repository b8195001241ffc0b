"""Ops that use their standard definitions, but in f32, because the sums inside them would overflow in 16 bits."""

from __future__ import annotations

from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.onnx.call import Call, Results, converts


@converts("FlexAttention", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _by_definition_in_f32(call: Call, first: Traced, *others: Traced | None) -> Results:
    results = call.by_definition(first.widened(), *(each and each.widened() for each in others))
    return [each and each.to(first.dtype) for each in results]
