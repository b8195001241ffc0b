"""The tiles of attention and its gradients on tensor cores, and the problems that both can take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import Extent, ceil_div, estimate, index_of, reaches
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step
from dnnl_ocl.primitives.scores import FEATURE, HEAD, IMAGE, PANEL, TOKEN
from dnnl_ocl.tensor_cores import copy_engine, sheets
from dnnl_runtime.plugin import Attention, AttentionBackward, choose, require

MOST_STAGES = 3
_REGISTERS_BESIDE_TILES, _REGISTERS_BESIDE_STREAMED_TILES = 44, 32


class AttentionTile(NamedTuple):
    """A work-group owns m queries and loops over the keys, n at a time. With `owns_keys`, the roles are swapped."""

    m: int
    n: int
    warps: int
    resident: int
    owns_keys: bool = False
    streams: bool = False
    """Whether Hopper's copy engine moves the operands, which takes four more warps."""

    def __str__(self) -> str:
        own, other = ("keys", "queries") if self.owns_keys else ("queries", "keys")
        streamed = ", streamed" * self.streams
        return f"{self.m} {own} by {self.n} {other}, {self.warps} warps, {self.resident} resident{streamed}"

    @property
    def group_size(self) -> int:
        return 32 * (self.warps + copy_engine.FETCHING_WARPS * self.streams)

    def holds(self, floats_of_a_token: int, caps: Capabilities) -> bool:
        """Return whether the registers can hold this many floats for each of the tile's m tokens."""
        if self.streams:
            free = copy_engine.registers_of(self.group_size) - _REGISTERS_BESIDE_STREAMED_TILES
        else:
            free = min(sheets.REGISTERS // (self.group_size * self.resident), 255) - _REGISTERS_BESIDE_TILES
        return self.m * floats_of_a_token // (32 * self.warps) <= free and self.group_size <= caps.work_group_size

    def grid(self, dims: Sequence[Extent]) -> Grid:
        grid = Grid.of_tiles(dims, ((TOKEN, self.m), (HEAD, 1), (IMAGE, 1)), self.group_size)
        return replace(grid, lanes=sheets.LANES, lane_axis=FEATURE, team=grid.group_size, cooperates=True)

    def macros(self, caps: Capabilities) -> dict[str, object]:
        return {"TILE_M": self.m, "TILE_N": self.n, **sheets.group_macros((self.warps, 1), self.resident, caps)}


def require_heads(problem: Attention | AttentionBackward, most_features: int, caps: Capabilities) -> None:
    sheets.require_tensor_cores(caps)
    dtypes = {problem.query.dtype, problem.key.dtype, problem.value.dtype}
    require(dtypes in ({"f16"}, {"bf16"}), "query, key and value must be all f16 or all bf16")
    require(problem.key.dims[TOKEN], "there are no keys")
    features = max(problem.key.dims[FEATURE], problem.value.dims[FEATURE])
    require(features <= most_features, f"it takes heads of up to {most_features} features")
    if problem.statistics:
        require(problem.statistics.dtype == "f32", "its statistics are f32")
        require(problem.value.dims[FEATURE], "the values have no features")


def in_panels(features: Extent) -> int:
    return ceil_div(estimate(features), PANEL) * PANEL


def tiled_steps(
    question: str,
    tiles: Sequence[AttentionTile],
    dims: Sequence[Extent],
    step: Callable[[AttentionTile], Step],
    caps: Capabilities,
) -> Iterator[Step]:
    """Yield the kernel of the first tile that keeps the device busy, and for runtime dims one for small sizes too."""

    def leaves_units_idle(tile: AttentionTile) -> bool:
        images, heads, tokens, _ = map(estimate, dims)
        return tile.m > PANEL and (images * heads * ceil_div(tokens, tile.m) < caps.compute_units or tokens < tile.m)

    require(tiles, f"no tile fits {caps.tensor_core_memory} bytes and work-groups of {caps.work_group_size}")
    tile = choose(question, candidates := sorted(tiles, key=leaves_units_idle))
    chosen, short = step(tile), next((each for each in candidates if each.m < tile.m), None)
    if short is None or isinstance(groups := chosen.grid.points, int):
        yield chosen
    else:
        is_busy = reaches(groups.index, caps.compute_units) * reaches(index_of(dims[TOKEN]), tile.m)
        yield from (chosen.only_if(is_busy), step(short).only_if(1 - is_busy))
