"""The weights gradient of a convolution or a matmul, as a GEMM that sums over the outputs.

    gradient[tap..., ic, oc] = sum over outputs of src[input..., ic] * diff_dst[output..., oc]

A job keeps a block of the gradient on its stack, with a row for each tap and input channel. It takes the outputs a
chunk at a time, and packs both operands. A chunk's outputs all use the same taps, so no padding is multiplied.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_cpu_numba.ir import Condition, Int, Pointer, Span, Spot, Variable, Vector, View, amx, transpose
from dnnl_cpu_numba.isa import CACHE_LINE, CACHE_LINE_FLOATS, Isa
from dnnl_cpu_numba.kernels.borders import each_region
from dnnl_cpu_numba.kernels.gemm_schedule import panel_width
from dnnl_cpu_numba.kernels.multipliers import Amx, Multiplier, paired
from dnnl_cpu_numba.kernels.output_parts import OutputChunks, OutputParts, PartialSums
from dnnl_cpu_numba.kernels.tiling import Tiling, ceil_div, even_block, unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef

MOST_TAPS = 128
_STEPS = 96  # The steps in a chunk. Each is one output, or a pair of outputs in bf16.
_MOST_WORDS = 72 << 10  # For the sums and both packed operands, so that they stay in the L2 cache.
_USUAL_ROWS = 192
_LEAST_CUT = 96  # A shorter side is not halved, since packing would then dominate.
_INPUTS_GRANULE = 8
_MOST_HEIGHT = 8


class Blocking(NamedTuple):
    multiplier: Multiplier
    height: int
    width: int
    channels: Tiling
    """The division of the input and output channels among jobs."""

    @staticmethod
    def of(taps: int, ic: int, oc: int, multiplier: Multiplier, isa: Isa) -> Blocking:
        def beside(extent: int) -> int:
            return (_MOST_WORDS - _STEPS * extent) // (extent + _STEPS)

        width = panel_width(isa, oc, multiplier)
        height = 2 * amx.SIDE if isinstance(multiplier, Amx) else min(isa.tile_rows(width // isa.lanes), _MOST_HEIGHT)
        columns = even_block(oc, beside(min(taps * ic + height, _USUAL_ROWS)), width)
        most = max(beside(max(columns, width)) // taps, 1)
        granules = (math.lcm(height // math.gcd(height, taps), isa.lanes), isa.lanes, 1)
        inputs = ic if ic <= most else even_block(ic, most, next(each for each in granules if each <= most))
        return Blocking(multiplier, height, width, Tiling((ic, oc), (inputs, columns)))

    def in_at_least(self, boxes: int, taps: int) -> Blocking:
        """Shrink the blocks until there are `boxes` of them, to occupy idle threads. No sum changes its order."""
        channels = self.channels
        while channels.boxes < boxes:
            inputs, columns = channels.blocks
            if columns >= max(taps * inputs, 2 * self.width, _LEAST_CUT):
                columns = ceil_div(columns, 2 * self.width) * self.width
            elif taps * inputs >= _LEAST_CUT and inputs > _INPUTS_GRANULE:
                inputs = ceil_div(inputs, 2 * _INPUTS_GRANULE) * _INPUTS_GRANULE
            else:
                break
            channels = channels._replace(blocks=(inputs, columns))
        return self._replace(channels=channels)

    @property
    def least_outputs(self) -> int:
        """The fewest outputs in a part, enough to repay writing its sums and reading them back."""
        return 8 * _STEPS * self.multiplier.terms


@dataclass(frozen=True)
class WeightsGradientPass:
    parts: OutputParts
    blocking: Blocking
    src: TensorRef
    """[input..., ic], with contiguous channels."""
    diff_dst: TensorRef
    """[output..., oc], with contiguous channels."""
    gradient: PartialSums
    """[tap..., ic, oc], without the batch."""
    bias_gradient: PartialSums | None
    """[oc]."""

    def __str__(self) -> str:
        multiplier, height, width, channels = self.blocking
        jobs = channels.boxes * self.parts.number
        counted, block = f"{jobs} " if isinstance(jobs, int) else "", "x".join(map(str, channels.blocks))
        return f"{multiplier.name} {height}x{width} tiles in {counted}jobs of {block}".lstrip()

    def emit(self, program: KernelDraft) -> None:
        job = _AmxGradientJob if isinstance(self.blocking.multiplier, Amx) else _GradientJob
        job(program.step(self.blocking.channels.boxes * self.parts.number), self).emit()


class _GradientJob:
    def __init__(self, v: JobFunction, kernel: WeightsGradientPass) -> None:
        self.v, self.kernel, self.axes = v, kernel, kernel.parts.axes
        self.multiplier, self.height, self.width, channels = kernel.blocking
        self.part = v.job // channels.boxes if kernel.parts.tiling else 0
        self.inputs, self.columns = channels.box(v, v.job % channels.boxes)
        (self.ic, self.oc), (self.block, columns) = channels
        self.taps = [axis.kernel for axis in self.axes]
        self.chunks = OutputChunks(v, self.axes, kernel.src, kernel.diff_dst, _STEPS * self.multiplier.terms)

        self.most_rows = math.prod(self.taps) * self.block
        self.sums_pitch = ceil_div(columns, self.width) * self.width
        self.sums = v.stack((self.most_rows + 2) * self.sums_pitch, "float")
        """The gradient's rows are followed by one for the bias, and a dummy row that takes a tile's padding."""
        self.tap_offsets, self.row_places = v.stack(math.prod(self.taps)), v.stack(self.most_rows + self.height)

        element, line = "float" if self.multiplier.terms == 1 else "i32", CACHE_LINE_FLOATS
        # Odd, to use all cache sets.
        self.pitch = (ceil_div(self.most_rows + max(self.height, v.lanes), line) | 1) * line
        self.packed_src = v.stack(_STEPS * self.pitch, element)
        self.panel_stride = _STEPS * self.width + line
        self.panels = v.stack(self.sums_pitch // self.width * self.panel_stride, element)

    def emit(self) -> None:
        v, granule = self.v, self.multiplier.terms * self.multiplier.granule
        self._clear(self.sums, (self.most_rows + 2) * self.sums_pitch)
        self._clear(self.packed_src, _STEPS * self.pitch)  # A tile's padding must not hold slow subnormals.
        with self._registers():
            for outputs, taps in each_region(v, list(self.axes), self.kernel.parts.box(v, self.part)):
                rows = self._list_rows(taps)
                for count, has_next in self.chunks.each(outputs, granule):
                    steps = (count + (granule - 1)) // granule * self.multiplier.granule
                    self._pack_diff_dst(count, steps)
                    self._add_to_bias(steps)
                    self._pack_src(count, steps, rows, taps[-1])
                    self._multiply(count, steps, rows, has_next)
        self._store()

    def _registers(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _clear(self, room: Pointer, words: int) -> None:
        for start, _ in self.v.vectors(Span(0, words), words, unroll=4):
            (room + start).store(self.v.splat(0, room.element))

    def _list_rows(self, taps: list[Span]) -> Int:
        """Record the src offset of each of these taps and the place of each row's sums. Return the row count."""
        v, listed, length = self.v, self.v.stack(1), self.inputs.length
        listed[0] = 0
        with v.loops(taps) as tap:
            number, first_row = listed[0], sum(t * math.prod(self.taps[n + 1 :]) for n, t in enumerate(tap))
            self.tap_offsets[number] = self.chunks.tap_offset(tap) + self.inputs.start * self.kernel.src.strides[-1]
            with v.loop(length) as i:
                self.row_places[number * length + i] = (first_row * self.block + i) * self.sums_pitch
            listed[0] = number + 1
        rows = listed[0] * length
        with v.loop(self.height) as i:
            self.row_places[rows + i] = (self.most_rows + 1) * self.sums_pitch
        return rows

    def _reader(self, tensor: TensorRef, table: Pointer, step: Int, count: Int) -> Callable[[Int, int], Vector]:
        """Return a function `read(offset, lanes)` that loads one step's words, at an offset from its outputs."""
        v, terms = self.v, self.multiplier.terms
        view = v.view(tensor, [int(tensor.strides[-1] or tensor.desc.dims[-1] == 1)], raw=terms > 1)
        if terms == 1:
            row = view.shifted(table[step])
            return lambda offset, lanes: row.shifted(offset).load(Spot([0], lanes))
        rows = [view.shifted(table[v.minimum(2 * step + half, count - 1)]) for half in (0, 1)]
        partly = v.select(v.compare(2 * step, "<", count), 0xFFFF, 0)
        kept = v.splat(v.select(v.compare(2 * step + 1, "<", count), -1, partly), "i32")
        return lambda offset, lanes: paired(*(row.shifted(offset).load(Spot([0], lanes)) for row in rows)) & kept

    def _panel(self, column: Int) -> View:
        first = self.panels + (column - self.columns.start) // self.width * self.panel_stride
        return View(first, (self.width, 1), None)

    def _each_panel(self) -> Iterator[tuple[Int, int]]:
        return self.v.vectors(self.columns, self.oc, width=self.width)

    def _pack_diff_dst(self, count: Int, steps: Int) -> None:
        v, diff_dst = self.v, self.kernel.diff_dst
        with v.loop(steps) as step:
            read = self._reader(diff_dst, self.chunks.in_diff_dst, step, count)
            for column, width in self._each_panel():
                for j in range(0, width, v.lanes):
                    words = read((column + j) * diff_dst.strides[-1], min(v.lanes, width - j))
                    self._panel(column).at([step, j]).store(words)

    def _pack_src(self, count: Int, steps: Int, rows: Int, last_taps: Span) -> None:
        """Pack a chunk of src. With few channels, adjacent taps of the last axis are copied as a single run."""
        v, src, last = self.v, self.kernel.src, self.axes[-1]
        run, lengths = self.inputs.length, [self.block, self.ic % self.block or self.block]
        is_dense = last.dilation == 1 and src.strides[-2] == self.ic and (src.strides[-1] or self.ic == 1)
        if is_dense and self.block == self.ic < 2 * v.lanes:
            lengths.append(last.kernel * self.ic)
            run = v.select(v.compare(last_taps.length, "==", last.kernel), lengths[-1], run)
        for length in v.cases(run, list(dict.fromkeys(lengths))):
            with v.loop(steps) as step:
                read = self._reader(src, self.chunks.in_src, step, count)
                with v.loop(rows // length) as number:
                    offset = self.tap_offsets[number * max(length // self.block, 1)]
                    place = self.packed_src + (step * self.pitch + number * length)
                    for i, lanes in v.vectors(Span(0, length), length, unroll=4):
                        (place + i).store(read(offset + i * (src.strides[-1] or self.ic == 1), lanes))

    def _add_to_bias(self, steps: Int) -> None:
        v, bias = self.v, self.sums + self.most_rows * self.sums_pitch
        for _ in v.when(bool(self.kernel.bias_gradient) and v.compare(self.inputs.start, "==", 0)):
            for column, width in self._each_panel():
                totals = {j: Variable(v.splat(0)) for j in range(0, width, v.lanes)}
                with v.loop(steps) as step:
                    for j, total in totals.items():
                        words = self._panel(column).at([step, j]).load()
                        terms = [words] if words.is_float else [words << 16, words & 0xFFFF0000]
                        for term in terms:
                            total.value += term.cast("bitcast", "float")
                for j, total in totals.items():
                    _add_to(bias + (column - self.columns.start + j), total.value)

    def _multiply(self, count: Int, steps: Int, rows: Int, has_next: Condition) -> None:
        v = self.v
        bands, panels = (rows + (self.height - 1)) // self.height, self.sums_pitch // self.width
        fetch = self._fetcher(count, rows, bands * panels)
        with v.loop(bands) as band:
            for multiply_tile in self._band(band * self.height, rows, steps):
                for column, width in self._each_panel():
                    for fetches_operands in v.either(has_next):
                        if fetches_operands:
                            fetch(band * panels + (column - self.columns.start) // self.width)
                        elif math.prod(self.taps) == 1:
                            self._fetch_gradient(band * self.height, column, width)
                    multiply_tile(column, width)

    def _fetcher(self, count: Int, rows: Int, tiles: Int) -> Callable[[Int], None]:
        """Return a function that prefetches a tile's share of the next chunk, to overlap with the products."""
        v, chunks, src, diff_dst = self.v, self.chunks, self.kernel.src, self.kernel.diff_dst
        in_src, in_diff_dst = chunks.distances_to_next(count)
        last_tap = self.tap_offsets[v.maximum(rows // self.inputs.length - 1, 0)]
        operands = (
            (src, chunks.in_src, in_src + last_tap, self.block),
            (diff_dst, chunks.in_diff_dst, in_diff_dst + self.columns.start, self.sums_pitch),
        )
        share = count * 256 // v.maximum(tiles, 1)

        def fetch(tile: Int) -> None:
            with v.loop(tile * share // 256, (tile + 1) * share // 256) as k:
                for tensor, table, distance, length in operands:
                    first = v.view(tensor).base + (table[k] + distance)
                    for j in range(0, length, 8 * CACHE_LINE // tensor.desc.dtype.bits):
                        (first + j).prefetch(level=2)

        return fetch

    def _fetch_gradient(self, row: Int, column: Int, width: int) -> None:
        """Prefetch a tile of dst, so that the job's final stores find their lines in the cache."""
        v, (epilogue, parts) = self.v, (self.kernel.gradient.epilogue, self.kernel.gradient.parts)
        dst = v.view(epilogue.dst, epilogue.dst.strides[-2:])
        for _ in v.when(v.compare(v.size(parts), "==", 1)):
            with v.loop(self.height) as i:
                for j in range(0, width, CACHE_LINE_FLOATS):
                    dst.at([self.inputs.start + row + i, column + j]).prefetch(level=2)

    def _band(self, row: Int, rows: Int, steps: Int) -> Iterator[Callable[[Int, int], None]]:
        """Yield a function `multiply(column, width)` that emits one tile of the band."""
        v, low = self.v, 2 * self.height // 3
        has_low_tile = 0 < self.most_rows % self.height <= low and self.most_rows < 16 * self.height
        for is_low in v.either(has_low_tile and v.compare(rows - row, "<", low + 1)):
            places = [self.row_places[row + i] for i in range(low if is_low else self.height)]
            yield lambda column, width, places=places: self._tile(row, places, column, width, steps)  # type: ignore[misc]

    def _tile(self, row: Int, places: list[Int], column: Int, width: int, steps: Int) -> None:
        v, src, panel = self.v, self.packed_src + row, self._panel(column)
        totals = [{j: Variable(v.splat(0)) for j in range(0, width, v.lanes)} for _ in places]
        for step in v.unrolled(steps, v.isa.tile_unroll):
            b_row = {j: panel.at([step, j]).load() for j in totals[0]}
            for i, row_totals in enumerate(totals):
                a = (src + (step * self.pitch + i)).broadcast()
                for j, total in row_totals.items():
                    total.value = self.multiplier.add_product(total.value, a, b_row[j])
        for place, row_totals in zip(places, totals, strict=True):
            for j, total in row_totals.items():
                _add_to(self.sums + (place + column - self.columns.start + j), total.value)

    def _store(self) -> None:
        v, kernel = self.v, self.kernel
        sums = View(self.sums, (self.block * self.sums_pitch, self.sums_pitch, 1), None)
        for write in kernel.gradient.writers(v, self.part):
            with v.loop(math.prod(self.taps)) as tap, v.loop(*self.inputs) as row:
                at = [*unravel(tap, self.taps)[1:], row]
                for column, lanes in v.vectors(self.columns, self.oc):
                    value = sums.at([tap, row - self.inputs.start, column - self.columns.start]).load()
                    write(Spot([*at, column], lanes), value)
        if kernel.bias_gradient:
            for _ in v.when(v.compare(self.inputs.start, "==", 0)):
                for write in kernel.bias_gradient.writers(v, self.part):
                    for column, lanes in v.vectors(self.columns, self.oc):
                        write(Spot([column], lanes), sums.at([0, self.most_rows, column - self.columns.start]).load())


class _AmxGradientJob(_GradientJob):
    """AMX needs the steps of a row to be contiguous, so each band is transposed once for all its tiles."""

    _SRC, _DIFF_DST = 4, 6

    def _registers(self) -> contextlib.AbstractContextManager[None]:
        return amx.configured(self.v)

    def _band(self, row: Int, rows: Int, steps: Int) -> Iterator[Callable[[Int, int], None]]:
        v, side = self.v, amx.SIDE
        band = View(v.stack(self.height * _STEPS, "i32"), (2 * side * side, side * side, side), None)
        with v.loop(steps // side) as turn, v.loop(2) as half:
            first = self.packed_src + (turn * side * self.pitch + row + half * side)
            for line, words in enumerate(transpose([(first + step * self.pitch).load() for step in range(side)])):
                band.at([turn, half, line]).store(words)
        yield lambda column, width: self._amx_tile(band, row, column, width, steps)

    def _amx_tile(self, band: View, row: Int, column: Int, width: int, steps: Int) -> None:
        v, side = self.v, amx.SIDE
        room = View(v.stack(self.height * self.width, "float"), (self.width, 1), None)
        registers = {(i, j): 2 * i + j for i in range(2) for j in range(ceil_div(width, side))}
        for total in registers.values():
            amx.zero(v, total)
        with v.loop(steps // side) as turn:
            for (i, j), total in registers.items():
                if not j:
                    amx.load(self._SRC + i, band.at([turn, i, 0]), 4 * side)
                if not i:
                    first = self._panel(column).at([turn * side, j * side])
                    amx.load(self._DIFF_DST + j, first, 4 * self.width, streams=True)
                amx.add_product(v, total, self._SRC + i, self._DIFF_DST + j, "bf16")
        for (i, j), total in registers.items():
            amx.store(total, room.at([i * side, j * side]), 4 * self.width)
        with v.loop(self.height) as line:
            sums = self.sums + (self.row_places[row + line] + column - self.columns.start)
            for j in range(0, width, side):
                _add_to(sums + j, room.at([line, j]).load())


def _add_to(place: Pointer, value: Vector) -> None:
    place.store(place.load() + value)
