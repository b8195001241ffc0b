"""Reductions that are long and few, cut into chunks that run side by side. The cuts depend only on the shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_runtime.compose.compiler import Sizing
from dnnl_runtime.compose.script import Script
from dnnl_runtime.formula import (
    Index,
    Int,
    Node,
    Stage,
    Store,
    Value,
    ceil_div,
    estimate,
    invariants,
    lane_variable,
    least,
    reduce,
    substitute,
    tidy,
    top_loops,
    var,
    walk,
)

_SHORTEST_STRIDED_CHUNK = 32
_GRANULE = 64  # Chunks of neighbours start at whole vectors.


def spread(script: Script, stage: Stage) -> None:
    """Add the stage; or, for each round of its reductions, one over chunks, and then each sweep as a stage."""
    if stage.is_empty:
        return
    stage = tidy(stage)
    length, merges = _chunk_length(stage, script.sizing), set[Node]()
    if not length:
        script.add(stage)
        return
    while first := _first_reductions(stage, merges):
        stage = _keep_invariants(script, stage, [loop.args[0] for loop in first], "reduce", ())
        merged = _in_chunks(script, stage.bound, _first_reductions(stage, merges), length)
        merges.update(merged.values())
        stage = substitute(stage, merged)
    swept = [sweep for sweep in stage.args if sweep.bound]
    if not swept:
        script.add(stage)
        return
    pointwise = [store for sweep in stage.args if not sweep.bound for store in sweep.args]
    stage = _keep_invariants(script, stage, swept, "load", pointwise)  # A sweep may overwrite what they load.
    for sweep in stage.args:
        if sweep.bound:
            script.run((*stage.bound, *sweep.bound), *sweep.args)


def _chunk_length(stage: Stage, sizing: Sizing) -> int:
    """0 if the stage is best left whole."""
    reductions = [loop for loop in top_loops(stage) if loop.op == "reduce"]
    extents = [each.extent for loop in (stage, *reductions) for each in loop.bound]
    if not reductions or not all(isinstance(extent, int) for extent in extents):
        return 0
    points, depth = _count(stage.bound), max(_count(loop.bound) for loop in reductions)
    fair = depth * points // sizing.busy_points
    if lane_variable(stage, sizing.lanes):
        length = min(max(fair, _SHORTEST_STRIDED_CHUNK), sizing.longest_strided_chunk)
    else:
        length = max(fair * sizing.team, sizing.shortest_chunk)
    return length if depth >= 4 * length else 0


def _first_reductions(stage: Stage, merges: set[Node]) -> list[Node]:
    """Those that wait for no other, and share their variables."""
    pending = [loop for loop in top_loops(stage) if loop.op == "reduce" and loop not in merges]
    ready = [loop for loop in pending if not any(node in pending for node in walk(*loop.args))]
    return [loop for loop in ready if loop.bound == ready[0].bound]


def _keep_invariants(script: Script, stage: Stage, roots: Sequence[Node], op: str, stores: Sequence[Store]) -> Stage:
    """Compute, along with the stores, what the roots need once per point, if it has that op in it."""
    over, kept = stage.bound, {}
    stores = list(stores)
    for node in invariants(roots, frozenset(over)):
        if isinstance(node, Value) and node.kind != "mask" and any(each.op == op for each in walk(node)):
            tensor = script.temporary([each.extent for each in over], node.kind)
            stores.append(tensor.store(over, node))
            kept[node] = tensor[over]
    script.run(over, *stores)
    return substitute(stage, kept)


def _in_chunks(script: Script, over: Sequence[Index], loops: Sequence[Node], length: int) -> dict[Node, Value]:
    """Reduce each chunk, and give for each reduction the short one over its chunks."""
    outer: list[Int] = list(loops[0].bound)
    inner: list[Index] = []
    while outer and _count([outer[-1], *inner]) <= length:
        inner.insert(0, outer.pop())  # type: ignore[arg-type]
    moved: dict[Index, Int] = {}
    within: list[Int] = list(inner)
    if outer and isinstance(cut := outer.pop(), Index):
        size = length // _count(inner)
        size -= size % _GRANULE if size > _GRANULE else 0
        chunk = var("chunk", ceil_div(cut.extent, size))
        offset = var("offset", least(size, cut.extent - chunk * size))
        outer, within, moved = [*outer, chunk], [offset, *inner], {cut: chunk * size + offset}
    at = [each for each in (*outer, *over) if isinstance(each, Index)]
    parts = {loop: script.temporary([each.extent for each in at], loop.kind) for loop in loops}
    sums = {loop: reduce(loop.data, within, substitute(loop.args[0], moved)) for loop in loops}
    script.run(at, *(parts[loop].store(at, sums[loop]) for loop in loops))
    return {loop: reduce(loop.data, outer, parts[loop][at]) for loop in loops}


def _count(variables: Sequence[Int]) -> int:
    return math.prod(estimate(each.extent) for each in variables if isinstance(each, Index))
