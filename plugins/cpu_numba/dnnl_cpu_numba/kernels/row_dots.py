"""A few rows times weights stored as [n, k], as PyTorch keeps them. Each result is the dot product of two rows.

The weights are read once, in place. A GEMM would first transpose them, which pays off only for many rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Pointer, Span, Spot, Variable, Vector, View
from dnnl_cpu_numba.ir.pointer import scatter
from dnnl_cpu_numba.ir.shuffles import lane_sums
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import ROW_JOBS_PER_THREAD, Tiling, even_block, unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef

_COLUMNS = 4  # A tile's columns stay in the L1 cache while all rows of src are multiplied by them.
_STRIPS = (64, 32, 16)  # Candidates for the number of columns that are summed before their epilogue runs.
_JOB_BYTES = (1 << 15, 1 << 18)


@dataclass(frozen=True)
class RowDots:
    src: TensorRef
    """[..., k]. Its leading axes are flattened into rows, and may have runtime dims."""
    weights: TensorRef
    """[k, n], contiguous along k."""
    epilogue: Epilogue
    most_rows: int
    threads: int

    def __str__(self) -> str:
        return f"dot products of up to {self.most_rows} rows with {self.weights.desc.dtype} weights in place"

    def emit(self, program: KernelDraft) -> None:
        (k, n), (least, most) = self.weights.desc.dims, _JOB_BYTES
        column_bytes, share = self.weights.desc.dtype.nbytes(k), n // (ROW_JOBS_PER_THREAD * self.threads)
        strip = next((width for width in _STRIPS if width <= share), _STRIPS[-1])
        columns = Tiling.of((n,), min(max(share, least // column_bytes), most // column_bytes), (strip,))
        v = program.step(columns.boxes)
        extents = [v.size(each) for each in self.epilogue.dst.sized_dims[:-1]]
        rows, src = math.prod(extents), v.view(self.src)
        starts, sums = v.stack(self.most_rows), View(v.stack(self.most_rows * strip, "float"), (strip, 1), "f32")
        with v.loop(rows) as row:
            starts[row] = sum(at * step for at, step in zip(unravel(row, extents), src.strides, strict=False))

        views = {tensor: v.view(tensor) for tensor in self.epilogue.tensors}
        for first, width in v.vectors(columns.box(v, v.job)[0], n, width=strip):
            apart, rest = divmod(width, _COLUMNS)
            # A tile's columns are spread out, so each continues a sequential stream that the hardware prefetches.
            if apart:
                with v.loop(apart) as tile:
                    self._emit_columns(v, starts, rows, first, [tile + j * apart for j in range(_COLUMNS)], sums)
            if rest:
                self._emit_columns(v, starts, rows, first, range(width - rest, width), sums)
            with v.loop(rows) as row:
                at = unravel(row, extents)
                for column, count in v.vectors(Span(0, width), width):
                    self.epilogue.finish(
                        sums.load(Spot([row, column], count)), views, Spot([*at, first + column], count)
                    )

    def _emit_columns(
        self, v: JobFunction, starts: Pointer, rows: Int, first: Int, columns: Sequence[Int], sums: View
    ) -> None:
        """Compute some columns for all rows. `columns` are relative to `first`, the start of their strip."""

        def emit_band(row: Int, height: int) -> None:
            totals = self._dots(v, [starts[row + i] for i in range(height)], [first + each for each in columns])
            places = [sums.at([row + i, column]) for i in range(height) for column in columns]
            for at in range(0, len(totals), v.lanes):
                scatter(places[at : at + v.lanes], lane_sums(totals[at : at + v.lanes]))

        height = even_block(self.most_rows, (v.isa.registers - 1) // (_COLUMNS + 1))
        with v.loop(bands := rows // height) as band:
            emit_band(band * height, height)
        for rest in v.cases(rows % height, range(height)):
            if rest:
                emit_band(bands * height, rest)

    def _dots(self, v: JobFunction, starts: Sequence[Int], columns: Sequence[Int]) -> list[Vector]:
        """Return a vector for each (row, column) pair, row by row, whose lanes add up to their dot product."""
        k, src, weights = self.weights.desc.dims[0], v.view(self.src), v.view(self.weights)
        origin = [0] * (self.src.desc.ndims - 1)
        totals = [[Variable(v.splat(0)) for _ in columns] for _ in starts]
        for term, count in v.vectors(Span(0, k), k, unroll=2):
            factors = [src.shifted(start).load(Spot([*origin, term], count)) for start in starts]
            for j, column in enumerate(columns):
                weight = weights.load(Spot([term, column], count, 0))
                for row, factor in zip(totals, factors, strict=True):
                    row[j].add_product(factor, weight)
        return [each.value for row in totals for each in row]
