"""The state of one GEMM job while its code is emitted. A job covers a list of rows and a span of columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Span, View, dot
from dnnl_cpu_numba.kernels.gemm_panels import JobPanels
from dnnl_cpu_numba.kernels.gemm_product import GemmSchedule, Product
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import JobFunction, TensorRef


class RegisterTile(NamedTuple):
    """The position and size of a register tile. `row` is relative to the job, and `column` is absolute."""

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
    """The weights of the job's batch entry."""
    row_offset: Callable[[TensorRef, Int], Int]
    """Gives the offset at which a row of the job starts, in src or in a tensor of the epilogue."""
    panels: JobPanels | None
    row_box: Int = 0
    """The job's index among those that have the same columns."""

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
        """Emit a loop over the cache blocks of the depth. If the job packs its weights, each block is packed first."""
        with self.v.loop(self.schedule.depth.boxes) as block:
            if self.panels:
                self.panels.fill(block)
            yield block

    @property
    def step_stride(self) -> int:
        """The stride between steps in the weights that the tiles read, which may be the job's packed copy."""
        return self.schedule.width * self.product.multiplier.terms if self.panels else self.product.step_stride

    @property
    def padded_columns(self) -> int:
        """The most columns in a job, rounded up to whole vectors."""
        return ceil_div(self.schedule.most_columns, self.v.lanes) * self.v.lanes

    def vectors(self, width: int) -> list[tuple[int, int]]:
        """The first column and the number of columns of each vector in a row of a tile."""
        return [(j, min(self.v.lanes, width - j)) for j in range(0, width, self.v.lanes)]

    def src_at(self, start: Int, tap: Sequence[Int], k: Int) -> View:
        """Return a 1-D view of src along k, for the row at offset `start`, beginning at the given tap and `k`."""
        src, axes = self.product.src, self.product.axes
        view = self.v.view(src, raw=self.product.multiplier.terms > 1 or not src.desc.dtype.is_float)
        inputs = [t * axis.dilation - self.v.size(axis.before) for t, axis in zip(tap, axes, strict=True)]
        first = view.shifted(start).at([*inputs, k])
        return View(first, view.strides[-1:], view.dtype)

    def weights_of(self, column: Int) -> Callable[[Sequence[Int], Int], Pointer]:
        """Return a function from (tap, step) to the weights of the panel at `column`. Call this outside those loops."""
        if panels := self.panels:
            return lambda tap, step: panels.at(column, step)
        product, desc = self.product, self.product.weights.desc
        panel = column // self.schedule.width * desc.strides[-1] if desc.inner_blocks else column
        first = self.weights + panel
        return lambda tap, step: first + (dot(tap, product.weights_strides) + step * product.step_stride)
