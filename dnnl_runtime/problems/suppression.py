"""Non-maximum suppression."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.movement import INDEX_TYPES
from dnnl_runtime.problems.shapes import Dims, check_dims, check_has_layout

MOST_BOXES = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class NonMaxSuppression(Problem):
    """For each image and class, keep boxes by falling score, skipping any that overlap a kept box too much.

    Equal scores keep their order, and NaN is the largest score. Each row of dst holds an image, class and box index.
    The rows from `count` on are left unchanged, since filling them could cost more than all the rest.
    """

    kind = "non_max_suppression"
    outputs = ("dst", "count")
    allows_runtime_dims = True
    takes_post_ops = False
    takes_stochastic_rounding = False

    boxes: MemoryDesc
    """[images, boxes, 4]"""
    scores: MemoryDesc
    """[images, classes, boxes]"""
    iou_threshold: MemoryDesc
    score_threshold: MemoryDesc | None
    """Only boxes with a greater score are considered."""
    limit: MemoryDesc | None
    """The maximum number of boxes per class, given at execution."""
    dst: MemoryDesc
    count: MemoryDesc
    max_per_class: int | None
    """The maximum number of boxes per class, fixed at creation. Unlike `limit`, it makes dst smaller."""
    centred: bool
    """Whether a box is given by its centre, width and height, instead of two opposite corners."""

    def validate(self) -> None:
        check_dims("dst", self.dst, self.dst_dims(self.scores, self.max_per_class))
        images, _, boxes = self.scores.dims
        check_dims("boxes", self.boxes, (images, boxes, 4))
        check(boxes <= MOST_BOXES, f"there are {boxes} boxes, and the most is {MOST_BOXES}")
        for name, desc in self.tensors.items():
            if name not in self.outputs:
                check_has_layout(name, desc)
            if name not in ("boxes", "scores", "dst"):
                check_dims(name, desc, (1,))
            if name in ("limit", "dst", "count"):
                check(desc.dtype in INDEX_TYPES, f"{name} is {desc.dtype}, expected s32 or s64")
            else:
                check(desc.dtype.is_float, f"{name} is {desc.dtype}, expected a float type")
        check(self.scores.dtype != "f64", "scores is f64, expected a float type of at most 32 bits")

    @staticmethod
    def dst_dims(scores: MemoryDesc, max_per_class: int | None) -> Dims:
        check(scores.ndims == 3, f"scores has dims {scores.dims}, expected images, classes and boxes")
        check(max_per_class is None or max_per_class >= 0, f"max_per_class is {max_per_class}, which is negative")
        images, classes, boxes = scores.dims
        kept = boxes if max_per_class is None else min(boxes, max_per_class)
        return RUNTIME_DIM if RUNTIME_DIM in scores.dims else images * classes * kept, 3

    @property
    def updated_names(self) -> tuple[str, ...]:
        return ("dst",)

    @property
    def flops(self) -> int:
        return self.scores.size
