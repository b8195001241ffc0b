"""Non-maximum suppression."""

from __future__ import annotations

from typing import Unpack

from dnnl_runtime.api.descriptors.common import describe, descriptor, inferred
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.layout import DataType, MemoryDesc, integer
from dnnl_runtime.problems import NonMaxSuppression


@descriptor
def non_max_suppression(
    engine: EngineLike,
    boxes: MemoryDesc,
    scores: MemoryDesc,
    dst: MemoryDesc | None = None,
    count: MemoryDesc | None = None,
    *,
    iou_threshold: MemoryDesc | None = None,
    score_threshold: MemoryDesc | None = None,
    limit: MemoryDesc | None = None,
    max_per_class: int | None = None,
    centred: bool = False,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe non-maximum suppression of boxes [images, boxes, 4] by scores [images, classes, boxes].

    Each row of dst holds the image, class and box index of a kept box, and `count` gets the number of rows written. The
    thresholds and `limit` are one-element tensors given at execution, and `iou_threshold` defaults to f32. A class
    keeps no more boxes than `max_per_class` or `limit`.
    """
    max_per_class = None if max_per_class is None else integer("max_per_class", max_per_class)
    problem = NonMaxSuppression(
        boxes=boxes,
        scores=scores,
        iou_threshold=iou_threshold or MemoryDesc((1,)),
        score_threshold=score_threshold,
        limit=limit,
        dst=dst or inferred(NonMaxSuppression.dst_dims(scores, max_per_class), DataType.s64),
        count=count or MemoryDesc((1,), DataType.s64),
        max_per_class=max_per_class,
        centred=bool(centred),
    )
    return describe(problem, engine, options)
