"""Chooses the loops of a stage: their order, which of them fuse, and which is vectorized."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from dnnl_runtime.formula.index import Index, Int, estimate, terms, var
from dnnl_runtime.formula.node import Node, rewrite, substitute, walk
from dnnl_runtime.formula.stage import Stage, accesses, deciding_extents, top_loops

MOST_PLAIN_TERMS = 256
_FAR = 1 << 40
_GATHER_COST = 0.5  # Per element, where one vector of arithmetic costs 1.
_FOLD_COST = 3


def lane_stride(index: Int, along: Index, lanes: int) -> Int | None:
    """Return the index's stride between lanes, or None if it varies. Vectors start at multiples of `lanes`."""
    stride: Int = 0
    for atom, factor in terms(index)[0].items():
        if atom is along:
            stride += factor
        elif atom.op == "product" and sum(along in getattr(arg, "vars", ()) for arg in atom.args) == 1:
            moving, still = atom.args if along in atom.args[0].vars else atom.args[::-1]
            if (inner := lane_stride(moving, along, lanes)) is None:
                return None
            stride += inner * still * factor
        elif along in atom.vars and not _is_level(atom, along, lanes):
            return None
    return stride


def _is_level(atom: Index, along: Index, lanes: int) -> bool:
    """Whether a quotient is the same in all lanes, as the block number in a blocked layout is."""
    if atom.op != "quotient" or not isinstance(divisor := atom.args[1], int) or divisor % lanes:
        return False
    factors, constant = terms(atom.args[0])
    others = [(other, factor) for other, factor in factors.items() if other is not along]
    is_aligned = not constant % lanes and all(not n % lanes and along not in other.vars for other, n in others)
    return factors.get(along) == 1 and is_aligned


def _likely_stride(access: Node, along: Index, lanes: int) -> int:
    stride = lane_stride(access.args[0], along, lanes)
    if stride is None:
        return _FAR
    return abs(rewrite(stride, lambda old, new: min(old.high, _FAR) if old.op == "size" else new))  # type: ignore[attr-defined,no-any-return]


def tidy(stage: Stage) -> Stage:
    """Reorder each loop nest of a stage to follow memory, and fuse adjacent loops where the addresses allow it."""
    ordered: Stage = rewrite(stage, lambda old, new: _in_memory_order(new) if old.bound else new)
    return _fused(ordered)


def _fused(stage: Stage) -> Stage:
    while pair := next((pair for pair in _neighbours(stage) if _can_fuse(stage, *pair)), None):
        outer, inner = pair
        stage = substitute(stage, {outer: 0, inner: var(f"{outer.data}_{inner.data}", outer.extent * inner.extent)})
    return stage


def is_unordered(loop: Node) -> bool:
    """Whether the loop's iterations may run in any order, and its variables be nested in any order."""
    is_ordered = loop.op in ("serial", "block") or (loop.op == "sweep" and loop.data)
    return not is_ordered and all(len(each.vars.intersection(loop.bound)) == 1 for each in loop.bound)


def _in_memory_order(loop: Node) -> Any:
    if not is_unordered(loop):
        return loop
    leading = sorted(accesses(loop), key=lambda access: (-len(access.vars & set(loop.bound)), access.op != "store"))

    def stride(each: Index) -> int:
        return next(filter(None, (_likely_stride(access, each, 1) for access in leading)), _FAR)

    return loop.rebuilt(loop.args, sorted(loop.bound, key=stride, reverse=True))


def _neighbours(stage: Stage) -> Iterable[tuple[Index, Index]]:
    return dict.fromkeys(
        pair for node in walk(stage) if node.bound and is_unordered(node) for pair in itertools.pairwise(node.bound)
    )


