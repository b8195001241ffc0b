"""Extents that are known only at execution, for code that was written for ints.

A `Symbol` is a polynomial in the unknown dims of a graph's inputs, and carries its value in the call at hand. Compiling
follows that value. Each comparison that it relies on becomes a guard, and the result serves every call that passes the
guards. Code that needs a true int raises `Restart`, and the compilation begins again with those dims fixed.
It also begins again where dims turn out to obey a linear equality, with one of them written in terms of the others.
"""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")


@dataclass(frozen=True)
class _Quotient:
    """Rounded down, of what is not negative by what is positive."""

    dividend: Any = field(compare=False)
    divisor: Any = field(compare=False)
    key: Hashable


_Factor: TypeAlias = int | _Quotient
"""An int is the number of a variable, whose value is 1 or more."""
_Terms: TypeAlias = Mapping[tuple[_Factor, ...], int]


class Restart(Exception):
    """These variables must be fixed; or, with `zero`, that linear sum of them must be 0."""

    def __init__(self, variables: Collection[int], *, zero: _Terms | None = None) -> None:
        self.variables, self.zero = variables, zero
        self.cause = ""
        """The op that asked, if one did."""


class Scope:
    """The unknown dims of one compilation, and what it has assumed of them."""

    def __init__(
        self, values: Sequence[int], names: Sequence[str], sums: Sequence[_Terms], causes: Mapping[int, str]
    ) -> None:
        """Each variable equals a linear sum of the free ones, which for a fixed variable is a number."""
        self.sizes, self.names = Sizes(values), names
        self.extents = [_polynomial(self, terms) for terms in sums]
        """Each variable: a `Symbol`, unless it is fixed."""
        self.causes = causes
        """By variable, the op that had it fixed."""
        self._free = [number for number, terms in enumerate(sums) if (number,) in terms]
        self.guards: dict[Hashable, tuple[Symbol, Callable[[int], bool]]] = {}
        """In the order in which they were met, since a later one may divide by what an earlier one checks."""

    def admits(self, sizes: Sizes) -> bool:
        if sizes.of(self.extents) != sizes.values or not all(sizes.values[number] for number in self._free):
            return False
        return all(holds(sizes[symbol]) for symbol, holds in self.guards.values())

    def assume(self, symbol: Symbol, holds: Callable[[int], bool]) -> None:
        self.guards[symbol.key, holds] = symbol, holds


class Sizes:
    """The values of symbols in one call."""

    def __init__(self, values: Sequence[int] = ()) -> None:
        self.values = tuple(values)
        self._known: dict[Hashable, int] = {}

    def __getitem__(self, extent: Any) -> int:
        if not isinstance(extent, Symbol):
            return cast(int, extent)
        if extent.key not in self._known:
            products = (math.prod(map(self._factor, factors), start=n) for factors, n in extent.terms.items())
            self._known[extent.key] = sum(products)
        return self._known[extent.key]

    def of(self, extents: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(self.__getitem__, extents))

    def _factor(self, factor: _Factor) -> int:
        return self.values[factor] if isinstance(factor, int) else self[factor.dividend] // self[factor.divisor]


def specialized(
    work: Callable[[Scope], T], values: Sequence[int], names: Sequence[str | None], *, may_fix: bool = True
) -> tuple[Scope, T]:
    """The work, done with as few of the variables fixed as it allows. Those of one name and value begin as one."""
    firsts: dict[Hashable, int] = {}
    sums: list[_Terms] = [
        {(firsts.setdefault((name or number, value), number),): 1} if value else {}
        for number, (name, value) in enumerate(zip(names, values, strict=True))
    ]
    labels, causes = [name or f"dim{number}" for number, name in enumerate(names)], dict[int, str]()
    while True:
        scope = Scope(values, labels, sums, causes)
        try:
            return scope, work(scope)
        except Restart as restart:
            if restart.zero and (solution := _solved(restart.zero)):
                sums = [_substituted(terms, *solution) for terms in sums]
                continue
            if not may_fix:
                raise
            for variable in restart.variables:
                sums = [_substituted(terms, variable, {(): values[variable]}) for terms in sums]
                causes[variable] = restart.cause


def _solved(zero: _Terms) -> tuple[int, _Terms] | None:
    """A variable and what it equals, if a linear sum of several is to be 0 and that needs no division.

    A solution without negative terms is preferred, such as mask = past + new, since it is known to be positive.
    """
    variables = {factors: n for factors, n in zero.items() if factors}
    if len(variables) < 2 or not all(len(factors) == 1 and isinstance(factors[0], int) for factors in variables):
        return None
    solutions = [
        (cast(int, own[0]), {factors: -n * sign for factors, n in zero.items() if factors != own})
        for own, sign in variables.items()
        if abs(sign) == 1
    ]
    return max(solutions, key=lambda each: (min(each[1].values()) > 0, each[0]), default=None)


def _substituted(terms: _Terms, variable: int, value: _Terms) -> _Terms:
    total, times = Counter(terms), terms.get((variable,), 0)
    del total[variable,]
    total.update({factors: n * times for factors, n in value.items()})
    return {factors: n for factors, n in total.items() if n}


