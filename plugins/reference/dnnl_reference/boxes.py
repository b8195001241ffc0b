"""Splitting tensors into boxes (a slice per axis), so that f64 temporaries stay small however large the problem is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Box: TypeAlias = tuple[slice, ...]

BOX_ELEMENTS = 1 << 16


def boxes(dims: Sequence[int], limit: int = BOX_ELEMENTS, whole: Collection[int] = ()) -> Iterator[Box]:
    """Yield boxes that tile `dims` without splitting the `whole` axes.

    Each has at most `limit` elements, unless the `whole` axes alone exceed that.
    """
    room = limit // max(math.prod(dims[axis] for axis in whole), 1)
    cuts: list[list[slice]] = []
    for axis, size in reversed(list(enumerate(dims))):
        step = max(size if axis in whole else min(size, room), 1)
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        room //= 1 if axis in whole else step
    return itertools.product(*reversed(cuts))


def part(array: Array, box: Box) -> Array:
    """Return a view of the part of the array that is in the box. Axes of size 1 broadcast, so they are not sliced."""
    if not box:
        return array  # Indexing a scalar would copy it.
    return array[tuple(slice(None) if size == 1 else cut for size, cut in zip(array.shape, box, strict=True))]


def widen(array: Array) -> Array:
    """Return the values as row-major f64. The result may be the array itself, so do not write to it."""
    return np.asarray(array, np.float64, order="C")


def widen_unless_exact(array: Array) -> Array:
    """Like `widen`, but leave an object array of Python numbers unchanged."""
    return array if array.dtype == object else widen(array)


def widen_integers(array: Array) -> Array:
    """Convert integers to s64, unless they are u64."""
    return array if array.dtype == np.uint64 else array.astype(np.int64)


def python_integers(array: Array) -> Array:
    """Convert to an object array of Python integers, which neither round nor overflow."""
    return array if array.dtype == object else widen_integers(array).astype(object)
