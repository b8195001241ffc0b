"""The gradient of a convolution's weights: a GEMM whose depth is the pixels, on both tensors as they lie.

    gradient[tap..., ic, oc] = sum over outputs of src[input..., ic] * diff_dst[output..., oc]

A job keeps a block of the gradient on its stack, and takes the outputs a chunk at a time.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable, View, dot
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.tiling import Tiling, ceil_div, even_block, unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import WindowAxis

MOST_TAPS = 128
_MOST_SUMS = 1 << 16
_MOST_COLUMNS = 256
_PANEL_FLOATS = 6144  # Of a chunk of diff_dst, which stays in the first cache.
_ENOUGH_JOBS, _MOST_PARTS, _LEAST_CHUNKS = 32, 16, 8


class Blocking(NamedTuple):
    """It depends on the shape alone, and so do the bits."""

    height: int
    width: int
    channels: Tiling
    """Input and output channels of a job."""
    chunk: int
    parts: int
    """Of the outputs. Each gives a gradient of its own."""

    @staticmethod
    def of(axes: tuple[WindowAxis, ...], ic: int, oc: int, isa: Isa) -> Blocking:
        vectors = even_block(ceil_div(oc, isa.lanes), isa.tile_vectors)
        width, taps = vectors * isa.lanes, math.prod(axis.kernel for axis in axes)
        height = even_block(ic, min(isa.tile_rows(vectors), 8))
        columns = even_block(oc, min(_MOST_COLUMNS, math.isqrt(_MOST_SUMS // taps) * 2), width)
        channels = Tiling((ic, oc), (even_block(ic, _MOST_SUMS // (taps * columns), height), columns))
        outputs = math.prod(axis.output for axis in axes)
        chunk = even_block(outputs, min(_PANEL_FLOATS // width, 256))
        parts = min(ceil_div(_ENOUGH_JOBS, channels.boxes), _MOST_PARTS, max(outputs // (chunk * _LEAST_CHUNKS), 1))
        return Blocking(height, width, channels, chunk, parts)


@dataclass(frozen=True)
class WeightsGradientPass:
    axes: tuple[WindowAxis, ...]
    """The batch first."""
    blocking: Blocking
    src: TensorRef
    """[input..., ic], in f32 with contiguous channels."""
    diff_dst: TensorRef
    """[output..., oc]."""
    gradients: TensorRef
    """[part, tap..., ic, oc], without the batch."""
    bias_gradients: TensorRef | None
    """[part, oc]."""

    def __str__(self) -> str:
        height, width, channels, _, parts = self.blocking
        return f"{height}x{width} tiles in {channels.boxes * parts} jobs of {'x'.join(map(str, channels.blocks))}"

    def emit(self, program: KernelDraft) -> None:
        _GradientJob(program.step(self.blocking.channels.boxes * self.blocking.parts), self).emit()


class _GradientJob:
    def __init__(self, v: JobFunction, kernel: WeightsGradientPass) -> None:
        self.v, self.kernel, self.blocking = v, kernel, (blocking := kernel.blocking)
        self.part, box = unravel(v.job, [blocking.parts, blocking.channels.boxes])
        self.rows, self.columns = blocking.channels.box(v, box)
        self.ic, self.oc = blocking.channels.extents
        self.taps = [axis.kernel for axis in kernel.axes]
        height, width = (
            blocking.channels.blocks[0],
            ceil_div(blocking.channels.blocks[1], blocking.width) * blocking.width,
        )
        self.size = (math.prod(self.taps) * height + 1) * width
        self.sums = View(v.stack(self.size, "float"), (height * width, width, 1), None)
        self.bias_sums = self.sums.base + (self.size - width)
        self.packed = v.stack(blocking.chunk * width, "float")
        self.corners = [v.stack(blocking.chunk) for _ in kernel.axes]
        self.pairs = v.stack(2 * blocking.chunk + 3)

    def emit(self) -> None:
        v, (_, _, _, chunk, parts) = self.v, self.blocking
        with v.loop(self.size // v.lanes) as vector:
            (self.sums.base + vector * v.lanes).store(v.splat(0))
        outputs = math.prod(axis.output for axis in self.kernel.axes)
        chunks = ceil_div(outputs, chunk)
        with v.loop(self.part * chunks // parts, (self.part + 1) * chunks // parts) as number:
            count = v.minimum(outputs - number * chunk, chunk)
            self._pack(number * chunk, count)
            with v.loop(math.prod(self.taps)) as tap:
                pairs = self._list_pairs(unravel(tap, self.taps), count)
                for column, width in v.vectors(self.columns, self.oc, width=self.blocking.width):
                    for row, height in v.vectors(self.rows, self.ic, width=self.blocking.height):
                        self._multiply(
                            tap, Span(row, row + height), Span(column, column + width), pairs, number * chunk
                        )
        self._store()

    def _panel(self, column: Int) -> View:
        start = (column - self.columns.start) * self.blocking.chunk
        return View(self.packed + start, (self.blocking.width, 1), None)

    def _pack(self, first: Int, count: Int) -> None:
        """A chunk of diff_dst into panels, noting where the window of each output starts."""
        v, axes, diff_dst = self.v, self.kernel.axes, self.v.view(self.kernel.diff_dst)
        with v.loop(count) as k:
            output = unravel(first + k, [axis.output for axis in axes])
            for table, position, axis in zip(self.corners, output, axes, strict=True):
                table[k] = position * axis.stride - axis.before
            for column, width in v.vectors(self.columns, self.oc, width=self.blocking.width):
                for j in range(0, width, v.lanes):
                    value = diff_dst.load(Spot([*output, column + j], min(v.lanes, width - j)))
                    self._panel(column).at([k, j]).store(value)
        for _ in v.when(bool(self.kernel.bias_gradients) and v.compare(self.rows.start, "==", 0)):
            for column, width in v.vectors(self.columns, self.oc, width=self.blocking.width):
                totals = {j: Variable(v.splat(0)) for j in range(0, width, v.lanes)}
                with v.loop(count) as k:
                    for j, total in totals.items():
                        total.value += self._panel(column).at([k, j]).load()
                for j, total in totals.items():
                    place = self.bias_sums + (column - self.columns.start + j)
                    place.store(place.load() + total.value)

    def _list_pairs(self, tap: list[Int], count: Int) -> Int:
        """The offsets in src and in a panel of each output for which the tap meets the input; gives their number."""
        v, axes, listed = self.v, self.kernel.axes, self.v.stack(1)
        listed[0] = 0
        with v.loop(count) as k:
            inputs = [table[k] + t * axis.dilation for table, t, axis in zip(self.corners, tap, axes, strict=True)]
            checks = [v.pure(f"icmp ult i64 {at}, {axis.input}") for at, axis in zip(inputs, axes, strict=True)]
            place = listed[0]
            self.pairs[2 * place], self.pairs[2 * place + 1] = (
                dot(inputs, self.kernel.src.strides[:-1]),
                k * self.blocking.width,
            )
            listed[0] = place + v.select(functools.reduce(lambda a, b: v.pure(f"and i1 {a}, {b}"), checks), 1, 0)
        return listed[0]

    def _multiply(self, tap: Int, rows: Span, columns: Span, pairs: Int, first: Int) -> None:
        v, kernel, chunk = self.v, self.kernel, self.blocking.chunk
        assert isinstance(rows.length, int) and isinstance(columns.length, int)
        places = [(i, j) for i in range(rows.length) for j in range(0, columns.length, v.lanes)]
        totals = {place: Variable(v.splat(0)) for place in places}
        src, panel = v.view(kernel.src).base + rows.start, self._panel(columns.start).base
        # Each tile fetches a line of each row of the next chunk, whose pixels usually lie evenly.
        src_step, step = kernel.src.strides[-2] * kernel.axes[-1].stride, kernel.diff_dst.strides[-2]
        line = columns.start + (rows.start - self.rows.start) // self.blocking.height * v.lanes % self.blocking.width
        following = v.view(kernel.diff_dst).base + ((first + chunk) * step + line)
        for k in v.unrolled(pairs, 2):
            a, b = src + self.pairs[2 * k], panel + self.pairs[2 * k + 1]
            (a + chunk * src_step).prefetch(level=2)
            (following + k * step).prefetch(level=2)
            b_row = {j: (b + j).load() for j in range(0, columns.length, v.lanes)}
            for i in range(rows.length):
                a_i = (a + i).broadcast()
                for j, b_j in b_row.items():
                    totals[i, j].add_product(a_i, b_j)
        for (i, j), total in totals.items():
            place = self.sums.at([tap, rows.start - self.rows.start + i, columns.start - self.columns.start + j])
            place.store(place.load() + total.value)

    def _store(self) -> None:
        v, kernel = self.v, self.kernel
        with v.loop(math.prod(self.taps)) as tap, v.loop(*self.rows) as row:
            for column, lanes in v.vectors(self.columns, self.oc):
                value = self.sums.at([tap, row - self.rows.start, column - self.columns.start]).load()
                v.view(kernel.gradients).store(
                    Spot([self.part, *unravel(tap, self.taps)[1:], row, column], lanes), value
                )
        if kernel.bias_gradients:
            for _ in v.when(v.compare(self.rows.start, "==", 0)):
                for column, lanes in v.vectors(self.columns, self.oc):
                    value = (self.bias_sums + (column - self.columns.start)).load()
                    v.view(kernel.bias_gradients).store(Spot([self.part, column], lanes), value)
