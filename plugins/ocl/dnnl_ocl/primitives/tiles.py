"""The tile shapes of the tiled GEMM kernel, and the cost model that ranks them."""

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
"""A work item that loads more single elements than this runs short of registers, and drops to this relative speed."""


class LocalTile(NamedTuple):
    """A work-group computes m x n results, k terms at a time. Each work item computes item_m x item_n of them."""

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
        """The bytes of two f32 buffers for each operand, in which each row is padded by one vector."""
        return 2 * 4 * self.k * (self.m + self.n + 2 * LANES)

    @property
    def pieces_per_item(self) -> int:
        """The number of loads by one work item in each step along K, if the operands are read element by element."""
        return (self.m + self.n) * self.k // self.group_size

    def fits(self, caps: Capabilities) -> bool:
        return self.group_size <= caps.work_group_size and self.local_memory <= caps.local_memory

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} tiles, {self.item_m}x{self.item_n} per item"


# Each tile maps to its speed on a fully occupied device, relative to the fastest tile.
TILES = {
    LocalTile(128, 64, 16, 8, 8): 1.0,
    LocalTile(128, 64, 8, 8, 8): 0.94,
    LocalTile(128, 128, 8, 8, 8): 0.9,
    LocalTile(64, 64, 16, 8, 4): 0.85,
    LocalTile(32, 32, 16, 4, 4): 0.55,
    LocalTile(64, 16, 16, 4, 4): 0.45,
}


def ranked(gemm: Gemm, caps: Capabilities, *, in_vectors: bool) -> list[tilings.Tiling[LocalTile]]:
    """Return the tilings that fit the device, ordered by the estimated time of the busiest compute unit."""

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
