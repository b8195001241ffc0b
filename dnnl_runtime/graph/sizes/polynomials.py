"""Indices in a normal form, so that sizes which are equal as polynomials are one object.

The form is a sorted sum of multiples of sorted products. Their factors are unknown dims, and quotients.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from functools import lru_cache
from typing import TypeAlias

from dnnl_runtime.formula import Index, Int, dot, product, terms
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
    return expanded(a // b)


def expanded(index: Int) -> Int:
    return _joined(_monomials(index))


@_remembered
def divided_exactly(dividend: Int, divisor: Int) -> Int | None:
    """None unless the divisor is the dividend, or one term that divides each of its terms."""
    if dividend == divisor:
        return 1
    (common, scale), *more = _monomials(divisor).items()
    over = _monomials(dividend).items()
    if more or any(n % scale or not Counter(common) <= Counter(factors) for factors, n in over):
        return None
    return _joined(Counter({tuple((Counter(each) - Counter(common)).elements()): n // scale for each, n in over}))


def solved(zero: Index) -> dict[Index, Int]:
    """A dim and what it equals, if a linear sum of several is to be 0 and that needs no division.

    A solution without negative terms is preferred, such as mask = past + new, since it is known to be positive.
    """
    factors, _ = terms(zero)
    if len(factors) < 2 or any(atom.op != "dim" for atom in factors):
        return {}
    solutions = [(dim, dim - zero * sign) for dim, sign in factors.items() if abs(sign) == 1]
    solutions.sort(key=lambda each: (min(_monomials(each[1]).values()) > 0, each[0].data[0]))
    return dict(solutions[-1:])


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
