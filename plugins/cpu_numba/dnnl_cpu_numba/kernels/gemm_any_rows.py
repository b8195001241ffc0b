"""A matmul whose rows are counted at execution. All leading axes make one list of rows, which share the weights."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Span, Spot, View
from dnnl_cpu_numba.kernels.formula import FormulaEmitter
from dnnl_cpu_numba.kernels.formula_values import Binding, Values
from dnnl_cpu_numba.kernels.gemm_product import Product, Schedule
from dnnl_cpu_numba.kernels.gemm_schedule import JOBS_PER_THREAD
from dnnl_cpu_numba.kernels.gemm_tiles import TileEmitter
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import Program, Step, Tensor
from dnnl_runtime.plugin import formula

_LEAST_BANDS = 4  # Of a job that is cut only to occupy the threads. With fewer, it would wait for its weights.


@dataclass(frozen=True)
class AnyRowsGemm:
    product: Product
    """Its axes are all of extent 1. src may have any type."""
    schedule: Schedule
    threads: int

    def __str__(self) -> str:
        height, width, rows, columns, depth, _ = self.schedule
        jobs = f"jobs of up to {rows.blocks[0]}x{columns.blocks[0]}"
        return f"{height}x{width} tiles in {jobs}" + (f", {depth.boxes} blocks deep" if depth.boxes > 1 else "")

    def emit(self, program: Program) -> None:
        height, _, rows, columns, _, _ = self.schedule
        extents = _in_formulas(self.product.epilogue.dst).dims[:-1]
        count = formula.product(extents)
        bands = formula.ceil_div(count, height)
        for_threads = ceil_div(JOBS_PER_THREAD * self.threads, columns.boxes) if self.threads > 1 else 1
        row_boxes = formula.greatest(
            formula.ceil_div(count, rows.blocks[0]), formula.least(formula.ceil_div(bands, _LEAST_BANDS), for_threads)
        )
        v = program.step(row_boxes * columns.boxes)
        values = FormulaEmitter(v, {})
        all_rows, all_bands, boxes = (values.get(each, {}) for each in (count, bands, row_boxes))
        column_box, row_box = v.job // boxes, v.job % boxes
        start, stop = (all_bands * box // boxes * height for box in (row_box, row_box + 1))
        emitter = _Emitter(v, self.product, self.schedule, column_box)
        emitter.emit_job(values, extents, Span(start, v.minimum(stop, all_rows)))


class _Emitter(TileEmitter):
    def __init__(self, v: Step, product: Product, schedule: Schedule, column_box: Int) -> None:
        super().__init__(v, product, schedule, column_box, range(schedule.height, 0, -1))
        moving = (each for each in (product.src, *self.views) if any(n != 1 for n in each.desc.dims[:-1]))
        self.row_tables = {tensor: v.stack(self.most_rows) for tensor in moving}
        self.line_length = ceil_div(schedule.depth.blocks[-1], v.lanes) * v.lanes
        self.converts = product.src.desc.dtype not in ("f32", "s32")
        self.lines = v.stack(schedule.height * self.line_length * self.converts, self.element)

    def emit_job(self, values: Values, extents: formula.Point, rows: Span) -> None:
        v, depth, number = self.v, self.schedule.depth, formula.var("row", formula.product(extents))
        at = [*formula.unravel(number, extents), 0]
        with v.loop(rows.length) as row:
            spot = {number: Binding(rows.start + row)} if isinstance(number, formula.Index) else {}
            with values.at([spot]):
                for tensor, table in self.row_tables.items():
                    seen = _in_formulas(tensor)
                    table[row] = values.get(formula.dot(seen.broadcast(at), seen.extents("strides")), spot)
        with v.loop(depth.boxes) as block:
            *taps, ks = depth.box(v, block)
            self.emit_rows(Span(0, rows.length), taps, ks, block)

    def row_offset(self, tensor: Tensor, row: Int) -> Int:
        return self.row_tables[tensor][row] if tensor in self.row_tables else 0

    def src_rows(self, first: Int, height: int, ks: Span) -> list[View]:
        """Narrow types are widened a band at a time, since no scratchpad has room for any number of rows."""
        v, src = self.v, self.product.src
        if not self.converts:
            return [self.src.shifted(self.row_offset(src, first + i)) for i in range(height)]
        with v.loop(height) as i:
            dtype = self.src.dtype if self.element == "float" else None
            row = View(self.src.base + self.row_offset(src, first + i), self.src.strides[-1:], dtype)
            for k, count in v.vectors(ks, self.product.k):
                line = self.lines + (i * self.line_length + k - ks.start)
                line.store(self.widened(row.load(Spot([k], count)), src))
        strides = (*[0] * len(self.product.axes), 1)
        return [View(self.lines + (i * self.line_length - ks.start), strides, None) for i in range(height)]


def _in_formulas(tensor: Tensor) -> formula.Tensor:
    return formula.Tensor(tensor.argument, tensor.desc)
