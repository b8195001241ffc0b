"""Extents that are known only at execution, for code that was written for ints.

A `Symbol` is a `formula.Index` over the unknown dims of a graph's inputs, with its value in the call at hand. Compiling
follows that value. Each comparison that it relies on becomes a guard, and the result serves every call that passes the
guards. Code that needs a true int raises `Restart`, and the compilation begins again with those dims fixed.
It also begins again where sizes turn out to be equal, with one of their terms written in terms of the others. So a
mask's length becomes past + new, and where a decoder meets its encoder, h // 16 becomes 2 * (h // 32).
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from dnnl_runtime.formula import Index, Int, evaluate, least, substitute, terms, walk
from dnnl_runtime.formula.index import spelled, unknown_dim
from dnnl_runtime.graph.sizes import polynomials
from dnnl_runtime.layout.strides import cut_extent

T = TypeVar("T")

_SEQUENCES = (tuple, list)
_LARGEST_EXACT_FACTOR = _MOST_DENOMINATOR = 1024
_RELATIONS = {"<": operator.lt, ">=": operator.ge, "!=": operator.ne, "==": operator.eq}


class Guard(NamedTuple):
    """How an index must compare with 0."""

    side: Index
    relation: str

    def __str__(self) -> str:
        return f"{spelled(self.side)} {self.relation} 0"


class Restart(Exception):
    """These variables must be fixed; or, with `zero`, that expression of them must be 0."""

    def __init__(self, variables: Collection[int], *, zero: Index | None = None) -> None:
        self.variables, self.zero = variables, zero
        self.cause = ""
        """The op that asked, if one did."""


class Scope:
    """The unknown dims of one compilation, and what it has assumed of them."""

    def __init__(
        self,
        dims: Sequence[Index],
        values: Sequence[int],
        sums: Sequence[Int],
        causes: Mapping[int, str],
        rules: Mapping[Index, Int],
    ) -> None:
        """Each variable equals a linear sum of the free ones, which for a fixed variable is a number.

        The rules say what some quotients and dims equal. Each becomes a guard where it is used.
        """
        self._dims, self.sizes, self.sums = dims, Sizes(values), sums
        self.causes = causes
        """By variable, the op that had it fixed."""
        self.guards: dict[Guard, None] = {}
        """In the order in which they were met, since a later one may divide by what an earlier one checks."""
        self._free, self._rules = _variables(*sums), rules
        self.extents = [self.rewritten(each) for each in sums]
        """Each variable: a `Symbol`, unless it is fixed."""

    def extent(self, index: Int) -> int:
        return index if isinstance(index, int) else cast(int, Symbol(self, index))

    def rewritten(self, index: Int) -> int:
        """As `extent`, for a dim or a quotient that has just come about, and may be known to equal something else."""
        for atom, factor in terms(index)[0].items():
            if atom in self._rules and isinstance(change := polynomials.add(self._rules[atom], -atom), Index):
                self.assume(change, "==")
                index = polynomials.add(index, change * factor)
        return self.extent(index)

    def admits(self, sizes: Sizes) -> bool:
        values = sizes.values
        if tuple([evaluate(each, values) for each in self.sums]) != values or not all(values[n] for n in self._free):
            return False
        return all(_RELATIONS[relation](side.evaluator(values), 0) for side, relation in list(self.guards))

    def conditions(self) -> list[str]:
        """What `admits` asks of the dims, as text."""
        pairs = zip(self._dims, self.sums, strict=True)
        equalities = [f"{spelled(dim)} == {spelled(each)}" for dim, each in pairs if spelled(dim) != spelled(each)]
        return list(dict.fromkeys([*equalities, *map(str, self.guards)]))

    def assume(self, index: Index, relation: str) -> None:
        self.guards[Guard(index, relation)] = None


class Sizes:
    """The values of symbols in one call."""

    def __init__(self, values: Sequence[int] = ()) -> None:
        self.values = tuple(values)

    def __getitem__(self, extent: Any) -> int:
        return extent.index.evaluator(self.values) if isinstance(extent, Symbol) else cast(int, extent)

    def of(self, extents: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(self.__getitem__, extents))


def specialized(
    work: Callable[[Scope], T], values: Sequence[int], names: Sequence[str | None], *, may_fix: bool = True
) -> tuple[Scope, T]:
    """The work, done with as few of the variables fixed as it allows. Those of one name and value begin as one."""
    dims = [unknown_dim(number, name or f"dim{number}") for number, name in enumerate(names)]
    firsts, causes, rules = dict[Hashable, Index](), dict[int, str](), dict[Index, Int]()
    sums: list[Int] = [
        firsts.setdefault((name or dim, value), dim) if value else 0
        for dim, name, value in zip(dims, names, values, strict=True)
    ]
    while True:
        scope = Scope(dims, values, sums, causes, rules)
        try:
            return scope, work(scope)
        except Restart as restart:
            if not (known := polynomials.solved(restart.zero) if restart.zero else {}):
                if restart.zero and (rule := polynomials.isolated(restart.zero, rules, to_number=may_fix)):
                    rules = {atom: _substituted(each, rule) for atom, each in rules.items()} | rule
                    continue
                if not may_fix:
                    raise
                known = {dims[variable]: values[variable] for variable in restart.variables}
                causes |= dict.fromkeys(restart.variables, restart.cause)
            sums, rules = [_substituted(each, known) for each in sums], {}


def _substituted(index: Int, known: Mapping[Index, Int]) -> Int:
    return index if isinstance(index, int) else polynomials.expanded(substitute(index, known))


class Symbol:
    """It stands wherever an extent is typed as an int. Arithmetic whose result is known gives a plain one."""

    def __init__(self, scope: Scope, index: Index) -> None:
        self.scope, self.index = scope, index

    @property
    def hint(self) -> int:
        return self.scope.sizes[self]

    @property
    def variables(self) -> set[int]:
        return _variables(self.index)

    def __add__(self, other: int) -> int:
        if not _is_whole(other):
            return int(self) + other
        return self.scope.extent(polynomials.add(self.index, index_of(other)))

    def __mul__(self, other: int) -> int:
        if type(other) is int and other == 1:
            return cast(int, self)
        if not _is_whole(other):
            return int(self) * other
        return self.scope.extent(polynomials.multiply(self.index, index_of(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return -self if self < 0 else self + 0

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, divisor: int) -> int:
        return _quotient(self.scope, self, divisor)

    def __rfloordiv__(self, dividend: int) -> int:
        return _quotient(self.scope, dividend, self)

    def __mod__(self, divisor: int) -> int:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: int) -> int:
        return dividend - dividend // self * self

    def __lt__(self, other: int) -> bool:
        return _is_negative(self - other)

    def __gt__(self, other: int) -> bool:
        return _is_negative(other - self)

    def __le__(self, other: int) -> bool:
        return not self > other

    def __ge__(self, other: int) -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        if type(other) is int and other < self.index.low:
            return False
        if not _is_whole(other):
            return isinstance(other, float) and int(self) == other
        difference: Any = self - cast(int, other)
        if not isinstance(difference, Symbol):
            return not difference
        if difference.hint:
            if difference.index.low <= 0 <= difference.index.high:
                self.scope.assume(difference.index, "!=")
            return False
        core = polynomials.cancelled(difference.index)
        zero = core if isinstance(core, Index) and not core.evaluator(self.scope.sizes.values) else difference.index
        raise Restart(_variables(zero), zero=zero)

    def __hash__(self) -> int:
        return hash(self.index)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        raise Restart(self.variables)

    def __repr__(self) -> str:
        """What messages show: the value."""
        return str(self.hint)


def is_symbolic(*extents: object) -> bool:
    return Symbol in map(type, extents)


def index_of(extent: Any) -> Int:
    """What a program holds of an extent. Arithmetic on that assumes nothing."""
    return extent.index if isinstance(extent, Symbol) else int(extent)


def smaller(a: int, b: int) -> int:
    """As `min`, but worked out in each call. `min` compares, so its result serves only calls that compare alike."""
    scope = next((each.scope for each in cast(Iterable[object], (a, b)) if isinstance(each, Symbol)), None)
    return scope.extent(polynomials.expanded(least(index_of(a), index_of(b)))) if scope else min(a, b)


def larger(a: int, b: int) -> int:
    """As `max`, but worked out in each call."""
    return -smaller(-a, -b)


def scaled(extent: int, factor: float) -> int:
    """The product in f32, rounded down.

    A symbol stays one if the factor has so few digits that nothing is rounded, or stands for a simple fraction such as
    1/300. Below the bound, the errors of such a factor and of the product are too small to reach the next whole number.
    A factor that falls short of its fraction must do so by so little that a whole product is rounded up again.
    """
    from fractions import Fraction  # A warm start does without it.

    exact = Fraction(float(np.float32(factor)))
    simple = exact.limit_denominator(_MOST_DENOMINATOR)
    if simple and simple != exact and -(2**-25) <= exact / simple - 1 <= 2**-24 and extent * simple.numerator < 2**22:
        return extent * simple.numerator // simple.denominator
    if is_symbolic(extent) and exact.numerator <= _LARGEST_EXACT_FACTOR and extent * exact.numerator < 2**24:
        return extent * exact.numerator // exact.denominator
    with np.errstate(over="ignore"):
        return cut_extent(float(np.float32(int(extent)) * np.float32(factor)))


def hint(extent: Any) -> int:
    """The value in the call at hand, for choices that are right whatever it is."""
    return cast(int, extent.hint if isinstance(extent, Symbol) else extent)


def sizes_at_hand(extents: Iterable[object]) -> Sizes:
    """Those of the call that is being compiled for, if any of the extents is a symbol."""
    return next((each.scope.sizes for each in extents if isinstance(each, Symbol)), Sizes())


def identity(value: Any) -> Hashable:
    """A key for an extent, or a tuple of them, whose comparison assumes nothing."""
    if isinstance(value, _SEQUENCES):
        return tuple([each if type(each) is int else identity(each) for each in value])
    return value.index if isinstance(value, Symbol) else cast(Hashable, value)


def exact_key(value: Any) -> Hashable:
    """As `identity`, for attributes and keywords. It tells 0.0 from -0.0, and from 0."""
    if isinstance(value, _SEQUENCES):
        return tuple([each if type(each) in (int, str) else exact_key(each) for each in value])
    if isinstance(value, dict):
        return exact_key([*value.items()])
    return (float, value.hex()) if isinstance(value, float) else identity(value)


def same(a: Any, b: Any) -> bool:
    """Whether extents, or tuples of them, are equal in every call."""
    if type(a) is int is type(b):
        return a == b
    return a is b or identity(a) == identity(b)


def fixed(extents: Iterable[int]) -> tuple[int, ...]:
    """True ints, for what is compiled for one size."""
    extents = tuple(extents)
    if symbols := [each for each in cast(Iterable[object], extents) if isinstance(each, Symbol)]:
        raise Restart(set().union(*(each.variables for each in symbols)))
    return extents


def formula(extent: Any) -> str:
    return spelled(index_of(extent))


def _variables(*indices: Int) -> set[int]:
    return {node.data[0] for node in walk(*indices) if node.op == "dim"}


def _is_whole(value: object) -> bool:
    return isinstance(value, (int, Symbol, numbers.Integral))


def _quotient(scope: Scope, dividend: Any, divisor: Any) -> int:
    if not (_is_whole(dividend) and _is_whole(divisor)):
        return cast(int, float(dividend) // float(divisor))
    if divisor < 0:
        return _quotient(scope, -dividend, -divisor)
    if not divisor:
        raise ZeroDivisionError
    over, under = index_of(dividend), index_of(divisor)
    if (whole := polynomials.divided_exactly(over, under)) is not None:
        return scope.extent(whole)
    if dividend < 0:
        return -_quotient(scope, divisor - 1 - dividend, divisor)
    return scope.rewritten(polynomials.floor_divide(over, under))


def _is_negative(extent: Any) -> bool:
    if not isinstance(extent, Symbol):
        return bool(extent < 0)
    is_negative = extent.hint < 0
    if extent.index.low < 0 <= extent.index.high:
        extent.scope.assume(extent.index, "<" if is_negative else ">=")
    return is_negative