class Symbol:
    """It stands wherever an extent is typed as an int. Arithmetic whose result is known gives a plain one."""

    def __init__(self, scope: Scope, terms: _Terms) -> None:
        self.scope, self.terms, self.key = scope, terms, frozenset(terms.items())

    @property
    def hint(self) -> int:
        return self.scope.sizes[self]

    @property
    def variables(self) -> set[int]:
        factors = {factor for factors in self.terms for factor in factors}
        sides = [
            each for factor in factors if isinstance(factor, _Quotient) for each in (factor.dividend, factor.divisor)
        ]
        inner = filter(is_symbolic, sides)
        return {factor for factor in factors if isinstance(factor, int)}.union(*(each.variables for each in inner))

    def __add__(self, other: int) -> int:
        if (terms := _terms(other)) is None:
            return int(self) + other
        total = Counter(self.terms)
        total.update(terms)
        return _polynomial(self.scope, total)

    def __mul__(self, other: int) -> int:
        if (terms := _terms(other)) is None:
            return int(self) * other
        total: Counter[tuple[_Factor, ...]] = Counter()
        for own, m in self.terms.items():
            for factors, n in terms.items():
                total[tuple(sorted(own + factors, key=hash))] += m * n
        return _polynomial(self.scope, total)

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
        if _terms(other) is None:
            return isinstance(other, float) and int(self) == other
        difference: Any = self - cast(int, other)
        if not isinstance(difference, Symbol):
            return not difference
        if difference.hint:
            if difference._bound(1) <= 0 <= -difference._bound(-1):
                self.scope.assume(difference, bool)
            return False
        raise Restart(difference.variables, zero=difference.terms)

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        raise Restart(self.variables)

    def __repr__(self) -> str:
        """What messages show: the value."""
        return str(self.hint)

    def _bound(self, sign: int) -> float:
        """The least that `sign` times the symbol can be."""
        if any(n * sign < 0 for factors, n in self.terms.items() if factors):
            return -math.inf
        return sum(n * sign for factors, n in self.terms.items() if all(isinstance(each, int) for each in factors))


def is_symbolic(*extents: object) -> bool:
    return any(isinstance(extent, Symbol) for extent in extents)


def hint(extent: Any) -> int:
    """The value in the call at hand, for choices that are right whatever it is."""
    return cast(int, extent.hint if isinstance(extent, Symbol) else extent)


def identity(value: Any) -> Hashable:
    """A key for an extent, or a tuple of them, whose comparison assumes nothing."""
    if isinstance(value, tuple | list):
        return tuple(map(identity, value))
    return value.key if isinstance(value, Symbol) else cast(Hashable, value)


def same(a: Any, b: Any) -> bool:
    """Whether extents, or tuples of them, are equal in every call."""
    return identity(a) == identity(b)


def fixed(extents: Iterable[int]) -> tuple[int, ...]:
    """True ints, for what is compiled for one size."""
    extents = tuple(extents)
    if symbols := [each for each in cast(Iterable[object], extents) if isinstance(each, Symbol)]:
        raise Restart(set().union(*(each.variables for each in symbols)))
    return extents


def formula(extent: Any) -> str:
    if not isinstance(extent, Symbol):
        return str(extent)
    names = extent.scope.names
    terms = (
        "*".join(
            [str(n)] * (n != 1 or not factors)
            + [names[f] if isinstance(f, int) else f"{formula(f.dividend)}/{formula(f.divisor)}" for f in factors]
        )
        for factors, n in extent.terms.items()
    )
    text = "+".join(terms).replace("+-", "-")
    return text if text in names else f"({text})"


def _terms(value: object) -> _Terms | None:
    if isinstance(value, Symbol):
        return value.terms
    return {(): int(value)} if isinstance(value, numbers.Integral) else None


def _polynomial(scope: Scope, terms: _Terms) -> int:
    terms = {factors: n for factors, n in terms.items() if n}
    return cast(int, Symbol(scope, terms)) if any(terms) else terms.get((), 0)


def _quotient(scope: Scope, dividend: Any, divisor: Any) -> int:
    over, under = _terms(dividend), _terms(divisor)
    if over is None or under is None:
        return cast(int, float(dividend) // float(divisor))
    if same(dividend, divisor) and divisor:
        return 1
    if divisor < 0:
        return _quotient(scope, -dividend, -divisor)
    if not divisor:
        raise ZeroDivisionError
    (common, scale), *more = under.items()
    if not more and all(not n % scale and Counter(common) <= Counter(factors) for factors, n in over.items()):
        rest = {tuple((Counter(factors) - Counter(common)).elements()): n // scale for factors, n in over.items()}
        return _polynomial(scope, rest)
    if dividend < 0:
        return -_quotient(scope, divisor - 1 - dividend, divisor)
    return _polynomial(scope, {(_Quotient(dividend, divisor, identity((dividend, divisor))),): 1})


def _is_negative(extent: Any) -> bool:
    if not isinstance(extent, Symbol):
        return bool(extent < 0)
    is_negative = extent.hint < 0
    if extent._bound(1) < 0 <= -extent._bound(-1):
        extent.scope.assume(extent, _below_zero if is_negative else _from_zero)
    return is_negative


def _below_zero(value: int) -> bool:
    return value < 0


def _from_zero(value: int) -> bool:
    return value >= 0
