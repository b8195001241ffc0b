"""Matmul of a few rows of floats, as in generating text. The weights may be 8-bit or 4-bit integers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities, power_of_two_above, power_of_two_below
from dnnl_ocl.codegen.extents import ceil_div, estimate, index_of, reaches
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import JobTraits, Step
from dnnl_ocl.implementation import OclImplementation
from dnnl_ocl.primitives.gemm import COLUMN, ROW
from dnnl_ocl.primitives.lines import LEVELS, WeightLines, in_lines, piece_of_weights, unquantized_gemm
from dnnl_runtime.plugin import Declined, Feature, Matmul, Rank, choose, formula, require

_MOST_ROWS = 4
_TEAMS = (32, 64, 128, 256)
_USUAL_TEAM = 128
_ITEMS_PER_UNIT = 512


class FewRows(NamedTuple):
    """A kernel that is the fastest choice while the matmul's `rows` are at most `most`."""

    step: Step
    rows: formula.Int
    most: int

    @staticmethod
    def portable(problem: Matmul, caps: Capabilities) -> FewRows | None:
        with contextlib.suppress(Declined):
            rows = index_of(unquantized_gemm(in_lines(problem)).m)
            if not isinstance(rows, int) or rows <= _MOST_ROWS:
                return FewRows(_gemv_step(problem, caps, _MOST_ROWS), rows, _MOST_ROWS)
        return None


def by_rows(few: FewRows | None, many: Callable[[], Iterable[Step]]) -> Iterator[Step]:
    """Yield the kernel for few rows, the kernels for many, or both if the number of rows is a runtime dim.

    In the last case, only one of the two choices runs at any given size.
    """
    is_many = reaches(few.rows, few.most + 1) if few else 1
    if few and is_many != 1:
        yield few.step.only_if(1 - is_many)
    if is_many != 0:
        yield from (step.only_if(is_many) for step in many())


class Gemv(OclImplementation[Matmul]):
    """Matmul of up to 4 rows. With integer weights, the number of rows may also be a runtime dim of any size."""

    name = "ocl:gemv"
    family = Matmul
    rank = Rank.TUNED + (Rank.SPECIALIZED - Rank.TUNED) // 4
    features = (*OclImplementation.features, Feature.SCALES, Feature.ZERO_POINTS)
    reads_quant_tags = True

    def resolve(self, problem: Matmul, caps: Capabilities) -> Matmul:
        require(not caps.is_cpu, "a CPU's local memory is no faster than its caches")
        resolved = in_lines(problem)
        rows = unquantized_gemm(resolved).m
        is_taken = rows <= _MOST_ROWS if isinstance(rows, int) else problem.weights.dtype in LEVELS
        require(is_taken, f"it takes up to {_MOST_ROWS} rows")
        return resolved

    def steps(self, problem: Matmul, caps: Capabilities) -> Iterator[Step]:
        one = FewRows(_gemv_step(problem, caps, 1), index_of(unquantized_gemm(problem).m), 1)
        return by_rows(one, lambda: [_gemv_step(problem, caps, _MOST_ROWS)])


def _gemv_step(problem: Matmul, caps: Capabilities, most_rows: int) -> Step:
    """Return the gemv kernel in which each work-group computes up to `most_rows` rows of a few columns."""
    gemm, lines, piece = unquantized_gemm(problem), WeightLines.of(problem), piece_of_weights(problem)
    lanes, rows, src = min(piece, 8), min(estimate(gemm.m), most_rows), gemm.src.tensor
    require(src.is_contiguous(src.desc.ndims - 1, lanes), "the rows of src have gaps")
    room = min(caps.work_group_size, caps.local_memory // (4 * lanes * rows))
    require(room, f"its sums do not fit {caps.local_memory} bytes of local memory")
    filling = max(caps.compute_units * _ITEMS_PER_UNIT * lanes // problem.n, _USUAL_TEAM)
    wanted = min(power_of_two_above(problem.k // piece), filling)
    teams = sorted(_TEAMS, key=lambda size: abs(math.log2(size / wanted)))
    team = choose("group size", list(dict.fromkeys(min(size, power_of_two_below(room)) for size in teams)))
    step = gemm.step(
        "gemv.cl",
        replace(
            Grid.of_tiles(gemm.dims, ((ROW, rows), (COLUMN, lanes)), team), lanes=lanes, team=team, cooperates=True
        ),
        {**lines.macros, "ROWS": rows, "TEAM": team},
        operands=(replace(src, lane_axis=src.desc.ndims - 1), *lines.tensors),
        headers=(lines.source,),
        note=f"{lanes} columns",
    )
    return replace(step, traits=JobTraits(ceil_div(problem.k, team), local_bytes=4 * lanes * rows * team))
