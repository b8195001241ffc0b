"""Winograd's F(m, r) along one axis: m outputs of a filter of r taps from m + r - 1 products.

    y = outputs(weights(g) * inputs(d))

The polynomials are evaluated at 0, at pairs of opposite points, and at infinity. A pair shares its even and odd terms.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_cpu_numba.ir import Vector

Line: TypeAlias = Sequence[Vector]

# The positive evaluation points, by the number of products. Of those tried, these have the least rounding error.
POINTS = {1: (), 4: (1.0,), 6: (0.75, 1.5), 8: (0.5, 1.0, 2.0)}


class Transform(NamedTuple):
    size: int
    """The number of outputs of a tile, the m of F(m, r)."""
    taps: int

    @property
    def span(self) -> int:
        """The number of inputs of a tile, which is also its number of products."""
        return self.size + self.taps - 1

    def inputs(self, d: Line) -> Line:
        """Transform the inputs: dot d with each polynomial whose roots are all the other finite points."""
        if self.span == 1:
            return d
        points = POINTS[self.span]
        results = [_combination(_with_roots(points), d[::2])]
        for point in points:
            others = _with_roots([each for each in points if each != point])
            results += _pair(_combination(others, d[2::2]), _combination(others, d[1::2]), point)
        return [*results, _combination(_with_roots(points), d[1::2])]

    def weights(self, g: Line) -> Line:
        """Evaluate the filter at the points. Weights are the most work, so the divisions are left to `outputs`."""
        if self.span == 1:
            return g
        results = [g[0]]
        for point in POINTS[self.span]:
            powers = [point**power for power in range(0, self.taps, 2)]
            results += _pair(_combination(powers, g[::2]), _combination(powers, g[1::2]), point)
        return [*results, g[-1]]

    def outputs(self, products: Line) -> Line:
        if self.span == 1:
            return products
        points, (at_zero, *paired, at_infinity) = POINTS[self.span], products
        divisors = [2 * p * p * math.prod(p * p - q * q for q in points if q != p) for p in points]
        pairs = list(zip(paired[::2], paired[1::2], strict=True))
        halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = []
        for power in range(self.size):
            terms = [(p**power / n, half) for p, n, half in zip(points, divisors, halves[power % 2], strict=True)]
            terms += [(1 / _with_roots(points)[0], at_zero)] * (power == 0)
            terms += [(1.0, at_infinity)] * (power == self.size - 1)
            results.append(_combination(*zip(*terms, strict=True)))
        return results

    def matrices(self) -> list[NDArray[np.float64]]:
        """`inputs`, `weights` and `outputs` as matrices, with a row for each of their results."""
        pairs = ((self.inputs, self.span), (self.weights, self.taps), (self.outputs, self.span))
        return [np.array(function(list(np.eye(count).view(_Coefficients)))) for function, count in pairs]


class _Coefficients(np.ndarray):
    """An array that stands in for a `Vector`, so that running a transform on unit vectors gives its matrix."""

    def fma(self, factor: float, addend: Any) -> Any:
        return self * factor + addend


def along_both(down: Callable[[Line], Line], across: Callable[[Line], Line], rows: Sequence[Line]) -> list[Line]:
    return [across(row) for row in zip(*map(down, zip(*rows, strict=True)), strict=True)]


def _with_roots(points: Sequence[float]) -> list[float]:
    """The coefficients of the product of all x² - p², as a polynomial in x², from the constant up."""
    return list(map(float, np.polynomial.polynomial.polyfromroots([point * point for point in points])))


def _pair(even: Vector, odd: Vector, point: float) -> list[Vector]:
    return [_combination((1, factor), (even, odd)) for factor in (point, -point)]


def _combination(factors: Sequence[float], values: Line) -> Vector:
    (factor, total), *rest = sorted(zip(factors, values, strict=False), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        total = total + value if factor == 1 else total - value if factor == -1 else value.fma(factor, total)
    return total
