"""The shapes of the tiled GEMM kernel, and the rule that picks one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import ceil_div, estimate
from dnnl_ocl.primitives import tilings
from dnnl_ocl.primitives.gemm import Gemm, TileAndParts

LANES = 4
_PRODUCTS_PER_CYCLE = 100
_LOAD_LATENCY = 900
_MOST_SINGLE_PIECES, _CROWDED = 16, 0.8
"""The addresses of more pieces crowd the registers, and cost that much speed."""


class LocalTile(NamedTuple):
    """A work-group computes m x n results, k deep at a time, and each of its work items item_m x item_n of them."""

    m: int
    n: int
    k: int
    item_m: int
    item_n: int

    @property
    def group_size(self) -> int:
        return self.m * self.n // (self.item_m * self.item_n)

    @property
    def local_memory(self) -> int:
        """Two buffers of floats for each operand, their lines padded by a vector."""
        return 2 * 4 * self.k * (self.m + self.n + 2 * LANES)

    @property
    def pieces_per_item(self) -> int:
        """In a step, if the operands are fetched element by element."""
        return (self.m + self.n) * self.k // self.group_size

    def fits(self, caps: Capabilities) -> bool:
        return self.group_size <= caps.work_group_size and self.local_memory <= caps.local_memory

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} tiles, {self.item_m}x{self.item_n} per item"


# Each with its speed on a full device, relative to the best.
TILES = {
    LocalTile(128, 64, 16, 8, 8): 1.0,
    LocalTile(128, 64, 8, 8, 8): 0.94,
    LocalTile(128, 128, 8, 8, 8): 0.9,
    LocalTile(64, 64, 16, 8, 4): 0.85,
    LocalTile(32, 32, 16, 4, 4): 0.55,
    LocalTile(64, 16, 16, 4, 4): 0.45,
}


def ranked(gemm: Gemm, caps: Capabilities, *, in_vectors: bool) -> list[tilings.Tiling[LocalTile]]:
    """The tiles that the device has room for, those first with which the busiest compute unit finishes first."""

    def cycles(gemm: Gemm, tiling: TileAndParts[LocalTile]) -> float:
        tile, parts = tiling
        groups = ceil_div(gemm.tiles(tile.m, tile.n) * parts, caps.compute_units)
        speed = TILES[tile] * (1 if in_vectors or tile.pieces_per_item <= _MOST_SINGLE_PIECES else _CROWDED)
        step = max(groups * tile.m * tile.n * tile.k / (_PRODUCTS_PER_CYCLE * speed), _LOAD_LATENCY)
        return ceil_div(steps(tile), parts) * step + gemm.summing_cycles(parts, caps)

    def steps(tile: LocalTile) -> int:
        return ceil_div(gemm.taps * estimate(gemm.k), tile.k)

    def offer(gemm: Gemm) -> Iterator[TileAndParts[LocalTile]]:
        for tile in (tile for tile in TILES if tile.fits(caps)):
            counts = gemm.part_counts(steps(tile), gemm.tiles(tile.m, tile.n), caps)
            yield from (TileAndParts(tile, parts) for parts in counts)

    return tilings.ranked(gemm, offer, cycles, caps)
