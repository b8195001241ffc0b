"""Which bytes of a buffer are taken at which steps."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator


class Occupancy:
    """A segment tree over the steps, so that the cost of a tensor grows neither with its life nor with its company.

    Node 1 stands for all steps, and nodes 2n and 2n + 1 for the halves of node n.
    """

    def __init__(self, steps: int) -> None:
        self._first_leaf = 1 << steps.bit_length()
        self._throughout: dict[int, _Spans] = defaultdict(_Spans)
        self._at_times: dict[int, _Spans] = defaultdict(_Spans)

    def take_lowest(self, nbytes: int, first: int, last: int) -> int:
        """The offset of the lowest gap that is free from the first step to the last."""
        low, high = self._first_leaf + first, self._first_leaf + last
        within = list(_covering(low, high + 1))
        around = {leaf >> level for leaf in (low, high) for level in range(low.bit_length())}
        taken = [self._at_times[node] for node in within] + [self._throughout[node] for node in around]
        offset = 0
        for start, end in sorted(span for spans in taken for span in spans):
            if offset + nbytes > start:
                offset = max(offset, end)
        for node in within:
            self._throughout[node].add(offset, offset + nbytes)
        for node in around.union(within):
            self._at_times[node].add(offset, offset + nbytes)
        return offset


class _Spans:
    """Runs of bytes, joined where they meet."""

    def __init__(self) -> None:
        self._bounds: list[int] = []
        """Starts and ends in turn."""

    def add(self, start: int, end: int) -> None:
        low, high = bisect.bisect_left(self._bounds, start), bisect.bisect_right(self._bounds, end)
        self._bounds[low:high] = [bound for bound, place in ((start, low), (end, high)) if place % 2 == 0]

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self._bounds[::2], self._bounds[1::2], strict=True)


def _covering(low: int, stop: int) -> Iterator[int]:
    """The fewest nodes that stand for just these leaves."""
    while low < stop:
        if low % 2:
            yield low
        if stop % 2:
            yield stop - 1
        low, stop = (low + 1) // 2, stop // 2
