"""The batch-reduce GEMM that serves convolution, matmul and inner product.

    dst[output..., n] = epilogue(sum over taps and k of src[input..., k] * weights[tap..., k, n])

Every output position is a row. A register tile takes any few rows that share their taps, through a table of their
offsets, so strides, dilation, borders and the ends of image rows need neither a copy of src nor a wasted product.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Span, Spot, Variable, Vector, View, dot
from dnnl_cpu_numba.kernels.borders import each_region, segments
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import Tiling, ceil_div, unravel
from dnnl_cpu_numba.runtime.program import Program, Step, Tensor
from dnnl_runtime.plugin import WindowAxis


class Product(NamedTuple):
    """What is to be multiplied: f32, with any epilogue; or s32, with sums that go to dst as they are."""

    axes: tuple[WindowAxis, ...]
    src: Tensor
    """[input..., k], with any strides."""
    weights: Tensor
    """[tap or batch..., k, n], with n contiguous or in panels. It may lack the last of the axes."""
    epilogue: Epilogue
    """Of [output..., n]."""

    @property
    def n(self) -> int:
        return self.weights.desc.dims[-1]

    @property
    def k(self) -> int:
        return self.weights.desc.dims[-2]

    @property
    def weights_strides(self) -> list[int]:
        """Along each of the axes."""
        leading = self.weights.strides[:-2]
        return [*leading, *[0] * (len(self.axes) - len(leading))]

    @property
    def batch_strides(self) -> list[int]:
        """Where an output has weights of its own, the distance to the next one's."""
        return [stride * (axis.kernel == 1) for axis, stride in zip(self.axes, self.weights_strides, strict=True)]


