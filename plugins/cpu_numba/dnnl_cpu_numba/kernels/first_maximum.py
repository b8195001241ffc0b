"""Max pooling for training, which also records the tap of each window's first maximum or NaN. Lanes are channels."""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable
from dnnl_cpu_numba.kernels.borders import each_region
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling, ceil_div, is_open
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import WindowAxis

_VECTORS = 4  # Independent vectors hide the latency of each other's comparisons.


@dataclass(frozen=True)
class FirstMaximum:
    """src is [input..., channel], and dst and the workspace are [output..., channel]."""

    axes: tuple[WindowAxis, ...]
    src: TensorRef
    dst: TensorRef
    workspace: TensorRef
    of_nothing: float

    def __str__(self) -> str:
        return "windows with channels in lanes"

    def emit(self, program: KernelDraft) -> None:
        extents, channels = [axis.output for axis in self.axes], self.src.desc.dims[-1]
        most = ceil_div(4 * JOB_ELEMENTS, channels * math.prod(axis.kernel for axis in self.axes))
        tiling = (Tiling.of_open if is_open(*extents) else Tiling.of)(extents, most)
        v = program.step(tiling.boxes)
        for outputs, taps in each_region(v, list(self.axes), tiling.box(v, v.job)):
            with v.loops(outputs) as output:
                for channel, size in v.vectors(Span(0, channels), channels, width=_VECTORS * v.lanes):
                    spots = [Spot([*output, channel + j], min(v.lanes, size - j)) for j in range(0, size, v.lanes)]
                    self._emit_window(v, taps, spots)

    def _emit_window(self, v: JobFunction, taps: list[Span], spots: list[Spot]) -> None:
        has_input = v.all_of(*(v.compare(span.start, "<", span.stop) for span in taps))
        first = v.select(has_input, self._number([span.start for span in taps]), 0)
        best = [(Variable(v.splat(-math.inf)), Variable(v.splat(first))) for _ in spots]
        with v.loops(taps) as tap:
            number = v.splat(self._number(tap))
            for ((*output, channel), lanes, _), (peak, place) in zip(spots, best, strict=True):
                at = [
                    position * axis.stride + t * axis.dilation - v.size(axis.before)
                    for axis, position, t in zip(self.axes, output, tap, strict=True)
                ]
                x = v.view(self.src).load(Spot([*at, channel], lanes))
                stays = (x <= peak.value) | peak.value.is_nan()
                peak.value, place.value = peak.value.where(stays, x), place.value.where(stays, number)
        for spot, (peak, place) in zip(spots, best, strict=True):
            v.view(self.dst).store(spot, peak.value.when(has_input, self.of_nothing))
            v.view(self.workspace).store(spot, place.value)

    def _number(self, tap: list[Int]) -> Int:
        number: Int = 0
        for position, axis in zip(tap, self.axes, strict=True):
            number = number * axis.kernel + position
        return number
