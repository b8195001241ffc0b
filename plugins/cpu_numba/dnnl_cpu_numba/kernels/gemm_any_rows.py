"""A matmul whose row count is known only at run time. All leading axes are flattened into rows that share weights."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Pointer, Span
from dnnl_cpu_numba.kernels.formula import FormulaEmitter
from dnnl_cpu_numba.kernels.formula_values import Binding, Values
from dnnl_cpu_numba.kernels.gemm_job import GemmJob
from dnnl_cpu_numba.kernels.gemm_product import GemmSchedule, Product
from dnnl_cpu_numba.kernels.gemm_schedule import jobs_per_thread
from dnnl_cpu_numba.kernels.gemm_tiles import tiles_of
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import formula

_LEAST_ROWS = 24  # Jobs are not split below this to occupy more threads, since loading weights would then dominate.
_LEAST_ROWS_THAT_PACK = 128


@dataclass(frozen=True)
class AnyRowsGemm:
    product: Product
    """All of its window axes have extent 1. src may have any type."""
    schedule: GemmSchedule
    threads: int

    def __str__(self) -> str:
        rows, columns = self.schedule.rows, self.schedule.columns
        jobs = f"jobs of up to {rows.blocks[0]}x{columns.blocks[0]}"
        return self.schedule.describe(self.product, jobs)

    def emit(self, program: KernelDraft) -> None:
        height, _, rows, columns, *_ = self.schedule
        extents = _in_formulas(self.product.epilogue.dst).dims[:-1]
        count = formula.product(extents)
        bands = formula.ceil_div(count, height)
        for_threads = ceil_div(jobs_per_thread(self.product) * self.threads, columns.boxes) if self.threads > 1 else 1
        least_rows = _LEAST_ROWS_THAT_PACK if self.product.packs_weights else _LEAST_ROWS
        row_boxes = formula.greatest(
            formula.ceil_div(count, rows.blocks[0]),
            formula.least(formula.ceil_div(bands, ceil_div(least_rows, height)), for_threads),
        )
        v = program.step(row_boxes * columns.boxes)
        values = FormulaEmitter(v, {})
        all_rows, all_bands, boxes = (values.get(each, {}) for each in (count, bands, row_boxes))
        column_box, row_box = v.job // boxes, v.job % boxes
        start, stop = (all_bands * box // boxes * height for box in (row_box, row_box + 1))
        job_rows = Span(start, v.minimum(stop, all_rows))
        tables = self._row_tables(v, values, extents, job_rows)

        def row_offset(tensor: TensorRef, row: Int) -> Int:
            return tables[tensor][row] if tensor in tables else 0

        weights = v.view(self.product.weights).base
        job = GemmJob.of(v, self.product, self.schedule, columns.box(v, column_box)[0], weights, row_offset)
        with tiles_of(job, range(height, 0, -1)) as tiles:
            for block in job.each_block():
                tiles.emit_rows(Span(0, job_rows.length), [Span(0, 1)] * len(extents), block)

    def _row_tables(
        self, v: JobFunction, values: Values, extents: formula.Point, rows: Span
    ) -> dict[TensorRef, Pointer]:
        """Build tables of the offset at which each row starts, for the tensors that have more than one row."""
        tensors = (self.product.src, *self.product.epilogue.tensors)
        tables = {each: v.stack(self.schedule.rows.blocks[0]) for each in tensors if set(each.desc.dims[:-1]) != {1}}
        number = formula.var("row", formula.product(extents))
        at = [*formula.unravel(number, extents), 0]
        with v.loop(rows.length) as row:
            spot = {number: Binding(rows.start + row)} if isinstance(number, formula.Index) else {}
            with values.at([spot]):
                for tensor, table in tables.items():
                    seen = _in_formulas(tensor)
                    table[row] = values.get(formula.dot(seen.broadcast(at), seen.extents("strides")), spot)
        return tables


def _in_formulas(tensor: TensorRef) -> formula.Tensor:
    return formula.Tensor(tensor.argument, tensor.desc)
