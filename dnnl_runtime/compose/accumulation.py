"""Scan and scatter. The lines along the axis run in parallel, and the elements of each line run in order.

A few lines are too little work for a GPU, so there a scan cuts long lines into chunks. Chunks of floats cannot be
summed independently: [-1e8, 1] alone loses the 1, which a running sum that enters the chunk at 1e8 keeps, and a chunk
can overflow where the running sum does not. So a first pass runs through the whole line and stores only the starting
value of each chunk.
"""

from __future__ import annotations

from dataclasses import replace

from dnnl_runtime.compose.lines import LineReader, Lines, Table
from dnnl_runtime.compose.movement import looked_up
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import Int, Store, Value, constant, estimate, least, less, reduce, var
from dnnl_runtime.formula.conversions import kind_of, wrap
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Scan, Scatter

_OPERATIONS = {"sum": "add", "mul": "mul", "max": "max", "min": "min"}
_SCAN_STEP = 8
"""The scan is unrolled this many times, so the running result is loaded and stored only once for these elements."""
_FLOAT_CHUNK, _INTEGER_CHUNK = 64, 512
_SHORTEST_CUT = 1024
_MOST_CUT_LINES = 4096


def scan(task: Task[Scan]) -> None:
    problem, src, dst = task.problem, task["src"], task["dst"]
    lines, extent = Lines(task.script, src.dims, problem.axis), src.dims[problem.axis]
    kind = task.kind if dst.dtype.is_float else kind_of(dst.dtype)
    operation, size = _OPERATIONS[problem.algorithm], _FLOAT_CHUNK if dst.dtype.is_float else _INTEGER_CHUNK

    def at(position: Int) -> list[Int]:
        return lines.at(extent - 1 - position if problem.reverse else position)

    def term(position: Int) -> Value:
        return src[at(position)].to(kind) if dst.dtype.is_float else wrap(src[at(position)], DataType(kind))

    is_long = not isinstance(extent, int) or extent >= _SHORTEST_CUT
    is_cut = is_long and task.script.sizing.team > 1 and estimate(lines.count) <= _MOST_CUT_LINES
    chunks = extent // size + 1 if is_cut else 1
    carried = lines.table([chunks], kind)
    zero = 0.0 if problem.exclusive else -0.0  # Only -0.0 + x is x for every x, including -0.0.
    lines.run([], carried.store([0], constant(1 if problem.algorithm == "mul" else zero, kind)))
    if is_cut:
        _note_starts(lines, carried, term, operation, size, chunks)
    chunk = var("chunk", chunks)
    length = least(size, extent - chunk * size) if is_cut else extent

    def steps(first: Int, count: int) -> list[Store]:
        running, stores = carried(chunk), []
        for position in (chunk * size + first + offset for offset in range(count)):
            before, running = running, running.apply(operation, term(position))
            stores.append(dst.store(at(position), _wrapped(before if problem.exclusive else running, dst.dtype)))
        return [*stores, carried.store([chunk], running)]

    step, rest = var("step", length // _SCAN_STEP), var("rest", length % _SCAN_STEP)
    lines.run([chunk], *steps(step * _SCAN_STEP, _SCAN_STEP), in_order=[step])
    if not isinstance(extent, int) or extent % _SCAN_STEP:
        lines.run([chunk], *steps(length // _SCAN_STEP * _SCAN_STEP + rest, 1), in_order=[rest])


def _note_starts(lines: Lines, starts: Table, term: LineReader, operation: str, size: int, chunks: Int) -> None:
    """Store the running result at the start of each chunk after the first.

    Integers may be combined in any order, so their chunks are first reduced in parallel.
    """
    chunk, offset = var("whole", chunks - 1), var("offset", size)
    if (running := starts(chunk)).is_float:
        terms = [term(chunk * size + each) for each in range(size)]
    else:
        totals = lines.tabulated(lambda each: reduce(operation, [offset], term(each * size + offset)), chunks - 1)
        terms = [totals(chunk)]
    for each in terms:
        running = running.apply(operation, each)
    lines.run([], starts.store([chunk + 1], running), in_order=[chunk])


def scatter(task: Task[Scatter]) -> None:
    problem, script, dtype = task.problem, task.script, task.problem.dst.dtype
    if problem.algorithm == "replace":
        task.move_bits(*["src"] * ("src" in task), "updates")
    indices, updates, dst = (task[name] for name in ("indices", "updates", "dst"))
    rounds_once = problem.algorithm in ("sum", "mul") and dtype.is_float and dtype.bits < 32
    target = script.temporary(dst.dims) if rounds_once else dst
    if problem.src:
        script.fill(replace(target, raw=not rounds_once), replace(task["src"], raw=not rounds_once).__getitem__)

    lines, extent = Lines(script, updates.dims, problem.axis), dst.dims[problem.axis]
    update = var("update", updates.dims[problem.axis])
    position, is_inside = looked_up(indices[indices.broadcast(lines.at(update))], extent)
    place, value = lines.at(position), updates[lines.at(update)]
    if problem.algorithm != "replace":
        old = target[place].only(less(0, extent))
        value = _wrapped(old.apply(_OPERATIONS[problem.algorithm], value), dtype)
    is_unordered = problem.distinct and dtype.bits >= 8  # Two updates to one byte would race.
    store = target.store(place, value, is_inside)
    lines.run([update] * is_unordered, store, in_order=[update] * (not is_unordered))
    if rounds_once:
        task.map(target.__getitem__)


def _wrapped(value: Value, dtype: DataType) -> Value:
    return value if dtype.is_float or dtype == "boolean" else wrap(value, dtype)
