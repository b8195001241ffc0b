"""Pooling, one spatial axis at a time: the maximum and the sum over a box both separate."""

from __future__ import annotations

import functools
import math

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import BOX_ELEMENTS, Array, boxes, widen
from dnnl_reference.rounding import lowest
from dnnl_reference.windows import taps, window
from dnnl_runtime.plugin import Pooling, WindowAxis


class ReferencePooling(Reference[Pooling]):
    family = Pooling

    def compute(self, problem: Pooling, tensors: Tensors) -> Results:
        src, axes = tensors["src"], problem.axes
        per_axis = [np.array([len(axis.taps(output)) for output in range(axis.output)]) for axis in axes]
        counts = functools.reduce(np.multiply.outer, per_axis)
        planes_per_box = BOX_ELEMENTS // max(math.prod(src.shape[2:]), counts.size)
        for planes in boxes(src.shape[:2], planes_per_box):
            values = widen(src[planes])
            if problem.algorithm == "max":
                pooled = np.where(counts, _pool(values, axes, np.maximum, -np.inf), lowest(problem.dst.dtype))
            elif problem.algorithm == "avg_exclude_padding":
                pooled = _pool(values, axes, np.add, 0.0) / counts
            else:
                pooled = _pool(values, axes, np.add, 0.0) / float(math.prod(axis.kernel for axis in axes))
            yield (*planes, *(slice(None) for _ in axes)), pooled


def _pool(values: Array, axes: tuple[WindowAxis, ...], combine: np.ufunc, identity: float) -> Array:
    for position, axis in enumerate(axes, start=2):
        lines = np.moveaxis(values, position, 0)
        pooled = np.full_like(lines, identity, shape=(axis.output, *lines.shape[1:]))
        if axis.output < axis.kernel:
            for output in range(axis.output):
                pooled[output] = combine.reduce(lines[window(axis, output)[1]], initial=identity)
        else:
            for tap in taps(axis, axis.output):
                combine(pooled[tap.outputs], lines[tap.inputs], out=pooled[tap.outputs])
        values = np.moveaxis(pooled, 0, position)
    return values
