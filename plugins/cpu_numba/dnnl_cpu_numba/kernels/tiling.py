"""Cutting an index space into boxes: jobs for the threads, or blocks for the caches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import Builder, Int, Span

JOB_ELEMENTS = 1 << 14
"""Of light work, as much as repays waking a thread."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_block(extent: int, most: int, granule: int = 1) -> int:
    """The least block that cuts an extent into as few pieces as blocks of `most` do, in whole granules."""
    granules = ceil_div(extent, granule)
    pieces = ceil_div(granules, max(most // granule, 1))
    return min(ceil_div(granules, pieces) * granule, extent)


class Tiling(NamedTuple):
    extents: tuple[int, ...]
    blocks: tuple[int, ...]

    @staticmethod
    def of(extents: Sequence[int], most: int, granules: Sequence[int] = ()) -> Tiling:
        """Boxes of about `most` elements that keep the last axes whole. `granules` are those of the last axes."""
        granules = [1] * (len(extents) - len(granules)) + list(granules)
        blocks = [min(pair) for pair in zip(extents, granules, strict=True)]
        for axis in reversed(range(len(extents))):
            others = math.prod(blocks) // blocks[axis]
            room = max(most // others, 1)
            blocks[axis] = extents[axis] if extents[axis] <= room else even_block(extents[axis], room, granules[axis])
            if blocks[axis] < extents[axis]:
                break
        return Tiling(tuple(extents), tuple(blocks))

    @property
    def counts(self) -> list[int]:
        return list(map(ceil_div, self.extents, self.blocks))

    @property
    def boxes(self) -> int:
        return math.prod(self.counts)

    def box(self, v: Builder, number: Int) -> list[Span]:
        spans = []
        for extent, block, position in zip(self.extents, self.blocks, unravel(number, self.counts), strict=True):
            stop = (position + 1) * block
            spans.append(Span(position * block, v.minimum(stop, extent) if extent % block else stop))
        return spans


def unravel(number: Int, extents: Sequence[Int]) -> list[Int]:
    """A flat position as an index into `extents`, the last moving fastest."""
    index: list[Int] = []
    for extent in reversed(extents):
        index.append(number % extent)
        number //= extent
    return index[::-1]
