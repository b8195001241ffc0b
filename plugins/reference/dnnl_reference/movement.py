"""Shuffle, concat, gather, pad and copy. Values are not widened, so that every bit survives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array
from dnnl_reference.rounding import convert
from dnnl_runtime import DataType
from dnnl_runtime.plugin import Concat, Copy, Gather, Pad, Shuffle, ShuffleBackward


class ReferenceShuffle(Reference[Shuffle]):
    family = Shuffle

    def compute(self, problem: Shuffle, tensors: Tensors) -> Results:
        return whole(tensors["src"].take(_shuffled(problem), problem.axis))


class ReferenceShuffleBackward(Reference[ShuffleBackward]):
    family = ShuffleBackward

    def compute(self, problem: ShuffleBackward, tensors: Tensors) -> Results:
        return whole(tensors["diff_dst"].take(np.argsort(_shuffled(problem)), problem.axis))


def _shuffled(problem: Shuffle | ShuffleBackward) -> Array:
    return np.arange(problem.result.dims[problem.axis]).reshape(-1, problem.group_size).T.ravel()


class ReferenceConcat(Reference[Concat]):
    family = Concat

    def compute(self, problem: Concat, tensors: Tensors) -> Results:
        start, box = 0, [slice(None)] * problem.dst.ndims
        for src in (tensors[f"srcs[{position}]"] for position in range(len(problem.srcs))):
            box[problem.axis] = slice(start, start := start + src.shape[problem.axis])
            if src.size:
                yield tuple(box), src


class ReferenceGather(Reference[Gather]):
    family = Gather

    def compute(self, problem: Gather, tensors: Tensors) -> Results:
        return whole(gathered(tensors["src"], tensors["indices"], problem.axis))


def gathered(src: Array, indices: Array, axis: int) -> Array:
    extent, indices = src.shape[axis], indices.astype(np.int64)
    zeros = convert(np.zeros((*src.shape[:axis], 1, *src.shape[axis + 1 :])), DataType.of(src.dtype))
    places = np.where((indices < -extent) | (indices >= extent), extent, indices % max(extent, 1))
    return np.asarray(np.concatenate([src, zeros], axis).take(places, axis))


class ReferencePad(Reference[Pad]):
    family = Pad

    def compute(self, problem: Pad, tensors: Tensors) -> Results:
        return whole(padded(tensors["src"], problem.padding, problem.mode, problem.value))


def padded(src: Array, padding: Sequence[tuple[int, int]], mode: Any, value: float) -> Array:
    """Pad src. Negative amounts crop first, and then the positive ones are added."""
    crops = [slice(max(-before, 0), n + min(after, 0)) for (before, after), n in zip(padding, src.shape, strict=True)]
    kept, widths = np.asarray(src[tuple(crops)]), [(max(before, 0), max(after, 0)) for before, after in padding]
    if not widths:
        return kept
    if mode == "constant":
        result = np.full([n + sum(ends) for ends, n in zip(widths, kept.shape, strict=True)], value, kept.dtype)
        result[tuple(slice(before, before + n) for (before, _), n in zip(widths, kept.shape, strict=True))] = kept
        return result
    places = [np.pad(np.arange(extent), ends, mode) for extent, ends in zip(kept.shape, widths, strict=True)]
    return np.asarray(kept[np.ix_(*places)])


class ReferenceCopy(Reference[Copy]):
    family = Copy

    def compute(self, problem: Copy, tensors: Tensors) -> Results:
        axes = zip(problem.starts, problem.steps, problem.dst.dims, strict=True)
        return whole(tensors["src"][np.ix_(*(start + step * np.arange(n) for start, step, n in axes))])
