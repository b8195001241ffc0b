"""The inner loops of a GEMM job, with accumulators in vector registers or in AMX tile registers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dnnl_cpu_numba.ir import Int, Pointer, Span, Variable, Vector, amx
from dnnl_cpu_numba.kernels.gemm_job import GemmJob, RegisterTile
from dnnl_cpu_numba.kernels.gemm_lines import Band, RowBuffers
from dnnl_cpu_numba.kernels.gemm_lookahead import Lookahead
from dnnl_cpu_numba.kernels.gemm_results import Results
from dnnl_cpu_numba.kernels.multipliers import Amx

_WordAt = Callable[[int, Sequence[Int], Int], Pointer]
"""Gives the address of a word of src, from the row within a band, the tap and the step."""

_SUMS_THAT_HIDE_LATENCY = 8
"""A tile with fewer accumulators is bound by FMA latency. That hides the loop overhead, so it is not unrolled."""


class Tiles(ABC):
    def __init__(self, job: GemmJob) -> None:
        self.job, self.v, self.results = job, job.v, Results(job)

    def emit_rows(self, rows: Span, taps: list[Span], block: Int) -> None:
        """Emit one depth block for all of the job's columns, and for a span of its rows that use the same taps."""
        depth = self.job.schedule.depth
        *block_taps, steps = depth.box(self.v, block)
        self.results.prepare(taps, block)
        self.emit_block(rows, list(map(self.v.overlap, taps, block_taps)) if depth.boxes > 1 else taps, steps, block)

    @abstractmethod
    def emit_block(self, rows: Span, taps: list[Span], steps: Span, block: Int) -> None: ...

    def each_tile(self, row: Int, height: Int) -> Iterator[RegisterTile]:
        for column, width in self.v.vectors(self.job.columns, self.job.product.n, width=self.job.schedule.width):
            yield RegisterTile(row, height, column, width)


@contextmanager
def tiles_of(job: GemmJob, heights: Sequence[int]) -> Iterator[Tiles]:
    """Yield the tile emitter for a job. `heights` lists the possible heights of vector tiles, tallest first."""
    if isinstance(job.product.multiplier, Amx):
        with amx.configured(job.v):
            yield _AmxTiles(job)
    else:
        yield _VectorTiles(job, heights)


