"""Attention for one query or a few, as in generating text. A long context is split among work-groups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import ceil_div, index_of, passed, reaches
from dnnl_ocl.codegen.grid import Grid, group_size_for
from dnnl_ocl.codegen.step import JobTraits, Step, header
from dnnl_ocl.codegen.tensors import Scratchpad, Tensor
from dnnl_ocl.implementation import OclImplementation
from dnnl_ocl.primitives import scores
from dnnl_ocl.primitives.scores import FEATURE, HEAD, IMAGE, TOKEN
from dnnl_runtime import DataType
from dnnl_runtime.plugin import Attention, Rank, formula, require

_PART = 4
"""The fifth axis of the grid and of the partial results, which numbers the parts of a split context."""
_MOST_ROWS = 16
_MOST_PARTS = 32
_LEAST_TURNS_TO_SPLIT = 3
"""Shorter contexts are not split, because merging the parts takes longer than a second block of keys."""
_PARTIAL_BYTES = 32


class QueryRowsKernel(NamedTuple):
    """An attention kernel that loops over blocks of `turn` keys; see kernels/include/query_rows.cl.

    Its rows are the queries of all heads that share a key head. A work-group computes `rows` x `features` results.
    """

    file: str
    rows: int
    features: int
    turn: int
    lanes: int
    local_bytes: int
    macros: Mapping[str, object]
    headers: tuple[str, ...] = ()
    awaits_itself: bool = False

    def steps(
        self, problem: Attention, tensors: Sequence[Tensor], room: Scratchpad, caps: Capabilities
    ) -> Iterator[Step]:
        (query, key, *_, dst), group_size = tensors, caps.job_group_size
        (_, heads, queries, _), width = problem.query.dims, problem.value.dims[FEATURE]
        dims = (dst.dims[IMAGE], problem.key.dims[HEAD], rows_of(problem), width)
        keys, skips_keys = index_of(key.dims[TOKEN]), bool(problem.window and not problem.softmax)
        turns = formula.ceil_div(
            formula.least(keys, (problem.window or 0) + queries) if skips_keys else keys, self.turn
        )
        groups = problem.key.dims[HEAD] * ceil_div(rows_of(problem), self.rows) * ceil_div(width, self.features)
        parts, most_parts = _parts(turns, index_of(dims[IMAGE]), caps.compute_units // groups)
        if may_split := parts != 1:  # Reserving the most parts keeps the arena's size fixed as the context grows.
            extents = (index_of(dims[IMAGE]), heads, queries, width + self.lanes, most_parts)
            of_parts = room.dense("parts", extents, DataType.f32, (IMAGE, HEAD, TOKEN, _PART, FEATURE))
            tensors = (*tensors, replace(of_parts, is_output=True))

        count = passed("part_count", parts)
        macros = {**scores.problem_macros(problem, query, key), **self.macros, "PARTS": count}
        headers = (
            header("terms.cl"),
            *self.headers,
            scores.scores_source(problem, caps, self.lanes),
            header("merging.cl"),
        )
        steps = ((_PART, 1), (FEATURE, self.features), (TOKEN, self.rows), (HEAD, 1), (IMAGE, 1))
        grid = Grid.of_tiles((*dims, count), steps, group_size)
        yield Step(
            self.file,
            tuple(tensors),
            replace(grid, lanes=self.lanes, lane_axis=FEATURE, team=group_size, cooperates=True),
            macros | {"ROWS": self.rows, "TURN": self.turn, "SKIPS_KEYS": skips_keys, "MAY_SPLIT": may_split},
            problem.attrs.post_ops,
            headers=(*headers, header("query_rows.cl")),
            note=f"{self.rows} rows",
            traits=JobTraits(turns, self.local_bytes, self.awaits_itself),
        )
        if may_split:
            grid = Grid.of_tiles(dst.dims, ((FEATURE, self.lanes), (TOKEN, 1), (HEAD, 1), (IMAGE, 1)), group_size=1)
            yield Step(
                "attention_parts.cl",
                (*tensors[:-1], of_parts),
                replace(grid, group_size=group_size_for(grid.points, caps), lanes=self.lanes, lane_axis=FEATURE),
                macros,
                problem.attrs.post_ops,
                headers=headers,
                runs=reaches(parts, 2),
                traits=JobTraits(_MOST_PARTS),
            )


class DecodingAttention(OclImplementation[Attention]):
    name = "ocl:decoding_attention"
    family = Attention
    rank = (Rank.GENERIC + Rank.TUNED) // 2
    additions = scores.ADDITIONS
    interface = 5

    def resolve(self, problem: Attention, caps: Capabilities) -> Attention:
        require(not caps.is_cpu, "a CPU's local memory is no faster than its caches")
        require(has_few_rows(problem), f"it takes one query, or {_MOST_ROWS} for the heads that share a key head")
        scores.require_loadable(problem)
        require(problem.query.dtype.is_float and problem.key.dims[TOKEN], "it needs float queries, and keys")
        return problem.resolve()

    def steps(self, problem: Attention, caps: Capabilities) -> Iterator[Step]:
        (depth, width), lanes, turn = (each.dims[FEATURE] for each in (problem.key, problem.value)), 4, 128
        require(not depth % lanes and not width % lanes, f"the features must be multiples of {lanes}")
        rows, early, late = min(rows_of(problem), 4), problem.query_scale, problem.scale
        local_bytes = caps.job_group_size * _PARTIAL_BYTES + 4 * turn * rows
        require(local_bytes <= caps.local_memory and width <= lanes * caps.job_group_size, "the device is too small")
        # Scaling the query first keeps the dot product from overflowing unless the score itself does.
        if not problem.softmax and abs(late) <= 1:
            early, late = late, 1
        macros = {"QUERY_SCALE": float(early), "SCORE_SCALE": float(late), "POWER_OF_TWO": "exp2"}
        kernel = QueryRowsKernel("attention_decoding.cl", rows, width, turn, lanes, local_bytes, macros)
        return kernel.steps(problem, scores.tensors_of(problem), Scratchpad(), caps)


def rows_of(problem: Attention) -> int:
    return problem.query.dims[HEAD] // problem.key.dims[HEAD] * problem.query.dims[TOKEN]


def has_few_rows(problem: Attention) -> bool:
    return problem.query.dims[TOKEN] == 1 or 1 < problem.query.dims[TOKEN] <= rows_of(problem) <= _MOST_ROWS


def _parts(turns: formula.Int, images: formula.Int, units: int) -> tuple[formula.Int, int]:
    """Return how many work-groups share the blocks of keys, and an upper bound on that number.

    `turns` counts the blocks. `units` is the number of compute units divided by the work-groups of one unsplit image.
    """
    most = min(units // images if isinstance(images, int) else units, _MOST_PARTS)
    wanted = formula.least(formula.least(turns, most), units // formula.greatest(images, 1))
    return formula.greatest(wanted * reaches(turns, _LEAST_TURNS_TO_SPLIT), 1) if most > 1 else 1, most
