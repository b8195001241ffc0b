"""Attention for one query or a few, as in generating text, with a long context shared out among work-groups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import ceil_div, index_of, passed, reaches
from dnnl_ocl.codegen.grid import Grid, group_size_for
from dnnl_ocl.codegen.step import JobTraits, Step, header
from dnnl_ocl.codegen.tensors import Scratchpad, Tensor
from dnnl_ocl.tensor_cores import ptx
from dnnl_ocl.tensor_cores.scores import FEATURE, HEAD, IMAGE, PANEL, TOKEN, problem_macros, scores_source
from dnnl_runtime import DataType
from dnnl_runtime.plugin import Attention, formula

_PART = 4
"""The fifth axis of the grid and of the partial results."""
_ROWS, _MOST_ROWS = 8, 16
_MOST_DEPTH = 128
_MOST_PARTS = 32
_LEAST_TURNS_TO_SPLIT = 3
"""The kernel that merges the parts takes longer than a second turn."""
_ROW_BYTES = 4 * 68
_LANES = 2


def has_few_queries(problem: Attention, caps: Capabilities) -> bool:
    (_, heads, queries, depth), width = problem.query.dims, problem.value.dims[FEATURE]
    is_few = queries == 1 or 1 < queries * heads // problem.key.dims[HEAD] <= _MOST_ROWS
    fits = 0 < caps.job_group_size // 32 * _ROWS * _ROW_BYTES <= caps.tensor_core_memory
    return is_few and fits and depth <= _MOST_DEPTH and not depth % 8 and not width % 8


def few_queries_steps(
    problem: Attention, tensors: Sequence[Tensor], room: Scratchpad, caps: Capabilities
) -> Iterator[Step]:
    (query, key, *_, dst), group_size = tensors, caps.job_group_size
    (_, heads, queries, _), key_heads, width = problem.query.dims, problem.key.dims[HEAD], problem.value.dims[FEATURE]
    images, all_rows = dst.dims[IMAGE], heads // key_heads * queries
    rows, skips_keys = min(all_rows, _ROWS), bool(problem.window and not problem.softmax)

    keys = index_of(key.dims[TOKEN])
    turns = formula.ceil_div(
        formula.least(keys, (problem.window or 0) + queries) if skips_keys else keys, group_size // 2
    )
    units = caps.compute_units // (key_heads * ceil_div(all_rows, rows) * ceil_div(width, PANEL))
    most_parts = min(units // images if isinstance(images, int) else units, _MOST_PARTS)
    wanted = formula.least(formula.least(turns, most_parts), units // formula.greatest(index_of(images), 1))
    parts = formula.greatest(wanted * reaches(turns, _LEAST_TURNS_TO_SPLIT), 1) if most_parts > 1 else 1
    if may_split := parts != 1:  # Room for the most parts keeps the arena as it is while the context grows.
        dims = (index_of(images), heads, queries, width + _LANES, most_parts)
        of_parts = room.dense("parts", dims, DataType.f32, (IMAGE, HEAD, TOKEN, _PART, FEATURE))
        tensors = (*tensors, replace(of_parts, is_output=True))

    macros = problem_macros(problem, query, key) | {"PARTS": (count := passed("part_count", parts))}
    headers = (header("terms.cl"), ptx.basics(), scores_source(problem, caps, _LANES), header("merging.cl"))
    steps = ((_PART, 1), (FEATURE, PANEL), (TOKEN, rows), (HEAD, 1), (IMAGE, 1))
    grid = Grid.of_tiles((images, key_heads, all_rows, width, count), steps, group_size)
    yield Step(
        "attention_few.cl",
        tuple(tensors),
        replace(grid, lanes=_LANES, lane_axis=FEATURE, team=group_size, cooperates=True),
        macros | {"ROWS": rows, "SKIPS_KEYS": skips_keys, "MAY_SPLIT": may_split},
        problem.attrs.post_ops,
        headers=(*headers, header("fragments.cl"), ptx.mma("multiply", problem.key.dtype, problem.key.dtype)),
        note=f"mma.sync, {rows} rows",
        traits=JobTraits(turns, group_size // 32 * rows * _ROW_BYTES, awaits_itself=True),
    )
    if may_split:
        grid = Grid.of_tiles(dst.dims, ((FEATURE, _LANES), (TOKEN, 1), (HEAD, 1), (IMAGE, 1)), group_size=1)
        yield Step(
            "attention_parts.cl",
            (*tensors[:-1], of_parts),
            replace(grid, group_size=group_size_for(grid.points, caps), lanes=_LANES, lane_axis=FEATURE),
            macros,
            problem.attrs.post_ops,
            headers=headers,
            runs=reaches(parts, 2),
            traits=JobTraits(_MOST_PARTS),
        )
