"""A normal form for size expressions, in which sizes that are equal as polynomials are the same object.

The form is a sorted sum of terms. Each term is an integer times a sorted product of unknown dims and quotients.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Container
from functools import lru_cache, reduce
from typing import TypeAlias

from dnnl_runtime.formula import Index, Int, dot, product, terms, walk
from dnnl_runtime.formula.index import spelled

_Monomials: TypeAlias = Counter[tuple[Index, ...]]
_remembered = lru_cache(maxsize=4096)  # The layers of a network repeat the same arithmetic.


@_remembered
def add(a: Int, b: Int) -> Int:
    return expanded(a + b)


@_remembered
def multiply(a: Int, b: Int) -> Int:
    return expanded(a * b)


@_remembered
def floor_divide(a: Int, b: Int) -> Int:
    """Divide, merging nested divisions, so that n // 2 // 2 and n // 4 have the same form.

    Different paths through a model's strided layers then give the same expression for the same size.
    """
    factors, constant = terms(a)
    if isinstance(b, int) and [*factors.values()] == [1] and (inner := next(iter(factors))).op == "quotient":
        dividend, divisor = inner.args
        if isinstance(divisor, int):
            return expanded((dividend + constant * divisor) // (divisor * b))
    return expanded(a // b)


def expanded(index: Int) -> Int:
    return _joined(_monomials(index))


@_remembered
def divided_exactly(dividend: Int, divisor: Int) -> Int | None:
    """Divide one polynomial by another by long division. Returns None if there is a remainder."""
    quotient: Int = 0
    common, scale = _leading(divisor)
    while dividend != 0:
        factors, n = _leading(dividend)
        if n % scale or not common <= factors:
            return None
        part = product((factors - common).elements()) * (n // scale)
        quotient, dividend = add(quotient, part), add(dividend, -part * divisor)
    return quotient


def _leading(index: Int) -> tuple[Counter[Index], int]:
    """Return the factors and the coefficient of the term with the highest degree."""
    factors, n = max(
        (each for each in _monomials(index).items() if each[1]), key=lambda each: (len(each[0]), [*map(_rank, each[0])])
    )
    return Counter(factors), n


def cancelled(zero: Index) -> Int:
    """Divide out the factor that all terms have in common. For example, 120*n*q - 120*n gives q - 1."""
    monomials = _monomials(zero)
    common = reduce(operator.and_, map(Counter, monomials))
    return divided_exactly(zero, product(common.elements()) * math.gcd(*monomials.values())) or 0


def solved(zero: Index) -> dict[Index, Int]:
    """Solve `zero == 0` for one dim, if it is linear in several dims and that needs no division; else return {}.

    A solution without negative terms is preferred, such as mask = past + new, since it is known to be positive.
    """
    factors, _ = terms(zero)
    if len(factors) < 2 or any(atom.op != "dim" for atom in factors):
        return {}
    solutions = [(dim, dim - zero * sign) for dim, sign in factors.items() if abs(sign) == 1]
    solutions.sort(key=lambda each: (min(_monomials(each[1]).values()) > 0, each[0].data[0]))
    return dict(solutions[-1:])


def isolated(zero: Index, taken: Container[Index], *, to_number: bool) -> dict[Index, Int]:
    """Solve `zero == 0`, which has quotients or products, for a quotient or dim not in `taken`; else return {}.

    The solution may be a plain number only with `to_number`.
    """
    factors, _ = terms(zero)
    has_quotient = any(atom.op == "quotient" for atom in factors)
    if not (has_quotient or any(atom.op == "product" for atom in factors)) or not (to_number or len(factors) > 1):
        return {}
    atoms = [
        atom for atom, n in factors.items() if abs(n) == 1 and atom.op in ("dim", "quotient") and atom not in taken
    ]
    if not has_quotient:  # An example is n == h * w, when a stage takes a tensor that an earlier stage has flattened.
        atoms = [atom for atom in atoms if atom not in walk(*(other for other in factors if other is not atom))]
    return {atom: expanded(atom - zero * factors[atom]) for atom in sorted(atoms, key=_rank)[-1:]}


def _monomials(index: Int) -> _Monomials:
    atoms, constant = terms(index)
    total: _Monomials = Counter({(): constant} if constant else {})
    for atom, n in atoms.items():
        sides = [_monomials(side).items() for side in atom.args] if atom.op == "product" else [{(atom,): 1}.items()]
        for parts in itertools.product(*sides):
            factors, multiples = zip(*parts, strict=True)
            total[tuple(sorted(itertools.chain(*factors), key=_rank))] += n * math.prod(multiples)
    return total


def _joined(monomials: _Monomials) -> Int:
    ordered = sorted(monomials, key=lambda factors: list(map(_rank, factors)))
    return dot(map(product, ordered), map(monomials.__getitem__, ordered))


def _rank(factor: Index) -> tuple[str, int]:
    return spelled(factor), id(factor)  # Two dims may have one name.
