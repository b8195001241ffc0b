"""Pooling, one spatial axis at a time, since the maximum and the sum over a window are both separable."""

from __future__ import annotations

import functools
import math

import numpy as np

from dnnl_reference import exact
from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import BOX_ELEMENTS, Array, boxes, python_integers, widen
from dnnl_reference.rounding import lowest, store
from dnnl_reference.windows import each_tap, taps, window
from dnnl_runtime.plugin import Pooling, PoolingBackward, WindowAxis


class ReferencePooling(Reference[Pooling]):
    family = Pooling

    def compute(self, problem: Pooling, tensors: Tensors) -> Results:
        src, axes = tensors["src"], problem.axes
        counts = _counts(axes)
        load = python_integers if problem.src.dtype in ("s64", "u64") else widen
        if problem.workspace is not None:
            store(tensors["workspace"], _first_maxima(load(src), axes))
        planes_per_box = BOX_ELEMENTS // max(math.prod(src.shape[2:]), counts.size)
        for planes in boxes(src.shape[:2], planes_per_box):
            values = load(src[planes])
            if problem.algorithm == "max":
                pooled = np.where(counts, _pool(values, axes, np.maximum, -np.inf), float(lowest(problem.dst.dtype)))
            else:
                sums = _pool(values, axes, np.add, 0)
                divisors = counts if problem.algorithm == "avg_exclude_padding" else float(problem.taps)
                pooled = exact.binary("div", sums, divisors) if problem.keeps_integers else widen(sums) / divisors
            yield (*planes, *(slice(None) for _ in axes)), pooled


class ReferencePoolingBackward(Reference[PoolingBackward]):
    family = PoolingBackward

    def compute(self, problem: PoolingBackward, tensors: Tensors) -> Results:
        shares, total = widen(tensors["diff_dst"]), np.zeros(problem.diff_src.dims)
        if problem.algorithm != "max" and shares.size:
            shares = shares / (_counts(problem.axes) if problem.algorithm == "avg_exclude_padding" else problem.taps)
        for position, outputs, inputs in each_tap(problem.axes):
            is_reached = problem.workspace is None or tensors["workspace"][outputs] == _number(position, problem.axes)
            total[inputs] += np.where(is_reached, shares[outputs], 0)
        return whole(total)


def _counts(axes: tuple[WindowAxis, ...]) -> Array:
    """How many inputs each window holds."""
    per_axis = [np.array([len(axis.taps(output)) for output in range(axis.output)]) for axis in axes]
    return np.asarray(functools.reduce(np.multiply.outer, per_axis))


def _number(position: tuple[int, ...], axes: tuple[WindowAxis, ...]) -> int:
    return int(np.ravel_multi_index(position[1:], [axis.kernel for axis in axes]))


def _first_maxima(src: Array, axes: tuple[WindowAxis, ...]) -> Array:
    """Return the kernel position of each window's first maximum or NaN, or 0 for a window that holds no input."""
    peaks = _pool(src, axes, np.maximum, -np.inf)
    found = np.zeros(peaks.shape)
    for position, outputs, inputs in reversed(list(each_tap(axes))):
        values = src[inputs]
        found[outputs][(values == peaks[outputs]) | np.isnan(widen(values))] = _number(position, axes)
    return found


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
