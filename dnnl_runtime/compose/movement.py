"""Shuffle, concat, gather, pad and copy."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    TRUE,
    Int,
    Point,
    Value,
    all_of,
    bounds,
    greatest,
    least,
    less,
    where,
    within,
)
from dnnl_runtime.problems import Concat, Copy, Gather, Pad, Shuffle, ShuffleBackward


def shuffle(task: Task[Shuffle | ShuffleBackward]) -> None:
    problem = task.problem
    source, axis, extent = next(iter(problem.tensors)), problem.axis, problem.result.dims[problem.axis]
    size = problem.group_size if isinstance(problem, Shuffle) else extent // problem.group_size
    task.move_bits(source)
    groups = extent // size
    task.map(lambda at: task[source][_with(at, axis, at[axis] % groups * size + at[axis] // groups)])


def concat(task: Task[Concat]) -> None:
    names, axis = [f"srcs[{i}]" for i in range(len(task.problem.srcs))], task.problem.axis
    start: Int = 0
    task.move_bits(*names)
    for name in names:
        at = task.point(name)
        task.run(at, *task.finish(_with(at, axis, start + at[axis]), task.unconverted(name, at)))
        start += task[name].dims[axis]


def gather(task: Task[Gather]) -> None:
    axis, rank, extent = task.problem.axis, task.problem.indices.ndims, task["src"].dims[task.problem.axis]
    task.move_bits("src")

    def value(at: Point) -> Value:
        index = task["indices"][at[axis : axis + rank]]
        return gathered(lambda place: task["src"][[*at[:axis], place, *at[axis + rank :]]], index, extent)

    task.map(value)


def gathered(read: Callable[[Int], Value], index: Value, extent: Int) -> Value:
    """The element at an index on an axis, or 0 if the index lies outside it."""
    place, is_inside = looked_up(index, extent)
    return where(is_inside, read(place).only(less(0, extent)), 0)


def looked_up(index: Value, extent: Int) -> tuple[Int, Value]:
    """Return the index clamped to an axis, and whether it was in range. A negative index counts from the end."""
    if isinstance(extent, int):
        index = index.to("s64") if extent >= 2**31 else index
        place = where(index < 0, index + extent, index).as_index(max(extent - 1, 0))
        return place, (index >= -extent) & (index < extent)
    # A runtime extent may not fit the index's type, so convert the index to index arithmetic before comparing.
    is_negative, from_end = (index < 0).to("s32").as_index(1), (index ^ -1).as_index(extent)
    position = index.as_index(extent) + is_negative * (extent - 1) - from_end
    return greatest(least(position, extent - 1), 0), within(position, extent)


def pad(task: Task[Pad]) -> None:
    problem = task.problem
    task.move_bits("src")
    filler = problem.value
    if task["src"].raw:
        stored = np.array(filler, problem.src.dtype.numpy)
        filler = stored.view(f"u{stored.itemsize}").item() & (1 << problem.src.dtype.bits) - 1

    def value(at: Point) -> Value:
        axes = [
            # For each axis: the position among the elements left after cropping, their count, and where they start.
            (position - max(before, 0), extent + min(before, 0) + min(after, 0), max(-before, 0))
            for position, extent, (before, after) in zip(at, task["src"].dims, problem.padding, strict=True)
        ]
        if problem.mode == "constant":
            inside = all_of([within(position, kept) for position, kept, _ in axes])
            return task["src"][[position + start for position, _, start in axes]].only(inside, filler)
        return task["src"][[repeated(problem.mode, position, kept) + start for position, kept, start in axes]]

    task.map(value)


def copy(task: Task[Copy]) -> None:
    starts, steps = task.problem.starts, task.problem.steps
    task.move_bits("src")
    task.map(lambda at: task["src"][[start + i * step for start, i, step in zip(starts, at, steps, strict=True)]])


def repeated(mode: str, position: Int, extent: Int) -> Int:
    """Map a position in the padding to the source position that edge, wrap or reflect padding copies."""
    if within(position, extent) is TRUE:
        return position
    if mode == "edge" or extent == 1:
        return least(greatest(position, 0), extent - 1)
    period = extent if mode == "wrap" else greatest(2 * (extent - 1), 1)
    if (low := bounds(position)[0]) == -math.inf:
        # Formulas cannot divide an index that has no lower bound, so add whole periods first.
        position += period * greatest(position * -1, 0)
    elif not isinstance(period, int):  # They also cannot divide a negative index by a runtime divisor.
        position += period * max(-int(low), 0)
    return position % period if mode == "wrap" else least(position % period, period - position % period)


def _with(at: Point, axis: int, position: Int) -> list[Int]:
    return [*at[:axis], position, *at[axis + 1 :]]
