"""Padding without a padded copy: the outputs of an axis fall into segments that use the same taps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from dnnl_cpu_numba.ir import Builder, Int, Span
from dnnl_runtime.plugin import WindowAxis, require

_MOST_SEGMENTS = 1 << 15


class Segment(NamedTuple):
    outputs: range
    taps: range

    def lengths(self, block: int) -> set[int]:
        """How many of its outputs a block may hold, when blocks tile the axis."""
        start, stop = self.outputs.start, self.outputs.stop
        first_cut, last_cut = min(stop, (start // block + 1) * block), max(start, (stop - 1) // block * block)
        return {first_cut - start, stop - last_cut} | ({block} if first_cut < last_cut else set())


def require_few_segments(axes: Iterable[WindowAxis]) -> None:
    """Finding them takes time, and each has a place in the kernel's tables."""
    for axis in axes:
        count = min(2 * axis.kernel, (axis.before + max(axis.after, 0)) // axis.stride)
        require(count <= _MOST_SEGMENTS, f"the padding cuts the window in over {_MOST_SEGMENTS} ways")


@lru_cache(maxsize=256)
def segments(axis: WindowAxis) -> tuple[Segment, ...]:
    def ends(output: int) -> tuple[int, int]:
        taps = axis.taps(output)
        return min(taps.start, axis.kernel), max(taps.stop, 0)

    found, start = [], 0
    while start < axis.output:  # Both ends only ever fall, so bisection finds where either next does.
        taps = ends(start)
        stop = bisect_left(range(axis.output), True, start, key=lambda output, taps=taps: ends(output) != taps)  # type: ignore[misc]
        found.append(Segment(range(start, stop), range(*taps)))
        start = stop
    return tuple(found)


def each_segment(v: Builder, axis: WindowAxis, outputs: Span) -> Iterator[tuple[Span, Span]]:
    """A loop in the kernel over the parts of `outputs` that share their taps, with those taps."""
    table = segments(axis)
    if len(table) == 1:
        yield outputs, Span(table[0].taps.start, table[0].taps.stop)
        return
    with v.loop(len(table)) as number:
        part = v.overlap(outputs, _look_up(v, [segment.outputs for segment in table], number))
        for _ in v.when(v.compare(part.start, "<", part.stop)):
            yield part, _look_up(v, [segment.taps for segment in table], number)


def each_region(v: Builder, axes: list[WindowAxis], box: list[Span]) -> Iterator[tuple[list[Span], list[Span]]]:
    """`each_segment` along every axis."""
    if not axes:
        yield [], []
        return
    for outputs, taps in each_segment(v, axes[0], box[0]):
        for inner_outputs, inner_taps in each_region(v, axes[1:], box[1:]):
            yield [outputs, *inner_outputs], [taps, *inner_taps]


def _look_up(v: Builder, ranges: list[range], number: Int) -> Span:
    return Span(v.lookup([each.start for each in ranges], number), v.lookup([each.stop for each in ranges], number))
