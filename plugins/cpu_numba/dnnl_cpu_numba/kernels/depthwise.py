"""Depthwise convolution. A vector holds channels, and a tile is a strip of outputs along the last axis.

Neighbours in a strip share their inputs and weights, so each is loaded once. Padding along the strip is known as the
code is written, and costs nothing.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable, Vector, View
from dnnl_cpu_numba.kernels.borders import each_region
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling, ceil_div, even_block
from dnnl_cpu_numba.runtime.program import Program, Step, Tensor
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import WindowAxis

_MOST_UNROLLED_TAPS = 11
_MOST_OUTPUTS = 8
_MOST_VECTORS = 4


class _Run(NamedTuple):
    """Strips that follow each other and share their code."""

    strips: range
    taps: tuple[range, ...]
    """For each output of a strip, those that meet the input."""


@dataclass(frozen=True)
class Depthwise:
    """src is [input..., channel], the weights [tap..., channel], and the epilogue's tensors [output..., channel]."""

    axes: tuple[WindowAxis, ...]
    src: Tensor
    weights: Tensor
    epilogue: Epilogue
    zero_point: Tensor | None

    def __str__(self) -> str:
        return "strips with channels in lanes"

    def unrollable(self) -> Depthwise:
        """Where the last axis has too many taps, strips run along a new axis of one."""
        if self.axes[-1].kernel <= _MOST_UNROLLED_TAPS:
            return self

        def longer(desc: MemoryDesc) -> MemoryDesc:
            return desc.insert_axes(desc.ndims - 1)

        src, weights, epilogue = self.src.seen_as(longer), self.weights.seen_as(longer), self.epilogue.seen_as(longer)
        return Depthwise((*self.axes, WindowAxis(1)), src, weights, epilogue, self.zero_point)

    def emit(self, program: Program) -> None:
        (*outer, axis), isa, channels = self.axes, program.isa, self.src.desc.dims[-1]
        most_sums = max(isa.registers - axis.kernel - 2, 4)
        length = even_block(axis.output, min(most_sums, _MOST_OUTPUTS))
        width = even_block(ceil_div(channels, isa.lanes), min(most_sums // length, _MOST_VECTORS)) * isa.lanes
        extents = [*(each.output for each in outer), ceil_div(axis.output, length), channels]
        work = length * math.prod(each.kernel for each in self.axes)
        tiling = Tiling.of(extents, max(8 * JOB_ELEMENTS // work, 1), (width,))

        v = program.step(tiling.boxes)
        *box, strips, job_channels = tiling.box(v, v.job)
        emitter = _Emitter(v, self)
        for outputs, taps in each_region(v, outer, box):
            with v.loops(outputs) as row:
                for run in _runs(axis, length):
                    with v.loop(*v.overlap(strips, Span(run.strips.start, run.strips.stop))) as strip:
                        for channel, count in v.vectors(job_channels, channels, width=width):
                            emitter.emit_tile([*row, strip * length], taps, run.taps, channel, count)


class _Emitter:
    def __init__(self, v: Step, kernel: Depthwise) -> None:
        self._v, self._axes, self._epilogue = v, kernel.axes, kernel.epilogue
        self._src, self._weights = v.view(kernel.src), v.view(kernel.weights)
        self._views = {tensor: v.view(tensor) for tensor in kernel.epilogue.tensors}
        self._zero_point = kernel.zero_point and v.view(kernel.zero_point, (0,)).load(Spot([0], 1))

    def emit_tile(
        self, first: list[Int], taps: list[Span], own_taps: Sequence[range], channel: Int, count: int
    ) -> None:
        v, (*row, start), (*outer, _) = self._v, first, self._axes
        spots = [Spot([channel + j], min(v.lanes, count - j)) for j in range(0, count, v.lanes)]
        sums = [[Variable(v.splat(0)) for _ in own_taps] for _ in spots]
        with v.loops(taps) as tap:
            inputs = [o * a.stride + t * a.dilation - a.before for a, o, t in zip(outer, row, tap, strict=True)]
            for spot, totals in zip(spots, sums, strict=True):
                self._add_row(totals, inputs, tap, start, own_taps, spot)
        self._finish(first, spots, [[total.value for total in totals] for totals in sums])

    def _add_row(
        self, totals: list[Variable], inputs: list[Int], tap: list[Int], start: Int, taps: Sequence[range], spot: Spot
    ) -> None:
        axis = self._axes[-1]
        weights = {k: self._weights.load(spot._replace(at=[*tap, k, *spot.at])) for k in sorted(set().union(*taps))}
        uses = sorted((i * axis.stride + k * axis.dilation, i, k) for i, own in enumerate(taps) for k in own)
        for distance, users in itertools.groupby(uses, key=lambda use: use[0]):
            x = self._src.load(spot._replace(at=[*inputs, start * axis.stride + distance - axis.before, *spot.at]))
            x = x - self._zero_point if self._zero_point else x
            for _, i, k in users:
                totals[i].add_product(x, weights[k])

    def _finish(self, first: list[Int], spots: list[Spot], sums: list[list[Vector]]) -> None:
        shared = self._epilogue.shared_by_rows(self._views, spots)
        for i, values in self._each_output(sums):
            for spot, value, known in zip(spots, values, shared, strict=True):
                self._epilogue.finish(
                    value, self._views, spot._replace(at=[*first[:-1], first[-1] + i, *spot.at]), known
                )

    def _each_output(self, sums: list[list[Vector]]) -> Iterator[tuple[Int, Sequence[Vector]]]:
        """A long epilogue goes through memory, and is emitted for one output."""
        v, by_output = self._v, list(zip(*sums, strict=True))
        if self._epilogue.is_cheap:
            yield from enumerate(by_output)
            return
        kept = View(v.stack(len(by_output) * len(sums) * v.lanes, "float"), (len(sums) * v.lanes, v.lanes), None)
        for i, values in enumerate(by_output):
            for j, value in enumerate(values):
                kept.at([i, j]).store(value)
        with v.loop(len(by_output)) as output:
            yield output, [kept.at([output, j]).load() for j in range(len(sums))]


def _runs(axis: WindowAxis, length: int) -> Iterator[_Run]:
    def taps_of(strip: int) -> tuple[range, ...]:
        return tuple(map(axis.taps, range(strip * length, min((strip + 1) * length, axis.output))))

    start = 0
    for taps, strips in itertools.groupby(range(ceil_div(axis.output, length)), taps_of):
        stop = start + len(list(strips))
        yield _Run(range(start, stop), taps)
        start = stop
