"""Work that is done for each line of a tensor on its own. A line is all the elements along one axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from dnnl_runtime.compose.script import Script
from dnnl_runtime.formula import TRUE, Int, Point, Store, Tensor, Value, flat, product, var, variables

LineReader: TypeAlias = Callable[[Int], Value]
"""From a position in the line to a value."""


class Table(NamedTuple):
    """The part of a temporary that belongs to one line."""

    tensor: Tensor
    line: Int

    def __call__(self, *at: Int) -> Value:
        return self.tensor[[self.line, *at]]

    def store(self, at: Point, value: Value, mask: Value = TRUE) -> Store:
        return self.tensor.store([self.line, *at], value, mask)


class Lines:
    """The stages that it adds run for all lines side by side."""

    def __init__(self, script: Script, dims: Point, axis: int) -> None:
        self.script, self._axis = script, axis
        self._extents = [*dims[:axis], *dims[axis + 1 :]]
        self.variables = variables("line", self._extents)
        self.count, self.number = product(self._extents), flat(self.variables, self._extents)

    def at(self, position: Int) -> list[Int]:
        """The point of a tensor at that position in the line."""
        return [*self.variables[: self._axis], position, *self.variables[self._axis :]]

    def table(self, dims: Point, kind: str) -> Table:
        tensor = self.script.temporary([self.count, *dims], kind)
        return Table(tensor, self.number)

    def run(self, over: Point, *stores: Store, in_order: Point = ()) -> None:
        self.script.run([*self.variables, *over], *stores, in_order=in_order)

    def tabulated(self, read: LineReader, count: Int) -> Table:
        """The values at the first `count` positions, computed once."""
        position = var("position", count)
        value = read(position)
        table = self.table([count], value.kind)
        self.run([position], table.store([position], value))
        return table
