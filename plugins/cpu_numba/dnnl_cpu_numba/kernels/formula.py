"""Compiles any stage of a formula to a loop nest. All composed reductions and products share this skeleton."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Span, Vector
from dnnl_cpu_numba.ir.shuffles import joined
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.formula_reductions import Total, shared_functions, siblings
from dnnl_cpu_numba.kernels.formula_values import ARITHMETIC, ELEMENTS, Binding, Spot, Values, lane_of
from dnnl_cpu_numba.kernels.functions import CHEAP_ELTWISE, eltwise
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling, unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft
from dnnl_runtime.plugin import formula

_MOST_ROWS = 8  # Each row of a tile takes a general register.
_LEAST_SUMS = 4  # With fewer, each addition waits for the one before.
_SHORT_FORMULA = 40  # In nodes. A longer formula is unrolled only to hide the latency of a long chain.
_REGISTERS_OF_A_CHAIN = 8
_MOST_UNROLLED_TERMS = 27
_TYPICAL_LINE = 1 << 12
_TILE_JOB_PRODUCTS = 1 << 21


class LoopTile(NamedTuple):
    """The register tile of a loop: `vectors` vectors along the variable `lane`, by `rows` rows along `row`."""

    lane: formula.Index | None = None
    vectors: int = 1
    row: formula.Index | None = None
    rows: int = 1

    @staticmethod
    def of(loop: formula.Node, isa: Isa) -> LoopTile:
        lane = formula.lane_variable(loop, isa.lanes)
        if lane is None:
            return LoopTile()
        inner = formula.top_loops(loop) if isinstance(loop, formula.Stage) and loop.op == "stage" else []
        row = formula.row_variable(loop, lane) if inner else None  # type: ignore[arg-type]
        is_short = sum(isinstance(node, formula.Value) for node in formula.walk(*loop.args)) < _SHORT_FORMULA
        unrolls = row or (is_short and all(each.op == "reduce" for each in inner))
        is_flat = inner and (not row or formula.estimate(row.extent) <= isa.tile_rows(_LEAST_SUMS))
        widest = max(isa.tile_vectors, _LEAST_SUMS) if is_flat else isa.tile_vectors
        if not unrolls:
            widest = isa.registers // _REGISTERS_OF_A_CHAIN if not inner and _has_long_chain(loop) else 1
        vectors = min(widest, -(-formula.estimate(lane.extent) // isa.lanes))
        rows = min(isa.tile_rows(max(vectors, 1)), _MOST_ROWS, formula.estimate(row.extent)) if row else 1
        return LoopTile(lane, max(vectors, 1), row, max(rows, 1))

    def ordered(self, bound: Sequence[formula.Index]) -> list[formula.Index]:
        """Order the loop variables with the row innermost, so that consecutive tiles reuse the same vector operands."""
        last = [each for each in (self.lane, self.row) if each]
        return [*(each for each in bound if each not in last), *last]


def _has_long_chain(loop: formula.Node) -> bool:
    """Whether the loop stores values that pass through a polynomial, such as exp's. Only f32 counts: f64 calls libm."""
    functions = (node for node in formula.walk(*loop.args) if node.op == "function" and node.kind == "f32")
    return isinstance(loop, formula.Stage) and any(node.data.algorithm not in CHEAP_ELTWISE for node in functions)


@dataclass(frozen=True)
class Formula:
    stage: formula.Stage
    isa: Isa

    def __str__(self) -> str:
        if self.stage.op == "block":
            return "fused tiles"
        tile, loops = LoopTile.of(self.stage, self.isa), formula.top_loops(self.stage)
        if tile.row:
            return f"formula in {tile.rows}x{tile.vectors * self.isa.lanes} tiles"
        return "reduction" if any(loop.op == "reduce" for loop in loops) else "formula"

    def emit(self, program: KernelDraft) -> None:
        stage, is_block = self.stage, self.stage.op == "block"
        tile = LoopTile() if is_block else LoopTile.of(stage, self.isa)
        bound = tile.ordered(stage.bound)
        blocks = [1] * len(bound) if is_block else self._job_blocks(tile, bound)
        counts = [formula.ceil_div(each.extent, block) for each, block in zip(bound, blocks, strict=True)]
        v = program.step(formula.product(counts))
        emitter, spans = FormulaEmitter(v, stage.local), {}
        positions = unravel(v.job, [emitter.get(count, {}) for count in counts])
        for each, block, position in zip(bound, blocks, positions, strict=True):
            extent, stop = emitter.get(each.extent, {}), (position + 1) * block
            is_even = isinstance(extent, int) and not extent % block
            spans[each] = Span(position * block, stop if is_even or block == 1 else v.minimum(stop, extent))
        emitter.run(stage, spans)

    def _job_blocks(self, tile: LoopTile, bound: Sequence[formula.Index]) -> tuple[int, ...]:
        extents = [
            _TYPICAL_LINE if each is tile.lane and each.high == math.inf else formula.estimate(each.extent)
            for each in bound
        ]
        granules = [size for each, size in ((tile.lane, tile.vectors * self.isa.lanes), (tile.row, tile.rows)) if each]
        work = (_TILE_JOB_PRODUCTS if tile.row else JOB_ELEMENTS) // max(formula.work_per_point(self.stage), 1)
        return Tiling.of([max(extent, 1) for extent in extents], max(work, 1), granules).blocks


