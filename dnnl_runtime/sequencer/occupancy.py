"""Places temporaries at the lowest offsets of a buffer that are free while they are live."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence


def lowest_offsets(sizes: Sequence[int], lives: Sequence[tuple[int, int]]) -> list[int]:
    """Return an offset for each size, placing the largest first, each in the lowest gap free throughout its life.

    A segment tree over the calls keeps the cost per tensor from growing with its lifetime or with the number of live
    tensors. Node 1 stands for all calls, and nodes 2n and 2n + 1 for the halves of node n. Each node holds the byte
    ranges that are taken.
    """
    first_leaf = 1 << max((last for _, last in lives), default=0).bit_length()
    covers = [_covering(first_leaf + first, first_leaf + last + 1) for first, last in lives]
    used = set[int]().union(*covers)
    # Each node's ancestors, but only those in some cover, since no others are queried.
    above: list[tuple[int, ...]] = [()] * (2 * first_leaf)
    for node in range(2, 2 * first_leaf):
        above[node] = (*above[node // 2], node // 2) if node // 2 in used else above[node // 2]
    throughout: dict[int, list[int]] = defaultdict(list)
    at_times: dict[int, list[int]] = defaultdict(list)
    offsets = [0] * len(sizes)
    for number in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        within, nbytes, offset = covers[number], sizes[number], 0
        around = {each for node in within for each in above[node]}
        bounds = [bound for node in within for bound in at_times[node]]
        bounds += [bound for node in around for bound in throughout[node]]
        for start, end in sorted(zip(bounds[::2], bounds[1::2], strict=True)):
            if offset + nbytes > start and end > offset:
                offset = end
        for node in within:
            _take(throughout[node], offset, offset + nbytes)
        for node in (*within, *around):
            _take(at_times[node], offset, offset + nbytes)
        offsets[number] = offset
    return offsets


def _take(bounds: list[int], start: int, end: int) -> None:
    """Add a range to a sorted list of alternating starts and ends, merging it with the ranges that it touches."""
    low, high = bisect.bisect_left(bounds, start), bisect.bisect_right(bounds, end)
    bounds[low:high] = (start, end)[low % 2 : 2 - high % 2]


def _covering(low: int, stop: int) -> list[int]:
    """Return the fewest tree nodes that cover exactly the leaves from `low` up to `stop`."""
    nodes = []
    while low < stop:
        if low % 2:
            nodes.append(low)
        if stop % 2:
            nodes.append(stop - 1)
        low, stop = (low + 1) // 2, stop // 2
    return nodes
