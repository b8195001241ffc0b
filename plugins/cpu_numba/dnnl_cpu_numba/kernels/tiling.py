"""Cutting an index space into boxes: jobs for the threads, or blocks for the caches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from dnnl_cpu_numba.ir import Int, Span
from dnnl_cpu_numba.runtime.program import Extent, JobFunction
from dnnl_runtime.plugin import formula

_Length = TypeVar("_Length", int, Int)

JOB_ELEMENTS = 1 << 14
"""The amount of light elementwise work that repays waking a thread."""
ROW_JOBS_PER_THREAD = 4
"""The jobs per thread that `row_attention` and `row_dots` aim for, so that the threads finish together."""


def ceil_div(a: _Length, b: int) -> _Length:
    """Divide and round up. It also takes size expressions, and `a` may be a value of the running kernel."""
    return (a + (b - 1)) // b


def even_block(extent: int, most: int, granule: int = 1) -> int:
    """Return the smallest block, in whole granules, that needs no more pieces than blocks of `most` do.

    For example, an extent of 100 with `most` = 64 gives 50.
    """
    granules = ceil_div(extent, granule)
    pieces = ceil_div(granules, max(most // granule, 1))
    return min(ceil_div(granules, pieces) * granule, extent)


def is_open(*extents: Extent) -> bool:
    return not all(isinstance(extent, int) for extent in extents)


def clamped(extent: Extent, low: Extent, high: Extent) -> Extent:
    """Clamp a size expression to a range. If `low` is above `high`, the result is `low`."""
    return formula.greatest(formula.least(extent, high), low)


def is_less(a: Extent, b: Extent) -> Extent:
    """Return a size expression that is 1 if a < b, and else 0."""
    return clamped(b - a, 0, 1)


def open_block(extent: Extent, most: Extent) -> Extent:
    """Like `even_block`, for extents that may be open or 0. `most` and the result are at least 1."""
    if extent == 1:
        return 1
    return formula.greatest(ceil_div(extent, clamped(ceil_div(extent, most), 1, extent)), 1)


class Tiling(NamedTuple):
    extents: tuple[int, ...]
    blocks: tuple[int, ...]
    """The size of a box along each axis. Like the extents, these may be size expressions."""

    @staticmethod
    def of(extents: Sequence[int], most: int, granules: Sequence[int] = ()) -> Tiling:
        """Choose boxes of about `most` elements, filling the last axes first. `granules` apply to the last axes."""
        granules = [1] * (len(extents) - len(granules)) + list(granules)
        blocks = [min(pair) for pair in zip(extents, granules, strict=True)]
        for axis in reversed(range(len(extents))):
            others = math.prod(blocks) // blocks[axis]
            room = max(most // others, 1)
            blocks[axis] = extents[axis] if extents[axis] <= room else even_block(extents[axis], room, granules[axis])
            if blocks[axis] < extents[axis]:
                break
        return Tiling(tuple(extents), tuple(blocks))

    @staticmethod
    def of_open(extents: Sequence[Extent], most: Extent) -> Tiling:
        """Like `of`, but with size expressions that are evaluated at each execution."""
        blocks: list[Extent] = []
        for extent in reversed(extents):
            blocks.insert(0, open_block(extent, most))
            most = formula.greatest(most // blocks[0], 1)
        return Tiling(tuple(extents), tuple(blocks))

    @property
    def counts(self) -> list[int]:
        return list(map(ceil_div, self.extents, self.blocks))

    @property
    def boxes(self) -> int:
        return math.prod(self.counts)

    def box(self, v: JobFunction, number: Int) -> list[Span]:
        spans, positions = [], unravel(number, [v.size(count) for count in self.counts])
        for extent, block, position in zip(self.extents, self.blocks, positions, strict=True):
            start, is_cut = position * v.size(block), is_open(extent, block) or extent % block
            stop = start + v.size(block)
            spans.append(Span(start, v.minimum(stop, v.size(extent)) if is_cut else stop))
        return spans


def unravel(number: Int, extents: Sequence[Int]) -> list[Int]:
    """Convert a flat position to a row-major index into `extents`, like `np.unravel_index`."""
    index: list[Int] = []
    for extent in reversed(extents):
        index.append(number % extent)
        number //= extent
    return index[::-1]
