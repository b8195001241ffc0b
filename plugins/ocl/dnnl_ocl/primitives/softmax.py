"""Softmax and log-softmax."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dnnl_ocl.capabilities import Capabilities, power_of_two_above, power_of_two_below
from dnnl_ocl.codegen.extents import ceil_div, estimate
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.codegen.tensors import Tensor
from dnnl_ocl.implementation import OclImplementation
from dnnl_runtime.plugin import Softmax

_USUAL_GROUP = 128
_LARGEST_GROUP = 1024
_USUAL_KEPT = 16
"""Floats of a row that a work item keeps in registers."""
_MOST_KEPT = 32
_ROWS_SIDE_BY_SIDE = 8
"""Where rows interleave in memory, a group takes this many vectors of them, which fill a cache line."""


class OclSoftmax(OclImplementation[Softmax]):
    name = "ocl:softmax"
    family = Softmax

    def steps(self, problem: Softmax, caps: Capabilities) -> Iterator[Step]:
        tensors = Tensor.all_of(problem.arguments)
        grid = Grid.over(tensors, caps, without=problem.axis)
        length, is_along_row = grid.dims[problem.axis], grid.lane_axis == problem.axis
        vectors = ceil_div(estimate(length), grid.lanes if is_along_row else 1)
        team, group_size = (1, grid.group_size) if caps.is_cpu else _team_and_group(grid, vectors, is_along_row, caps)
        turns = ceil_div(vectors, team)
        kept = turns if isinstance(length, int) and turns * grid.lanes <= _MOST_KEPT else 0
        macros = {
            "AXIS": problem.axis,
            "LENGTH": length,
            "TEAM": team,
            "KEPT": kept,
            "IS_LOG": problem.algorithm == "log",
            "INF_AS_ZERO": problem.inf_as_zero,
        }
        yield Step(
            "softmax.cl",
            tensors,
            replace(grid, group_size=group_size, team=team, cooperates=True),
            macros,
            problem.attrs.post_ops,
            headers=(header("sums.cl"),),
            note=f"{grid.lanes} lanes, teams of {team}, rows read {'once' if kept else 'three times'}",
        )


def _team_and_group(grid: Grid, vectors: int, is_along_row: bool, caps: Capabilities) -> tuple[int, int]:
    """As many work items to a row as let each keep its share in registers, within the device's limits."""
    local_bytes_per_item = 2 * 4 * (1 if is_along_row else grid.lanes)
    largest = power_of_two_below(min(_LARGEST_GROUP, caps.work_group_size, caps.local_memory // local_bytes_per_item))
    side_by_side = 1 if is_along_row else min(_ROWS_SIDE_BY_SIDE, power_of_two_above(estimate(grid.points)))
    wanted = power_of_two_above(ceil_div(vectors * grid.lanes, _USUAL_KEPT))
    if is_along_row:  # Too small a team would leave most of each cache line to its later turns.
        wanted = max(wanted, min(power_of_two_above(vectors), _ROWS_SIDE_BY_SIDE))
    team = max(min(wanted, largest // side_by_side), 1)
    return team, min(max(team * side_by_side, _USUAL_GROUP), largest)