def _can_fuse(stage: Stage, outer: Index, inner: Index) -> bool:
    """Whether the two variables occur only as `outer * inner.extent + inner`."""
    if not isinstance(inner.extent, int):
        return False
    for node in walk(stage):
        if (outer in node.bound) != (inner in node.bound):
            return False
        if node.op == "linear":
            factors = terms(node)[0]  # type: ignore[arg-type]
            if factors.get(outer, 0) != factors.get(inner, 0) * inner.extent:
                return False
        elif outer in node.args or inner in node.args:
            return False
    return True


def lane_variable(loop: Node, lanes: int) -> Index | None:
    """Return the variable of a stage, a sweep or a reduction that is best to vectorize.

    For a stage, None means that each of its `top_loops` should pick its own.
    """
    return _cheapest(loop, lanes)[1]


def _cheapest(loop: Node, lanes: int) -> tuple[float, Index | None]:
    """Return the estimated cost of one run of the loop, and the lane variable that achieves it."""
    around = frozenset(loop.bound)
    own = [access for access in accesses(loop) if loop.op == "stage" or access.vars & around]
    counts = {access: _count((access.vars | around) - loop.vars) for access in own}
    options: list[tuple[float, Index | None]] = []
    for each in reversed(_lane_candidates(loop)):
        if _only_gathers_in_order(loop, each, lanes):
            continue
        extent = max(estimate(each.extent), 1)
        share = -(-extent // lanes) / extent
        cost = sum(
            n * (share + _GATHER_COST * (_likely_stride(access, each, lanes) > 1)) for access, n in counts.items()
        )
        options.append((cost, each))
    if loop.op == "stage" and (inner := top_loops(loop)):  # type: ignore[arg-type]
        cost = sum(_cheapest(each, lanes)[0] + _FOLD_COST * (each.op == "reduce") for each in inner)
        options.append((_count(around) * (cost + sum(access.vars <= around | loop.vars for access in own)), None))
    return min(options, key=lambda option: option[0], default=(sum(counts.values()), None))


def _only_gathers_in_order(loop: Node, along: Index, lanes: int) -> bool:
    """Whether no access of an ordered sweep would be contiguous along these lanes.

    Each step then waits for a scatter and a gather. If a runtime batch turns out to be 1, that is ten times slower.
    """
    sweeps = [sweep for sweep in loop.args if loop.op == "stage" and sweep.data]
    moving = [
        access
        for sweep in sweeps
        for access in accesses(sweep)
        if isinstance(offset := access.args[0], Index) and offset.vars.intersection(sweep.bound)
    ]
    return bool(moving) and all(_likely_stride(access, along, lanes) != 1 for access in moving)


def _lane_candidates(loop: Node) -> list[Index]:
    """Return the variables that can be vectorized. All lanes run the same loops, so no extent may depend on them."""
    if loop.op == "sweep" and loop.data:
        return []
    return [each for each in loop.bound if each not in deciding_extents(loop)]


def row_variable(stage: Stage, lane: Index) -> Index | None:
    """In a product, return a variable that the vector loads do not depend on, so a tile along it reuses them."""
    loops = top_loops(stage)
    if not loops or any(loop.op != "reduce" for loop in loops):
        return None
    around = stage.vars.union(stage.bound)
    loads = [access for access in accesses(stage) if not access.vars <= around and lane in access.vars]
    sharing = [each for each in _lane_candidates(stage) if loads and not any(each in load.vars for load in loads)]
    return max(reversed(sharing), key=lambda each: estimate(each.extent), default=None)


def _count(variables: Iterable[Index]) -> int:
    return math.prod(estimate(each.extent) for each in variables)


def work_per_point(stage: Stage) -> int:
    """Estimate how many elements the stage accesses at each of its points."""
    outer = stage.vars.union(stage.bound)
    return max((_count(access.vars - outer) for access in accesses(stage)), default=1)


def is_long(bound: Sequence[Index], shared_by: int = 1) -> bool:
    """Whether a sum has so many terms per accumulator that plain f32 additions would lose too much accuracy."""
    return math.prod(each.high + 1 for each in bound) > MOST_PLAIN_TERMS * shared_by
