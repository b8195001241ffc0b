"""The shapes of the tensor-core GEMM kernel, and the rule that ranks them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import Extent, ceil_div
from dnnl_ocl.primitives import tilings
from dnnl_ocl.primitives.gemm import Gemm, TileAndParts
from dnnl_ocl.tensor_cores.copy_engine import FETCHING_WARPS
from dnnl_ocl.tensor_cores.sheets import PANEL_BYTES, Sheet, has_wgmma, room_for_each

_MOST_STAGES = 6
_MOST_STAGES_OF_FEW = 14
_BARRIER_BYTES = 512

# Fitted to the times of all tiles on an H100, over 35 matmuls and convolutions.
_CYCLES_TO_MULTIPLY, _CYCLES_TO_STORE = 0.0175, 0.16  # For a result.
_CYCLES_TO_COPY, _CYCLES_TO_STREAM = 1.15, 0.65  # For a line.
_CYCLES_TO_MEET, _CYCLES_TO_MAP = 120, 2500
_SLOWNESS_OF_A_TEAM = 1.3


class TensorCoreTile(NamedTuple):
    """A work-group computes m x n results, 128 bytes of the depth at a time."""

    m: int
    n: int
    warps_down: int
    warps_across: int
    resident: int
    """The number of work-groups on a compute unit. With several, one multiplies while another stores."""
    streams: bool = False
    """Whether Hopper's copy engine moves the operands, which takes four more warps."""
    teams: int = 1
    """With two teams, each has its own tiles, and stores its results while the other multiplies."""
    weights_sheets: int = 1
    """Scaled integer weights take two sheets; see kernels/include/widened_sheet.cl."""

    @property
    def lines(self) -> int:
        return self.m + self.n * self.weights_sheets

    @property
    def group_size(self) -> int:
        return 32 * (self.teams * self.warps_down * self.warps_across + FETCHING_WARPS * self.streams)

    def copying(self) -> TensorCoreTile:
        """Return the same tile for the kernel whose work items copy the operands, and all share one tile."""
        return self._replace(streams=False, teams=1, warps_down=self.teams * self.warps_down)

    def stages(self, caps: Capabilities, groups: Extent | None = None) -> int:
        """Return the length of the ring. Few work-groups get longer ones, since nothing else hides the latency."""
        resident, most = self.resident, _MOST_STAGES
        if isinstance(groups, int) and groups <= resident * caps.compute_units:
            resident, most = ceil_div(groups, caps.compute_units), _MOST_STAGES_OF_FEW
        room = room_for_each(resident, caps) - _BARRIER_BYTES * self.streams
        return min(room // (self.lines * PANEL_BYTES), most)

    def fitted(self, caps: Capabilities) -> TensorCoreTile:
        """Return the tile with one resident work-group, if it would otherwise have fewer than two stages."""
        return self if self.resident == 1 or self.stages(caps) >= 2 else self._replace(resident=1)

    def __str__(self) -> str:
        return (
            f"{self.m}x{self.n} tiles, {self.warps_down}x{self.warps_across} warps, {self.resident} resident"
            + ", streamed" * self.streams
            + f" to {self.teams} teams" * (self.teams > 1)
        )


WGMMA_TILES = (
    TensorCoreTile(256, 128, 8, 1, 1, streams=True),
    TensorCoreTile(128, 256, 8, 1, 1, streams=True),
    TensorCoreTile(128, 128, 8, 1, 1, streams=True),
    TensorCoreTile(128, 128, 4, 1, 1, streams=True, teams=2),
    TensorCoreTile(128, 192, 8, 1, 1, streams=True),
    TensorCoreTile(128, 64, 8, 1, 1, streams=True),
    TensorCoreTile(128, 256, 8, 1, 1),
    TensorCoreTile(128, 192, 8, 1, 1),
    TensorCoreTile(64, 192, 4, 1, 2),
    TensorCoreTile(256, 128, 8, 1, 1),
    TensorCoreTile(128, 128, 8, 1, 1),
    TensorCoreTile(128, 96, 4, 1, 2),
    TensorCoreTile(256, 64, 8, 1, 2),
    TensorCoreTile(128, 64, 4, 1, 3),
    TensorCoreTile(64, 128, 4, 1, 3),
    TensorCoreTile(64, 64, 4, 1, 4),
    TensorCoreTile(128, 32, 4, 1, 4),
    TensorCoreTile(64, 32, 4, 1, 3),
)
MMA_TILES = (
    TensorCoreTile(128, 256, 2, 4, 1),
    TensorCoreTile(128, 128, 2, 2, 2),
    TensorCoreTile(128, 128, 2, 4, 1),
    TensorCoreTile(128, 64, 2, 2, 2),
    TensorCoreTile(64, 64, 2, 2, 3),
    TensorCoreTile(64, 32, 4, 1, 3),
)


def ranked(
    gemm: Gemm, src: Sheet, weights: Sheet, caps: Capabilities, *, may_stream: bool
) -> list[tilings.Tiling[TensorCoreTile]]:
    """Return the tiles that fit the device, ordered by when the busiest compute unit would finish."""
    steps, panel = src.steps_through(gemm), 1 if weights.along_depth else weights.depth

    def suits(tile: TensorCoreTile) -> bool:
        fits = tile.stages(caps) >= 2 and tile.group_size <= caps.work_group_size
        return fits and not tile.n % panel and (may_stream or not tile.streams)

    def cycles(gemm: Gemm, tiling: TileAndParts[TensorCoreTile]) -> float:
        tile, parts = tiling
        groups = ceil_div(gemm.tiles(tile.m, tile.n) * parts, caps.compute_units)
        results, lines = groups * tile.m * tile.n, groups * tile.lines
        step = results * tile.weights_sheets * _CYCLES_TO_MULTIPLY
        step += lines * (_CYCLES_TO_STREAM if tile.streams else _CYCLES_TO_COPY)
        step += ceil_div(groups, tile.resident) * _CYCLES_TO_MEET
        multiplying, storing = ceil_div(steps, parts) * step, results * _CYCLES_TO_STORE
        once = _CYCLES_TO_MAP * tile.streams + gemm.summing_cycles(parts, caps)
        if tile.teams == 1:
            return multiplying + storing + once
        # The longer of the two hides most of the other, except for the last tile. One team stores more slowly than all.
        shorter, longer = sorted((multiplying, storing * _SLOWNESS_OF_A_TEAM))
        return longer + shorter / 4 + storing / groups + once

    def offer(gemm: Gemm) -> Iterator[TileAndParts[TensorCoreTile]]:
        for tile in tiles:
            counts = gemm.part_counts(steps, gemm.tiles(tile.m, tile.n), caps)
            yield from (TileAndParts(tile, parts) for parts in counts)

    shapes, count = (
        WGMMA_TILES if has_wgmma(caps) else MMA_TILES,
        2 if weights.levels and weights.levels.is_scaled else 1,
    )
    fitted = dict.fromkeys(tile._replace(weights_sheets=count).fitted(caps) for tile in shapes)
    tiles = list(filter(suits, fitted))
    return tilings.ranked(gemm, offer, cycles, caps)
