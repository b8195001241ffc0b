"""Fused attention on tensor cores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import estimate, index_of
from dnnl_ocl.codegen.step import JobTraits, Step, header
from dnnl_ocl.implementation import OclImplementation
from dnnl_ocl.primitives import scores
from dnnl_ocl.primitives.scores import FEATURE, TOKEN
from dnnl_ocl.tensor_cores import score_tiles, sheets
from dnnl_ocl.tensor_cores.few_queries import few_queries
from dnnl_ocl.tensor_cores.score_tiles import AttentionTile
from dnnl_ocl.tensor_cores.sheets import Packer, Sheet
from dnnl_runtime.plugin import Attention, Rank, formula

_MOST_FEATURES = 256
_EFFORT_OF_A_KEY = 8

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
    additions = (*scores.ADDITIONS, "statistics for training")
    interface = 5

    def resolve(self, problem: Attention, caps: Capabilities) -> Attention:
        score_tiles.require_heads(problem, _MOST_FEATURES, caps)
        scores.require_loadable(problem)
        return problem.resolve()

    def steps(self, problem: Attention, caps: Capabilities) -> Iterator[Step]:
        packer, tensors = Packer(caps), scores.tensors_of(problem)
        query, key, value = (packer.along(tensor, FEATURE) for tensor in tensors[:3])
        tensors = [query, key, value, *tensors[3:]]
        yield from packer.steps
        if not problem.statistics and (few := few_queries(problem, caps)):
            yield from few.steps(problem, tuple(tensors), packer.room, caps)
            return
        dst = next(tensor for tensor in tensors if tensor.name == "dst")
        depth, padded_width = estimate(key.dims[FEATURE]), score_tiles.in_panels(value.dims[FEATURE])

        def sheets_of(tile: AttentionTile) -> tuple[Sheet, Sheet, Sheet]:
            values = Sheet(value, padded_width, tile.n, along_depth=False)
            return Sheet(query, tile.m, depth, along_depth=True), Sheet(key, tile.n, depth, along_depth=True), values

        def stages(tile: AttentionTile) -> int:
            queries, keys, values = (sheet.nbytes for sheet in sheets_of(tile))
            flag = sheets.ALIGNMENT if problem.softmax and problem.causal else 0
            room = sheets.room_for_each(tile.resident, caps) - queries - flag
            return min(room // (keys + values), score_tiles.MOST_STAGES)

        def with_job(tile: AttentionTile) -> Step:
            """In the resident kernel, a work item has the registers of one strip at most."""
            small = tile._replace(warps=tile.m // 16, resident=caps.job_group_size // (2 * tile.m))
            if not (sheets.may_be_job(caps) and small.resident and small.holds(floats_of_a_query(tile), caps)):
                return step(tile)
            job, (queries, keys, values) = step(small := small._replace(resident=1)), sheets_of(tile)
            waves = formula.ceil_div(index_of(job.grid.points), caps.compute_units)
            effort = waves * index_of(key.dims[TOKEN]) * _EFFORT_OF_A_KEY
            local_bytes = queries.nbytes + stages(small) * (keys.nbytes + values.nbytes) + 2 * sheets.ALIGNMENT
            return replace(step(tile), job=replace(job, traits=JobTraits(effort, local_bytes, is_tiled=True)))

        def floats_of_a_query(tile: AttentionTile) -> int:
            return tile.n * 3 // 2 + padded_width

        def step(tile: AttentionTile) -> Step:
            queries, keys, values = sheets_of(tile)
            macros = {"STAGES": stages(tile), "PADDED_WIDTH": padded_width, "HAS_STATISTICS": bool(problem.statistics)}
            return Step(
                "attention.cl",
                tuple(tensors),
                tile.grid(dst.dims),
                macros | tile.macros(caps) | scores.problem_macros(problem, query, key),
                problem.attrs.post_ops,
                headers=(
                    header("terms.cl"),
                    *sheets.common_source(queries, keys, values),
                    sheets.product_source("score", queries, keys, tile.n, caps),
                    sheets.product_source("weigh", None, values, padded_width, caps),
                    header("quads.cl"),
                    scores.scores_source(problem, caps, sheets.LANES),
                    header("score_tiles.cl"),
                ),
                note=f"{sheets.instruction_name(caps)}, {tile}",
            )

        fitting = [tile for tile in TILES if tile.holds(floats_of_a_query(tile), caps) and stages(tile) >= 2]
        yield from score_tiles.tiled_steps("attention tile", fitting, dst.dims, with_job, caps)
