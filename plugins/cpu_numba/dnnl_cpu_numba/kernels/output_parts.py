"""Reductions over all outputs of a convolution, split into parts for the threads and into chunks for the cache.

The parts depend on the shape alone, so the results are the same bits for any number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_cpu_numba.ir import Condition, Int, Span, Spot, Variable, Vector, dot
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling, ceil_div, clamped, is_less, unravel
from dnnl_cpu_numba.runtime.program import Extent, JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import WindowAxis, formula

_ENOUGH_JOBS = 32


class OutputParts(NamedTuple):
    axes: tuple[WindowAxis, ...]
    """The batch comes first. Extents may be open, and an open extent may turn out to be 0."""
    tiling: Tiling | None
    """None stands for a single part."""

    @staticmethod
    def of(axes: tuple[WindowAxis, ...], jobs_each: int, least_outputs: int) -> OutputParts:
        extents = [formula.greatest(axis.output, 1) for axis in axes]
        outputs: Extent = math.prod(extents)
        count = clamped(outputs // least_outputs, 1, _ENOUGH_JOBS // jobs_each) if 2 * jobs_each <= _ENOUGH_JOBS else 1
        return OutputParts(axes, None if count == 1 else Tiling.of_open(extents, ceil_div(outputs, count)))

    @property
    def number(self) -> Extent:
        return self.tiling.boxes if self.tiling else 1

    def box(self, v: JobFunction, part: Int) -> list[Span]:
        whole = [Span(0, v.size(axis.output)) for axis in self.axes]
        return list(map(v.overlap, self.tiling.box(v, part), whole)) if self.tiling else whole


@dataclass(frozen=True)
class PartialSums:
    """The destination of each part's sums. As a pass, it adds the parts up, unless there was only one."""

    epilogue: Epilogue
    parts: Extent
    room: TensorRef | None
    """[part, ...], followed by the axes of the epilogue's tensors."""

    def __str__(self) -> str:
        return "add up the parts"

    def writers(self, v: JobFunction, part: Int) -> Iterator[Callable[[Spot, Vector], None]]:
        """Emit a branch for a single part and one for several. In each, yield a function that stores sums."""
        views = {tensor: v.view(tensor) for tensor in self.epilogue.tensors}
        for is_whole in v.either(v.compare(v.size(self.parts), "==", 1)):
            if is_whole:
                yield lambda spot, value: self.epilogue.finish(value, views, spot)
            else:
                yield lambda spot, value: self._keep(v, part, spot, value)

    def emit(self, program: KernelDraft) -> None:
        assert self.room
        dims = self.epilogue.dst.desc.dims
        tiling = Tiling.of(dims, JOB_ELEMENTS // 4, (program.isa.lanes,))
        v = program.step(tiling.boxes * is_less(1, self.parts))
        views = {tensor: v.view(tensor) for tensor in self.epilogue.tensors}
        *rows, columns = tiling.box(v, v.job % tiling.boxes)
        with v.loops(rows) as row:
            for column, lanes in v.vectors(columns, dims[-1]):
                total = Variable(v.splat(0))
                with v.loop(v.size(self.parts)) as part:
                    total.value += v.view(self.room).load(Spot([part, *row, column], lanes))
                self.epilogue.finish(total.value, views, Spot([*row, column], lanes))

    def _keep(self, v: JobFunction, part: Int, spot: Spot, value: Vector) -> None:
        assert self.room
        v.view(self.room).store(spot._replace(at=[part, *spot.at]), value)


class OutputChunks:
    """Tables that hold, for each output of a chunk, its offset in diff_dst and the offset of its window in src."""

    def __init__(self, v: JobFunction, axes: Sequence[WindowAxis], src: TensorRef, diff_dst: TensorRef, most: int):
        self._v, self._axes, self._most = v, axes, most
        self._src_strides, self._strides = (v.view(each).strides[:-1] for each in (src, diff_dst))
        self._window_strides = [stride * axis.stride for stride, axis in zip(self._src_strides, axes, strict=True)]
        self.in_src, self.in_diff_dst = v.stack(most), v.stack(most)

    def tap_offset(self, tap: Sequence[Int]) -> Int:
        inputs = (t * axis.dilation - self._v.size(axis.before) for t, axis in zip(tap, self._axes, strict=True))
        return dot(inputs, self._src_strides)

    def each(self, outputs: list[Span], granule: int = 1) -> Iterator[tuple[Int, Condition]]:
        """Loop over equal chunks of a box and fill the tables. Yield each chunk's length, and whether more follow."""
        v, total = self._v, math.prod(span.length for span in outputs)
        chunks = (total + (self._most - 1)) // self._most
        divisor = v.maximum(chunks, 1) * granule
        size = (total + divisor - 1) // divisor * granule
        with v.loop(chunks) as chunk:
            count = v.minimum(total - chunk * size, size)
            self._fill(outputs, chunk * size, count)
            yield count, v.compare(chunk + 1, "<", chunks)

    def distances_to_next(self, count: Int) -> tuple[Int, Int]:
        """Estimate how far ahead the next chunk lies in src and in diff_dst, for prefetching."""
        in_src = self.in_src[count - 1] - self.in_src[0] + self._window_strides[-1]
        return in_src, self.in_diff_dst[count - 1] - self.in_diff_dst[0] + self._strides[-1]

    def _fill(self, outputs: list[Span], first: Int, count: Int) -> None:
        """Fill the tables a line of the box at a time, since finding a position takes divisions."""
        v, filled = self._v, self._v.stack(1)
        filled[0] = 0
        with v.repeat() as go_on:
            start = filled[0]
            go_on(v.compare(start, "<", count))
            within = unravel(first + start, [v.maximum(span.length, 1) for span in outputs])
            output = [span.start + position for span, position in zip(outputs, within, strict=True)]
            length = v.minimum(outputs[-1].stop - output[-1], count - start)
            with v.loop(length) as k:
                at = [*output[:-1], output[-1] + k]
                self.in_src[start + k] = dot(at, self._window_strides)
                self.in_diff_dst[start + k] = dot(at, self._strides)
            filled[0] = start + length
