"""The register tiles of a GEMM's job, wherever its rows lie."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable, Vector, View, dot
from dnnl_cpu_numba.kernels.gemm_product import Product, Schedule
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import Step, Tensor


class _Tile(NamedTuple):
    """Rows by their place in the job, and columns."""

    row: Int
    height: int
    column: Int
    width: int


class TileEmitter(ABC):
    def __init__(self, v: Step, product: Product, schedule: Schedule, column_box: Int, heights: Sequence[int]) -> None:
        self.v, self.product, self.schedule, self.heights = v, product, schedule, heights
        self.element = "float" if product.src.desc.dtype.is_float else "i32"
        self.views = {tensor: v.view(tensor, raw=self.element == "i32") for tensor in product.epilogue.tensors}
        self.src, self.weights = v.view(product.src), v.view(product.weights)
        self.most_rows = math.prod(schedule.rows.blocks)
        (self.columns,) = schedule.columns.box(v, column_box)
        self.partial_stride = ceil_div(schedule.columns.blocks[0], v.lanes) * v.lanes
        self.partials = v.stack(self.most_rows * self.partial_stride if schedule.depth.boxes > 1 else 0, self.element)

    @abstractmethod
    def src_rows(self, first: Int, height: int, ks: Span) -> list[View]:
        """For each row of a tile, src as [input..., k] from that row's origin, in the type of the sums."""

    @abstractmethod
    def row_offset(self, tensor: Tensor, row: Int) -> Int:
        """Where a row of the job starts in a tensor of the epilogue."""

    def emit_rows(self, rows: Span, taps: list[Span], ks: Span, block: Int) -> None:
        """One block of the depth, for some of the job's rows and all its columns."""
        for row, height in self._each_band(rows):
            a_rows = self.src_rows(row, height, ks)
            for column, width in self.v.vectors(self.columns, self.product.n, width=self.schedule.width):
                tile = _Tile(row, height, column, width)
                self._finish(tile, self._multiply(tile, a_rows, taps, ks), block)

    def widened(self, stored: Vector, tensor: Tensor) -> Vector:
        """Integers as s32."""
        return stored.cast("zext" if tensor.desc.dtype == "u8" else "sext", self.element)

    def _each_band(self, rows: Span) -> Iterator[tuple[Int, int]]:
        """Heights differ by one at most, since a last tile of a row or two would wait for its weights."""
        v, schedule = self.v, self.schedule
        tiles = (rows.length + (schedule.height - 1)) // schedule.height
        least, taller = rows.length // tiles, rows.length % tiles
        with v.loop(tiles) as tile:
            row = rows.start + tile * least + v.minimum(tile, taller)
            actual = least + v.select(v.compare(tile, "<", taller), 1, 0) if taller != 0 else least
            for height in v.cases(actual, self.heights):
                yield row, height

    def _lanes(self, tile: _Tile) -> list[tuple[int, int]]:
        """The first column and the number of columns of each vector in a row of the tile."""
        return [(j, min(self.v.lanes, tile.width - j)) for j in range(0, tile.width, self.v.lanes)]

    def _multiply(self, tile: _Tile, a_rows: list[View], taps: list[Span], ks: Span) -> list[list[Vector]]:
        v, product, desc = self.v, self.product, self.product.weights.desc
        in_panels = bool(desc.inner_blocks)
        panel = self.weights.base + (
            tile.column // self.schedule.width * desc.strides[-1] if in_panels else tile.column
        )
        is_padded = in_panels and desc.padded_dims[-1] % self.schedule.width == 0
        sums = [[Variable(v.splat(0, self.element)) for _ in self._lanes(tile)] for _ in a_rows]

        with v.loops(taps) as tap:
            inputs = [t * axis.dilation - axis.before for t, axis in zip(tap, product.axes, strict=True)]
            tap_offset = dot(tap, product.weights_strides)
            for step in v.unrolled(ks.length, product.k if product.k < 2 * v.isa.tile_unroll else v.isa.tile_unroll):
                k = ks.start + step
                # One row of the weights stays in registers while src streams past it.
                b_row = panel + (tap_offset + k * self.weights.strides[-2])
                b = [(b_row + j).load(v.lanes if is_padded else count) for j, count in self._lanes(tile)]
                b = [self.widened(b_j, product.weights) for b_j in b]
                for a_row, row_sums in zip(a_rows, sums, strict=True):
                    a = a_row.at([*inputs, k]).broadcast()
                    for total, b_j in zip(row_sums, b, strict=True):
                        total.add_product(a, b_j)
        return [[total.value for total in row_sums] for row_sums in sums]

    def _finish(self, tile: _Tile, sums: list[list[Vector]], block: Int) -> None:
        """Keep the sums for the next block of the depth, or pass them to the epilogue after the last."""
        v, blocks = self.v, self.schedule.depth.boxes
        if blocks == 1 and self.product.epilogue.is_cheap:
            for i, row_sums in enumerate(sums):
                self._finish_row(tile, tile.row + i, row_sums)
            return

        # Through memory, a long epilogue is emitted for one row, and has all the registers.
        if blocks == 1:
            kept = View(v.stack(tile.height * self.schedule.width, self.element), (self.schedule.width, 1), None)
        else:
            kept = View(self.partials, (self.partial_stride, 1), None)
            kept = kept.shifted(dot([tile.row, tile.column - self.columns.start], kept.strides))
        for is_first in v.either(v.compare(block, "==", 0)):
            for i, row_sums in enumerate(sums):
                for (j, _), total in zip(self._lanes(tile), row_sums, strict=True):
                    place = kept.at([i, j])
                    place.store(total if is_first else total + place.load())
        for _ in v.when(v.compare(block, "==", blocks - 1)):
            with v.loop(tile.height) as row:
                self._finish_row(tile, tile.row + row, [kept.at([row, j]).load() for j, _ in self._lanes(tile)])

    def _finish_row(self, tile: _Tile, row: Int, sums: list[Vector]) -> None:
        views = {
            tensor: View(view.base + self.row_offset(tensor, row), view.strides[-1:], view.dtype)
            for tensor, view in self.views.items()
        }
        for (j, count), total in zip(self._lanes(tile), sums, strict=True):
            self.product.epilogue.finish(total, views, Spot([tile.column + j], count))
