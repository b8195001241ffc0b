"""Exact arithmetic for sizes that a model computes in floats, such as floor((length - 10) / 5) + 1.

Fractions let such a size stay symbolic. They agree with the floats only while rounding cannot change the result, so
each step requires small numbers. After a division that may have rounded, only integers may be added before the value is
rounded to an integer.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dnnl_runtime.graph.sizes.symbols import is_symbolic, larger, smaller

_LIMIT = 2**23
_MOST_ROUNDINGS = 2  # Two roundings change a number below the limit by less than 1 / denominator.


class Inexact(Exception):
    """Raised when fractions might disagree with floats, so that the value must be computed from actual numbers."""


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
    """Return the ratio as an integer. Raises `Inexact` unless it is one in every call."""
    if a.denominator != 1:
        raise Inexact
    return a.numerator


def clamped(a: Ratio, low: float, high: float) -> Ratio:
    """Clamp an integer. A bound beyond every ratio, such as one that stands for no bound, changes nothing."""
    number = whole(a) if low <= -_LIMIT else larger(whole(a), whole(Ratio.of(float(low))))
    return Ratio(number if high >= _LIMIT else smaller(number, whole(Ratio.of(float(high)))))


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
