"""Scan and scatter. Lines run side by side, and the elements of one line in order.

Cutting a line of floats into chunks would change its sums: the chunk [-1e8, 1] loses the 1 that a running sum which
arrives there with 1e8 keeps, and a chunk can overflow where the running sum does not.
"""

from __future__ import annotations

from dataclasses import replace

from dnnl_runtime.compose.lines import Lines
from dnnl_runtime.compose.movement import looked_up
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import Int, Store, Value, constant, less, var
from dnnl_runtime.formula.conversions import wrap
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Scan, Scatter

_OPERATIONS = {"sum": "add", "mul": "mul", "max": "max", "min": "min"}
_SCAN_STEP = 8
"""The running result passes through memory once for so many elements, and stays in a register between them."""


def scan(task: Task[Scan]) -> None:
    problem, src, dst = task.problem, task["src"], task["dst"]
    lines, extent = Lines(task.script, src.dims, problem.axis), src.dims[problem.axis]
    kind = task.kind if dst.dtype.is_float else "s64" if dst.dtype == "s64" else "s32"
    carried = lines.table([], kind)
    zero = 0.0 if problem.exclusive else -0.0  # Only -0.0 leaves every first element as it is.
    lines.run([], carried.store([], constant(1 if problem.algorithm == "mul" else zero, kind)))

    def steps(first: Int, count: int) -> list[Store]:
        running, stores = carried(), []
        for position in (first + offset for offset in range(count)):
            at = lines.at(extent - 1 - position if problem.reverse else position)
            term = wrap(src[at], DataType(kind)) if not dst.dtype.is_float else src[at].to(kind)
            before, running = running, running.apply(_OPERATIONS[problem.algorithm], term)
            stores.append(dst.store(at, _wrapped(before if problem.exclusive else running, dst.dtype)))
        return [*stores, carried.store([], running)]

    step, rest = var("step", extent // _SCAN_STEP), var("rest", extent % _SCAN_STEP)
    lines.run([], *steps(step * _SCAN_STEP, _SCAN_STEP), in_order=[step])
    lines.run([], *steps(extent // _SCAN_STEP * _SCAN_STEP + rest, 1), in_order=[rest])


def scatter(task: Task[Scatter]) -> None:
    problem, script, dtype = task.problem, task.script, task.problem.dst.dtype
    if problem.algorithm == "replace":
        task.move_bits("src", "updates")
    src, indices, updates, dst = (task[name] for name in ("src", "indices", "updates", "dst"))
    rounds_once = problem.algorithm in ("sum", "mul") and dtype.is_float and dtype.bits < 32
    target = script.temporary(dst.dims) if rounds_once else dst
    script.fill(replace(target, raw=not rounds_once), replace(src, raw=not rounds_once).__getitem__)

    lines, extent = Lines(script, updates.dims, problem.axis), src.dims[problem.axis]
    update = var("update", updates.dims[problem.axis])
    position, is_inside = looked_up(indices[indices.broadcast(lines.at(update))], extent)
    place, value = lines.at(position), updates[lines.at(update)]
    if problem.algorithm != "replace":
        old = target[place].only(less(0, extent))
        value = _wrapped(old.apply(_OPERATIONS[problem.algorithm], value), dtype)
    lines.run([], target.store(place, value, is_inside), in_order=[update])
    if rounds_once:
        task.map(target.__getitem__)


def _wrapped(value: Value, dtype: DataType) -> Value:
    return value if dtype.is_float or dtype == "boolean" else wrap(value, dtype)
