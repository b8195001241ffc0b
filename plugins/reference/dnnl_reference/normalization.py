"""Batch normalization and softmax."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import Array, boxes, part, per_channel, widen
from dnnl_runtime.plugin import BatchNormalization, Softmax


class ReferenceBatchNormalization(Reference[BatchNormalization]):
    family = BatchNormalization

    def compute(self, problem: BatchNormalization, tensors: Tensors) -> Results:
        src = tensors["src"]
        mean, variance = (tensors["mean"], tensors["variance"]) if problem.use_global_stats else _statistics(src)
        if "mean" in problem.output_names:
            tensors["mean"][...], tensors["variance"][...] = mean, variance
        gain = widen(tensors.get("scale", np.ones(1))) / np.sqrt(widen(variance) + problem.epsilon)
        mean, gain, shift = (per_channel(each, src.ndim) for each in (mean, gain, tensors.get("shift", np.zeros(1))))
        for box in boxes(src.shape):
            values = (widen(part(src, box)) - part(mean, box)) * part(gain, box) + part(shift, box)
            if problem.addend is not None:
                values += widen(part(tensors["addend"], box))
            yield box, np.maximum(values, 0) if problem.fuse_relu else values


def _statistics(src: Array) -> tuple[Array, Array]:
    """Each channel's mean and biased variance; zeros if there is nothing to average."""
    mean, variance = np.zeros((2, src.shape[1]))
    others = (0, *range(2, src.ndim))
    for box in boxes(src.shape, whole=others):
        values = widen(part(src, box))
        mean[box[1]], variance[box[1]] = values.mean(others), values.var(others)
    return mean, variance


class ReferenceSoftmax(Reference[Softmax]):
    family = Softmax

    def compute(self, problem: Softmax, tensors: Tensors) -> Results:
        src, axis = tensors["src"], problem.axis
        for box in boxes(src.shape, whole=(axis,)):
            values = widen(part(src, box))
            peak = values.max(axis, keepdims=True)
            shifted = values - peak
            powers = np.exp(shifted)
            total = powers.sum(axis, keepdims=True)
            result = shifted - np.log(total) if problem.algorithm == "log" else powers / total
            yield box, np.where(peak == -np.inf, 0.0, result) if problem.inf_as_zero else result
