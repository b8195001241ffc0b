"""Local response normalization and resampling, both of which mix neighbours one axis at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array, widen
from dnnl_runtime.plugin import Lrn, LrnBackward, LrnPass, Resampling, ResamplingBackward


class ReferenceLrn(Reference[Lrn]):
    family = Lrn

    def compute(self, problem: Lrn, tensors: Tensors) -> Results:
        src = widen(tensors["src"])
        return whole(src * _base(problem, src) ** -problem.beta)


class ReferenceLrnBackward(Reference[LrnBackward]):
    family = LrnBackward

    def compute(self, problem: LrnBackward, tensors: Tensors) -> Results:
        src, diff_dst, beta = widen(tensors["src"]), widen(tensors["diff_dst"]), problem.beta
        base = _base(problem, src)
        through_windows = _window_sums(problem, diff_dst * src * base ** (-beta - 1))
        return whole(diff_dst * base**-beta - 2 * problem.alpha * beta / problem.summands * src * through_windows)


def _base(problem: LrnPass, src: Array) -> Array:
    return problem.k + problem.alpha / problem.summands * _window_sums(problem, src * src)


def _window_sums(problem: LrnPass, values: Array) -> Array:
    for axis in problem.window_axes:
        lines = np.moveaxis(values, axis, 0)
        sums = lines.copy()
        for distance in range(1, min(problem.radius + 1, len(lines))):
            sums[distance:] += lines[:-distance]
            sums[:-distance] += lines[distance:]
        values = np.moveaxis(sums, 0, axis)
    return values


class ReferenceResampling(Reference[Resampling]):
    family = Resampling

    def compute(self, problem: Resampling, tensors: Tensors) -> Results:
        values = tensors["src"] if problem.algorithm == "nearest" else widen(tensors["src"])
        for axis, outputs in enumerate(problem.dst.dims[2:], start=2):
            lines = np.moveaxis(values, axis, -1)
            samples = list(_samples(problem.algorithm, lines.shape[-1], outputs))
            if problem.algorithm == "nearest":
                mixed = lines[..., samples[0][0]]
            else:
                mixed = np.sum([_weighted(lines[..., inputs], weights) for inputs, weights in samples], axis=0)
            values = np.moveaxis(mixed, -1, axis)
        return whole(values)


class ReferenceResamplingBackward(Reference[ResamplingBackward]):
    family = ResamplingBackward

    def compute(self, problem: ResamplingBackward, tensors: Tensors) -> Results:
        values = widen(tensors["diff_dst"])
        for axis, extent in enumerate(problem.diff_src.dims[2:], start=2):
            lines = np.moveaxis(values, axis, -1)
            sums = np.zeros((extent, *lines.shape[:-1]))
            for inputs, weights in _samples(problem.algorithm, extent, lines.shape[-1]):
                np.add.at(sums, inputs, np.moveaxis(_weighted(lines, weights), -1, 0))
            values = np.moveaxis(sums, 0, axis)
        return whole(values)


def _samples(algorithm: str, inputs: int, outputs: int) -> Iterator[tuple[Array, Array]]:
    """Yield, for each neighbour, the input index and the weight of every output."""
    doubled = (2 * np.arange(outputs) + 1) * inputs
    if algorithm == "nearest":
        yield doubled // (2 * outputs or 1), np.ones(outputs)
        return
    left, rest = np.divmod(np.clip(doubled - outputs, 0, 2 * outputs * (inputs - 1)), 2 * outputs or 1)
    yield left, 1 - rest / (2 * outputs)
    yield np.minimum(left + 1, inputs - 1), rest / (2 * outputs)


def _weighted(values: Array, weights: Array) -> Array:
    """Multiply by the weights, but give 0 for a weight of 0 even if the value is infinite."""
    return np.where(weights != 0, values * weights, 0)
