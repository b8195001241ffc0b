"""The batch-reduce GEMM that serves convolution, matmul and inner product.

    dst[output..., n] = epilogue(sum over taps and k of src[input..., k] * weights[tap..., k, n])

Every output position is a row. A register tile takes any few rows that share their taps, through a table of their
offsets, so strides, dilation, borders and the ends of image rows need neither a copy of src nor a wasted product.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Span, dot
from dnnl_cpu_numba.kernels.borders import each_region
from dnnl_cpu_numba.kernels.gemm_job import GemmJob
from dnnl_cpu_numba.kernels.gemm_product import GemmSchedule, Product
from dnnl_cpu_numba.kernels.gemm_tiles import tiles_of
from dnnl_cpu_numba.kernels.tiling import unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef


@dataclass(frozen=True)
class Gemm:
    product: Product
    schedule: GemmSchedule

    def __str__(self) -> str:
        rows, columns = self.schedule.rows, self.schedule.columns
        if self.schedule.limits:
            jobs = f"jobs of up to {self.schedule.most_rows}x{self.schedule.most_columns}"
        else:
            jobs = f"{rows.boxes * columns.boxes} jobs of {math.prod(rows.blocks)}x{columns.blocks[0]}"
        return self.schedule.describe(self.product, jobs)

    def emit(self, program: KernelDraft) -> None:
        product, schedule = self.product, self.schedule
        v = program.step(schedule.rows.boxes * schedule.columns.boxes)
        order = 1 if schedule.rows_first else -1
        boxes = [v.size(schedule.rows.boxes), v.size(schedule.columns.boxes)]
        row_box, column_box = unravel(v.job, boxes[::order])[::order]
        rows, (columns,) = schedule.rows.box(v, row_box), schedule.columns.box(v, column_box)
        weights = v.view(product.weights).base + dot((span.start for span in rows), product.batch_strides)
        tables = _RowTables(v, product, schedule.most_rows)
        job = GemmJob.of(v, product, schedule, columns, weights, tables.offset)._replace(row_box=row_box)
        with tiles_of(job, schedule.heights(product.axes)) as tiles:
            for block in job.each_block():
                tables.clear()
                for outputs, taps in each_region(v, list(product.axes), rows):
                    tiles.emit_rows(tables.append(outputs), taps, block)


class _RowTables:
    """Tables of the offset at which each of a job's rows starts in each tensor. Equal strides share a table."""

    def __init__(self, v: JobFunction, product: Product, most_rows: int) -> None:
        self._v, self._count = v, v.stack(1)
        self._strides = {tensor: tensor.sized_strides[:-1] for tensor in product.epilogue.tensors}
        self._strides[product.src] = tuple(
            a.stride * s for a, s in zip(product.axes, product.src.sized_strides, strict=False)
        )
        self._tables = {strides: v.stack(most_rows) for strides in self._strides.values() if any(strides)}

    def clear(self) -> None:
        self._count[0] = 0

    def append(self, outputs: list[Span]) -> Span:
        first = self._count[0]
        with self._v.loops(outputs) as output:
            row = self._count[0]
            for strides, table in self._tables.items():
                table[row] = dot(output, map(self._v.size, strides))
            self._count[0] = row + 1
        return Span(first, first + math.prod(span.length for span in outputs))

    def offset(self, tensor: TensorRef, row: Int) -> Int:
        table = self._tables.get(self._strides[tensor])
        return 0 if table is None else table[row]
