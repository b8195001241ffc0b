"""Cuts long reductions with few results into chunks that run in parallel. The cuts depend only on the shape."""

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
_NARROW_ROW = 256  # Wider rows make shorter chunks, since each term of a sum then lies in another page.
_TYPICAL_SIDE = 64  # Of an image whose extents come with the execution.
_ROWS_IN_CHUNK = 4  # Of such an image, so that chunks are not tiny where the rows turn out short.
_GRANULE = 64  # Chunks of neighbours start at whole vectors.


def spread(script: Script, stage: Stage, *, over_image: bool = False) -> None:
    """Add the stage to the script, either whole or as stages that reduce chunks, followed by one for each sweep.

    With runtime dims, only reductions over an image are cut. Any reduction along several axes counts as one.
    """
    if stage.is_empty:
        return
    over_image = over_image or any(loop.op == "reduce" and loop.bound[1:] for loop in top_loops(stage))
    stage = tidy(stage)
    length, merges = _chunk_length(stage, script.sizing, over_image), set[Node]()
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


def _chunk_length(stage: Stage, sizing: Sizing, over_image: bool) -> int:
    """Return the number of terms in a chunk, or 0 if the stage is best left whole."""
    reductions = [loop for loop in top_loops(stage) if loop.op == "reduce"]
    extents = [each.extent for loop in (stage, *reductions) for each in loop.bound]
    if not reductions or any(node.op in ("var", "lookup") for node in walk(*extents)):
        return 0
    lane = lane_variable(stage, sizing.lanes)
    if lane and sizing.neighbours > 1 and not lane_variable(stage, sizing.neighbours):
        lane = None  # A team will read along the reduced axis instead.
    if not all(isinstance(extent, int) for extent in extents) and not (over_image and lane):
        return 0
    is_open = any(each.high == math.inf for loop in reductions for each in loop.bound)
    depth = _TYPICAL_SIDE**2 if is_open else max(_count(loop.bound) for loop in reductions)
    fair = depth * _typical_count(stage.bound) // sizing.busy_points
    if lane:
        width = max(estimate(lane.extent), _NARROW_ROW)
        length = max(min(fair, sizing.longest_strided_chunk * _NARROW_ROW // width), _SHORTEST_STRIDED_CHUNK)
        length = min(length, sizing.longest_strided_chunk)
    else:
        length = max(fair * sizing.team, sizing.shortest_chunk)
    return length if depth >= 4 * length else 0


def _first_reductions(stage: Stage, merges: set[Node]) -> list[Node]:
    """Return the reductions that depend on no other pending one, and that loop over the same variables."""
    pending = [loop for loop in top_loops(stage) if loop.op == "reduce" and loop not in merges]
    ready = [loop for loop in pending if not any(node in pending for node in walk(*loop.args))]
    return [loop for loop in ready if loop.bound == ready[0].bound]


def _keep_invariants(script: Script, stage: Stage, roots: Sequence[Node], op: str, stores: Sequence[Store]) -> Stage:
    """Run the stores, and keep in temporaries the per-point values of `roots` that contain the operation `op`."""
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
    """Add a stage that reduces each chunk, and map each reduction to the short one that merges its chunks."""
    outer = list(loops[0].bound)
    inner: list[Index] = []
    while outer and (outer[-1].high + 1) * _count(inner) <= length:
        inner.insert(0, outer.pop())
    room = length // _count(inner)
    rows = min(_ROWS_IN_CHUNK, room) if outer[1:] and not isinstance(outer[-1].extent, int) else 1
    moved: dict[Index, Int] = {}
    within: list[Int] = list(inner)
    chunks: list[Int] = []
    for name, size in (("", room // rows), ("row ", rows))[: min(len(outer), 1 + (rows > 1))]:
        cut, size = outer.pop(), size - size % _GRANULE if size > _GRANULE else size
        chunks.insert(0, var(f"{name}chunk", ceil_div(cut.extent, size)))
        within.insert(0, var(f"{name}offset", least(size, cut.extent - chunks[0] * size)))
        moved[cut] = chunks[0] * size + within[0]
    chunks = [*outer, *chunks]
    at = [each for each in (*chunks, *over) if isinstance(each, Index)]
    parts = {loop: script.temporary([each.extent for each in at], loop.kind) for loop in loops}
    sums = {loop: reduce(loop.data, within, substitute(loop.args[0], moved)) for loop in loops}
    script.run(at, *(parts[loop].store(at, sums[loop]) for loop in loops))
    return {loop: reduce(loop.data, chunks, parts[loop][at]) for loop in loops}


def _typical_count(variables: Sequence[Index]) -> int:
    """Of the extents that come with the execution, the first is taken for a batch of one."""
    known = [each.extent for each in variables if isinstance(each.extent, int)]
    return math.prod([*known, *[_TYPICAL_SIDE] * (len(variables) - len(known) - 1)])


def _count(variables: Sequence[Int]) -> int:
    return math.prod(estimate(each.extent) for each in variables if isinstance(each, Index))
