"""A matmul as formulas, for a CPU whose own kernel declines it, as it does when the right side has runtime dims.

A block takes a band of rows and a panel of columns. It copies the panel into local memory, a stretch of the depth at a
time, so its register tiles read whole vectors from the cache whatever the layout and the type of the right side.
"""

from __future__ import annotations

from collections.abc import Callable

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
"""From the indices of the batch, a row and a column."""

_ROWS, _COLUMNS = 192, 64
_PANEL_STRIDE = _COLUMNS + 16  # At a power of two, the panel's rows would share few sets of the cache.
_LEAST_ROWS, _LEAST_DEPTH = 16, 8


def suits_panels(script: Script, dims: Point, depth: Int) -> bool:
    sizing, (*_, rows, columns) = script.sizing, dims
    has_room = sizing.team == 1 and sizing.local_floats >= MOST_PLAIN_TERMS * _PANEL_STRIDE + _ROWS * _COLUMNS
    is_large = estimate(rows) >= _LEAST_ROWS and estimate(columns) >= sizing.lanes and estimate(depth) >= _LEAST_DEPTH
    return has_room and is_large


def multiply_in_panels(
    script: Script, left: Side, right: Side, depth: Int, rows: Int, dst: Tensor, dims: Point
) -> None:
    """Store the first `rows` rows of each product."""
    batch, columns = variables("batch", dims[:-2]), dims[-1]
    band, panel = var("band", ceil_div(rows, _ROWS)), var("panel", ceil_div(columns, _COLUMNS))
    is_deep = bounds(depth)[1] > MOST_PLAIN_TERMS
    turn = var("turn", ceil_div(depth, MOST_PLAIN_TERMS)) if is_deep else 0
    i = var("row", least(_ROWS, rows - band * _ROWS))
    j = var("column", least(_COLUMNS, columns - panel * _COLUMNS))
    k = var("term", least(MOST_PLAIN_TERMS, depth - turn * MOST_PLAIN_TERMS))
    row, column, term = band * _ROWS + i, panel * _COLUMNS + j, turn * MOST_PLAIN_TERMS + k
    copy = Tensor("tile of the panel", MemoryDesc((MOST_PLAIN_TERMS, _PANEL_STRIDE)))
    sums = Tensor("tile of sums", MemoryDesc((_ROWS, _COLUMNS)))

    def stage(over: Point, store: Store) -> Stage:
        return Stage.of(over, [store], inside=(*batch, band, panel, turn))

    copying = stage([k, j], copy.store([k, j], right(batch, term, column)))
    product, tiles = total([k], left(batch, row, term) * copy[k, j]), [copy]
    parts = [copying, stage([i, j], dst.store([*batch, row, column], product))]
    if is_deep:
        tiles.append(sums)
        parts = [
            stage([i, j], sums.store([i, j], constant(0))),
            Stage.serial([turn], copying, stage([i, j], sums.store([i, j], sums[i, j] + product))),
            stage([i, j], dst.store([*batch, row, column], sums[i, j])),
        ]
    script.add(Stage.block([*batch, band, panel], {tile.argument: tile.desc.size for tile in tiles}, *parts))
