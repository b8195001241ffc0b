"""The shapes of the tiled GEMM kernel, and the rule that picks one."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import ceil_div

LANES = 4


class Tile(NamedTuple):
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

    def fits(self, caps: Capabilities) -> bool:
        return self.group_size <= caps.work_group_size and self.local_memory <= caps.local_memory

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} tiles, {self.item_m}x{self.item_n} per item"


# Each with its speed on a full device, relative to the best.
TILES = {
    Tile(128, 128, 8, 8, 8): 1.0,
    Tile(128, 64, 16, 8, 8): 0.95,
    Tile(64, 64, 16, 8, 4): 0.8,
    Tile(32, 32, 16, 4, 4): 0.55,
    Tile(64, 16, 16, 4, 4): 0.45,
}


def choose_tile(batch: int, m: int, n: int, depth: int, caps: Capabilities) -> Tile | None:
    """The tile with which the busiest compute unit finishes first; None if the device is too small for all."""

    def cost(tile: Tile) -> float:
        groups_per_unit = ceil_div(batch * ceil_div(m, tile.m) * ceil_div(n, tile.n), caps.compute_units)
        return groups_per_unit * tile.m * tile.n / TILES[tile]

    return min((tile for tile in TILES if tile.fits(caps)), key=cost, default=None)
