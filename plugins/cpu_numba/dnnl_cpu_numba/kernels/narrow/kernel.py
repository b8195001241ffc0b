"""The steps of a matmul with narrow weights. At each execution, the row count decides which steps get jobs.

With few rows, reading the weights takes all the time, so each job streams whole panels past the rows. With many rows, a
job widens part of a panel into the L1 cache, and multiplies all its rows by that part.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from dnnl_cpu_numba.ir import Condition, Int, Pointer, Span, Spot, View, dot
from dnnl_cpu_numba.isa import CACHE_LINE, CACHE_LINE_FLOATS
from dnnl_cpu_numba.kernels.gemm_schedule import JOBS_PER_THREAD
from dnnl_cpu_numba.kernels.narrow.arithmetic import NarrowArithmetic, NarrowTile
from dnnl_cpu_numba.kernels.narrow.operands import Streaming, WeightsPanel
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, ceil_div, clamped, even_block, is_less, unravel
from dnnl_cpu_numba.runtime.program import Extent, JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import formula

_LEAST_SHARE_BYTES, _USUAL_SHARE_BYTES = 1 << 14, 1 << 18  # Bytes of weights in a job, with few rows.
_MOST_OWN_ROW_BYTES = 1 << 16
_BOX_COLUMNS = 128
_LEAST_BANDS = 4  # Jobs are not split below this to occupy more threads.
_LEAST_JOB_PRODUCTS = 1 << 19


@dataclass(frozen=True)
class NarrowProduct:
    arithmetic: NarrowArithmetic
    threads: int
    least_rows: int = 1
    most_rows: int | None = None
    """Outside this range of row counts the kernel does nothing, and another kernel computes the product."""
    prepared: TensorRef | None = None
    """Scratchpad for `rows_to_prepare` rows, or None if that is always 0."""

    def __str__(self) -> str:
        rows = f" for up to {self.most_rows} rows" if self.most_rows else ""
        return f"{self.arithmetic}, in panels of {self.arithmetic.operands.width} columns{rows}"

    @property
    def rows(self) -> Extent:
        return formula.product(self.arithmetic.operands.epilogue.dst.sized_dims[:-1])

    @property
    def has_few(self) -> Extent:
        """A size expression that is 1 if the path for few rows runs, and else 0. `has_many` is its counterpart."""
        few = self.arithmetic.few_rows
        return is_less(0, self.rows) * is_less(self.rows, few + 1) if self.least_rows <= few else 0

    @property
    def has_many(self) -> Extent:
        is_enough = is_less(max(self.arithmetic.few_rows, self.least_rows - 1), self.rows)
        return is_enough * is_less(self.rows, self.most_rows + 1) if self.most_rows else is_enough

    @property
    def rows_to_prepare(self) -> Extent:
        """The number of rows that a separate step prepares, in whole bands if there are many.

        A single short row is not counted. Each job prepares that for itself, and so need not wait for another step.
        """
        rows, height = self.rows, self.arithmetic.height
        few = rows * is_less(1, rows) if self.arithmetic.row_bytes <= _MOST_OWN_ROW_BYTES else rows
        return self.has_many * ceil_div(rows, height) * height + self.has_few * few

    def emit(self, program: KernelDraft) -> None:
        if self.prepared:
            self._emit_preparation(program, self.rows)
        if self.has_few != 0:
            self._emit_few(program, self.rows, self.has_few)
        if self.has_many != 0:
            self._emit_many(program, self.rows, self.has_many)

    def _emit_preparation(self, program: KernelDraft, rows: Extent) -> None:
        arithmetic = self.arithmetic
        count, each = self.rows_to_prepare, ceil_div(JOB_ELEMENTS // 2, arithmetic.operands.k)
        v = program.step(ceil_div(count, each))
        with v.loop(v.job * each, v.minimum((v.job + 1) * each, v.size(count))) as row:
            for is_real in v.either(v.compare(row, "<", v.size(rows))):
                if is_real:
                    arithmetic.prepare(v, self._row_of(v, arithmetic.operands.src, row), self._prepared_row(v, row))
                else:
                    _clear(v, self._prepared_row(v, row).to("float"), arithmetic.row_bytes // 4)

    def _emit_few(self, program: KernelDraft, rows: Extent, is_due: Extent) -> None:
        arithmetic, operands = self.arithmetic, self.arithmetic.operands
        nbytes = operands.panels * operands.panel_bytes
        each = clamped(nbytes // _USUAL_SHARE_BYTES // self.threads, 1, JOBS_PER_THREAD) if self.threads > 1 else 1
        jobs = clamped(nbytes // _LEAST_SHARE_BYTES, 1, min(each * self.threads, operands.panels))
        v = program.step(is_due * jobs)
        panels, count = _share(operands.panels, v.job, jobs), v.size(rows)
        most_streams = Streaming.of(v.isa).streams
        turns = (panels.length + (most_streams - 1)) // most_streams
        with v.loop((panels.length + (turns - 1)) // turns) as stream:
            WeightsPanel(v, operands, panels.start + stream * turns).prefetch_start()
        first = self._prepared_row(v, 0) if self.prepared else None
        is_own = arithmetic.row_bytes <= _MOST_OWN_ROW_BYTES and v.compare(count, "==", 1)
        if is_own:
            own = v.stack(arithmetic.row_bytes, "i8")
            for _ in v.when(is_own):
                arithmetic.prepare(v, self._row_of(v, operands.src, 0), own)
            first = own.where(is_own, first or own)
        assert first
        starts = self._row_tables(v, Span(0, count), arithmetic.few_rows)
        floats = arithmetic.few_rows * operands.width
        totals = View(v.stack(most_streams * floats, "float"), (floats, operands.width), None)
        with v.loop(turns) as turn:
            streams = (panels.length - turn + (turns - 1)) // turns
            _clear(v, totals.base, streams * floats)
            with v.loop(operands.pieces) as piece, v.loop(streams) as stream:
                panel = WeightsPanel(v, operands, panels.start + stream * turns + turn)
                panel.prefetch(piece)
                for group in _in_groups(v, count, arithmetic.rows_at_once):
                    terms = [first + row * arithmetic.row_bytes for row in group]
                    arithmetic.multiply_rows(v, terms, panel, piece, totals.at([stream, group[0]]))
            with v.loop(streams) as stream, v.loop(count) as row:
                number = panels.start + stream * turns + turn
                self._finish(v, self._views(v, starts, row), number, totals.at([stream, row]))

    def _emit_many(self, program: KernelDraft, rows: Extent, is_due: Extent) -> None:
        arithmetic, operands = self.arithmetic, self.arithmetic.operands
        height, width = arithmetic.height, operands.width
        bands, most_bands = ceil_div(rows, height), arithmetic.box_rows // height
        most_panels = min(_BOX_COLUMNS // width, operands.panels)
        wanted = clamped(rows * (operands.k * operands.n) // _LEAST_JOB_PRODUCTS, 1, JOBS_PER_THREAD * self.threads)
        wanted = wanted if self.threads > 1 else 1
        for_threads = formula.least(ceil_div(wanted, operands.panels), rows // (_LEAST_BANDS * height))
        row_boxes = clamped(for_threads, formula.greatest(ceil_div(bands, most_bands), 1), bands)
        column_boxes = clamped(ceil_div(wanted, row_boxes), ceil_div(operands.panels, most_panels), operands.panels)

        v = program.step(is_due * row_boxes * column_boxes)
        row_box, column_box = unravel(v.job, [v.size(row_boxes), v.size(column_boxes)])
        own_bands = _share(v.size(bands), row_box, v.size(row_boxes))
        panels = _share(operands.panels, column_box, v.size(column_boxes))
        own_rows = Span(own_bands.start * height, v.minimum(own_bands.stop * height, v.size(rows)))
        starts = self._row_tables(v, own_rows, most_bands * height)
        # The extra line keeps panels in different cache sets.
        panel_floats = most_bands * height * width + CACHE_LINE_FLOATS
        totals = View(v.stack(most_panels * panel_floats, "float"), (panel_floats, width), None)
        with arithmetic.multiplying_bands(v):
            self._multiply_box(v, own_rows, panels, totals, starts)
        with v.loop(own_rows.length) as row:
            views = self._views(v, starts, row)
            with v.loop(panels.length) as panel:
                self._finish(v, views, panels.start + panel, totals.at([panel, row]))

    def _multiply_box(
        self, v: JobFunction, rows: Span, panels: Span, totals: View, starts: dict[TensorRef, Pointer]
    ) -> None:
        arithmetic, operands, height = self.arithmetic, self.arithmetic.operands, self.arithmetic.height
        depth = even_block(operands.pieces, arithmetic.cached_bytes // arithmetic.widened_bytes)
        widened, bands = v.stack(depth * arithmetic.widened_bytes, "i8"), (rows.length + (height - 1)) // height
        blocks = ceil_div(operands.pieces, depth)
        with v.loop(blocks) as block, v.loop(panels.length) as number:
            pieces = Span(block * depth, v.minimum((block + 1) * depth, operands.pieces))
            panel = WeightsPanel(v, operands, panels.start + number)
            for _ in v.when(v.compare(block, "==", 0)):
                _clear(v, totals.at([number, 0]), bands * height * operands.width)
            with v.loop(pieces.length) as piece:
                arithmetic.widen(v, panel, pieces.start + piece, widened + piece * arithmetic.widened_bytes)
            is_inside, goes_deeper = v.compare(number + 1, "<", panels.length), v.compare(block + 1, "<", blocks)
            coming = (
                v.select(is_inside, panels.start + number + 1, v.select(goes_deeper, panels.start, panels.stop)),
                v.select(is_inside, pieces.start, v.select(goes_deeper, pieces.stop, 0)),
            )
            with v.loop(bands) as band:
                row, count = band * height, v.minimum(rows.length - band * height, height)
                for _ in v.when(v.compare(block, "==", blocks - 1)):
                    self._prefetch_results(v, starts, Span(row, row + count), panels.start + number)
                prefetch = partial(self._prefetch_weights, v, v.compare(band, "==", 0), *coming)
                first = self._prepared_row(v, rows.start + row)
                arithmetic.multiply_band(
                    v, NarrowTile(first, count, pieces, widened, totals.at([number, row]), prefetch)
                )

    def _prefetch_weights(self, v: JobFunction, is_due: Condition, panel: Int, first: Int, piece: Int) -> None:
        """In the first band, prefetch the weights that will be widened next."""
        for _ in v.when(is_due):
            WeightsPanel(v, self.arithmetic.operands, panel).prefetch_piece(first + piece)

    def _prefetch_results(self, v: JobFunction, starts: dict[TensorRef, Pointer], rows: Span, panel: Int) -> None:
        width = self.arithmetic.operands.width
        with v.loop(*rows) as row:
            for tensor, view in self._views(v, starts, row).items():
                for j in range(0, width, 8 * CACHE_LINE // tensor.desc.dtype.bits) if tensor in starts else ():
                    view.at([panel * width + j]).prefetch(level=2)

    def _finish(self, v: JobFunction, views: dict[TensorRef, View], panel: Int, totals: Pointer) -> None:
        operands = self.arithmetic.operands
        epilogue, width, column = operands.epilogue, operands.width, panel * operands.width
        widths = [*[width] * (operands.n >= width), *filter(None, [operands.n % width])]
        for count in v.cases(v.minimum(operands.n - column, width), widths):
            spots = [Spot([column + j], min(v.lanes, count - j)) for j in range(0, count, v.lanes)]
            sums = [(totals + j).load() for j in range(0, count, v.lanes)]
            results = epilogue.apply_all(sums, lambda each, n, spots=spots: views[each].load(spots[n]))  # type: ignore[misc]
            for spot, result in zip(spots, results, strict=True):
                views[epilogue.dst].store(spot, result)

    def _prepared_row(self, v: JobFunction, row: Int) -> Pointer:
        assert self.prepared
        return v.address(formula.Buffer(self.prepared.argument, "u8")) + row * self.arithmetic.row_bytes

    def _row_of(self, v: JobFunction, tensor: TensorRef, row: Int) -> View:
        return v.view(tensor, tensor.strides[-1:]).shifted(self._row_start(v, tensor, row))

    def _row_start(self, v: JobFunction, tensor: TensorRef, row: Int) -> Int:
        if row == 0:
            return 0
        seen, extents = formula.Tensor(tensor.argument, tensor.desc), self.arithmetic.operands.epilogue.dst.sized_dims
        strides = seen.broadcast(seen.extents("strides"))
        return dot(unravel(row, list(map(v.size, extents[:-1]))), map(v.size, strides[:-1]))

    def _row_tables(self, v: JobFunction, rows: Span, most: int) -> dict[TensorRef, Pointer]:
        """Build tables of the offset at which each row starts, for the epilogue's tensors that have several rows."""
        tensors = self.arithmetic.operands.epilogue.tensors
        tables = {each: v.stack(most) for each in tensors if set(each.desc.dims[:-1]) != {1}}
        with v.loop(rows.length) as row:
            for tensor, table in tables.items():
                table[row] = self._row_start(v, tensor, rows.start + row)
        return tables

    def _views(self, v: JobFunction, starts: dict[TensorRef, Pointer], row: Int) -> dict[TensorRef, View]:
        tensors = self.arithmetic.operands.epilogue.tensors
        return {
            each: v.view(each, each.strides[-1:]).shifted(starts[each][row] if each in starts else 0)
            for each in tensors
        }


def _share(count: Int, part: Int, parts: Int) -> Span:
    return Span(count * part // parts, count * (part + 1) // parts)


def _in_groups(v: JobFunction, count: Int, size: int) -> Iterator[list[Int]]:
    """Loop over `count` indices in groups of `size`, and then over the remainder one at a time."""
    for start, stop, step in ((0, count - count % size, size), (count - count % size, count, 1)):
        if stop - start != 0:
            with v.loop((stop - start) // step) as number:
                yield [start + number * step + each for each in range(step)]


def _clear(v: JobFunction, first: Pointer, floats: Int) -> None:
    with v.loop(floats // v.lanes) as vector:
        (first + vector * v.lanes).store(v.splat(0))
