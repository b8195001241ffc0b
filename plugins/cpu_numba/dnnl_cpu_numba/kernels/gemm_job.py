"""A part of a GEMM, while its code is emitted: some rows, wherever they lie, and a span of columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Span, View, dot
from dnnl_cpu_numba.kernels.gemm_panels import JobPanels
from dnnl_cpu_numba.kernels.gemm_product import GemmSchedule, Product
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import JobFunction, TensorRef


class RegisterTile(NamedTuple):
    """Rows by their place in the job, and columns."""

    row: Int
    height: Int
    column: Int
    width: int


class GemmJob(NamedTuple):
    v: JobFunction
    product: Product
    schedule: GemmSchedule
    columns: Span
    weights: Pointer
    """Those of the job's batch."""
    row_offset: Callable[[TensorRef, Int], Int]
    """Where a row of the job starts, in src or in a tensor of the epilogue."""
    panels: JobPanels | None
    row_box: Int = 0
    """Its number among the jobs that have these columns."""

    @staticmethod
    def of(
        v: JobFunction,
        product: Product,
        schedule: GemmSchedule,
        columns: Span,
        weights: Pointer,
        row_offset: Callable[[TensorRef, Int], Int],
    ) -> GemmJob:
        panels = JobPanels(v, product, schedule, columns, weights) if product.packs_weights else None
        return GemmJob(v, product, schedule, columns, weights, row_offset, panels)

    def each_block(self) -> Iterator[Int]:
        """A loop over the blocks of the depth, in which the weights of each are ready."""
        with self.v.loop(self.schedule.depth.boxes) as block:
            if self.panels:
                self.panels.fill(block)
            yield block

    @property
    def step_stride(self) -> int:
        """In the weights that the tiles read."""
        return self.schedule.width * self.product.multiplier.terms if self.panels else self.product.step_stride

    @property
    def padded_columns(self) -> int:
        """The most of a job, in whole vectors."""
        return ceil_div(self.schedule.most_columns, self.v.lanes) * self.v.lanes

    def vectors(self, width: int) -> list[tuple[int, int]]:
        """The first column and the number of columns of each vector in a row of a tile."""
        return [(j, min(self.v.lanes, width - j)) for j in range(0, width, self.v.lanes)]

    def src_at(self, start: Int, tap: Sequence[Int], k: Int) -> View:
        """Along the depth, from an element of the row with that offset."""
        src, axes = self.product.src, self.product.axes
        view = self.v.view(src, raw=self.product.multiplier.terms > 1 or not src.desc.dtype.is_float)
        inputs = [t * axis.dilation - self.v.size(axis.before) for t, axis in zip(tap, axes, strict=True)]
        first = view.shifted(start).at([*inputs, k])
        return View(first, view.strides[-1:], view.dtype)

    def weights_of(self, column: Int) -> Callable[[Sequence[Int], Int], Pointer]:
        """By tap and step, those of the panel that starts at a column. Call it outside the loops over the two."""
        if panels := self.panels:
            return lambda tap, step: panels.at(column, step)
        product, desc = self.product, self.product.weights.desc
        panel = column // self.schedule.width * desc.strides[-1] if desc.inner_blocks else column
        first = self.weights + panel
        return lambda tap, step: first + (dot(tap, product.weights_strides) + step * product.step_stride)