class _VectorTiles(Tiles):
    def __init__(self, job: GemmJob, heights: Sequence[int]) -> None:
        super().__init__(job)
        self._heights, self._lines = heights, RowBuffers(job) if job.product.copies_src else None
        self._lookahead = Lookahead.of(job)

    def emit_block(self, rows: Span, taps: list[Span], steps: Span, block: Int) -> None:
        for row, actual in self._each_band(rows):
            band = self._lines and self._lines.copied(Span(row, row + actual), taps, steps)
            for height in self.v.cases(actual, self._heights):
                word_at = band.at if band else self._in_src(row, height)
                for tile in self.each_tile(row, height):
                    self.results.fetch(tile, block)
                    if self._lookahead:
                        self._lookahead.begin(tile, block)
                    self.results.take(tile, self._multiply(tile, height, word_at, taps, steps), block)

    def _in_src(self, first: Int, height: int) -> _WordAt:
        job, src = self.job, self.job.product.src
        starts = [job.row_offset(src, first + i) for i in range(height)]
        return lambda i, tap, step: job.src_at(starts[i], tap, step * (32 // src.desc.dtype.bits)).base

    def _each_band(self, rows: Span) -> Iterator[tuple[Int, Int]]:
        """Split rows into bands whose heights differ by at most one. A band of one or two rows would be load-bound."""
        v, height = self.v, self.job.schedule.height
        bands = (rows.length + (height - 1)) // height
        least, taller = rows.length // bands, rows.length % bands
        with v.loop(bands) as band:
            row = rows.start + band * least + v.minimum(band, taller)
            yield row, least + v.select(v.compare(band, "<", taller), 1, 0) if taller != 0 else least

    def _multiply(
        self, tile: RegisterTile, height: int, word_at: _WordAt, taps: list[Span], steps: Span
    ) -> list[list[Vector]]:
        job, v, product = self.job, self.v, self.job.product
        multiplier, desc, vectors = product.multiplier, product.weights.desc, job.vectors(tile.width)
        is_padded = job.panels or (desc.inner_blocks and desc.padded_dims[-1] % job.schedule.width == 0)
        sums = [[Variable(v.splat(0, multiplier.element)) for _ in vectors] for _ in range(height)]
        unroll = v.isa.tile_unroll if multiplier.unrolls else 1
        if product.steps < 2 * unroll:
            unroll = product.steps
        elif height * len(vectors) < _SUMS_THAT_HIDE_LATENCY:
            unroll = 1
        weights_at = job.weights_of(tile.column)

        with v.loops(taps) as tap:
            # If this is computed inside the loop, LLVM loads the rows of several steps at once, and spills them.
            first_row = weights_at(tap, steps.start)
            ahead = self._lookahead and self._lookahead.for_tap(steps.length)
            for copy, turn in enumerate(v.unrolled(steps.length, unroll)):
                if self._lookahead and ahead:
                    self._lookahead.fetch(ahead, turn, copy)
                step = steps.start + turn
                # One row of the weights stays in registers while src streams past it.
                b_row = first_row + turn * job.step_stride
                b = [
                    multiplier.weights(b_row + j * multiplier.terms, v.lanes if is_padded else count, desc.dtype)
                    for j, count in vectors
                ]
                for i, row_sums in enumerate(sums):
                    a = word_at(i, tap, step).to(b[0].element).broadcast()
                    for total, b_j in zip(row_sums, b, strict=True):
                        total.value = multiplier.add_product(total.value, a, b_j)
        return [[total.value for total in row_sums] for row_sums in sums]


class _AmxTiles(Tiles):
    """Tiles of up to 2 x 2 AMX accumulators, with two more registers for src and two for the weights.

    Buffer rows past the end of a band hold stale data, and nothing reads their sums.
    """

    _SRC, _WEIGHTS = 4, 6
    _COLUMNS_THAT_REPAY_A_COPY = 256

    def __init__(self, job: GemmJob) -> None:
        super().__init__(job)
        self._lines, product = RowBuffers(job), job.product
        is_whole = product.k == product.steps * product.multiplier.terms
        self._tries_in_place = is_whole and job.schedule.most_columns < self._COLUMNS_THAT_REPAY_A_COPY

    def emit_block(self, rows: Span, taps: list[Span], steps: Span, block: Int) -> None:
        v, most = self.v, self.job.schedule.height
        with v.loop((rows.length + (most - 1)) // most) as number:
            row = rows.start + number * most
            height = v.minimum(rows.stop - row, most)
            halves = [self._half(Span(row, row + height), first, taps, steps) for first in range(0, most, amx.SIDE)]
            for tile in self.each_tile(row, height):
                for is_tall in v.either(v.compare(amx.SIDE, "<", height)):
                    self._multiply(tile, halves[: 1 + is_tall], taps, steps)
                self.results.take_from_room(tile, block)

    def _half(self, band: Span, first: int, taps: list[Span], steps: Span) -> Band:
        """Return the rows of one register, which begin at the row `first` of the band. There may be none."""
        rows = Span(*(self.v.minimum(band.start + end, band.stop) for end in (first, first + amx.SIDE)))
        if self._tries_in_place:
            return self._lines.copied_if_uneven(rows, taps, steps, first, amx.SIDE)
        return self._lines.copied(rows, taps, steps, first)

    def _multiply(self, tile: RegisterTile, halves: list[Band], taps: list[Span], steps: Span) -> None:
        job, v, multiplier = self.job, self.v, self.job.product.multiplier
        sums = {(i, j): 2 * i + j for i in range(len(halves)) for j in range(len(job.vectors(tile.width)))}
        row_bytes, weights_at = job.schedule.width * 4, job.weights_of(tile.column)
        for total in sums.values():
            amx.zero(v, total)
        with v.loops(taps) as tap, v.loop(steps.length // amx.SIDE) as turn:
            step = steps.start + turn * amx.SIDE
            for (i, j), total in sums.items():
                if not j:
                    amx.load(self._SRC + i, halves[i].at(0, tap, step), halves[i].row_stride)
                if not i:
                    first = weights_at(tap, step) + j * amx.SIDE * multiplier.terms
                    amx.load(self._WEIGHTS + j, first, row_bytes, streams=True)
                amx.add_product(v, total, self._SRC + i, self._WEIGHTS + j, multiplier.src_type)
        for (i, j), total in sums.items():
            amx.store(total, self.results.room.at([i * amx.SIDE, j * amx.SIDE]), row_bytes)
