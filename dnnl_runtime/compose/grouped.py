"""The grouped matmul as formulas. Only the device reads `ends`, so the host never waits for it.

Each group's rows are cut into bands, and a table tells each block which band to multiply. The launch has as many blocks
as any `ends` could need, and the surplus blocks do nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from dnnl_runtime.compose.contraction import Contractor, Operand, sum_in_blocks
from dnnl_runtime.compose.panels import PanelShape, RowBand, multiply_band
from dnnl_runtime.compose.script import Reader, Script
from dnnl_runtime.compose.sides import Sides
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Int,
    Point,
    Stage,
    Tensor,
    Value,
    ceil_div,
    constant,
    greatest,
    least,
    number_of,
    var,
)
from dnnl_runtime.problems import GroupedMatmul

_LARGEST_END = 2**31 - 1
_CLEARED_ROWS = 32


def grouped_matmul(task: Task[GroupedMatmul]) -> None:
    (_by_rows if task.problem.cuts_rows else _by_depth)(task)


class _Groups:
    """Tables of each group's start and first band, computed on the device from `ends`.

    The ends are clamped, and so is every value read from a table. The tables are small, so a single block fills them
    all. `write_tables` adds that block to the script.
    """

    def __init__(self, task: Task[GroupedMatmul], extent: Int, height: int) -> None:
        self.count, self._extent, self._height, self._script = task.problem.groups, extent, height, task.script
        self._starts, self._first_bands = tables = [task.script.temporary([self.count + 1], "s32") for _ in range(2)]
        group = var("group", self.count)
        start = self._starts[[group]]
        stop = task["ends"][[group]].at_most(number_of(least(extent, _LARGEST_END), "s32")).at_least(start)
        bands = number_of(ceil_div((stop - start).as_index(extent), height), "s32")
        following = (
            self._starts.store([group + 1], stop),
            self._first_bands.store([group + 1], self._first_bands[[group]] + bands),
        )
        self._stages = [
            Stage.of([], [table.store([0], constant(0, "s32")) for table in tables]),
            Stage.of([], following, in_order=[group]),
        ]

    @property
    def most_bands(self) -> Int:
        """An upper bound on the number of bands. Each non-empty group wastes less than one band."""
        return (self._extent + least(self.count, self._extent) * (self._height - 1)) // self._height

    def start(self, group: Int) -> Int:
        return self._starts[[group]].as_index(self._extent)

    def size(self, group: Int) -> Int:
        return greatest(self.start(group + 1) - self.start(group), 0)

    def first_band(self, group: Int) -> Int:
        return self._first_bands[[group]].as_index(self.most_bands)

    def owners(self, first: Callable[[Int], Int], count: Int) -> Callable[[Int], Int]:
        """Return a function from each of `count` rows or bands to its group.

        `first` gives the first row or band of a group. Those after the last group are assigned to group 0.
        """
        # The table has a spare entry. With only one, the address would not depend on `member`, so empty groups would
        # store too.
        table, group = self._script.temporary([count + 1], "s32"), var("group", self.count)
        entry, member = var("entry", count), var("member", greatest(first(group + 1) - first(group), 0))
        self._stages += [
            Stage.of([entry], [table.store([entry], constant(0, "s32"))]),
            Stage.of([group], [table.store([first(group) + member], number_of(group, "s32"))]),
        ]
        return lambda position: table[[position]].as_index(self.count - 1)

    def write_tables(self) -> None:
        self._script.add(Stage.block([], {}, *self._stages))


@dataclass(frozen=True)
class _OperandByGroup(Tensor):
    group_of: Callable[[Int], Int] = field(kw_only=True)

    def broadcast(self, at: Point) -> list[Int]:
        return super().broadcast([self.group_of(at[0]), 0, at[1]])


def _by_rows(task: Task[GroupedMatmul]) -> None:
    script, problem, (rows, columns), depth = task.script, task.problem, task.result.dims, _depth(task)
    shape = PanelShape.of(script.sizing)
    groups = _Groups(task, rows, shape.rows)
    group_of_band = groups.owners(groups.first_band, groups.most_bands)
    is_bare = not problem.bias and not problem.attrs.changes_values  # If so, no table from rows to groups is needed.
    group_of_row = (lambda row: 0) if is_bare else groups.owners(groups.start, rows)
    groups.write_tables()
    for name in problem.operands_by_group:
        task.tensors[name] = _OperandByGroup(name, task[name].desc, group_of=group_of_row)

    def contract(contractor: Contractor, a: Operand, b: Operand, into: Tensor | None) -> Reader | None:
        kind = contractor.kind
        if not contractor.may_call:
            return lambda at: sum_in_blocks(
                depth, lambda k: a.read([at[0], k]).to(kind) * b.read([group_of_row(at[0]), k, at[1]]).to(kind)
            )
        sums, left = _sums(task, kind, into), _converted(script, a, kind)
        number = var("band", groups.most_bands)
        group = group_of_band(number)
        # A surplus band belongs to group 0 and starts past its rows, so its height is 0.
        first = groups.start(group) + greatest(number - groups.first_band(group), 0) * shape.rows
        height = greatest(least(groups.start(group + 1) - first, shape.rows), 0)
        band = RowBand(
            over=[number],
            height=height,
            depth=depth * least(height, 1),
            columns=columns,
            left=lambda i, k: left([first + i, k]),
            right=lambda k, column: b.read([group, k, column]).to(kind),
            store=lambda i, column, value: sums.store([first + i, column], value),
        )
        multiply_band(script, band, shape)
        return None if sums is into else sums.__getitem__

    def places(at: Point) -> Mapping[str, Point]:
        group = group_of_row(at[0])
        return {"src": [at[0], 0], "weights": [group, 0, at[1]], "bias": [group, at[1]]}

    Sides(task, {"src": [-1], "weights": [-2]}, depth).solve(contract, places)
    _clear_rows(script, task.result, groups.start(groups.count))


def _by_depth(task: Task[GroupedMatmul]) -> None:
    script, (count, rows, columns), depth = task.script, task.result.dims, _depth(task)
    shape = PanelShape.of(script.sizing)
    groups = _Groups(task, depth, shape.rows)
    groups.write_tables()

    def contract(contractor: Contractor, a: Operand, b: Operand, into: Tensor | None) -> Reader | None:
        kind = contractor.kind

        def formula(at: Point) -> Value:
            start = groups.start(at[0])
            return sum_in_blocks(
                groups.size(at[0]), lambda k: a.read([at[1], start + k]).to(kind) * b.read([start + k, at[2]]).to(kind)
            )

        if not contractor.may_call:
            return formula
        sums, left = _sums(task, kind, into), _converted(script, a, kind)
        group, number = var("group", count), var("band", ceil_div(rows, shape.rows))
        start, first = groups.start(group), number * shape.rows
        band = RowBand(
            over=[group, number],
            height=least(rows - first, shape.rows),
            depth=groups.size(group),
            columns=columns,
            left=lambda i, k: left([first + i, start + k]),
            right=lambda k, column: b.read([start + k, column]).to(kind),
            store=lambda i, column, value: sums.store([group, first + i, column], value),
        )
        multiply_band(script, band, shape)
        return None if sums is into else sums.__getitem__

    Sides(task, {"src": [-1], "weights": [-2]}, depth).solve(
        contract, lambda at: {"src": [at[1], 0], "weights": [0, at[2]], "bias": [at[0], at[2]]}
    )


def _depth(task: Task[GroupedMatmul]) -> Int:
    depth = task["weights"].dims[-2]
    return depth if isinstance(depth, int) else task["src"].dims[-1]


def _sums(task: Task[GroupedMatmul], kind: str, into: Tensor | None) -> Tensor:
    return into if into and not into.desc.inner_blocks else task.script.temporary(task.result.dims, kind)


def _converted(script: Script, src: Operand, kind: str) -> Reader:
    """Return a reader of src in `kind`. Every panel of columns reads all of src, so it is converted once first."""
    if src.tensor and src.tensor.dtype == kind:
        return src.read
    copy = script.temporary(src.dims, kind)
    script.fill(copy, lambda at: src.read(at).to(kind))
    return copy.__getitem__


def _clear_rows(script: Script, dst: Tensor, first: Int) -> None:
    rows, columns = dst.dims
    band = var("band", ceil_div(rows, _CLEARED_ROWS))
    start = first + band * _CLEARED_ROWS
    i, j = var("row", greatest(least(rows - start, _CLEARED_ROWS), 0)), var("column", columns)
    zeros = Stage.of([i, j], [dst.store([start + i, j], constant(0))], inside=[band])
    script.add(Stage.block([band], {}, zeros))
