"""Choosing how a stage is divided among work items: the vector width, the team size and the work-group size."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities, power_of_two_above, power_of_two_below
from dnnl_ocl.codegen.extents import ceil_div
from dnnl_ocl.codegen.formula_values import depends_on_sizes_alone
from dnnl_ocl.codegen.grid import group_size_for
from dnnl_runtime import DataType
from dnnl_runtime.plugin import formula

ITEMS_PER_UNIT = 2048
LARGEST_TEAM = 1024
_KEPT = (16, 32, 64)
"""The choices for how many elements of a loop a team's member keeps in registers for the next loop."""
_KEPT_VECTORS = 8
_KEPT_BY_A_GROUP = 1 << 15
_USUAL_GROUP = 128
_BLOCK_GROUP = 256
NEIGHBOURS = 32
"""The number of neighbouring work items whose reads a GPU coalesces."""
_SIDE_BY_SIDE = 8
"""The number of vectors that fill a cache line."""
ROWS = 4
FEW_TERMS = 32
"""For a reduction with fewer terms, a team costs more than it saves."""
_BY_ITEMSIZE = {1: DataType.u8, 2: DataType.f16, 4: DataType.f32, 8: DataType.f64}


class ItemShare(NamedTuple):
    """The part of a loop that a work item handles at once: a vector along `lane`, for `ROWS` values of `row`."""

    lane: formula.Index | None = None
    row: formula.Index | None = None

    @staticmethod
    def of(loop: formula.Node, lanes: int, is_cpu: bool) -> ItemShare:
        lane = formula.lane_variable(loop, lanes if is_cpu else NEIGHBOURS)
        is_stage = isinstance(loop, formula.Stage) and loop.op == "stage"
        return ItemShare(lane, formula.row_variable(loop, lane) if lane and is_stage else None)  # type: ignore[arg-type]

    def steps(self, loop: formula.Node, lanes: int) -> list[tuple[formula.Index, int]]:
        """Return each variable of the loop with its step size, outermost first."""
        others = [(each, ROWS if each is self.row else 1) for each in loop.bound if each is not self.lane]
        return [*others, (self.lane, lanes)] if self.lane else others

    def tiles(self, loop: formula.Node, lanes: int) -> formula.Int:
        return formula.product(formula.ceil_div(each.extent, step) for each, step in self.steps(loop, lanes))


class Schedule(NamedTuple):
    lanes: int
    group_size: int
    points: formula.Int
    team: int
    """The number of work items that share the loops of one point. For a block, it is the whole work-group."""
    most_kept: int = 0

    def __str__(self) -> str:
        return f"{self.lanes} lanes, {f'teams of {self.team}, ' * (self.team > 1)}groups of {self.group_size}"

    @staticmethod
    def ranked(stage: formula.Stage, caps: Capabilities) -> list[Schedule]:
        """Return the candidate schedules, the likely fastest first.

        Along contiguous rows, a smaller team with more elements per member synchronizes less. It is preferred as long
        as the device stays full.
        """
        widest = Schedule.of(stage, caps, _KEPT[0])
        if widest.team == 1 or stage.op == "block":
            return [widest]
        items = formula.estimate(widest.points) * widest.team
        best = min(_KEPT_VECTORS * widest.lanes, _KEPT[0] * items // (caps.compute_units * ITEMS_PER_UNIT))
        if ItemShare.of(stage, widest.lanes, caps.is_cpu).lane or _busiest_inputs(stage) > 1:
            best = _KEPT[0]
        by_name: dict[str, Schedule] = {}
        for kept in sorted(_KEPT, key=lambda kept: -kept if kept <= best else kept):
            schedule = Schedule.of(stage, caps, kept)
            by_name.setdefault(str(schedule), schedule)
        return list(by_name.values())

    @staticmethod
    def of(stage: formula.Stage, caps: Capabilities, kept: int) -> Schedule:
        if stage.op == "block":
            group = 1 if caps.is_cpu else power_of_two_below(min(_BLOCK_GROUP, caps.work_group_size))
            return Schedule(caps.lanes(DataType.f32), group, ItemShare().tiles(stage, 1), group)
        lanes, loops = _lanes(stage, caps), formula.top_loops(stage)
        tile = ItemShare.of(stage, lanes, caps.is_cpu)
        points = tile.tiles(stage, lanes)
        if caps.is_cpu or tile.row or not loops or not all(map(formula.is_unordered, loops)):
            return Schedule(lanes, group_size_for(formula.estimate(points) if caps.is_cpu else points, caps), points, 1)

        depth = max(math.prod(formula.estimate(each.extent) for each in loop.bound) for loop in loops)
        bytes_per_item = sum(int(loop.kind[1:]) // 8 for loop in loops if loop.op == "reduce") * (
            lanes if tile.lane else 1
        )
        largest = power_of_two_below(
            min(LARGEST_TEAM, caps.work_group_size, caps.local_memory // max(bytes_per_item, 1))
        )
        if tile.lane:
            side_by_side = min(_SIDE_BY_SIDE, power_of_two_above(formula.estimate(points)))
            wanted = power_of_two_above(ceil_div(depth * lanes, kept))
            # Without a sweep nothing is read twice, so teams serve only to fill the device.
            if not any(loop.op == "sweep" for loop in loops):
                idle = caps.compute_units * ITEMS_PER_UNIT // max(formula.estimate(points), 1)
                wanted = power_of_two_below(min(depth // kept, idle))
        else:  # A team should be large enough to read a whole cache line in one iteration.
            side_by_side, wanted = (
                1,
                power_of_two_above(max(ceil_div(depth, kept), min(depth // lanes, _SIDE_BY_SIDE))),
            )
        team = max(min(wanted, largest // side_by_side), 1)
        usual = group_size_for(points, caps) if team == 1 and not isinstance(points, int) else _USUAL_GROUP
        group = min(max(team * side_by_side, usual), largest)
        return Schedule(lanes, group, points, team, min(max(kept, _KEPT[1]), _KEPT_BY_A_GROUP // group))


def open_depth(stage: formula.Stage, schedule: Schedule, caps: Capabilities) -> formula.Index | None:
    """Return the runtime length of the loops that a team shares, if short ones need a kernel without teams.

    Otherwise return None.
    """
    if schedule.team == 1 or stage.op == "block" or not ItemShare.of(stage, schedule.lanes, caps.is_cpu).lane:
        return None
    depths = [formula.product(each.extent for each in loop.bound) for loop in formula.top_loops(stage)]
    depth = functools.reduce(formula.greatest, depths)
    return depth if isinstance(depth, formula.Index) and depends_on_sizes_alone(depth) else None


def _busiest_inputs(stage: formula.Stage) -> int:
    loads = [access for access in formula.accesses(stage) if access.op == "load"]
    most = max((len(load.vars) for load in loads), default=0)
    return len({load.data for load in loads if len(load.vars) == most})


def _lanes(stage: formula.Stage, caps: Capabilities) -> int:
    """Return the vector width.

    The widest type among the innermost accesses limits it, and so does the axis's length.
    """
    accesses = list(formula.accesses(stage))
    most = max(len(access.vars) for access in accesses)
    widest = min(caps.lanes(_BY_ITEMSIZE[access.data.itemsize]) for access in accesses if len(access.vars) == most)
    along = [ItemShare.of(loop, widest, caps.is_cpu).lane for loop in (stage, *formula.top_loops(stage))]
    extents = [formula.estimate(each.extent) for each in (along[:1] if along[0] else along) if each]
    return min(widest, power_of_two_above(max(extents, default=1)))
