"""A tiled matmul as formulas, for problems that no plugin kernel takes: runtime dims in the weights, or groups.

Each block multiplies a band of rows by a panel of columns. It copies the panel into local memory, one slice of K at a
time, so its register tiles read whole vectors from the cache whatever the layout and the type of the weights.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from dnnl_runtime.compose.compiler import Sizing
from dnnl_runtime.compose.script import Script
from dnnl_runtime.formula import (
    Int,
    Point,
    Stage,
    Store,
    Tensor,
    Value,
    ceil_div,
    constant,
    estimate,
    least,
    total,
    var,
    variables,
)
from dnnl_runtime.formula.index import bounds
from dnnl_runtime.formula.loops import MOST_PLAIN_TERMS
from dnnl_runtime.layout import MemoryDesc

Side = Callable[[Point, Int, Int], Value]
"""Reads an operand at (batch indices, row, column)."""

_ROWS, _COLUMNS = 192, 64
_PANEL_STRIDE = _COLUMNS + 16  # With a power-of-two stride, the panel's rows would map to few cache sets.
_ROWS_OF_A_TEAM, _TERMS_OF_A_TEAM = 64, 32  # A GPU runs several blocks at once if their tiles are small.
_LEAST_ROWS, _LEAST_DEPTH = 16, 8


def suits_panels(script: Script, dims: Point, depth: Int) -> bool:
    sizing, (*_, rows, columns) = script.sizing, dims
    has_room = sizing.team == 1 and sizing.local_floats >= PanelShape().floats
    is_large = estimate(rows) >= _LEAST_ROWS and estimate(columns) >= sizing.lanes and estimate(depth) >= _LEAST_DEPTH
    return has_room and is_large


class PanelShape(NamedTuple):
    """The maximum rows of a band, and the length of the slice of K that is held in local memory."""

    rows: int = _ROWS
    terms: int = MOST_PLAIN_TERMS

    @staticmethod
    def of(sizing: Sizing) -> PanelShape:
        """Return the largest shape that fits the device's local memory."""
        shape = PanelShape() if sizing.team == 1 else PanelShape(_ROWS_OF_A_TEAM, _TERMS_OF_A_TEAM)
        while shape.floats > sizing.local_floats and shape.terms > 1:
            shape = PanelShape(max(shape.rows // 2, 1), shape.terms // 2)
        return shape

    @property
    def floats(self) -> int:
        return self.terms * _PANEL_STRIDE + self.rows * _COLUMNS


class RowBand(NamedTuple):
    """A band of rows that are multiplied by the same matrix. The loop variables `over` enumerate the bands."""

    over: Point
    height: Int
    depth: Int
    columns: Int
    left: Callable[[Int, Int], Value]
    """Reads the left operand at (row of the band, k)."""
    right: Callable[[Int, Int], Value]
    """Reads the right operand at (k, column)."""
    store: Callable[[Int, Int, Value], Store]
    """Makes the store for (row of the band, column, sum)."""


def multiply_in_panels(
    script: Script, left: Side, right: Side, depth: Int, rows: Int, dst: Tensor, dims: Point
) -> None:
    """Add a batched matmul that stores the first `rows` rows of each product in dst."""
    batch, number = variables("batch", dims[:-2]), var("band", ceil_div(rows, _ROWS))
    first = number * _ROWS
    band = RowBand(
        over=[*batch, number],
        height=least(_ROWS, rows - first),
        depth=depth,
        columns=dims[-1],
        left=lambda i, k: left(batch, first + i, k),
        right=lambda k, column: right(batch, k, column),
        store=lambda i, column, value: dst.store([*batch, first + i, column], value),
    )
    multiply_band(script, band, PanelShape())


def multiply_band(script: Script, band: RowBand, shape: PanelShape) -> None:
    """Add the stage that multiplies every band by every panel.

    Local memory holds only f32, so for sums of other kinds the right operand is read directly, without a copy.
    """
    panel, depth = var("panel", ceil_div(band.columns, _COLUMNS)), band.depth
    i, j = var("row", band.height), var("column", least(_COLUMNS, band.columns - panel * _COLUMNS))
    column, is_deep = panel * _COLUMNS + j, bounds(depth)[1] > shape.terms
    turn = var("turn", ceil_div(depth, shape.terms)) if is_deep else 0

    def stage(over: Point, store: Store) -> Stage:
        return Stage.of(over, [store], inside=(*band.over, panel, turn))

    if band.right(0, 0).kind != "f32" or shape.floats > script.sizing.local_floats or depth == 0:
        k = var("term", depth)
        direct = band.store(i, column, total([k], band.left(i, k) * band.right(k, column)))
        script.add(Stage.block([*band.over, panel], {}, stage([i, j], direct)))
        return
    k = var("term", least(shape.terms, depth - turn * shape.terms))
    term = turn * shape.terms + k
    copy = Tensor("tile of the panel", MemoryDesc((shape.terms, _PANEL_STRIDE)))
    sums = Tensor("tile of sums", MemoryDesc((shape.rows, _COLUMNS)))
    copying = stage([k, j], copy.store([k, j], band.right(term, column)))
    product, tiles = total([k], band.left(i, term) * copy[k, j]), [copy]
    parts = [copying, stage([i, j], band.store(i, column, product))]
    if is_deep:
        tiles.append(sums)
        parts = [
            stage([i, j], sums.store([i, j], constant(0))),
            Stage.serial([turn], copying, stage([i, j], sums.store([i, j], sums[i, j] + product))),
            stage([i, j], band.store(i, column, sums[i, j])),
        ]
    script.add(Stage.block([*band.over, panel], {tile.argument: tile.desc.size for tile in tiles}, *parts))
