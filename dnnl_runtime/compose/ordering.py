"""Arg-reductions, top-k and sort."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from dnnl_runtime.compose.lines import LineReader, Lines, Table
from dnnl_runtime.compose.sorting import first_positions, least_positions, sorted_positions
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Int,
    Tensor,
    Value,
    bounds,
    ceil_div,
    identity,
    least,
    less,
    number_of,
    reduce,
    var,
    where,
)
from dnnl_runtime.problems import ArgReduction, TopK

_INFINITY_BITS = {"s32": 0xFF << 23, "s64": 0x7FF << 52}
_SHORTEST_SELECTED = 64
"""Shorter lines are sorted whole, without first selecting the top k."""
_MOST_ROUNDS = 16
"""Up to this k, finding the elements one by one is faster than searching for the k-th key and sorting."""
_GROUP = 16
_SHORTEST_GROUPED = 1024


class _Candidates(NamedTuple):
    """The elements of a line that may still be among the first k, in the order of the line."""

    length: Int
    key: LineReader
    position: Callable[[Int], Int]
    """Maps the number of a candidate to its position in src."""

    def picked(self, numbers: Table, count: Int) -> _Candidates:
        def number(at: Int) -> Int:
            return numbers(at).as_index(self.length - 1)

        return _Candidates(count, lambda at: self.key(number(at)), lambda at: self.position(number(at)))


def arg_reduction(task: Task[ArgReduction]) -> None:
    problem, src, dst = task.problem, task["src"], task["dst"]
    lines, extent = Lines(task.script, src.dims, problem.axis), src.dims[problem.axis]
    key = _keys(lines, src, largest=problem.algorithm == "max")
    position = _position_of_least(key, extent, _position_kind(extent, dst), last=problem.last)
    task.run(lines.variables, dst.store(lines.at(0), position))


def top_k(task: Task[TopK]) -> None:
    problem, src, indices = task.problem, task["src"], task["indices"]
    lines, extent = Lines(task.script, src.dims, problem.axis), src.dims[problem.axis]
    k = extent if problem.k is None else task["dst"].dims[problem.axis]
    kind = _position_kind(extent, indices)
    candidates = _Candidates(extent, _keys(lines, src, largest=problem.largest), lambda at: at)
    if k == 1:
        order = lines.table([1], kind)
        task.run(lines.variables, order.store([0], _position_of_least(candidates.key, extent, kind, last=False)))
    else:
        is_selection = problem.k is not None and _is_long(extent, k, _SHORTEST_SELECTED, 2)
        if is_selection and _is_long(extent, k, _SHORTEST_GROUPED, 4 * _GROUP):
            candidates = _in_best_groups(lines, candidates, k, kind)
        if isinstance(k, int) and k <= _MOST_ROUNDS and _is_long(extent, k, 0, 4) and _fit_pairs(candidates, lines):
            order = first_positions(lines, candidates.key, candidates.length, k)
        else:
            if is_selection:
                candidates = candidates.picked(least_positions(lines, candidates.key, candidates.length, k, kind), k)
            order = sorted_positions(lines, candidates.key, candidates.length, kind)

    task.move_bits("src")
    rank = var("rank", k)
    at, position = lines.at(rank), candidates.picked(order, k).position(rank)
    element = task["src"][lines.at(position)]
    lines.run([rank], task["dst"].store(at, element), indices.store(at, number_of(position, kind)))


def _is_long(extent: Int, k: Int, shortest: int, times_k: int) -> bool:
    """Whether a line has at least `shortest` and `times_k * k` elements. A runtime length counts as long."""
    return not isinstance(extent, int) or extent >= max(shortest, times_k * k if isinstance(k, int) else 0)


def _fit_pairs(candidates: _Candidates, lines: Lines) -> bool:
    """Whether a key and its position can be packed into one s64 on this device."""
    return lines.script.sizing.has_s64 and candidates.key(0).kind == "s32" and bounds(candidates.length)[1] < 2**31


def _in_best_groups(lines: Lines, line: _Candidates, k: Int, kind: str) -> _Candidates:
    """Cut the line into contiguous groups, and keep the k groups with the smallest minimum keys.

    Every other element has at least k keys before it, so it is not in the top k. Only this pass reads the whole line.
    """
    size = _GROUP
    if isinstance(line.length, int) and isinstance(k, int):  # So that there are about as many groups as candidates.
        size *= max(math.isqrt(line.length // k) // _GROUP, 1)
    groups = ceil_div(line.length, size)
    kept = least(k, groups)

    def least_key(group: Int) -> Value:
        member = var("member", least(size, line.length - group * size))
        return reduce("min", [member], line.key(group * size + member))

    chosen = least_positions(lines, least_key, groups, kept, kind)

    def unclamped(at: Int) -> Int:
        return chosen(at // size).as_index(groups - 1) * size + at % size

    def position(at: Int) -> Int:
        return least(unclamped(at), line.length - 1)

    def key(at: Int) -> Value:
        """Positions that pad the last group get the largest key, so they sort after every element."""
        own = line.key(position(at))
        return where(less(unclamped(at), line.length), own, identity("min", own.kind))

    return _Candidates(kept * size, key, position)


def _position_of_least(key: LineReader, extent: Int, kind: str, *, last: bool) -> Value:
    each, choice = var("position", extent), "max" if last else "min"
    is_least = key(each).equals(reduce("min", [each], key(each)))
    return reduce(choice, [each], where(is_least, number_of(each, kind), identity(choice, kind)))


def _keys(lines: Lines, src: Tensor, *, largest: bool) -> LineReader:
    """Return a reader of integer sort keys. The element that should come first has the smallest key."""

    def key(position: Int) -> Value:
        value = src[lines.at(position)]
        if value.kind == "u64":
            value = (value ^ 1 << 63).to("s64")
        ascending = ordinal(value) if value.is_float else value
        return ascending ^ -1 if largest else ascending

    return key


def ordinal(value: Value) -> Value:
    """Map a float to an integer with the same order. Both zeros give 0, and every NaN gives the largest integer."""
    kind = f"s{value.kind[1:]}"
    bits, greatest = value.bitcast(kind), identity("min", kind)
    size = bits & greatest
    return where(size > _INFINITY_BITS[kind], greatest, where(bits < 0, 0 - size, size))


def _position_kind(extent: Int, positions: Tensor) -> str:
    """Return the kind for positions: s32 if it is wide enough, since a vector holds twice as many as of s64."""
    return "s32" if isinstance(extent, int) and extent < 2**31 else positions.dtype.value
