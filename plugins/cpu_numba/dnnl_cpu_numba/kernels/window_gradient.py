"""The src gradient of a depthwise convolution or of max pooling. A vector holds channels.

The sums for a stretch of inputs along the last axis stay in registers. Its length is a multiple of the stride, so the
same pattern of outputs and taps contributes to every stretch.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from dnnl_cpu_numba.ir import Condition, Int, Span, Spot, Variable, Vector
from dnnl_cpu_numba.kernels.stretches import fetch_next_stretch
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling, ceil_div, even_block, is_open
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import WindowAxis

_LONGEST_STRETCH = 8
MOST_TAPS = 128

_Adder: TypeAlias = Callable[[Spot, Vector, list[tuple[Variable, int]]], None]
"""Adds one output's contribution. It takes the output's spot, its diff_dst, and (input's sum, last-axis tap) pairs."""


@dataclass(frozen=True)
class WindowGradient(ABC):
    """diff_dst is [output..., channel], and diff_src [input..., channel]."""

    axes: tuple[WindowAxis, ...]
    """The batch comes first, and is the only axis that may be open."""
    diff_dst: TensorRef
    diff_src: TensorRef

    @abstractmethod
    def adder(self, v: JobFunction, tap: list[Int], spot: Spot) -> _Adder:
        """Return the `_Adder` for a row of outputs, which reaches the inputs through `tap` of the other axes."""

    def __str__(self) -> str:
        return f"stretches of {self._size} inputs with channels in lanes"

    @property
    def _size(self) -> int:
        last = self.axes[-1]
        return even_block(ceil_div(last.input, last.stride), max(_LONGEST_STRETCH // last.stride, 1)) * last.stride

    def emit(self, program: KernelDraft) -> None:
        (*axes, last), size, channels = self.axes, self._size, self.diff_src.desc.dims[-1]
        extents = [*(axis.input for axis in axes), ceil_div(last.input, size)]
        tiling = (Tiling.of_open if is_open(*extents) else Tiling.of)(extents, ceil_div(JOB_ELEMENTS, size * channels))
        v = program.step(tiling.boxes)
        diff_src = v.view(self.diff_src)
        with v.loops(tiling.box(v, v.job)) as (*line, stretch):
            for channel, lanes in v.vectors(Span(0, channels), channels):
                totals = [Variable(v.splat(0)) for _ in range(size)]
                with v.loops([Span(0, axis.kernel) for axis in axes]) as tap:
                    outputs, meets = zip(*map(_output_of, [v] * len(axes), axes, line, tap), strict=True)
                    for _ in v.when(v.all_of(*meets)):
                        self._add_line(v, totals, list(outputs), tap, stretch, Spot([channel], lanes))
                for n, total in enumerate(totals):
                    for _ in v.when(n <= (last.input - 1) % size or v.compare(stretch * size + n, "<", last.input)):
                        diff_src.store(Spot([*line, stretch * size + n, channel], lanes), total.value)
                fetch_next_stretch(v, diff_src, [*line, stretch * size, channel], size)

    def _add_line(
        self, v: JobFunction, totals: list[Variable], line: list[Int], tap: list[Int], stretch: Int, spot: Spot
    ) -> None:
        """Add the contributions of one row of outputs. Branches skip the outputs that lie outside the image."""
        axis, diff_dst, step = self.axes[-1], v.view(self.diff_dst), len(totals) // self.axes[-1].stride
        add = self.adder(v, tap, spot)
        uses: dict[int, list[tuple[int, int]]] = {}
        for n, t in itertools.product(range(len(totals)), range(axis.kernel)):
            place, rest = divmod(n + axis.before - t * axis.dilation, axis.stride)
            if not rest:
                uses.setdefault(place, []).append((n, t))
        last_first = (axis.input - 1) // len(totals) * step
        for place, users in sorted(uses.items()):
            output = stretch * step + place
            for _ in v.when(0 <= place < axis.output - last_first or v.is_within(output, axis.output)):
                at = spot._replace(at=[*line, output, *spot.at])
                add(at, diff_dst.load(at), [(totals[n], t) for n, t in users])
        fetch_next_stretch(v, diff_dst, [*line, stretch * step, *spot.at], step)


@dataclass(frozen=True)
class DepthwiseDataGradient(WindowGradient):
    weights: TensorRef
    """[tap..., channel]."""

    def adder(self, v: JobFunction, tap: list[Int], spot: Spot) -> _Adder:
        view = v.view(self.weights)
        weights = [view.load(spot._replace(at=[*tap, t, *spot.at])) for t in range(self.axes[-1].kernel)]

        def add(output: Spot, diff_dst: Vector, users: list[tuple[Variable, int]]) -> None:
            for total, t in users:
                total.add_product(diff_dst, weights[t])

        return add


@dataclass(frozen=True)
class MaximumGradient(WindowGradient):
    workspace: TensorRef
    """[output..., channel], in u8."""

    def adder(self, v: JobFunction, tap: list[Int], spot: Spot) -> _Adder:
        kernel = [axis.kernel for axis in self.axes]
        first = v.splat(sum(t * math.prod(kernel[n + 1 :]) for n, t in enumerate(tap)), "i32")

        def add(output: Spot, diff_dst: Vector, users: list[tuple[Variable, int]]) -> None:
            chosen = v.view(self.workspace, raw=True).load(output).cast("zext", "i32") - first
            for total, t in users:
                total.value += diff_dst.where(chosen.equals(t), 0)

        return add


def _output_of(v: JobFunction, axis: WindowAxis, position: Int, tap: Int) -> tuple[Int, Condition]:
    """Return the output that reads an input position through `tap`, and the condition that it exists."""
    distance = position + axis.before - tap * axis.dilation
    exists = v.is_within(distance, v.size(axis.output) * axis.stride)
    return distance // axis.stride, v.all_of(exists, v.compare(distance % axis.stride, "==", 0))