class Schedule(NamedTuple):
    height: int
    """The most rows of a register tile."""
    width: int
    """The columns of a register tile, and of a panel of weights."""
    rows: Tiling
    """The outputs of a job."""
    columns: Tiling
    """The columns of a job."""
    depth: Tiling
    """The blocks of [tap..., k] whose weights the cache holds at a time."""
    rows_first: bool
    """Whether neighbouring jobs share their rows, rather than their columns."""

    def heights(self, axes: tuple[WindowAxis, ...]) -> list[int]:
        """Those that occur, tallest first."""
        counts = {1}
        for axis, block in zip(axes, self.rows.blocks, strict=True):
            lengths = set().union(*(segment.lengths(block) for segment in segments(axis)))
            counts = {count * length for count in counts for length in lengths}
        tiles = {count: ceil_div(count, self.height) for count in counts}
        return sorted({h for count, n in tiles.items() for h in (count // n, ceil_div(count, n))}, reverse=True)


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


class _Tile(NamedTuple):
    """Rows by their place in the row tables, and columns."""

    row: Int
    height: int
    column: Int
    width: int


class _Emitter:
    def __init__(self, v: Step, product: Product, schedule: Schedule) -> None:
        self.v, self.product, self.schedule = v, product, schedule
        self.axes = list(product.axes)
        self.element = "float" if product.src.desc.dtype.is_float else "i32"
        self.views = {tensor: v.view(tensor, raw=self.element == "i32") for tensor in product.epilogue.tensors}
        self.src, self.weights = v.view(product.src), v.view(product.weights)
        self.src_row_strides = tuple(a.stride * s for a, s in zip(self.axes, self.src.strides, strict=False))
        self.most_rows = math.prod(schedule.rows.blocks)
        row_strides = [self.src_row_strides, *(view.strides[:-1] for view in self.views.values())]
        self.row_tables = {strides: v.stack(self.most_rows) for strides in row_strides if any(strides)}

        counts = [schedule.rows.boxes, schedule.columns.boxes]
        order = 1 if schedule.rows_first else -1
        row_box, column_box = unravel(v.job, counts[::order])[::order]
        self.rows, (self.columns,) = schedule.rows.box(v, row_box), schedule.columns.box(v, column_box)
        self.weights = self.weights.shifted(dot((span.start for span in self.rows), product.batch_strides))

        self.partial_stride = ceil_div(schedule.columns.blocks[0], v.lanes) * v.lanes
        self.partials = v.stack(self.most_rows * self.partial_stride if schedule.depth.boxes > 1 else 0, self.element)

    def emit_job(self) -> None:
        v, depth = self.v, self.schedule.depth
        with v.loop(depth.boxes) as block:
            *block_taps, ks = depth.box(v, block)
            listed = v.stack(1)
            listed[0] = 0
            for outputs, taps in each_region(v, self.axes, self.rows):
                if depth.boxes > 1:
                    taps = list(map(v.overlap, taps, block_taps))
                for tile in self._each_tile(self._list_rows(outputs, listed)):
                    self._finish(tile, self._multiply(tile, taps, ks), block)

    def _list_rows(self, outputs: list[Span], listed: Pointer) -> Span:
        """Append the offsets of these outputs to the row tables."""
        first = listed[0]
        with self.v.loops(outputs) as output:
            row = listed[0]
            for strides, table in self.row_tables.items():
                table[row] = dot(output, strides)
            listed[0] = row + 1
        return Span(first, first + math.prod(span.length for span in outputs))

    def _row_offset(self, strides: tuple[int, ...], row: Int) -> Int:
        return self.row_tables[strides][row] if any(strides) else 0

    def _each_tile(self, rows: Span) -> Iterator[_Tile]:
        """Heights differ by one at most, since a last tile of a row or two would wait for its weights."""
        v, schedule = self.v, self.schedule
        tiles = (rows.length + (schedule.height - 1)) // schedule.height
        least, taller = rows.length // tiles, rows.length % tiles
        with v.loop(tiles) as tile:
            row = rows.start + tile * least + v.minimum(tile, taller)
            actual = least + v.select(v.compare(tile, "<", taller), 1, 0) if taller != 0 else least
            for height in v.cases(actual, schedule.heights(self.product.axes)):
                for column, width in v.vectors(self.columns, self.product.n, width=schedule.width):
                    yield _Tile(row, height, column, width)

    def _lanes(self, tile: _Tile) -> list[tuple[int, int]]:
        """The first column and the number of columns of each vector in a row of the tile."""
        return [(j, min(self.v.lanes, tile.width - j)) for j in range(0, tile.width, self.v.lanes)]

    def _multiply(self, tile: _Tile, taps: list[Span], ks: Span) -> list[list[Vector]]:
        v, product, desc = self.v, self.product, self.product.weights.desc
        in_panels = bool(desc.inner_blocks)
        panel = self.weights.base + (
            tile.column // self.schedule.width * desc.strides[-1] if in_panels else tile.column
        )
        is_padded = in_panels and desc.padded_dims[-1] % self.schedule.width == 0
        a_rows = [self.src.base + self._row_offset(self.src_row_strides, tile.row + i) for i in range(tile.height)]
        sums = [[Variable(v.splat(0, self.element)) for _ in self._lanes(tile)] for _ in a_rows]

        with v.loops(taps) as tap:
            inputs = [t * axis.dilation - axis.before for t, axis in zip(tap, self.axes, strict=True)]
            tap_offset = dot(tap, product.weights_strides)
            for step in v.unrolled(ks.length, product.k if product.k < 2 * v.isa.tile_unroll else v.isa.tile_unroll):
                k = ks.start + step
                # One row of the weights stays in registers while src streams past it.
                b_row = panel + (tap_offset + k * self.weights.strides[-2])
                b = [(b_row + j).load(v.lanes if is_padded else count) for j, count in self._lanes(tile)]
                for a_row, row_sums in zip(a_rows, sums, strict=True):
                    a = (a_row + dot([*inputs, k], self.src.strides)).broadcast()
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
            tensor: View(view.base + self._row_offset(view.strides[:-1], row), view.strides[-1:], view.dtype)
            for tensor, view in self.views.items()
        }
        for (j, count), total in zip(self._lanes(tile), sums, strict=True):
            self.product.epilogue.finish(total, views, Spot([tile.column + j], count))
