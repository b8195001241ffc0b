"""Lowering of a `Fused` problem to stages. Usually a single stage writes all its results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from dnnl_runtime.compose.inlining import Inliner, Subdivide, as_index
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import Index, Point, Store, Tensor, substitute, variables, walk
from dnnl_runtime.problems import Fused

_MOST_PIECES = 32
"""The limit on splitting the loop nest of one result. Beyond it, masks select among the parts of a concat."""


def fused(task: Task[Fused]) -> None:
    @functools.cache
    def written(number: int) -> Tensor:
        term = task.problem.terms[number]
        temporary = task.script.temporary([as_index(extent) for extent in term.dims], term.dtype)
        _write(task, [(temporary, number)], written)
        return temporary

    _write(task, [(task[f"dsts[{n}]"], number) for n, number in enumerate(task.problem.results)], written)


def _write(task: Task[Fused], results: Sequence[tuple[Tensor, int]], written: Callable[[int], Tensor]) -> None:
    """Add the stages that store each (tensor, term number) of `results`.

    Stores with reductions run row by row, in one stage for each set of row variables. A store without reductions joins
    such a stage if its loops include those variables.
    """
    pieces = [piece for tensor, number in results for piece in _pieces(task, tensor, number, written)]
    stages: dict[frozenset[Index], tuple[list[Index], list[Store]]] = {}
    with_reductions = [rows for _, rows, _ in pieces if rows is not None]
    for loops, rows, store in pieces:
        if rows is None:
            rows = next((each for each in with_reductions if each and each.issubset(loops)), frozenset(loops))
        stages.setdefault(rows, ([each for each in loops if each in rows], []))[1].append(store)
    for over, stores in stages.values():
        task.run(over, *stores)


def _pieces(
    task: Task[Fused], tensor: Tensor, number: int, written: Callable[[int], Tensor]
) -> Iterator[tuple[list[Index], frozenset[Index] | None, Store]]:
    """Yield stores that together fill the tensor, each with its loop variables and its reductions' row variables."""
    points: list[Point] = [variables("i", map(as_index, task.problem.terms[number].dims))]
    count = 1
    while points:
        at = points.pop()
        loops = [node for node in walk(*at) if isinstance(node, Index) and node.op == "var"]
        inliner = Inliner(task, loops, written, may_subdivide=count < _MOST_PIECES)
        try:
            value = inliner.to_store(number, at)
        except Subdivide as better:
            count += len(better.replacements)
            for replacement in reversed(better.replacements):
                points.append([substitute(position, {better.variable: replacement}) for position in at])  # type: ignore[type-var]
        else:
            yield loops, inliner.rows, tensor.store(at, value)
