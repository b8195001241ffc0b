"""Sizes that a model works out in floats, such as floor((length - 10) / 5) + 1, as exact expressions of its dims.

That is right only while the floats round nothing that matters, so each step keeps its numbers small. A quotient that
may have been rounded can only have whole numbers added to it before it is rounded to one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dnnl_runtime.graph.sizes.symbols import is_symbolic, larger, smaller

_LIMIT = 2**23
_MOST_ROUNDINGS = 2  # Together they move a number below the limit by less than 1 / denominator.


class Inexact(Exception):
    """Only floats can tell the result, so it needs true numbers."""


@dataclass(frozen=True)
class Ratio:
    numerator: int
    denominator: int = 1
    roundings: int = 0
    """How many of the steps that led here may have been rounded."""

    def __post_init__(self) -> None:
        is_small = self.denominator < _LIMIT and -_LIMIT < self.numerator < _LIMIT
        if not is_small or self.roundings > _MOST_ROUNDINGS:
            raise Inexact

    @classmethod
    def of(cls, number: Any) -> Ratio:
        if not isinstance(number, float):
            return cls(number)
        if not math.isfinite(number):
            raise Inexact
        return cls(*number.as_integer_ratio())

    def __neg__(self) -> Ratio:
        return Ratio(-self.numerator, self.denominator, self.roundings)


def _sum(a: Ratio, b: Ratio) -> Ratio:
    if (a.roundings or b.roundings) and 1 not in (a.denominator, b.denominator):
        raise Inexact
    common, roundings = math.lcm(a.denominator, b.denominator), a.roundings + b.roundings
    total = a.numerator * (common // a.denominator) + b.numerator * (common // b.denominator)
    return Ratio(total, common, roundings + bool(roundings))


def _product(a: Ratio, b: Ratio) -> Ratio:
    if a.roundings or b.roundings:
        raise Inexact
    return Ratio(a.numerator * b.numerator, a.denominator * b.denominator)


def _quotient(a: Ratio, b: Ratio) -> Ratio:
    if a.roundings or b.roundings or is_symbolic(b.numerator) or b.numerator <= 0:
        raise Inexact
    is_power_of_two = b.numerator.bit_count() == 1
    return Ratio(a.numerator * b.denominator, a.denominator * b.numerator, int(not is_power_of_two))


def _floor(a: Ratio) -> Ratio:
    return Ratio(a.numerator // a.denominator)


def _ceil(a: Ratio) -> Ratio:
    return Ratio((a.numerator + a.denominator - 1) // a.denominator)


def whole(a: Ratio) -> int:
    """The number, which must be whole in every call."""
    if a.denominator != 1:
        raise Inexact
    return a.numerator


ON_RATIOS: dict[str, Callable[..., Ratio]] = {
    "Add": _sum,
    "Subtract": lambda a, b: _sum(a, -b),
    "Multiply": _product,
    "Divide": _quotient,
    "Floor": _floor,
    "Ceil": _ceil,
    "Trunc": lambda a: _ceil(a) if a.numerator < 0 else _floor(a),
    "Maximum": lambda a, b: Ratio(larger(whole(a), whole(b))),
    "Minimum": lambda a, b: Ratio(smaller(whole(a), whole(b))),
    "TypeCast": lambda a: Ratio(a.numerator, a.denominator, a.roundings + bool(a.roundings)),
}
