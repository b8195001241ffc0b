"""Symbolic sizes, which let code that was written for ints compile a graph for dims known only at execution.

A `Symbol` is an expression (a `formula.Index`) over the unknown dims of a graph's inputs. It also has a hint: its value
in the call being compiled. Comparisons follow the hint, and each one is recorded as a guard. The compiled result serves
every call that passes the guards. Code that needs a real int raises `Restart`, and the compilation starts again with
those dims fixed to their values.

The compilation also restarts when two sizes turn out to be equal, with one of their terms expressed by the others. For
example, a mask's length becomes past + new, and where a decoder meets its encoder, h // 16 becomes 2 * (h // 32).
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
    """A condition that a call's sizes must meet: `side`, compared with 0 by `relation`."""

    side: Index
    relation: str

    def __str__(self) -> str:
        return f"{spelled(self.side)} {self.relation} 0"


class Restart(Exception):
    """Restarts a compilation with `variables` fixed to their values or, if possible, just with `zero == 0` assumed."""

    def __init__(self, variables: Collection[int], *, zero: Index | None = None) -> None:
        self.variables, self.zero = variables, zero
        self.cause = ""
        """The op that caused the restart, if known."""


class Scope:
    """The unknown dims of one compilation, and the assumptions that it has made about them."""

    def __init__(
        self,
        dims: Sequence[Index],
        values: Sequence[int],
        sums: Sequence[Int],
        causes: Mapping[int, str],
        rules: Mapping[Index, Int],
    ) -> None:
        """`sums` gives each variable as a linear sum of the free variables, or as a number if it is fixed.

        `rules` maps some quotients and dims to expressions that they equal. A rule becomes a guard when it is used.
        """
        self._dims, self.sizes, self.sums = dims, Sizes(values), sums
        self.causes = causes
        """For each fixed variable, the op that needed its value."""
        self.guards: dict[Guard, None] = {}
        """The guards in the order they were added, since a later one may divide by a size that an earlier checks."""
        self._free, self._rules = _variables(*sums), rules
        self.extents = [self.rewritten(each) for each in sums]
        """The extent of each variable: a `Symbol`, or an int if the variable is fixed."""

    def extent(self, index: Int) -> int:
        return index if isinstance(index, int) else cast(int, Symbol(self, index))

    def rewritten(self, index: Int) -> int:
        """Like `extent`, but apply the rules first, since a new dim or quotient may equal something else."""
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
        """Return, as text, the equalities and guards that `admits` checks."""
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
    """Run `work` with symbolic dims, restarting until it succeeds, and fix as few of the variables as possible.

    Variables with the same name and value start out as one symbol, and a variable whose value is 0 starts out fixed.
    """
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
    """A symbolic size, which can stand wherever an extent is typed as an int. Constant results are plain ints."""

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
        """Show the value in the current call, so that error messages have plain numbers."""
        return str(self.hint)


def is_symbolic(*extents: object) -> bool:
    return Symbol in map(type, extents)


def index_of(extent: Any) -> Int:
    """Return an extent as the expression that a program stores. Arithmetic on the result adds no guards."""
    return extent.index if isinstance(extent, Symbol) else int(extent)


def smaller(a: int, b: int) -> int:
    """Like `min`, but evaluated in each call. `min` compares its arguments, which would add a guard."""
    scope = next((each.scope for each in cast(Iterable[object], (a, b)) if isinstance(each, Symbol)), None)
    return scope.extent(polynomials.expanded(least(index_of(a), index_of(b)))) if scope else min(a, b)


def larger(a: int, b: int) -> int:
    """Like `max`, but evaluated in each call, so that it adds no guard."""
    return -smaller(-a, -b)


def scaled(extent: int, factor: float) -> int:
    """Return `extent * factor`, computed in f32 and rounded down.

    The result stays symbolic in two cases. In one, the factor has so few digits that nothing is rounded. In the other,
    it approximates a simple fraction such as 1/300: below the bound, the errors of the factor and of the product are
    too small to reach the next integer. A factor below its fraction must be so close to it that a product which should
    be an integer is rounded up to that integer.
    """
    from fractions import Fraction  # Imported late, since a warm start does not need it.

    exact = Fraction(float(np.float32(factor)))
    simple = exact.limit_denominator(_MOST_DENOMINATOR)
    if simple and simple != exact and -(2**-25) <= exact / simple - 1 <= 2**-24 and extent * simple.numerator < 2**22:
        return extent * simple.numerator // simple.denominator
    if is_symbolic(extent) and exact.numerator <= _LARGEST_EXACT_FACTOR and extent * exact.numerator < 2**24:
        return extent * exact.numerator // exact.denominator
    with np.errstate(over="ignore"):
        return cut_extent(float(np.float32(int(extent)) * np.float32(factor)))


def hint(extent: Any) -> int:
    """Return the value in the call being compiled, without a guard. Use it only for choices that suit any value."""
    return cast(int, extent.hint if isinstance(extent, Symbol) else extent)


def sizes_at_hand(extents: Iterable[object]) -> Sizes:
    """Return the sizes of the call being compiled, or empty sizes if none of the extents is a symbol."""
    return next((each.scope.sizes for each in extents if isinstance(each, Symbol)), Sizes())


def identity(value: Any) -> Hashable:
    """Return a hashable key for an extent or a tuple of extents. Comparing such keys adds no guards."""
    if isinstance(value, _SEQUENCES):
        return tuple([each if type(each) is int else identity(each) for each in value])
    return value.index if isinstance(value, Symbol) else cast(Hashable, value)


def exact_key(value: Any) -> Hashable:
    """Like `identity`, for attributes and keyword arguments. The keys of 0.0, -0.0 and 0 all differ."""
    if isinstance(value, _SEQUENCES):
        return tuple([each if type(each) in (int, str) else exact_key(each) for each in value])
    if isinstance(value, dict):
        return exact_key([*value.items()])
    return (float, value.hex()) if isinstance(value, float) else identity(value)


def same(a: Any, b: Any) -> bool:
    """Whether extents, or tuples of them, are equal in every call. Unlike `==`, this adds no guard."""
    if type(a) is int is type(b):
        return a == b
    return a is b or identity(a) == identity(b)


def fixed(extents: Iterable[int]) -> tuple[int, ...]:
    """Return plain ints, for code that serves only one size. A symbol restarts the compilation with its dims fixed."""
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
