"""The shapes of the tensor-core GEMM kernel, and the rule that ranks them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import ceil_div
from dnnl_ocl.primitives.gemm import Gemm, Tiling
from dnnl_ocl.tensor_cores.sheets import PANEL_BYTES, Sheet, has_wgmma, room_for_each

_MOST_STAGES = 6
_BARRIER_BYTES = 512


class Tile(NamedTuple):
    """A work-group computes m x n results, 128 bytes of the depth at a time."""

    m: int
    n: int
    warps_down: int
    warps_across: int
    resident: int
    """Work-groups on a compute unit. With several, one multiplies while another stores."""
    streams: bool = False
    """Whether Hopper's copy engine moves the operands, for four more warps."""

    @property
    def group_size(self) -> int:
        return 32 * (self.warps_down * self.warps_across + 4 * self.streams)

    def stages(self, caps: Capabilities) -> int:
        return min(
            (room_for_each(self.resident, caps) - _BARRIER_BYTES * self.streams) // ((self.m + self.n) * PANEL_BYTES),
            _MOST_STAGES,
        )

    def fitted(self, caps: Capabilities) -> Tile:
        """With fewer resident, if that is what it takes to have two stages."""
        return self if self.resident == 1 or self.stages(caps) >= 2 else self._replace(resident=1)

    def __str__(self) -> str:
        return (
            f"{self.m}x{self.n} tiles, {self.warps_down}x{self.warps_across} warps, {self.resident} resident"
            + ", streamed" * self.streams
        )


WGMMA_TILES = (
    Tile(256, 128, 8, 1, 1, streams=True),
    Tile(128, 256, 8, 1, 1, streams=True),
    Tile(128, 128, 8, 1, 1, streams=True),
    Tile(128, 128, 4, 1, 2, streams=True),
    Tile(128, 256, 8, 1, 1),
    Tile(256, 128, 8, 1, 1),
    Tile(128, 128, 4, 1, 2),
    Tile(128, 128, 8, 1, 1),
    Tile(256, 64, 8, 1, 2),
    Tile(128, 64, 4, 1, 3),
    Tile(64, 128, 4, 1, 3),
    Tile(64, 64, 4, 1, 4),
    Tile(64, 32, 4, 1, 3),
)
MMA_TILES = (
    Tile(128, 256, 2, 4, 1),
    Tile(128, 128, 2, 2, 2),
    Tile(128, 128, 2, 4, 1),
    Tile(128, 64, 2, 2, 2),
    Tile(64, 64, 2, 2, 3),
    Tile(64, 64, 2, 2, 1),
    Tile(64, 32, 4, 1, 3),
)


def ranked(gemm: Gemm, src: Sheet, weights: Sheet, caps: Capabilities, *, may_stream: bool) -> list[Tiling[Tile]]:
    """The tiles that the device has room for, those first with which the busiest compute unit finishes first."""
    steps, least_n = src.steps_through(gemm), 1 if weights.along_depth else weights.depth

    def cycles(tiling: Tiling[Tile]) -> float:
        tile, parts = tiling
        groups = ceil_div(gemm.tiles(tile.m, tile.n) * parts, caps.compute_units)
        step = max(tile.m * tile.n / 32, (tile.m + tile.n) * PANEL_BYTES / 48)
        return groups * (ceil_div(steps, parts) * step + 2000 / tile.resident) + gemm.summing_cycles(parts, caps)

    def tilings() -> Iterator[Tiling[Tile]]:
        for tile in dict.fromkeys(tile.fitted(caps) for tile in (WGMMA_TILES if has_wgmma(caps) else MMA_TILES)):
            if (
                (may_stream or not tile.streams)
                and tile.n >= least_n
                and tile.stages(caps) >= 2
                and tile.group_size <= caps.work_group_size
            ):
                yield from (Tiling(tile, n) for n in gemm.part_counts(steps, gemm.tiles(tile.m, tile.n), caps))

    return sorted(tilings(), key=cycles)
