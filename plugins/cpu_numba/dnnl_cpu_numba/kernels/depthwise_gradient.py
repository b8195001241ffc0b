"""The gradient of a depthwise convolution's weights. A vector holds channels.

gradient[tap..., channel] = sum over outputs of src[input..., channel] * diff_dst[output..., channel]
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Pointer, Span, Spot, Variable, View
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.borders import each_region
from dnnl_cpu_numba.kernels.output_parts import OutputChunks, OutputParts, PartialSums
from dnnl_cpu_numba.kernels.tiling import Tiling, ceil_div, even_block, unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef

LEAST_OUTPUTS = 128
"""Of a part."""
_CHUNK = 16  # All taps read the chunk again, from the first cache.
_MOST_CHANNELS = 256


def channel_blocks(channels: int, isa: Isa) -> Tiling:
    return Tiling((channels,), (even_block(channels, _MOST_CHANNELS, _tile_width(channels, isa)),))


def _tile_width(channels: int, isa: Isa) -> int:
    return even_block(ceil_div(channels, isa.lanes), 4) * isa.lanes


@dataclass(frozen=True)
class DepthwiseGradientPass:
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
        return "sums with channels in lanes"

    def emit(self, program: KernelDraft) -> None:
        _DepthwiseGradientJob(program.step(self.channels.boxes * self.parts.number), self).emit()


class _DepthwiseGradientJob:
    def __init__(self, v: JobFunction, kernel: DepthwiseGradientPass) -> None:
        self.v, self.kernel, self.axes = v, kernel, kernel.parts.axes
        self.part = v.job // kernel.channels.boxes if kernel.parts.tiling else 0
        (self.channels,), (self.extent,) = (
            kernel.channels.box(v, v.job % kernel.channels.boxes),
            kernel.channels.extents,
        )
        self.taps = [axis.kernel for axis in self.axes]
        self.chunks = OutputChunks(v, self.axes, kernel.src, kernel.diff_dst, _CHUNK)
        self.src, self.diff_dst = (v.view(each, each.strides[-1:]) for each in (kernel.src, kernel.diff_dst))
        self.pitch = ceil_div(kernel.channels.blocks[0], v.lanes) * v.lanes
        self.sums = v.stack((math.prod(self.taps) + 1) * self.pitch, "float")
        """A row for each tap, and one for the bias."""

    def emit(self) -> None:
        v, kernel, all_taps = self.v, self.kernel, math.prod(self.taps)
        with v.loop((all_taps + 1) * self.pitch // v.lanes) as vector:
            (self.sums + vector * v.lanes).store(v.splat(0))
        for outputs, taps in each_region(v, list(self.axes), kernel.parts.box(v, self.part)):
            for count in self.chunks.each(outputs):
                for channel, width in v.vectors(self.channels, self.extent, width=_tile_width(self.extent, v.isa)):
                    spots = [Spot([channel + j], min(v.lanes, width - j)) for j in range(0, width, v.lanes)]
                    self._add_taps(taps, spots, count)
                    if kernel.bias_gradient:
                        self._add({all_taps: None}, spots, count)
        for write in kernel.gradient.writers(v, self.part):
            with v.loop(all_taps) as tap:
                for channel, lanes in v.vectors(self.channels, self.extent):
                    write(Spot([*unravel(tap, self.taps)[1:], channel], lanes), self._sum(tap, channel).load())
        for write in kernel.bias_gradient.writers(v, self.part) if kernel.bias_gradient else ():
            for channel, lanes in v.vectors(self.channels, self.extent):
                write(Spot([channel], lanes), self._sum(all_taps, channel).load())

    def _sum(self, row: Int, channel: Int) -> Pointer:
        return self.sums + (row * self.pitch + channel - self.channels.start)

    def _add_taps(self, taps: list[Span], spots: list[Spot], count: Int) -> None:
        """Away from the borders, the taps of the last axis share each load of diff_dst, if the registers hold them."""
        v, last = self.v, self.taps[-1]
        fits = last > 1 and last * len(spots) <= v.isa.registers - 4
        for is_joined in v.either(fits and v.compare(taps[-1].length, "==", last)):
            with v.loops([*taps[:-1], Span(0, 1) if is_joined else taps[-1]]) as tap:
                row = sum(t * math.prod(self.taps[n + 1 :]) for n, t in enumerate(tap))
                offsets = (self.chunks.tap_offset([*tap[:-1], tap[-1] + t]) for t in range(last if is_joined else 1))
                self._add({row + t: self.src.shifted(offset) for t, offset in enumerate(offsets)}, spots, count)

    def _add(self, sources: dict[Int, View | None], spots: list[Spot], count: Int) -> None:
        """To each row of the sums, the chunk of diff_dst times a tap of src, or times 1."""
        v, chunks = self.v, self.chunks
        totals = [{row: Variable(v.splat(0)) for row in sources} for _ in spots]
        src_ahead, ahead = chunks.distances_to_next(count)
        with v.loop(count) as k:
            window, diff_dst = chunks.in_src[k], self.diff_dst.shifted(chunks.in_diff_dst[k])
            for spot, own in zip(spots, totals, strict=True):
                factor = diff_dst.load(spot)
                for row, src in sources.items():
                    own[row].add_product(src.shifted(window).load(spot) if src else v.splat(1), factor)
            for spot in spots[:: max(16 // v.lanes, 1)]:
                (diff_dst.at(spot.at) + ahead).prefetch(level=2)
                if src:
                    (src.at(spot.at) + (window + src_ahead)).prefetch(level=2)
        for spot, own in zip(spots, totals, strict=True):
            for row, total in own.items():
                place = self._sum(row, spot.at[0])
                place.store(place.load() + total.value)
