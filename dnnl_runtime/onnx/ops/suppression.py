"""Non-maximum suppression."""

from __future__ import annotations

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.folding import holds_symbols
from dnnl_runtime.graph.building.traced import Traced, constant, op_with_outputs
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Prefix, converts
from dnnl_runtime.problems.suppression import MOST_BOXES


@converts("NonMaxSuppression")
def _non_max_suppression(
    call: Call,
    boxes: Traced,
    scores: Traced,
    limit: Traced | None = None,
    iou_threshold: Traced | None = None,
    score_threshold: Traced | None = None,
) -> Prefix:
    check(call["center_point_box"] in (0, 1), f"center_point_box is {call['center_point_box']}, expected 0 or 1")
    limit, iou_threshold = limit or constant(0, DataType.s64), iou_threshold or constant(0, DataType.f32)
    call.checks.require((iou_threshold >= 0) & (iou_threshold <= 1), "iou_threshold must lie from 0 to 1")
    is_known = limit.array is not None and not holds_symbols(limit.array)
    attrs = {
        "max_per_class": min(max(limit.number(), 0), MOST_BOXES) if is_known else MOST_BOXES,
        "centred": call["center_point_box"],
    }
    selected, count = op_with_outputs(
        2, "NonMaxSuppression", [boxes, scores, limit, iou_threshold, score_threshold], attrs
    )
    return Prefix(selected, count, 0)
