"""Takes a tile's sums to dst: accumulates them across depth blocks, corrects for the zero point, applies post-ops."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from dnnl_cpu_numba.ir import Int, Span, Spot, Vector, View, dot
from dnnl_cpu_numba.kernels.gemm_job import GemmJob, RegisterTile
from dnnl_cpu_numba.kernels.gemm_zero_point import ZeroPoint
from dnnl_cpu_numba.kernels.tiling import is_open
from dnnl_cpu_numba.runtime.program import Extent, TensorRef

_Known = Sequence[Mapping[TensorRef, Vector]]

_LEAST_FETCHED_BYTES = 1 << 19


class Results:
    def __init__(self, job: GemmJob) -> None:
        v, product, schedule = job.v, job.product, job.schedule
        self._job, self._blocks, self._element = job, schedule.depth.boxes, product.multiplier.element
        self._views = {tensor: v.view(tensor, raw=product.stays_integer) for tensor in product.epilogue.tensors}
        self._prepared = product.epilogue.prepared(v, self._views)
        self._zero_point = ZeroPoint(job) if product.zero_point or product.multiplier.shift else None
        partials = schedule.most_rows * job.padded_columns * (self._blocks > 1)
        self._partials = View(v.stack(partials, self._element), (job.padded_columns, 1), None)
        self.room = View(v.stack(schedule.height * schedule.width, self._element), (schedule.width, 1), None)
        """A stack buffer for the sums of one tile."""

    def prepare(self, taps: list[Span], block: Int) -> None:
        """In the last depth block, compute the zero point correction for rows that use these taps in total."""
        if self._zero_point:
            for _ in self._job.v.when(self._is_last(block)):
                self._zero_point.sum_weights(taps)

    def fetch(self, tile: RegisterTile, block: Int) -> None:
        """Prefetch a tile's part of the epilogue's large tensors, so that it arrives while the products run."""
        job, v = self._job, self._job.v
        sizes = {each: _nbytes(each) for each in self._views if each.strides[-1] == 1}
        large = [each for each, nbytes in sizes.items() if is_open(nbytes) or nbytes > _LEAST_FETCHED_BYTES]
        is_worth_it = bool(large) and v.compare(_LEAST_FETCHED_BYTES, "<", v.size(sizes[large[0]]))
        for _ in v.when(v.all_of(is_worth_it, self._is_last(block))):
            with v.loop(tile.height) as i:
                for tensor in large:
                    first = self._views[tensor].base + (job.row_offset(tensor, tile.row + i) + tile.column)
                    for j in range(0, tile.width, 512 // tensor.desc.dtype.bits):
                        (first + j).prefetch(level=2)

    def take(self, tile: RegisterTile, sums: Sequence[Sequence[Vector]], block: Int) -> None:
        if self._blocks == 1 and self._job.product.epilogue.is_cheap and not self._job.product.zero_point:
            shared = self._shared_by_rows(tile)
            for i, row_sums in enumerate(sums):
                self._finish_row(tile, tile.row + i, row_sums, shared)
            return
        # The sums go through memory, so that a long epilogue is emitted for one row only and has all the registers.
        for is_first in self._job.v.either(self._job.v.compare(block, "==", 0)):
            for i, row_sums in enumerate(sums):
                self._keep(tile, i, row_sums, is_first)
        self._finish(tile, block)

    def take_from_room(self, tile: RegisterTile, block: Int) -> None:
        v = self._job.v
        if self._blocks > 1:
            for is_first in v.either(v.compare(block, "==", 0)):
                with v.loop(tile.height) as i:
                    self._keep(tile, i, self._row(self.room, tile, i), is_first)
        self._finish(tile, block)

    def _is_last(self, block: Int) -> bool | str:
        return self._job.v.compare(block, "==", self._blocks - 1)

    def _kept(self, tile: RegisterTile) -> View:
        place = dot([tile.row, tile.column - self._job.columns.start], self._partials.strides)
        return self.room if self._blocks == 1 else self._partials.shifted(place)

    def _row(self, view: View, tile: RegisterTile, i: Int) -> list[Vector]:
        return [view.at([i, j]).load() for j, _ in self._job.vectors(tile.width)]

    def _keep(self, tile: RegisterTile, i: Int, sums: Sequence[Vector], is_first: bool) -> None:
        for (j, _), total in zip(self._job.vectors(tile.width), sums, strict=True):
            place = self._kept(tile).at([i, j])
            place.store(total if is_first else total + place.load())

    def _finish(self, tile: RegisterTile, block: Int) -> None:
        v = self._job.v
        for _ in v.when(self._is_last(block)):
            shared = self._shared_by_rows(tile)
            with v.loop(tile.height) as i:
                self._finish_row(tile, tile.row + i, self._row(self._kept(tile), tile, i), shared)

    def _spots(self, tile: RegisterTile) -> list[Spot]:
        return [Spot([tile.column + j], count) for j, count in self._job.vectors(tile.width)]

    def _shared_by_rows(self, tile: RegisterTile) -> _Known:
        return self._job.product.epilogue.shared_by_rows(self._views, self._spots(tile))

    def _finish_row(self, tile: RegisterTile, row: Int, sums: Sequence[Vector], shared: _Known) -> None:
        job, element = self._job, "i32" if self._job.product.stays_integer else "float"
        if self._zero_point:
            sums = self._zero_point.subtracted(sums, tile.column, element)
        views = {
            tensor: View(view.base + job.row_offset(tensor, row), view.strides[-1:], view.dtype)
            for tensor, view in self._views.items()
        }
        epilogue, spots = job.product.epilogue, self._spots(tile)

        def load(tensor: TensorRef, n: int) -> Vector:
            return shared[n].get(tensor) or views[tensor].load(spots[n])

        values = epilogue.apply_all([total.converted(element) for total in sums], load, self._prepared)
        for spot, value in zip(spots, values, strict=True):
            views[epilogue.dst].store(spot, value)


def _nbytes(tensor: TensorRef) -> Extent:
    desc = tensor.desc
    return math.prod(tensor.sized_dims) * (desc.dtype.bits // 8) if desc.is_runtime else desc.nbytes