class FormulaEmitter(Values):
    def __init__(self, v: JobFunction, local: Mapping[str, int]) -> None:
        super().__init__(v, local)
        self._row: formula.Index | None = None
        self._siblings: Mapping[formula.Node, Sequence[formula.Node]] = {}
        self._worth_keeping: dict[formula.Node, formula.Index] = {}
        self._kept: dict[tuple[formula.Node, bool], Pointer] = {}
        self._complete: set[tuple[formula.Node, bool]] = set()

    def run(self, stage: formula.Stage, spans: Mapping[formula.Index, Span]) -> None:
        if stage.op != "stage":
            for _ in self._each(stage.bound, (), LoopTile(), spans):
                for part in stage.args:
                    with self.at(self.spots):  # A new scope, since one part may overwrite memory that another loaded.
                        self.run(part, {})
            return
        tile, sweeps = LoopTile.of(stage, self.v.isa), stage.args
        self._row, self._worth_keeping = tile.row, shared_functions(stage, self.v.lanes)
        self._siblings = {} if tile.row else siblings(stage)
        for _ in self._each(tile.ordered(stage.bound), sweeps, tile, spans):
            self._kept, self._complete = {}, set()
            if len(sweeps) > 1 or sweeps[0].bound:
                self.hoist(sweeps)
            for sweep in sweeps:
                self._sweep(sweep)

    def _sweep(self, sweep: formula.Stage) -> None:
        tile = self._inner_tile(sweep, self.spots)
        for _ in self._each(tile.ordered(sweep.bound), [sweep], tile, {}):
            self._compute_side_by_side(sweep)
            for spot in self.spots:
                for store in [self.prepare_store(node, spot) for node in sweep.args]:
                    store()

    def _compute_side_by_side(self, sweep: formula.Stage) -> None:
        """Evaluate a long chain of operations on all vectors of the tile together, to hide its latency."""
        spots = self.spots
        if len(spots) == 1 or self._row or self._worth_keeping or not _has_long_chain(sweep):
            return
        for node in formula.walk(*(store.args[2] for store in sweep.args), enters=lambda node: not node.bound):
            if not isinstance(node, formula.Value) or not lane_of(node, spots[0]) or self.knows(node, spots[0]):
                continue
            if node.op == "function" and node.kind == "f32" and len(spots).bit_count() == 1:
                result = eltwise(node.data, joined([self.vector(node.args[0], spot, self.v.lanes) for spot in spots]))
                for spot, part in zip(spots, result.split(self.v.lanes), strict=True):
                    self.remember(node, spot, part)
            elif node.op != "mul":  # A product is left for later, since it may become part of an FMA.
                for spot in spots:
                    self.get(node, spot)

    def reduce(self, node: formula.Node, spots: Sequence[Spot]) -> Sequence[Vector]:
        """Emit a reduction. Its sibling reductions are computed in the same loop, and share its loads."""
        v, tile = self.v, self._inner_tile(node, spots)
        nodes = [node, *(each for each in self._siblings.get(node, ()) if not self.knows(each, spots[0]))]
        lanes = v.lanes if tile.lane or lane_of(node, spots[0]) else 1
        is_long = formula.is_long(node.bound, tile.vectors * v.lanes if tile.lane else 1) and not self._row
        totals = {each: [Total(self, each, lanes, is_long) for _ in range(len(spots) * tile.vectors)] for each in nodes}
        is_short = math.prod(each.high + 1 for each in node.bound) <= _MOST_UNROLLED_TERMS
        terms, unrolls = [each.args[0] for each in nodes], not tile.lane and len(spots) <= 4 and is_short
        with self.at(spots), self._with_pointers_ready(node, spots):
            for _ in self._each(tile.ordered(node.bound), terms, tile, {}, unrolls=unrolls):
                copies = len(self.spots) // len(spots)
                for (number, spot), each in itertools.product(self._row_by_row(), nodes):
                    total = totals[each][number // copies * tile.vectors + number % copies]
                    total.add(spot, spot[tile.lane].lanes if tile.lane else lanes)
        self._complete.update(self._kept)
        for each, (number, spot) in itertools.product(nodes, enumerate(spots)):
            combine, own = ARITHMETIC[each.data], totals[each][number * tile.vectors : (number + 1) * tile.vectors]
            result = functools.reduce(combine, [total.variable.value for total in own])
            self.remember(
                each, spot, (result.fold(combine).shuffle([0]) if tile.lane else result).converted(ELEMENTS[each.kind])
            )
        return [self.get(node, spot) for spot in spots]

    @contextmanager
    def _with_pointers_ready(self, loop: formula.Node, spots: Sequence[Spot]) -> Iterator[None]:
        inside = formula.walk(*loop.args, enters=lambda node: not node.vars.isdisjoint(loop.bound))
        moving = [node for node in inside if not node.vars.isdisjoint(loop.bound)]
        outer = self.innermost
        if self._row and not any(node.bound for node in moving):
            self.innermost = frozenset(loop.bound)
            for load, spot in itertools.product([node for node in moving if node.op == "load"], spots):
                self.point_to(load, spot)
        yield
        self.innermost = outer

    def _row_by_row(self) -> list[tuple[int, Spot]]:
        """Return the numbered spots, grouped by row.

        LLVM keeps this order, and the registers have room for the broadcast factor of only one row.
        """
        rows = defaultdict(list)
        for number, spot in enumerate(self.spots):
            rows[id(spot.get(self._row)) if self._row else 0].append((number, spot))
        return [each for row in rows.values() for each in row]

    def compute(self, node: formula.Node, spot: Spot) -> Any:
        """Compute a node. A costly function that two loops need is saved on the stack by the first of them."""
        along = self._worth_keeping.get(node)
        if along is None or lane_of(node, spot) is None:
            return super().compute(node, spot)
        key = (node, spot[along].lanes != 0)
        step = 1 if key[1] else self.v.lanes
        if key in self._complete:
            return (self._kept[key] + spot[along].start * step).load()
        if key not in self._kept:
            self._kept[key] = self.v.stack(formula.estimate(along.extent) * step + self.v.lanes, "float")
        value = super().compute(node, spot)
        (self._kept[key] + spot[along].start * step).store(value)
        return value

    def _inner_tile(self, loop: formula.Node, spots: Sequence[Spot]) -> LoopTile:
        has_lanes = any(binding.lanes != 0 for binding in spots[0].values())
        return LoopTile() if has_lanes or not loop.bound else LoopTile.of(loop, self.v.isa)

    def _each(
        self,
        bound: Sequence[formula.Index],
        roots: Sequence[formula.Node],
        tile: LoopTile,
        spans: Mapping[formula.Index, Span],
        *,
        unrolls: bool = False,
    ) -> Iterator[None]:
        """Emit nested loops over `bound`. Within each body, `self.spots` holds the points of the current tile."""
        if not bound:
            yield
            return
        self.hoist(roots)
        each, extent = bound[0], self.get(bound[0].extent, self.spots[0])
        for bindings in self._steps(each, spans.get(each, Span(0, extent)), extent, tile, unrolls):
            with self.at([{**spot, each: binding} for spot in self.spots for binding in bindings]):
                yield from self._each(bound[1:], roots, tile, spans, unrolls=unrolls)

    def _steps(
        self, each: formula.Index, span: Span, extent: Int, tile: LoopTile, unrolls: bool
    ) -> Iterator[list[Binding]]:
        v = self.v
        if each is not tile.lane:
            rows = tile.rows if each is tile.row else 1
            if unrolls and isinstance(extent, int):
                yield from ([Binding(position)] for position in range(extent))
                return
            whole = span.length // rows if each.high + 1 >= rows else 0
            if whole != 0:
                with v.loop(whole) as step:
                    yield [Binding(span.start + step * rows + row) for row in range(rows)]
            if rows > 1 and not (isinstance(extent, int) and not extent % rows):
                with v.loop(span.start + whole * rows, span.stop) as position:
                    yield [Binding(position)]
        elif isinstance(extent, int):
            for start, count in v.vectors(span, extent, width=tile.vectors * v.lanes):
                yield [Binding(start + first, min(v.lanes, count - first)) for first in range(0, count, v.lanes)]
        else:
            width = tile.vectors * v.lanes
            whole = span.length // width
            with v.loop(whole) as step:
                yield [Binding(span.start + step * width + first, v.lanes) for first in range(0, width, v.lanes)]
            with v.loop((span.length - whole * width + (v.lanes - 1)) // v.lanes) as step:
                start = span.start + whole * width + step * v.lanes
                yield [Binding(start, v.minimum(span.stop - start, v.lanes))]
