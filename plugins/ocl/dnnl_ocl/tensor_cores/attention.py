"""Fused attention on tensor cores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import estimate, index_of, reaches
from dnnl_ocl.codegen.step import JobTraits, Step, header
from dnnl_ocl.codegen.tensors import Scratchpad, Tensor
from dnnl_ocl.implementation import OclImplementation
from dnnl_ocl.primitives import scores
from dnnl_ocl.primitives.scores import FEATURE, PANEL, TOKEN
from dnnl_ocl.tensor_cores import copy_engine, score_tiles, sheets
from dnnl_ocl.tensor_cores.few_queries import few_queries
from dnnl_ocl.tensor_cores.score_tiles import AttentionTile
from dnnl_ocl.tensor_cores.sheets import Packer, Sheet
from dnnl_runtime.plugin import Attention, Rank, formula

_MOST_FEATURES = 256
_EFFORT_OF_A_KEY = 8
_LEAST_STREAMED_STAGES, _MOST_STREAMED_STAGES = 4, 6
_LEAST_STREAMED_KEYS = 256

# These are ordered by their speed on a full device.
TILES = (
    AttentionTile(128, 64, 4, 2),
    AttentionTile(128, 64, 8, 1),
    AttentionTile(64, 64, 4, 2),
    AttentionTile(64, 32, 4, 1),
)
STREAMED_TILES = (
    AttentionTile(192, 128, 12, 1, streams=True),
    AttentionTile(128, 128, 8, 1, streams=True),
    AttentionTile(128, 64, 8, 1, streams=True),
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
        yield from _TiledAttention(problem, tensors, packer.room, caps).steps()


class _TiledAttention:
    """Makes the kernel of one problem for any tile. The first three tensors are the query, the key and the value."""

    def __init__(self, problem: Attention, tensors: list[Tensor], room: Scratchpad, caps: Capabilities) -> None:
        self._problem, self._tensors, self._room, self._caps = problem, tensors, room, caps
        self._query, self._key, self._value = tensors[:3]
        self._dims = next(tensor for tensor in tensors if tensor.name == "dst").dims
        self._padded_width = score_tiles.in_panels(self._value.dims[FEATURE])

    def steps(self) -> Iterator[Step]:
        def choice_of(tiles: list[AttentionTile]) -> Iterator[Step]:
            return score_tiles.tiled_steps("attention tile", tiles, self._dims, self._step, self._caps)

        copying = list(filter(self._fits, TILES))
        streamed = list(filter(self._fits, STREAMED_TILES)) if copying and self._can_stream() else []
        pays = self._streaming_pays(streamed[0]) if streamed else 0
        if isinstance(pays, int):
            yield from choice_of([*streamed, *copying] if pays else [*copying, *streamed])
        else:
            yield self._step(streamed[0]).only_if(pays)
            yield from (step.only_if(1 - pays) for step in choice_of(copying))

    def _streaming_pays(self, tile: AttentionTile) -> formula.Int:
        """Return 1 or 0. A streamed tile is a fifth faster, but it starts later, and may divide the queries worse."""
        (images, heads, queries, _), units = map(index_of, self._dims), self._caps.compute_units

        def tiles(m: int) -> formula.Int:
            return images * heads * formula.ceil_div(queries, m)

        streamed, copied = (formula.ceil_div(tiles(m), units) * m for m in (tile.m, TILES[0].m))
        divides_well = reaches(formula.greatest(copied * 6 - streamed * 5, 0), 1)
        is_long = reaches(index_of(self._key.dims[TOKEN]), _LEAST_STREAMED_KEYS) * reaches(queries, tile.m)
        return divides_well * is_long * reaches(tiles(tile.m), units)

    def _fits(self, tile: AttentionTile) -> bool:
        least_stages = _LEAST_STREAMED_STAGES if tile.streams else 2
        return self._holds(tile) and self._stages(tile) >= least_stages

    def _holds(self, tile: AttentionTile) -> bool:
        """Whether the registers hold a tile's scores, its shares in 16 bits, and its sums."""
        return tile.holds(tile.n * 3 // 2 + self._padded_width, self._caps)

    def _can_stream(self) -> bool:
        """The engine cannot skip the keys beyond a length, nor look at those that no query of a tile sees."""
        problem, operands = self._problem, self._tensors[:3]
        if not sheets.has_wgmma(self._caps) or problem.lengths or (problem.softmax and problem.causal):
            return False
        if (problem.mask or problem.score_terms) and self._padded_width <= PANEL:
            return False  # The loads for the scores stall a streamed tile, and two copying tiles hide each other's.
        return all(copy_engine.takes(each.dims, each.strides) and not each.desc.inner_blocks for each in operands)

    def _sheets(self, tile: AttentionTile) -> tuple[Sheet, Sheet, Sheet]:
        depth = estimate(self._key.dims[FEATURE])
        return (
            Sheet(self._query, tile.m, depth, along_depth=True),
            Sheet(self._key, tile.n, depth, along_depth=True),
            Sheet(self._value, self._padded_width, tile.n, along_depth=False),
        )

    def _stages(self, tile: AttentionTile, query_stages: int = 1) -> int:
        """A stage holds a sheet of keys and one of values, or only one of the two if the tile streams."""
        queries, keys, values = (sheet.nbytes for sheet in self._sheets(tile))
        has_flags = tile.streams or bool(self._problem.softmax and self._problem.causal)
        room = sheets.room_for_each(tile.resident, self._caps) - queries * query_stages - sheets.ALIGNMENT * has_flags
        if tile.streams:
            return min(room // max(keys, values), _MOST_STREAMED_STAGES)
        return min(room // (keys + values), score_tiles.MOST_STAGES)

    def _step(self, tile: AttentionTile) -> Step:
        if not tile.streams:
            return replace(self._kernel("attention.cl", tile), job=self._job(tile))
        copying = self._step(next(filter(self._fits, TILES)))
        # With room for the next tile's queries, they arrive while this tile is still at work.
        query_stages = 2 if self._stages(tile, query_stages=2) >= _LEAST_STREAMED_STAGES else 1
        macros = copy_engine.macros(4, self._query.desc.dtype, tile.group_size)
        macros |= {"QUERY_STAGES": query_stages, "STAGES": self._stages(tile, query_stages)}
        for each in self._tensors[:3]:
            macros[f"{each.name}_SHAPE"] = copy_engine.shape(each.dims[::-1], each.strides[::-1], each.desc.dtype)
        step = self._kernel("attention_streamed.cl", tile)
        return replace(
            step,
            tensors=(*step.tensors, copy_engine.maps(3, self._room, self._caps)),
            grid=replace(step.grid, most_teams=self._caps.compute_units),
            macros={**step.macros, **macros},
            headers=(*step.headers, header("copy_engine.cl")),
            stand_in=copying,
            gaps=sum(copy_engine.misfit(each.dims, each.strides) for each in self._tensors[:3]),
            job=copying.job,
        )

    def _job(self, tile: AttentionTile) -> Step | None:
        """In the resident kernel, a work item has the registers of one strip at most."""
        caps = self._caps
        tile = tile._replace(warps=tile.m // 16, resident=caps.job_group_size // (2 * tile.m))
        if not (sheets.may_be_job(caps) and tile.resident and self._holds(tile)):
            return None
        tile = tile._replace(resident=1)
        job, (queries, keys, values) = self._kernel("attention.cl", tile), self._sheets(tile)
        waves = formula.ceil_div(index_of(job.grid.points), caps.compute_units)
        effort = waves * index_of(self._key.dims[TOKEN]) * _EFFORT_OF_A_KEY
        local_bytes = queries.nbytes + self._stages(tile) * (keys.nbytes + values.nbytes) + 2 * sheets.ALIGNMENT
        return replace(job, traits=JobTraits(effort, local_bytes, is_tiled=True))

    def _kernel(self, file: str, tile: AttentionTile) -> Step:
        problem, caps, (queries, keys, values) = self._problem, self._caps, self._sheets(tile)
        macros = {"STAGES": self._stages(tile), "PADDED_WIDTH": self._padded_width}
        macros["HAS_STATISTICS"] = bool(problem.statistics)
        return Step(
            file,
            tuple(self._tensors),
            tile.grid(self._dims),
            macros | tile.macros(caps) | scores.problem_macros(problem, self._query, self._key),
            problem.attrs.post_ops,
            headers=(
                header("terms.cl"),
                *sheets.common_source(queries, keys, values),
                sheets.product_source("score", queries, keys, tile.n, caps),
                sheets.product_source("weigh", None, values, self._padded_width, caps),
                header("quads.cl"),
                scores.scores_source(problem, caps, sheets.LANES),
                header("score_tiles.cl"),
                header("running_softmax.cl"),
            ),
            note=f"{sheets.instruction_name(caps)}, {tile}",
        )
