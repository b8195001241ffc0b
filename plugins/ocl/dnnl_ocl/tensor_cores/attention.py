"""Fused attention on tensor cores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import ceil_div, estimate, index_of, reaches
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.implementation import OclImplementation
from dnnl_ocl.primitives import scores
from dnnl_ocl.primitives.scores import FEATURE, HEAD, IMAGE, PANEL, TOKEN
from dnnl_ocl.tensor_cores import sheets
from dnnl_ocl.tensor_cores.few_queries import few_queries
from dnnl_ocl.tensor_cores.sheets import Packer, Sheet
from dnnl_runtime.plugin import Attention, Rank, choose, require

_MOST_FEATURES = 256
_ALIGNMENT = 1024  # Of the sheets in local memory, and so what one more word beside them can cost.
_REGISTERS = 1 << 16
_REGISTERS_BESIDE_TILES = 44


class AttentionTile(NamedTuple):
    """A work-group takes m queries through their keys, n at a time."""

    m: int
    n: int
    warps: int
    resident: int

    def __str__(self) -> str:
        return f"{self.m} queries by {self.n} keys, {self.warps} warps, {self.resident} resident"


# The fastest first, where the device is full.
TILES = (
    AttentionTile(128, 64, 4, 2),
    AttentionTile(128, 64, 8, 1),
    AttentionTile(64, 64, 4, 2),
    AttentionTile(64, 32, 4, 1),
)


class TensorCoreAttention(OclImplementation[Attention]):
    name = "ocl:tensor_core_attention"
    family = Attention
    rank = Rank.TUNED
    additions = scores.ADDITIONS
    interface = 5

    def resolve(self, problem: Attention, caps: Capabilities) -> Attention:
        sheets.require_tensor_cores(caps)
        scores.require_loadable(problem)
        dtypes = {problem.query.dtype, problem.key.dtype, problem.value.dtype}
        require(dtypes in ({"f16"}, {"bf16"}), "query, key and value must be all f16 or all bf16")
        require(problem.key.dims[TOKEN], "there are no keys")
        features = max(problem.key.dims[FEATURE], problem.value.dims[FEATURE])
        require(features <= _MOST_FEATURES, f"it takes heads of up to {_MOST_FEATURES} features")
        return problem.resolve()

    def steps(self, problem: Attention, caps: Capabilities) -> Iterator[Step]:
        packer = Packer(caps)
        *inputs, dst = scores.tensors_of(problem)
        query, key, value = (packer.along(tensor, FEATURE) for tensor in inputs[:3])
        others = inputs[3:]
        yield from packer.steps
        if few := few_queries(problem, caps):
            yield from few.steps(problem, (query, key, value, *others, dst), packer.room, caps)
            return
        depth, width = (estimate(tensor.dims[FEATURE]) for tensor in (key, value))
        padded_width = ceil_div(width, PANEL) * PANEL

        def sheets_of(tile: AttentionTile) -> tuple[Sheet, Sheet, Sheet]:
            values = Sheet(value, padded_width, tile.n, along_depth=False)
            return Sheet(query, tile.m, depth, along_depth=True), Sheet(key, tile.n, depth, along_depth=True), values

        def stages(tile: AttentionTile) -> int:
            queries, keys, values = (sheet.nbytes for sheet in sheets_of(tile))
            flag = _ALIGNMENT if problem.softmax and problem.causal else 0
            return min((sheets.room_for_each(tile.resident, caps) - queries - flag) // (keys + values), 3)

        def fits(tile: AttentionTile) -> bool:
            items = 32 * tile.warps
            registers = tile.m * (tile.n * 3 // 2 + padded_width) // items + _REGISTERS_BESIDE_TILES
            has_registers = registers <= min(_REGISTERS // (items * tile.resident), 255)
            return has_registers and stages(tile) >= 2 and items <= caps.work_group_size

        def leaves_units_idle(tile: AttentionTile) -> bool:
            images, heads, queries, _ = map(estimate, dst.dims)
            return tile.m > PANEL and (
                images * heads * ceil_div(queries, tile.m) < caps.compute_units or queries < tile.m
            )

        candidates = sorted(filter(fits, TILES), key=leaves_units_idle)
        require(candidates, f"no tile fits {caps.tensor_core_memory} bytes and work-groups of {caps.work_group_size}")

        def step(tile: AttentionTile) -> Step:
            queries, keys, values = sheets_of(tile)
            macros = {
                "TILE_M": tile.m,
                "TILE_N": tile.n,
                "STAGES": stages(tile),
                **sheets.group_macros((tile.warps, 1), tile.resident, caps),
                "PADDED_WIDTH": padded_width,
                "PAIR_OF_SHARES": f"pair_of_{problem.value.dtype}",
            }
            grid = Grid.of_tiles(dst.dims, ((TOKEN, tile.m), (HEAD, 1), (IMAGE, 1)), 32 * tile.warps)
            return Step(
                "attention.cl",
                (query, key, value, *others, dst),
                replace(grid, lanes=sheets.LANES, lane_axis=FEATURE, team=grid.group_size, cooperates=True),
                macros | scores.problem_macros(problem, query, key),
                problem.attrs.post_ops,
                headers=(
                    header("terms.cl"),
                    *sheets.common_source(queries, keys, values),
                    sheets.product_source("score", queries, keys, tile.n, caps),
                    sheets.product_source("weigh", None, values, padded_width, caps),
                    header("quads.cl"),
                    scores.scores_source(problem, caps, sheets.LANES),
                ),
                note=f"{sheets.instruction_name(caps)}, {tile}",
            )

        tile = choose("attention tile", candidates)
        chosen, short = step(tile), next((each for each in candidates if each.m < tile.m), None)
        if short is None or isinstance(groups := chosen.grid.points, int):
            yield chosen
        else:
            is_busy = reaches(groups.index, caps.compute_units) * reaches(index_of(dst.dims[TOKEN]), tile.m)
            yield from (chosen.only_if(is_busy), step(short).only_if(1 - is_busy))
