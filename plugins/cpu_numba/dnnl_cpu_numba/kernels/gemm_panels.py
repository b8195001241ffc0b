"""Packs plain weights inside a job, one depth block at a time, so that the panels stay in that core's cache."""

from __future__ import annotations

from dnnl_cpu_numba.ir import Int, Pointer, Span, Spot, Vector, View, transpose
from dnnl_cpu_numba.isa import CACHE_LINE
from dnnl_cpu_numba.kernels.gemm_product import GemmSchedule, Product
from dnnl_cpu_numba.kernels.multipliers import paired
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import JobFunction

_ROWS_AHEAD = 12  # No hardware prefetcher follows short rows that lie pages apart.


class JobPanels:
    """A job's packed weights. The source must be floats with a single tap, contiguous along k or along n."""

    def __init__(self, v: JobFunction, product: Product, schedule: GemmSchedule, columns: Span, first: Pointer) -> None:
        self._v, self._product, self._schedule, self._columns = v, product, schedule, columns
        self._terms, self._width, weights = product.multiplier.terms, schedule.width, product.weights
        self._weights = View(first, weights.strides[-2:], None if self._terms > 1 else weights.desc.dtype)
        self._stride = (ceil_div(schedule.depth.blocks[-1], v.lanes) * v.lanes + 1) * self._width
        panels = ceil_div(schedule.most_columns, self._width)
        self._room = v.stack(panels * self._stride, "i32" if self._terms > 1 else "float")

    def at(self, column: Int, step: Int) -> Pointer:
        """Return the address of a step in the panel that starts at `column`, for the block that was packed last."""
        depth = self._schedule.depth
        first = self._panel(column).at([step % depth.blocks[-1] if depth.boxes > 1 else step, 0])
        return first.to("i16") if self._terms > 1 else first

    def fill(self, block: Int) -> None:
        v, steps = self._v, self._schedule.depth.box(self._v, block)[-1]
        terms = Span(steps.start * self._terms, v.minimum(steps.stop * self._terms, self._product.k))
        (self._copy if self._weights.strides[-1] == 1 else self._transpose)(steps, terms)

    def _panel(self, column: Int) -> View:
        return View(self._room + (column - self._columns.start) // self._width * self._stride, (self._width, 1), None)

    def _copy(self, steps: Span, terms: Span) -> None:
        v, weights, product = self._v, self._weights, self._product
        line = 8 * CACHE_LINE // product.weights.desc.dtype.bits
        with v.loop(*steps) as step:
            for column, width in v.vectors(self._columns, product.n, width=self._width):
                for j in range(0, width, v.lanes):
                    words = self._words_across(step, column + j, min(v.lanes, width - j))
                    self._panel(column).at([step - steps.start, j]).store(words)
                for term in range(self._terms):
                    for j in range(0, width, line):
                        weights.at([(step + _ROWS_AHEAD) * self._terms + term, column + j]).prefetch()

    def _words_across(self, step: Int, column: Int, lanes: int) -> Vector:
        """Load one step of weights for `lanes` columns. Terms that pad the depth are zero."""
        v, k, rows = self._v, self._product.k, []
        is_padded = k != self._product.steps * self._terms
        for term in (step * self._terms + each for each in range(self._terms)):
            row = self._weights.load(Spot([v.minimum(term, k - 1) if is_padded else term, column], lanes))
            rows.append(row.when(v.compare(term, "<", k), 0) if is_padded else row)
        return paired(*rows) if self._terms > 1 else rows[0]

    def _transpose(self, steps: Span, terms: Span) -> None:
        v, product = self._v, self._product
        for column, count in v.vectors(self._columns, product.n):
            within = (column - self._columns.start) % self._width
            for k, length in v.vectors(terms, product.k, width=v.lanes * self._terms):
                lines = [self._words_along(k, column + j, length) for j in range(count)]
                for i, words in enumerate(transpose(lines)):
                    self._panel(column).at([k // self._terms - steps.start + i, within]).store(words)
                for j in range(count):
                    self._weights.at([k, column + j + v.lanes]).prefetch(level=2)

    def _words_along(self, k: Int, column: Int, length: int) -> Vector:
        if self._terms == 1:
            return self._weights.load(Spot([k, column], length, axis=0))
        return self._weights.at([k, column]).load(length, lanes=self._terms * self._v.lanes).reinterpreted("i32")
