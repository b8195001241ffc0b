"""The batch-reduce GEMM that serves convolution, matmul and inner product.

    dst[output..., n] = epilogue(sum over taps and k of src[input..., k] * weights[tap..., k, n])

Every output position is a row. A register tile takes any few rows that share their taps, through a table of their
offsets, so strides, dilation, borders and the ends of image rows need neither a copy of src nor a wasted product.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Pointer, Span, View, dot
from dnnl_cpu_numba.kernels.borders import each_region
from dnnl_cpu_numba.kernels.gemm_product import Product, Schedule
from dnnl_cpu_numba.kernels.gemm_tiles import TileEmitter
from dnnl_cpu_numba.kernels.tiling import unravel
from dnnl_cpu_numba.runtime.program import Program, Step, Tensor


@dataclass(frozen=True)
class Gemm:
    product: Product
    schedule: Schedule

    def __str__(self) -> str:
        height, width, rows, columns, depth, _ = self.schedule
        jobs = f"{rows.boxes * columns.boxes} jobs of {math.prod(rows.blocks)}x{columns.blocks[0]}"
        return f"{height}x{width} tiles in {jobs}" + (f", {depth.boxes} blocks deep" if depth.boxes > 1 else "")

    def emit(self, program: Program) -> None:
        schedule = self.schedule
        _Emitter(program.step(schedule.rows.boxes * schedule.columns.boxes), self.product, schedule).emit_job()


class _Emitter(TileEmitter):
    def __init__(self, v: Step, product: Product, schedule: Schedule) -> None:
        counts = [schedule.rows.boxes, schedule.columns.boxes]
        order = 1 if schedule.rows_first else -1
        row_box, column_box = unravel(v.job, counts[::order])[::order]
        super().__init__(v, product, schedule, column_box, schedule.heights(product.axes))
        self.rows = schedule.rows.box(v, row_box)
        self.weights = self.weights.shifted(dot((span.start for span in self.rows), product.batch_strides))

        self.src_row_strides = tuple(a.stride * s for a, s in zip(product.axes, self.src.strides, strict=False))
        row_strides = [self.src_row_strides, *(view.strides[:-1] for view in self.views.values())]
        self.row_tables = {strides: v.stack(self.most_rows) for strides in row_strides if any(strides)}

    def emit_job(self) -> None:
        v, depth = self.v, self.schedule.depth
        with v.loop(depth.boxes) as block:
            *block_taps, ks = depth.box(v, block)
            listed = v.stack(1)
            listed[0] = 0
            for outputs, taps in each_region(v, list(self.product.axes), self.rows):
                if depth.boxes > 1:
                    taps = list(map(v.overlap, taps, block_taps))
                self.emit_rows(self._list_rows(outputs, listed), taps, ks, block)

    def src_rows(self, first: Int, height: int, ks: Span) -> list[View]:
        return [self.src.shifted(self._listed(self.src_row_strides, first + i)) for i in range(height)]

    def row_offset(self, tensor: Tensor, row: Int) -> Int:
        return self._listed(self.views[tensor].strides[:-1], row)

    def _list_rows(self, outputs: list[Span], listed: Pointer) -> Span:
        """Append the offsets of these outputs to the row tables."""
        first = listed[0]
        with self.v.loops(outputs) as output:
            row = listed[0]
            for strides, table in self.row_tables.items():
                table[row] = dot(output, strides)
            listed[0] = row + 1
        return Span(first, first + math.prod(span.length for span in outputs))

    def _listed(self, strides: tuple[int, ...], row: Int) -> Int:
        return self.row_tables[strides][row] if any(strides) else 0
