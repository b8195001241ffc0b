"""Padding without a padded copy. Each axis's outputs are split into segments whose windows use the same taps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Span
from dnnl_cpu_numba.kernels.tiling import is_open
from dnnl_cpu_numba.runtime.program import JobFunction
from dnnl_runtime.plugin import WindowAxis, require

_MOST_SEGMENTS = 1 << 15


class BorderSegment(NamedTuple):
    outputs: range
    taps: range

    def lengths(self, block: int) -> set[int]:
        """Return the sizes of the pieces of this segment, when the axis is cut into blocks of `block` outputs."""
        start, stop = self.outputs.start, self.outputs.stop
        first_cut, last_cut = min(stop, (start // block + 1) * block), max(start, (stop - 1) // block * block)
        return {first_cut - start, stop - last_cut} | ({block} if first_cut < last_cut else set())


def require_few_segments(axes: Iterable[WindowAxis]) -> None:
    """Decline padding that makes too many segments, since planning lists all segments of each static axis."""
    for axis in (each for each in axes if not each.is_open):
        count = min(2 * axis.kernel, (axis.before + max(axis.after, 0)) // axis.stride)
        require(count <= _MOST_SEGMENTS, f"the padding cuts the window in over {_MOST_SEGMENTS} ways")


@lru_cache(maxsize=256)
def segments(axis: WindowAxis) -> tuple[BorderSegment, ...]:
    def ends(output: int) -> tuple[int, int]:
        taps = axis.taps(output)
        return min(taps.start, axis.kernel), max(taps.stop, 0)

    found, start = [], 0
    while start < axis.output:  # Both ends of the tap range only decrease, so bisection finds the next change.
        taps = ends(start)
        stop = bisect_left(range(axis.output), True, start, key=lambda output, taps=taps: ends(output) != taps)  # type: ignore[misc]
        found.append(BorderSegment(range(start, stop), range(*taps)))
        start = stop
    return tuple(found)


def each_segment(v: JobFunction, axis: WindowAxis, outputs: Span) -> Iterator[tuple[Span, Span]]:
    """Emit a loop over the segments within `outputs`. Yield each segment's outputs and the taps that they use."""
    is_known = not is_open(*axis)
    overhang = (axis.output - 1) * axis.stride + axis.reach - axis.before - axis.input if is_known else axis.after
    edges = {0: v.size(axis.before)} if axis.before != 0 else {}
    edges |= {1: v.size(axis.before) + v.size(axis.input)} if is_open(overhang) or overhang > 0 else {}
    counts: list[Int] = [0, axis.kernel]
    if not edges or (is_known and len(segments(axis)) == 1):
        taps = segments(axis)[0].taps if edges else range(axis.kernel)
        yield outputs, Span(taps.start, taps.stop)
        return
    cursor = v.stack(1)
    cursor[0] = outputs.start
    with v.repeat() as go_on:
        start, stop = cursor[0], outputs.stop
        go_on(v.compare(start, "<", stop))
        for side, edge in edges.items():  # Count the taps before this edge, and find where that count next changes.
            ahead = v.maximum(edge - start * axis.stride, 0)
            counts[side] = v.minimum((ahead + (axis.dilation - 1)) // axis.dilation, axis.kernel)
            change = (edge - (counts[side] - 1) * axis.dilation + (axis.stride - 1)) // axis.stride
            stop = v.select(v.compare(0, "<", counts[side]), v.minimum(stop, change), stop)
        cursor[0] = stop
        yield Span(start, stop), Span(*counts)


def each_region(v: JobFunction, axes: list[WindowAxis], box: list[Span]) -> Iterator[tuple[list[Span], list[Span]]]:
    """Nest `each_segment` over all axes, and yield the output spans and the tap spans of each region."""
    if not axes:
        yield [], []
        return
    for outputs, taps in each_segment(v, axes[0], box[0]):
        for inner_outputs, inner_taps in each_region(v, axes[1:], box[1:]):
            yield [outputs, *inner_outputs], [taps, *inner_taps]
