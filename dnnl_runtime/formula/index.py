"""Integer expressions for addresses and sizes, kept as linear sums so that strides can be read off them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from dnnl_runtime.device import Arguments
from dnnl_runtime.formula.node import Node
from dnnl_runtime.locks import cached_property

TYPICAL_EXTENT = 256
"""The extent that heuristics assume for a runtime dim."""


class Size(NamedTuple):
    """A number that the descriptor of an argument supplies at execution."""

    argument: str
    field: str
    """One of "dims", "padded_dims", "strides", "moves" (0 for a dim of 1, else 1) and "odd" (offset0 modulo 2)."""
    axis: int = 0

    def of(self, args: Arguments) -> int:
        argument, field, axis = self
        desc = args[argument].desc
        if field == "moves":
            return 0 if desc.dims[axis] == 1 else 1
        return desc.offset0 % 2 if field == "odd" else getattr(desc, field)[axis]


class Index(Node):
    """An integer expression with known bounds. Arithmetic with a constant result gives a plain int. The ops are:

    - "var": a loop variable from 0 up to `args[0]`; "size": `data` is a `Size`; "lookup": `args[0]` is a `Value`;
    - "dim": an unknown dim of a model's input, which is 1 or more. `data` is its number and its name;
    - "linear": `data` is (factors, constant), with a factor for each of `args`;
    - "product", "least", and "quotient", whose dividend is not negative.
    """

    low: float
    high: float

    def _settle(self) -> None:
        ranges = [bounds(arg) for arg in self.args] if self.op != "lookup" else []
        if self.op == "var":
            self.vars |= {self}
            self.low, self.high = 0, max(ranges[0][1] - 1, 0)
        elif self.op == "linear":
            ends = [sorted(factor * end for end in span) for factor, span in zip(self.data[0], ranges, strict=True)]
            self.low, self.high = (self.data[1] + sum(side) for side in zip(*ends, strict=True))
        elif self.op == "product":
            corners = [a * b if a and b else 0 for a in ranges[0] for b in ranges[1]]
            self.low, self.high = min(corners), max(corners)
        elif self.op == "least":
            self.low, self.high = map(min, *ranges)
        elif self.op == "quotient":
            self.low, self.high = 0, ranges[0][1] if ranges[0][1] == math.inf else ranges[0][1] // max(ranges[1][0], 1)
        elif self.op == "dim":
            self.low, self.high = 1, math.inf
        elif self.op == "size":
            self.low, self.high = 0, 1 if self.data.field in ("moves", "odd") else math.inf
        else:
            self.low, self.high = 0, self.data

    @property
    def extent(self) -> Int:
        """The trip count of a loop variable."""
        return self.args[0]  # type: ignore[no-any-return]

    @cached_property
    def evaluator(self) -> Callable[[Given], int]:
        """A function that evaluates the index. It is built once, because it runs for every new size."""
        return _evaluator(self)

    def rebuilt(self, args: Sequence[Any], bound: Sequence[Index]) -> Any:
        if self.op == "linear":
            return dot(args, self.data[0]) + self.data[1]
        return _OPERATIONS[self.op](*args) if self.op in _OPERATIONS else super().rebuilt(args, bound)

    def __add__(self, other: Int) -> Int:
        if other == 0:
            return self
        (factors, constant), (others, more) = terms(self), terms(other)
        return _linear(factors | {atom: factors.get(atom, 0) + n for atom, n in others.items()}, constant + more)

    def __radd__(self, other: int) -> Int:
        return self + other

    def __neg__(self) -> Int:
        return self * -1

    def __sub__(self, other: Int) -> Int:
        return self + other * -1

    def __rsub__(self, other: int) -> Int:
        return self * -1 + other

    def __mul__(self, other: Int) -> Int:
        if isinstance(other, Index):
            return Index.make("product", self, other)
        if other == 1:
            return self
        factors, constant = terms(self)
        return _linear({atom: factor * other for atom, factor in factors.items()}, constant * other)

    def __rmul__(self, other: int) -> Int:
        return self * other

    def __floordiv__(self, divisor: Int) -> Int:
        """Divide, rounding down. If runtime dims leave the dividend unbounded below, it must not be negative."""
        if isinstance(divisor, Index):
            return Index.make("quotient", self, divisor)
        if self.op == "quotient":
            return self.args[0] // (self.args[1] * divisor)  # type: ignore[no-any-return]
        factors, constant = terms(self)
        whole = _linear({atom: n // divisor for atom, n in factors.items() if not n % divisor}, constant // divisor)
        rest = self - whole * divisor
        low, high = bounds(rest)
        if low == -math.inf:
            return Index.make("quotient", self, divisor)
        lift = int(-(low // divisor))
        return (
            whole
            - lift
            + (0 if high + lift * divisor < divisor else Index.make("quotient", rest + lift * divisor, divisor))
        )

    def __rfloordiv__(self, dividend: int) -> Int:
        return Index.make("quotient", dividend, self)

    def __mod__(self, divisor: Int) -> Int:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: int) -> Int:
        return dividend - dividend // self * self


Int: TypeAlias = Index | int
Point: TypeAlias = Sequence[Int]
Given: TypeAlias = Arguments | Sequence[int]
"""The values for an index's leaves: a kernel's arguments for "size" leaves, or a list by number for "dim" leaves."""


def var(name: str, extent: Int) -> Int:
    """Return a loop variable that runs from 0 up to `extent`, or the constant 0 if the extent is 1."""
    return 0 if extent == 1 else Index.make("var", extent, data=name)


def variables(name: str, extents: Iterable[Int]) -> list[Int]:
    return [var(f"{name}{axis}", extent) for axis, extent in enumerate(extents)]


def size(argument: str, field: str, axis: int = 0) -> Index:
    return Index.make("size", data=Size(argument, field, axis))


def unknown_dim(number: int, name: str) -> Index:
    return Index.make("dim", data=(number, name))


def least(a: Int, b: Int) -> Int:
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else Index.make("least", a, b)


def greatest(a: Int, b: Int) -> Int:
    return least(a * -1, b * -1) * -1


def ceil_div(count: Int, step: int) -> Int:
    return (count + (step - 1)) // step


def dot(point: Iterable[Int], strides: Iterable[Int]) -> Int:
    total: Int = 0
    for position, stride in zip(point, strides, strict=True):
        total += position * stride
    return total


def flat(point: Point, extents: Point) -> Int:
    """The row-major position of a point."""
    position: Int = 0
    for digit, extent in zip(point, extents, strict=True):
        position = position * extent + digit
    return position


def unravel(position: Int, extents: Point) -> list[Int]:
    point: list[Int] = []
    for extent in reversed(extents[1:]):
        point.append(position % extent)
        position //= extent
    return [position, *reversed(point)] if extents else []


def product(extents: Iterable[Int]) -> Int:
    total: Int = 1
    for extent in extents:
        total *= extent
    return total


def terms(index: Int) -> tuple[dict[Index, int], int]:
    """Split an index into a linear sum: the coefficient of each non-linear term, and the constant."""
    if isinstance(index, int):
        return {}, index
    return (
        (dict(zip(index.args, index.data[0], strict=True)), index.data[1]) if index.op == "linear" else ({index: 1}, 0)
    )


def bounds(index: Int) -> tuple[float, float]:
    return (index, index) if isinstance(index, int) else (index.low, index.high)


def estimate(extent: Int) -> int:
    high = bounds(extent)[1]
    return TYPICAL_EXTENT if high == math.inf else int(high)


def spelled(index: Int) -> str:
    """Format an index as text, such as "(64*past+64*new)". A sum is in brackets."""
    if isinstance(index, int):
        return str(index)
    if index.op in ("dim", "size"):
        return str(index.data[1]) if index.op == "dim" else "{}.{}[{}]".format(*index.data)
    if index.op != "linear":
        return _SPELLINGS[index.op].format(*map(spelled, index.args))
    factors, constant = terms(index)
    parts = [{1: "", -1: "-"}.get(n, f"{n}*") + spelled(atom) for atom, n in factors.items()]
    return f"({'+'.join(parts + [str(constant)] * bool(constant))})".replace("+-", "-")


def evaluate(index: Int, args: Given) -> int:
    """Evaluate an index whose leaves are all argument sizes, or all unknown dims."""
    return index if isinstance(index, int) else index.evaluator(args)


def _evaluator(index: Index) -> Callable[[Any], int]:
    if index.op == "dim":
        return operator.itemgetter(index.data[0])
    if index.op == "size":
        return index.data.of  # type: ignore[no-any-return]
    if index.op != "linear":
        operation, (a, b) = _ON_INTS[index.op], index.args
        return lambda args: operation(evaluate(a, args), evaluate(b, args))
    factors, constant = index.data
    summands = [(atom.evaluator, factor) for atom, factor in zip(index.args, factors, strict=True)]

    def total(args: Given) -> int:
        result: int = constant
        for atom, factor in summands:
            result += atom(args) * factor
        return result

    return total


def _linear(factors: dict[Index, int], constant: int) -> Int:
    factors = {atom: factor for atom, factor in factors.items() if factor}
    if not factors or (not constant and list(factors.values()) == [1]):
        return next(iter(factors), constant)
    return Index.make("linear", *factors, data=(tuple(factors.values()), constant))


_OPERATIONS: dict[str, Callable[[Int, Int], Int]] = {
    "product": lambda a, b: a * b,
    "quotient": lambda a, b: a // b,
    "least": least,
}
_SPELLINGS = {"product": "{}*{}", "quotient": "div({}, {})", "least": "min({}, {})"}
_ON_INTS: dict[str, Callable[[int, int], int]] = {"product": operator.mul, "quotient": operator.floordiv, "least": min}
