"""Helpers for work that treats each line of a tensor independently. A line is all the elements along one axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from dnnl_runtime.compose.script import Script
from dnnl_runtime.formula import TRUE, Int, Point, Store, Tensor, Value, flat, product, var, variables

LineReader: TypeAlias = Callable[[Int], Value]
"""A function from a position in the line to a value."""


class Table(NamedTuple):
    """The part of a temporary that belongs to one line."""

    tensor: Tensor
    line: Int

    def __call__(self, *at: Int) -> Value:
        return self.tensor[[self.line, *at]]

    def store(self, at: Point, value: Value, mask: Value = TRUE) -> Store:
        return self.tensor.store([self.line, *at], value, mask)


class Lines:
    """Adds stages that run for all lines in parallel."""

    def __init__(self, script: Script, dims: Point, axis: int) -> None:
        self.script, self._axis = script, axis
        self._extents = [*dims[:axis], *dims[axis + 1 :]]
        self.variables = variables("line", self._extents)
        self.count, self.number = product(self._extents), flat(self.variables, self._extents)

    def at(self, position: Int) -> list[Int]:
        """Return the tensor indices of a position in the current line."""
        return [*self.variables[: self._axis], position, *self.variables[self._axis :]]

    def table(self, dims: Point, kind: str) -> Table:
        tensor = self.script.temporary([self.count, *dims], kind)
        return Table(tensor, self.number)

    def run(self, over: Point, *stores: Store, in_order: Point = ()) -> None:
        self.script.run([*self.variables, *over], *stores, in_order=in_order)

    def tabulated(self, read: LineReader, count: Int) -> Table:
        """Compute `read` at the first `count` positions of each line, and store the values in a table."""
        position = var("position", count)
        value = read(position)
        table = self.table([count], value.kind)
        self.run([position], table.store([position], value))
        return table
