"""A few rows times weights that lie as [n, k], as PyTorch keeps them. Each result is the dot product of two rows.

The weights are read once, where they lie. A GEMM would first transpose them, which only many rows repay.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Pointer, Span, Spot, Variable
from dnnl_cpu_numba.ir.shuffles import lane_sums
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import Tiling, even_block, unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef

_COLUMNS = 4  # Of a tile. They stay in the first cache while all rows of src pass.
_LINE_BYTES = 64
_JOB_BYTES = (1 << 15, 1 << 18)
_JOBS_PER_THREAD = 4


@dataclass(frozen=True)
class RowDots:
    src: TensorRef
    """[..., k]. Its leading axes make one list of rows, and may have runtime dims."""
    weights: TensorRef
    """[k, n], with k running fastest."""
    epilogue: Epilogue
    most_rows: int
    threads: int

    def __str__(self) -> str:
        return f"dot products of up to {self.most_rows} rows with {self.weights.desc.dtype} weights in place"

    def emit(self, program: KernelDraft) -> None:
        (k, n), (least, most) = self.weights.desc.dims, _JOB_BYTES
        column_bytes = self.weights.desc.dtype.nbytes(k)
        job_bytes = min(max(n * column_bytes // (_JOBS_PER_THREAD * self.threads), least), most)
        columns = Tiling.of((n,), job_bytes // column_bytes, (program.isa.lanes,))
        v = program.step(columns.boxes)
        extents = [v.size(each) for each in self.epilogue.dst.sized_dims[:-1]]
        rows, src = math.prod(extents), v.view(self.src)
        starts, sums = v.stack(self.most_rows), v.stack(self.most_rows * v.lanes, "float")
        with v.loop(rows) as row:
            starts[row] = sum(at * step for at, step in zip(unravel(row, extents), src.strides, strict=False))

        views = {tensor: v.view(tensor) for tensor in self.epilogue.tensors}
        for strip, width in v.vectors(columns.box(v, v.job)[0], n):
            for first, count in v.vectors(Span(0, width), width, width=_COLUMNS):
                self._emit_columns(v, starts, rows, strip + first, count, sums + first)
            with v.loop(rows) as row:
                spot = Spot([*unravel(row, extents), strip], width)
                self.epilogue.finish((sums + row * v.lanes).load(width), views, spot)

    def _emit_columns(self, v: JobFunction, starts: Pointer, rows: Int, column: Int, width: int, sums: Pointer) -> None:
        height = even_block(self.most_rows, min((v.isa.registers - 1) // (_COLUMNS + 1), 6))
        bands = rows // height
        if not isinstance(bands, int) or bands:
            with v.loop(bands) as band:
                self._emit_tile(v, starts + band * height, height, column, width, sums + band * height * v.lanes)
        for rest in v.cases(rows % height, range(height)):
            if rest:
                self._emit_tile(v, starts + bands * height, rest, column, width, sums + bands * height * v.lanes)

    def _emit_tile(self, v: JobFunction, starts: Pointer, height: int, column: Int, width: int, sums: Pointer) -> None:
        k, src, weights = self.weights.desc.dims[0], v.view(self.src), v.view(self.weights)
        rows = [src.shifted(starts[i]) for i in range(height)]
        origin = [0] * (self.src.desc.ndims - 1)
        totals = [Variable(v.splat(0)) for _ in range(height * width)]

        def add_terms(term: Int, count: int) -> None:
            factors = [row.load(Spot([*origin, term], count)) for row in rows]
            for j in range(width):
                weight = weights.load(Spot([term, column + j], count, 0))
                for i, factor in enumerate(factors):
                    totals[i * width + j].add_product(factor, weight)

        line = max(_LINE_BYTES // self.weights.desc.dtype.nbytes(1), v.lanes)
        for start, count in v.vectors(Span(0, k), k, width=line):
            for j in range(width):  # A column is too short for the processor to learn where the next ones lie.
                weights.at([start, column + j + _COLUMNS]).prefetch(level=2)
            for offset in range(0, count, v.lanes):
                add_terms(start + offset, min(v.lanes, count - offset))

        together = v.lanes // width
        for first in range(0, height, together):
            summed = lane_sums([each.value for each in totals[first * width : (first + together) * width]])
            for i in range(min(together, height - first)):
                (sums + (first + i) * v.lanes).store(summed.shuffle(range(i * width, (i + 1) * width)))
