"""Generating the loops and reductions of a formula's stage as OpenCL C.

A team is the work items that compute one point together. Its members take the iterations of the point's loops in turns.
If each member has only a few turns, they are unrolled, so that values from one loop stay in registers for the next.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from dnnl_ocl.codegen.extents import ceil_div
from dnnl_ocl.codegen.formula_schedule import ROWS, ItemShare, Schedule
from dnnl_ocl.codegen.formula_values import TYPES, Binding, Spot, Values, lane_of
from dnnl_runtime.plugin import formula

_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
_MOST_SHARES = 16
_LAST_SHARES = 4


class KernelBody(Values):
    """The generated statements of a stage's kernel, and the declarations of its local arrays."""

    def __init__(self, stage: formula.Stage, schedule: Schedule, *, is_cpu: bool, is_wide: bool, aligned: bool) -> None:
        super().__init__(stage, schedule.lanes, is_wide=is_wide, aligned=aligned)
        self._is_cpu, self._group_size, self._most_kept = is_cpu, schedule.group_size, schedule.most_kept
        self._team, self._distance, self._is_tiled = 1, 1, False
        self._tiles = stage.local
        self._shared_loops: list[formula.Node] = []
        self._turns: dict[object, list[Spot]] = {}
        self.declarations: list[str] = []
        self.local_bytes = 0
        for n, count in enumerate(stage.local.values()):
            self._declare("floatv", 4 * self.lanes, f"tile{n}", ceil_div(count, self.lanes))
        if stage.op == "block":
            self._between_parts = _BARRIER if _rereads_arguments(stage) else "barrier(CLK_LOCAL_MEM_FENCE);"
            with self.at(self._locate(stage, ItemShare(), "(index_t)GROUP_NUMBER")):
                self._parts(stage)
        else:
            self._whole_stage(stage, schedule)

    def _declare(self, type: str, itemsize: int, name: str, count: int) -> None:
        start = ceil_div(self.local_bytes, itemsize) * itemsize
        self.declarations.append(f"LOCAL_ARRAY({type}, {name}, {count}, {start});")
        self.local_bytes = start + count * itemsize

    def _whole_stage(self, stage: formula.Stage, schedule: Schedule) -> None:
        tile, teams, exists = self._tile(stage), schedule.group_size // schedule.team, ""
        if schedule.team == 1:
            number = self.let(
                "index_t", "(index_t)GROUP_NUMBER * (index_t)get_local_size(0) + (index_t)get_local_id(0)"
            )
            self.lines.append(f"if ({number} >= {self.get(schedule.points, {})}) return;")
        else:
            # Neighbouring work items must read neighbouring memory. So if the points are adjacent in memory, the
            # members of different teams are interleaved.
            self._team, self._distance, self._shared_loops = (
                schedule.team,
                teams if tile.lane else 1,
                formula.top_loops(stage),
            )
            self.lines.append(f"const int member = (uint)get_local_id(0) / {self._distance} % {self._team};")
            team = f"(uint)get_local_id(0) % {teams}" if tile.lane else f"(uint)get_local_id(0) / {self._team}"
            number = self.let("index_t", f"(index_t)GROUP_NUMBER * {teams} + (index_t)({team})")
            # A team without a point cannot return early, because it must still reach the barriers.
            if not isinstance(schedule.points, int) or schedule.points % teams:
                exists = self.let("bool", f"{number} < {self.get(schedule.points, {})}")
        with self.at(self._locate(stage, tile, number, exists)):
            self._point(stage, tile, exists)

    def _parts(self, stage: formula.Stage) -> None:
        """Emit the stages of a block in order, with barriers between them. The whole work-group shares each stage."""
        for part in stage.args:
            with self.at(self.spots):  # A part may overwrite what an earlier one loaded, so no values carry over.
                if part.op == "serial":
                    for _ in self._nest(ItemShare().steps(part, 1), (), None):
                        self._parts(part)
                    continue
                tile, number = self._tile(part), self.fresh("n")
                count = self.get(tile.tiles(part, self.lanes), self.spots[0])
                head = "NO_UNROLL " + _counting(number, "get_local_id(0)", count, self._group_size)
                # PoCL 3.1 miscompiles the `if` below inside a loop that has barriers and a runtime trip count.
                is_in_open_loop = stage.op == "serial" and not _is_known(stage)
                if formula.bounds(tile.tiles(part, self.lanes))[1] <= self._group_size and not is_in_open_loop:
                    head = f"const index_t {number} = get_local_id(0); if ({number} < {count})"
                with self.braces(head), self.at(self.spots), self.at(self._locate(part, tile, number)):
                    self._point(part, tile, "")
            self.lines += [self._between_parts] * (self._group_size > 1)

    def _point(self, stage: formula.Stage, tile: ItemShare, exists: str) -> None:
        self._is_tiled = bool(tile.row)
        self.hoist(stage.args)
        for sweep in stage.args:
            leader = ["member == 0"] * (self._team > 1 and not sweep.bound)
            for _ in self._each(sweep, self._inner_tile(sweep, self.spots)):
                stores = [self.prepare_store(store, spot) for spot in self.spots for store in sweep.args]
                with self.braces(f"if ({' && '.join(filter(None, [exists, *leader])) or 'true'})"):
                    self.lines += stores

    def may_overrun(self, access: formula.Node, spot: Spot) -> bool:
        """Allow a load past its variables' extents if it stays inside its local tile.

        The extra values are discarded. CPUs are excluded, because arithmetic on arbitrary values can be slow there.
        """
        offset, guard = access.args[:2]
        if self._is_cpu or access.op != "load" or access.data.argument not in self._tiles or guard is not formula.TRUE:
            return False
        low, high = formula.bounds(offset)
        steps = {each: ROWS for each in access.vars if spot[each].exists}
        steps |= {each: self.lanes for each in access.vars if spot[each].lanes}
        is_in_tile = low >= 0 and high < self._tiles[access.data.argument] and not access.data.start
        is_plain = all(atom.op == "var" for atom in formula.terms(offset)[0])
        return is_in_tile and is_plain and all((each.high + 1) % step == 0 for each, step in steps.items())

    # Reductions

    def reduce(self, node: formula.Node, spots: Sequence[Spot]) -> Sequence[str]:
        tile, team = self._inner_tile(node, spots), self._team if node in self._shared_loops else 1
        is_own_vector = tile.lane is not None and self.lanes > 1
        is_vector = is_own_vector or lane_of(node, spots[0]) is not None
        is_long = formula.is_long(node.bound, team * (self.lanes if is_own_vector else 1)) and not self._is_tiled
        totals = {loop: [self.fresh("total") for _ in spots] for loop in (node, *self._companions(node, spots))}
        compensated = [loop for loop in totals if is_long and (loop.data, loop.kind) == ("add", "f32")]
        for loop, names in totals.items():
            type = self.wide(TYPES[loop.kind], is_vector)
            start = self.operand(formula.identity(loop.data, loop.kind), {}, is_vector)
            self.lines += [
                f"{type} {name} = {start}{f', {name}_excess = 0' * (loop in compensated)};" for name in names
            ]
        with self.at(spots, forgets=False):
            for _ in self._each(node, tile):
                for (number, spot), (loop, names) in itertools.product(enumerate(self.spots), totals.items()):
                    total = names[number * len(spots) // len(self.spots)]
                    self._accumulate(loop, spot, total, is_vector, loop in compensated)
        for loop, names in totals.items():
            for position, spot in enumerate(spots):
                if is_own_vector:
                    names[position] = self._across_lanes(loop, names[position])
                if team > 1:
                    names[position] = self._across_team(loop, names[position], is_vector and not is_own_vector)
                self.remember(loop, spot, names[position])
        return totals[node]

    def _companions(self, node: formula.Node, spots: Sequence[Spot]) -> list[formula.Node]:
        """Return the other reductions that a team can compute in the same pass over memory as this one."""
        if node not in self._shared_loops or self._kept_turns(node, self._inner_tile(node, spots)) is not None:
            return []

        def inner(loop: formula.Node) -> set[formula.Node]:
            return {each for each in formula.walk(*loop.args) if each.op == "reduce"}

        def form(loop: formula.Node) -> object:
            return loop.op, loop.bound, loop.vars, inner(loop), self._inner_tile(loop, spots)

        return [
            loop
            for loop in self._shared_loops
            if loop is not node and form(loop) == form(node) and not self.knows(loop, spots[0])
        ]

    def _accumulate(self, node: formula.Node, spot: Spot, total: str, is_vector: bool, compensates: bool) -> None:
        type, term = self.wide(TYPES[node.kind], is_vector), self.operand(node.args[0], spot, is_vector)
        start = self.operand(formula.identity(node.data, node.kind), {}, is_vector)
        for binding in (spot[each] for each in node.bound):
            if binding.lanes not in ("", str(self.lanes)):
                term = self.let(type, self.choose(self.inside(binding), term, start, node.kind, True))
        if exists := spot[node.bound[0]].exists:
            term = self.let(type, f"{exists} ? {term} : {start}")
        if compensates:  # Kahan's sum. An infinite total would turn into NaN through its excess.
            corrected = self.let(type, f"{term} - {total}_excess")
            grown = self.let(type, f"{total} + {corrected}")
            self.lines.append(
                f"{total}_excess = fabs({grown}) < INFINITY ? ({grown} - {total}) - {corrected} : ({type})0;"
            )
            self.lines.append(f"{total} = {grown};")
        else:
            self.lines.append(f"{total} = {self.combine(node.data, node.kind, total, term, is_vector)};")

    def _across_lanes(self, node: formula.Node, total: str) -> str:
        return self._in_pairs(node, [f"{total}.s{lane:x}" for lane in range(self.lanes)], is_vector=False)

    def _in_pairs(self, node: formula.Node, parts: Sequence[str], is_vector: bool) -> str:
        type = self.wide(TYPES[node.kind], is_vector)
        while len(parts) > 1:
            pairs = zip(parts[: len(parts) // 2], parts[len(parts) // 2 :], strict=True)
            parts = [self.let(type, self.combine(node.data, node.kind, a, b, is_vector)) for a, b in pairs]
        return parts[0]

    def _across_team(self, node: formula.Node, total: str, is_vector: bool) -> str:
        """Combine the members' totals through local memory, and give every member the result."""
        type, shares = self.wide(TYPES[node.kind], is_vector), self.fresh("shares")
        itemsize = (8 if node.kind in ("f64", "s64") else 4) * (self.lanes if is_vector else 1)
        self._declare(type, itemsize, shares, self._group_size)
        self.lines += [f"{shares}[get_local_id(0)] = {total};", _BARRIER]

        def gathered(first: str, count: int, apart: int) -> str:
            parts = [self.let(type, f"{shares}[{first} + {n * apart * self._distance}]") for n in range(count)]
            return self._in_pairs(node, parts, is_vector)

        # A barrier costs more than a read, so each round combines many totals at once.
        left = self._team
        while left > _LAST_SHARES:
            count = min(left // _LAST_SHARES, _MOST_SHARES)
            left //= count
            with self.braces(f"if (member < {left})"):
                self.lines.append(f"{shares}[get_local_id(0)] = {gathered('get_local_id(0)', count, left)};")
            self.lines.append("barrier(CLK_LOCAL_MEM_FENCE);")
        return gathered(f"get_local_id(0) - member * {self._distance}", left, 1)

    # Loops

    def _tile(self, loop: formula.Node) -> ItemShare:
        return ItemShare.of(loop, self.lanes, self._is_cpu)

    def _inner_tile(self, loop: formula.Node, spots: Sequence[Spot]) -> ItemShare:
        has_lanes = self._distance > 1 or any(binding.lanes for binding in spots[0].values())
        return ItemShare() if has_lanes or not loop.bound else self._tile(loop)

    def _each(self, loop: formula.Node, tile: ItemShare) -> Iterator[None]:
        """Emit this work item's part of a sweep or a reduction, and yield at each place where the loop's body goes."""
        if loop not in self._shared_loops:
            yield from self._nest(tile.steps(loop, self.lanes), [loop] if loop.op == "sweep" else loop.args, tile.lane)
            return
        self.hoist(loop.args)
        count, number = tile.tiles(loop, self.lanes), self.fresh("n")
        limit, turns = self.get(count, self.spots[0]), self._kept_turns(loop, tile)
        if turns is None:
            head = _counting(number, "member", limit, self._team)
            with self.braces(head), self.at(self.spots), self.at(self._locate(loop, tile, number)):
                yield
            return
        if (loop.bound, tile) not in self._turns:
            numbers = [f"(member + {turn * self._team})" for turn in range(turns)]
            surely = formula.bounds(count)[0] // self._team
            exists = [self.let("bool", f"{n} < {limit}") if turn >= surely else "" for turn, n in enumerate(numbers)]
            located = [self._locate(loop, tile, *pair)[0] for pair in zip(numbers, exists, strict=True)]
            self._turns[loop.bound, tile] = [{each: spot[each] for each in loop.bound} for spot in located]
        with self.at([{**self.spots[0], **turn} for turn in self._turns[loop.bound, tile]], forgets=False):
            yield

    def _kept_turns(self, loop: formula.Node, tile: ItemShare) -> int | None:
        """Return how many iterations of a shared loop each member runs, or None if they are too many to unroll."""
        turns = formula.bounds(formula.ceil_div(tile.tiles(loop, self.lanes), self._team))[1]
        return int(turns) if turns * self.lanes <= self._most_kept else None

    def _nest(
        self, steps: Sequence[tuple[formula.Index, int]], roots: Sequence[formula.Node], lane: formula.Index | None
    ) -> Iterator[None]:
        if not steps:
            yield
            return
        self.hoist(roots)
        (each, step), name = steps[0], self.fresh("i")
        with self.braces(_counting(name, "0", self.get(each.extent, self.spots[0]), step)), self.at(self.spots):
            binding = Binding(name, self._lanes_from(name, each) if each is lane else "")
            self.spots = [{**spot, each: binding} for spot in self.spots]
            yield from self._nest(steps[1:], roots, lane)

    def _locate(self, loop: formula.Node, tile: ItemShare, number: str, exists: str = "") -> list[Spot]:
        """Emit the code that turns a tile's number into loop indices, and return a spot for each row of the tile."""
        spots, steps, rest = self.spots, tile.steps(loop, self.lanes), self.fresh("rest")
        self.lines.append(f"index_t {rest} = {number};")
        for each, step in reversed(steps):
            count, digit = formula.greatest(formula.ceil_div(each.extent, step), 1), rest
            if each is not steps[0][0]:
                by = self.divisor(count)
                digit = f"take_by(&{rest}, {by})" if by else f"take(&{rest}, {self.operand(count, spots[0], False)})"
            start = self.let("index_t", f"{digit} * {step}")
            if each is tile.row:
                rows = [self.let("index_t", f"{start} + {row}") for row in range(step)]
                is_even = isinstance(each.extent, int) and not each.extent % step
                extent = self.get(each.extent, spots[0])
                bindings = [Binding(row, "", "" if is_even else self.let("bool", f"{row} < {extent}")) for row in rows]
            else:
                bindings = [Binding(start, self._lanes_from(start, each) if each is tile.lane else "", exists)]
            spots = [{**spot, each: binding} for spot in spots for binding in bindings]
        return spots

    def _lanes_from(self, start: str, each: formula.Index) -> str:
        factors, constant = formula.terms(each.extent)
        if self.lanes == 1 or not (factors or constant % self.lanes):
            return str(self.lanes) * (self.lanes > 1)
        return self.let("int", f"min((index_t)LANES, {self.operand(each.extent, self.spots[0], False)} - {start})")


def _rereads_arguments(block: formula.Stage) -> bool:
    """Return whether the stages of a block pass values to each other through global memory."""
    loaded, stored = (
        {each.data.argument for each in formula.accesses(block) if each.op == op} for op in ("load", "store")
    )
    return bool((loaded & stored).difference(block.local))


def _is_known(loop: formula.Node) -> bool:
    return all(isinstance(each.extent, int) for each in loop.bound)


def _counting(name: str, start: str, stop: str, step: int) -> str:
    return f"for (index_t {name} = {start}; {name} < {stop}; {name} += {step})"
