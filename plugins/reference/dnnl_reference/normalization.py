"""Batch, layer, RMS and group normalization, and softmax."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array, boxes, part, widen
from dnnl_reference.quantization import parameters
from dnnl_reference.rounding import store
from dnnl_runtime.plugin import Normalization, NormalizationBackward, NormalizationPass, Softmax, SoftmaxBackward


class _SharedAxes:
    """Reduces and broadcasts over the elements that share their statistics, or their scale and shift."""

    def __init__(self, problem: NormalizationPass, tensors: Tensors) -> None:
        self._tensors, self._over, self._groups = tensors, problem.over, problem.groups
        self._shape = tensors["src"].shape
        self._channel_axis = problem.channel_axis(problem.src)
        self._others = tuple(axis for axis in range(len(self._shape)) if axis != self._channel_axis)

    def average(self, values: Array) -> Array:
        """Return the means, with the dims of the statistics. The mean of no elements is 0."""
        if self._over == "group":
            values = values.reshape(len(values), self._groups, values.size // max(len(values) * self._groups, 1))
        total = np.asarray(values.sum(self._others if self._over == "batch" else -1))
        return np.asarray(total / max(values.size // max(total.size, 1), 1))

    def spread(self, statistic: Array) -> Array:
        """Reshape a mean or a variance so that it broadcasts against src."""
        if self._over == "group":
            per_channel = np.repeat(widen(statistic), self._shape[1] // self._groups, axis=1)
            return np.expand_dims(per_channel, self._others[1:])
        return np.expand_dims(widen(statistic), self._others if self._over == "batch" else -1)

    def per_channel(self, name: str, otherwise: float) -> Array | float:
        return np.expand_dims(widen(self._tensors[name]), self._others) if name in self._tensors else otherwise

    def channel_sums(self, values: Array) -> Array:
        return np.asarray(values.sum(self._others))


class ReferenceNormalization(Reference[Normalization]):
    dequantizes = False

    def compute(self, problem: Normalization, tensors: Tensors) -> Results:
        grouping, centred = _SharedAxes(problem, tensors), widen(tensors["src"])
        if not problem.is_rms:
            mean = tensors["mean"] if problem.use_global_stats else grouping.average(centred)
            centred = centred - grouping.spread(mean)
        variance = tensors["variance"] if problem.use_global_stats else grouping.average(centred * centred)
        if "mean" in problem.output_names:
            store(tensors["mean"], mean)
        if "variance" in problem.output_names:
            store(tensors["variance"], variance)
        gain = grouping.per_channel("scale", 1) / np.sqrt(grouping.spread(variance) + problem.epsilon)
        values = centred * gain + grouping.per_channel("shift", 0)
        if problem.addend is not None:
            values += widen(tensors["addend"])
        if problem.workspace is not None:
            store(tensors["workspace"], values > 0)
        return whole((np.maximum(values, 0) if problem.fuse_relu else values) * parameters(tensors, "src")[0])


class ReferenceNormalizationBackward(Reference[NormalizationBackward]):
    def compute(self, problem: NormalizationBackward, tensors: Tensors) -> Results:
        grouping, diff_dst = _SharedAxes(problem, tensors), widen(tensors["diff_dst"])
        if problem.fuse_relu:
            diff_dst = np.where(tensors["workspace"] != 0, diff_dst, 0)
        deviation = np.sqrt(grouping.spread(tensors["variance"]) + problem.epsilon)
        normal = (widen(tensors["src"]) - (0 if problem.is_rms else grouping.spread(tensors["mean"]))) / deviation
        gradient = diff_normal = diff_dst * grouping.per_channel("scale", 1)
        if not problem.use_global_stats:
            gradient = gradient - normal * grouping.spread(grouping.average(diff_normal * normal))
            if not problem.is_rms:
                gradient -= grouping.spread(grouping.average(diff_normal))
        others = {
            "diff_scale": grouping.channel_sums(diff_dst * normal),
            "diff_shift": grouping.channel_sums(diff_dst),
            "diff_addend": diff_dst,
        }
        for name in others.keys() & tensors.keys():
            store(tensors[name], others[name])
        return whole(gradient / deviation)


class ReferenceSoftmax(Reference[Softmax]):
    family = Softmax
    dequantizes = False

    def compute(self, problem: Softmax, tensors: Tensors) -> Results:
        src, axis, scales = tensors["src"], problem.axis, parameters(tensors, "src")[0]
        for box in boxes(src.shape, whole=(axis,)):
            shares = softmax(widen(part(src, box)), axis, problem.algorithm, inf_as_zero=problem.inf_as_zero)
            yield box, part(scales, box) * shares


def softmax(values: Array, axis: int, algorithm: str, *, inf_as_zero: bool) -> Array:
    peak = values.max(axis, keepdims=True)
    shifted = values - peak
    powers = np.exp(shifted)
    total = powers.sum(axis, keepdims=True)
    result = shifted - np.log(total) if algorithm == "log" else powers / total
    return np.where(inf_as_zero & (peak == -np.inf), 0.0, result)


class ReferenceSoftmaxBackward(Reference[SoftmaxBackward]):
    family = SoftmaxBackward

    def compute(self, problem: SoftmaxBackward, tensors: Tensors) -> Results:
        for box in boxes(tensors["dst"].shape, whole=(problem.axis,)):
            dst, diff_dst = widen(part(tensors["dst"], box)), widen(part(tensors["diff_dst"], box))
            if problem.algorithm == "log":
                yield box, diff_dst - np.exp(dst) * diff_dst.sum(problem.axis, keepdims=True)
            else:
                yield box, dst * (diff_dst - (diff_dst * dst).sum(problem.axis, keepdims=True))
