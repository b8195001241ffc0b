"""Non-maximum suppression. Its definition fixes the type of each step, so f32 is not widened here."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array, widen
from dnnl_reference.ordering import order_of
from dnnl_runtime.plugin import NonMaxSuppression


class ReferenceNonMaxSuppression(Reference[NonMaxSuppression]):
    family = NonMaxSuppression

    def compute(self, problem: NonMaxSuppression, tensors: Tensors) -> Results:
        scores, real = widen(tensors["scores"]), np.float64 if problem.boxes.dtype == "f64" else np.float32
        limits = [scores.shape[2], problem.max_per_class, *tensors.get("limit", ())]
        limit, rows = min(int(each) for each in limits if each is not None), list[tuple[int, int, int]]()
        low, high = _corners(tensors["boxes"].astype(real), centred=problem.centred)
        threshold = tensors["iou_threshold"].astype(real)
        for image, label in np.ndindex(scores.shape[:2]):
            waiting = order_of(scores[image, label], 0, largest=True)
            if "score_threshold" in tensors:
                waiting = waiting[scores[image, label, waiting] > widen(tensors["score_threshold"])]
            for _ in range(limit):
                if not waiting.size:
                    break
                rows.append((image, label, waiting[0]))
                overlaps = _overlaps_with_first(low[image, waiting], high[image, waiting])
                waiting = waiting[1:][~(overlaps[1:] > threshold)]
        tensors["count"][...] = len(rows)
        return whole(np.concatenate([np.array(rows, np.int64).reshape(-1, 3), tensors["dst"][len(rows) :]]))


def _corners(boxes: Array, *, centred: bool) -> tuple[Array, Array]:
    first, second = boxes[..., :2], boxes[..., 2:]
    return (
        (first - second / 2, first + second / 2) if centred else (np.minimum(first, second), np.maximum(first, second))
    )


def _overlaps_with_first(low: Array, high: Array) -> Array:
    """Return each box's intersection over union with the first box, or NaN for a box with no area."""
    areas, sides = (high - low).prod(1), np.minimum(high, high[0]) - np.maximum(low, low[0])
    areas, common = np.where(areas > 0, areas, np.nan), np.where((sides > 0).all(1), sides.prod(1), 0)
    return np.asarray(common / (areas + areas[0] - common))
