"""The gradient of a depthwise convolution's weights. A vector holds channels.

    gradient[tap..., channel] = sum over outputs of src[input..., channel] * diff_dst[output..., channel]

A stretch of outputs along the last axis stays in registers, so each input is loaded once for all the taps of that axis.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Pointer, Span, Spot, Variable, Vector
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.borders import each_region
from dnnl_cpu_numba.kernels.output_parts import OutputParts, PartialSums
from dnnl_cpu_numba.kernels.stretches import fetch_next_stretch
from dnnl_cpu_numba.kernels.tiling import Tiling, ceil_div, even_block, is_open, unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef

LEAST_OUTPUTS = 128
"""The fewest outputs for which a part of the sum gets a job of its own."""
_MOST_SUMS = 10 << 10
_LONGEST_STRETCH = 8


def channel_blocks(channels: int, taps: int, isa: Isa) -> Tiling:
    return Tiling((channels,), (even_block(channels, _MOST_SUMS // taps, 2 * isa.lanes),))


@dataclass(frozen=True)
class DepthwiseWeightsGradient:
    parts: OutputParts
    channels: Tiling
    src: TensorRef
    """[input..., channel]."""
    diff_dst: TensorRef
    """[output..., channel]."""
    gradient: PartialSums
    """[tap..., channel], without the batch."""
    bias_gradient: PartialSums | None

    def __str__(self) -> str:
        return "stretches of outputs with channels in lanes"

    def emit(self, program: KernelDraft) -> None:
        _DepthwiseSums(program.step(self.channels.boxes * self.parts.number), self).emit()


class _DepthwiseSums:
    def __init__(self, v: JobFunction, kernel: DepthwiseWeightsGradient) -> None:
        self.v, self.kernel, self.axes = v, kernel, kernel.parts.axes
        self.part = v.job // kernel.channels.boxes if kernel.parts.tiling else 0
        (self.channels,) = kernel.channels.box(v, v.job % kernel.channels.boxes)
        self.extent, self.taps = kernel.channels.extents[0], [axis.kernel for axis in self.axes]
        self.bias_row, self.pitch = math.prod(self.taps), ceil_div(kernel.channels.blocks[0], v.lanes) * v.lanes
        self.sums = v.stack((self.bias_row + 1) * self.pitch, "float")

    def emit(self) -> None:
        v, (*axes, last), (*box, line) = self.v, self.axes, self.kernel.parts.box(self.v, self.part)
        with v.loop((self.bias_row + 1) * self.pitch // v.lanes) as vector:
            (self.sums + vector * v.lanes).store(v.splat(0))
        size = _LONGEST_STRETCH if is_open(last.output) else even_block(last.output, _LONGEST_STRETCH)
        for outputs, taps in each_region(v, axes, box):
            with v.loops(outputs) as output:
                with v.loop(line.length // size) as stretch:
                    self._add_stretch([*output, line.start + stretch * size], size, taps)
                with v.loop(line.stop - line.length % size, line.stop) as position:
                    self._add_stretch([*output, position], 1, taps)
        self._store()

    def _add_stretch(self, first: list[Int], size: int, taps: list[Span]) -> None:
        v, diff_dst = self.v, self.v.view(self.kernel.diff_dst)
        for channel, lanes in v.vectors(self.channels, self.extent):
            factors = [diff_dst.load(Spot([*first[:-1], first[-1] + n, channel], lanes)) for n in range(size)]
            fetch_next_stretch(v, diff_dst, [*first, channel], size)
            if self.kernel.bias_gradient:
                self._add(self.bias_row, channel, sum(factors[1:], factors[0]))
            with v.loops(taps) as tap:
                corner = [
                    position * axis.stride + t * axis.dilation - v.size(axis.before)
                    for position, t, axis in zip(first, [*tap, 0], self.axes, strict=True)
                ]
                row = sum(t * math.prod(self.taps[n + 1 :]) for n, t in enumerate(tap))
                for t, total in enumerate(self._products(corner, channel, lanes, factors)):
                    self._add(row + t, channel, total)

    def _products(self, corner: list[Int], channel: Int, lanes: int, factors: list[Vector]) -> list[Vector]:
        """Return the sum for each tap of the last axis. Branches skip the inputs that lie in the padding."""
        v, axis, src = self.v, self.axes[-1], self.v.view(self.kernel.src)
        totals = [Variable(v.splat(0)) for _ in range(axis.kernel)]
        uses: dict[int, list[tuple[Variable, Vector]]] = {}
        for n, factor in enumerate(factors):
            for t, total in enumerate(totals):
                uses.setdefault(n * axis.stride + t * axis.dilation, []).append((total, factor))
        for place in sorted(uses):
            is_inner = not is_open(axis.before, axis.after) and axis.before <= place <= max(uses) - axis.after
            for _ in v.when(is_inner or v.is_within(corner[-1] + place, v.size(axis.input))):
                x = src.load(Spot([*corner[:-1], corner[-1] + place, channel], lanes))
                for total, factor in uses[place]:
                    total.add_product(x, factor)
        fetch_next_stretch(v, src, [*corner, channel], len(factors) * axis.stride)
        return [total.value for total in totals]

    def _sum(self, row: Int, channel: Int) -> Pointer:
        return self.sums + (row * self.pitch + channel - self.channels.start)

    def _add(self, row: Int, channel: Int, value: Vector) -> None:
        self._sum(row, channel).store(self._sum(row, channel).load() + value)

    def _store(self) -> None:
        v, kernel = self.v, self.kernel
        for write in kernel.gradient.writers(v, self.part):
            with v.loop(self.bias_row) as tap:
                for channel, lanes in v.vectors(self.channels, self.extent):
                    write(Spot([*unravel(tap, self.taps)[1:], channel], lanes), self._sum(tap, channel).load())
        for write in kernel.bias_gradient.writers(v, self.part) if kernel.bias_gradient else ():
            for channel, lanes in v.vectors(self.channels, self.extent):
                write(Spot([channel], lanes), self._sum(self.bias_row, channel).load())
