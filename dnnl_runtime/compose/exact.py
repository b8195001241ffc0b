"""Arithmetic for integer results, which stays exact as long as the values are whole numbers.

Each number is computed twice: as an integer that wraps around, and in f64. The integer has all the digits. The f64
shows when the integer has wrapped, and holds fractions. A formula computes only what its result depends on, so if the
types alone prove that nothing overflows, as for a ReLU of s32, the kernel contains only the integer arithmetic.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from dnnl_runtime.compose.arithmetic import combine
from dnnl_runtime.dispatch import require
from dnnl_runtime.formula import FALSE, TRUE, Int, Value, all_of, bounds, constant, number_of, where
from dnnl_runtime.formula.conversions import saturate
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import EltwiseOp
from dnnl_runtime.problems.algorithms import COMPARISONS, WHOLE_DIVISIONS

Bounds: TypeAlias = tuple[float, float]
_ANY: Bounds = (-math.inf, math.inf)
_EXPONENT_BITS = 6  # From the 64th power on, only the bases 0 and ±1 stay within s64.


@dataclass(frozen=True)
class Exact:
    nearest: Value
    """The low bits of the nearest integer, as s32 or s64. Ties go to the even one."""
    real: Value
    """The number in f64. f32 is enough if this only has to reveal an overflow of the final result."""
    limits: Bounds = _ANY
    is_whole: Value = TRUE

    @staticmethod
    def of(value: Value | Exact | float, limits: Bounds | None = None) -> Exact:
        """Convert a value or a constant. `limits` may give an integer tighter bounds than those of its kind."""
        if isinstance(value, Exact):
            return value
        if not isinstance(value, Value):
            if -(2**63) <= value < 2**63 and value == int(value):
                return Exact.of(constant(value, _kind_for((value, value))), (int(value), int(value)))
            return replace(Exact.of(constant(value, "f64")), limits=(value, value), is_whole=FALSE)
        require(value.kind != "u64", "has no exact attributes for u64")
        real = value.to("f64")
        if not value.is_float:
            return Exact(value, real, limits or DataType(value.kind).bounds)
        is_whole = real.equals(real.function("round")) & (real >= -(2.0**63)) & (real < 2.0**63)
        return Exact(saturate(real, DataType.s64), real, is_whole=is_whole)

    @staticmethod
    def of_type(value: Value, dtype: DataType) -> Exact:
        """Convert an element of a tensor of type `dtype`. An integer gets the bounds of that type."""
        return Exact.of(value, None if dtype.is_float else dtype.bounds)

    @property
    def is_in_range(self) -> Value:
        """Whether `nearest` has not wrapped around. This also holds if `real` is NaN, as after 0 * inf."""
        low, high = DataType(self.nearest.kind).bounds
        if low <= self.limits[0] and self.limits[1] <= high:
            return TRUE
        return ~(abs(self.real - self.nearest.to(self.real.kind)) > high)

    @property
    def is_integer(self) -> Value:
        """Whether `nearest` is the number itself."""
        return all_of([self.is_whole, self.is_in_range])

    def to(self, kind: str) -> Value:
        """Convert to the float kind `kind`."""
        is_zero = self.nearest.equals(0) & self.real.equals(0)  # Only `real` keeps the sign of a zero.
        is_better = self.is_integer if self.is_whole is TRUE else all_of([self.is_integer, ~is_zero])
        return where(is_better, self.nearest.to(kind), self.real.to(kind))

    def saturated(self) -> Value:
        low, high = DataType(self.nearest.kind).bounds
        return where(self.is_in_range, self.nearest, where(self.real < 0, self.nearest.like(low), high))

    def differs_from_zero(self) -> Value:
        return where(self.is_integer, self.nearest.differs(0).to("s32"), self.real.differs(0).to("s32"))

    def combine(self, algorithm: str, operand: Exact | float, *, of_integers: bool = False) -> Exact:
        """Apply a binary algorithm. With `of_integers`, a remainder or a truncated quotient by 0 is 0."""
        other = Exact.of(operand)
        if algorithm in ("add", "sub", "mul"):
            return _ring_operation(algorithm, self, other)
        if algorithm in ("min", "max"):
            return _extreme(algorithm, self, other)
        if algorithm in COMPARISONS:
            return Exact.of(_compared(algorithm, self, other), (0, 1))
        if algorithm == "prelu":
            return choose(_compared("gt", self, Exact.of(0)).differs(0), self, self.combine("mul", other))
        real = Exact.of(combine(algorithm, self.to("f64"), other.to("f64")))
        are_integers = all_of([self.is_integer, other.is_integer])
        if algorithm == "pow":
            exponent = other.nearest
            is_small = all_of([are_integers, exponent >= 0, exponent < 2**_EXPONENT_BITS])
            return choose(is_small, Exact(_power(self.nearest.to("s64"), exponent), real.real), real)
        assert algorithm == "div" or algorithm in WHOLE_DIVISIONS
        is_zero = all_of([other.is_integer, other.nearest.equals(0)])
        if of_integers and algorithm != "div":
            real = choose(is_zero, Exact.of(0), real)
        elif other.limits[0] <= 0 <= other.limits[1]:
            are_integers = all_of([are_integers, ~is_zero])
        return choose(are_integers, _divided(algorithm, self, other), real)

    def function(self, op: EltwiseOp) -> Exact:
        real = Exact.of(self.to("f64").function(op.algorithm, op.alpha, op.beta))
        match op.algorithm:
            case "relu":
                return self.combine("prelu", op.alpha) if op.alpha else self.combine("max", 0)
            case "clip" | "clip_v2":
                return self.combine("max", op.alpha).combine("min", op.beta)
            case "linear":
                return self.combine("mul", op.alpha).combine("add", op.beta)
            case "abs":
                return self.combine("prelu", -1)
            case "square":
                return self.combine("mul", self)
            case "pow":
                return self.combine("pow", op.beta).combine("mul", op.alpha) if op.beta >= 0 else real
            case "sign":
                return choose(self.is_integer, Exact.of(self.nearest.at_least(-1).at_most(1), (-1, 1)), real)
            case "round":
                has_nearest = all_of([self.is_in_range, abs(self.real) < 2.0**63])
                return choose(self.is_whole, self, choose(has_nearest, Exact.of(self.nearest), real))
            case "ceil" | "floor" | "trunc":
                return choose(self.is_whole, self, real)
        return real


def choose(mask: Value, chosen: Exact, otherwise: Exact) -> Exact:
    if mask.op == "constant":
        return chosen if mask.data else otherwise
    kind = max(chosen.nearest.kind, otherwise.nearest.kind)
    is_whole = chosen.is_whole
    if otherwise.is_whole is not is_whole:
        is_whole = where(mask, is_whole.to("s32"), otherwise.is_whole.to("s32")).differs(0)
    return Exact(
        where(mask, chosen.nearest.to(kind), otherwise.nearest.to(kind)),
        where(mask, chosen.real, otherwise.real),
        (min(chosen.limits[0], otherwise.limits[0]), max(chosen.limits[1], otherwise.limits[1])),
        is_whole,
    )


def average(term: Value, add_up: Callable[[Value], Value], count: Int) -> Exact:
    """Return the mean of `count` integers. With no terms, `nearest` is 0 and `real` is NaN.

    A sum of s64 could overflow, so each term is divided first, and quotients and remainders are summed separately.
    """
    divisor = number_of(count, "s64").at_least(1)
    if term.kind == "s64":
        wholes, rests = add_up(term / divisor), add_up(term.apply("fmod", divisor))
    else:
        wholes, rests = constant(0, "s64"), add_up(term.to("s64"))
    rest = combine("mod", rests, divisor)
    mean = _rounded(wholes + (rests - rest) / divisor, rest, divisor, DataType(term.kind).bounds)
    return mean if bounds(count)[0] else choose(number_of(count, "s64") > 0, mean, Exact.of(constant(math.nan, "f64")))


def _kind_for(limits: Bounds) -> str:
    return "s32" if limits[0] >= -(2**31) and limits[1] < 2**31 else "s64"


def _ring_operation(algorithm: str, a: Exact, b: Exact) -> Exact:
    """Add, subtract or multiply. The result's low bits are correct even if the operands have wrapped around."""
    if b.limits == ((1, 1) if algorithm == "mul" else (0, 0)):
        return a
    real, limits = combine(algorithm, a.to("f64"), b.to("f64")), _ANY
    if all(abs(end) < 2**64 for end in (*a.limits, *b.limits)):
        ends = [getattr(operator, algorithm)(x, y) for x in a.limits for y in b.limits]
        limits = min(ends), max(ends)
    kind = _kind_for(limits)
    whole = Exact(combine(algorithm, a.nearest.to(kind), b.nearest.to(kind)), real, limits)
    return choose(all_of([a.is_whole, b.is_whole]), whole, Exact.of(real))


def _compared(algorithm: str, a: Exact, b: Exact) -> Value:
    """Compare a with b, and return 1 or 0 as s32."""
    kind = max(a.nearest.kind, b.nearest.kind)
    of_integers = combine(algorithm, a.nearest.to(kind), b.nearest.to(kind)).to("s32")
    of_reals = combine(algorithm, _beside(a, b), _beside(b, a)).to("s32")
    return where(all_of([a.is_integer, b.is_integer]), of_integers, of_reals)


def _beside(a: Exact, b: Exact) -> Value:
    """Return `a` in f64, for a comparison with `b`.

    A number just outside s64 rounds to the same f64 as the limit of s64. Doubling it keeps the two from being equal.
    """
    return where(all_of([b.is_integer, ~a.is_in_range]), a.real * 2, a.to("f64"))


def _extreme(algorithm: str, a: Exact, b: Exact) -> Exact:
    pick = min if algorithm == "min" else max
    if b.limits != _ANY and (a.limits[1] <= b.limits[0] if algorithm == "min" else a.limits[0] >= b.limits[1]):
        return a
    wins = _compared("lt" if algorithm == "min" else "gt", a, b).differs(0)
    result = choose(wins if a.is_whole is TRUE else wins | a.real.is_nan(), a, b)
    if a.is_whole is TRUE and b.is_whole is TRUE:
        return replace(result, limits=(pick(a.limits[0], b.limits[0]), pick(a.limits[1], b.limits[1])))
    return result


def _divided(algorithm: str, a: Exact, b: Exact) -> Exact:
    """Return the quotient or the remainder of a and b, which must both be integers."""
    size = max(-a.limits[0], a.limits[1], -b.limits[0], b.limits[1])
    limits = (-size, size)
    x, y = (each.nearest.to(_kind_for(limits)) for each in (a, b))
    if algorithm in ("fmod", "mod"):
        return Exact.of(combine(algorithm, x, y))
    quotient = combine("trunc_div", x, y)
    real = where(y.equals(-1), -x.to("f64"), quotient.to("f64"))  # The least integer / -1 wraps around.
    if algorithm == "trunc_div":
        return Exact(quotient, real, limits)
    rest = combine("mod", x, y)
    floor = quotient - rest.differs(combine("fmod", x, y)).to(x.kind)
    return replace(_rounded(floor, rest, y, limits), real=x.to("f64") / y.to("f64"))


def _rounded(floor: Value, rest: Value, divisor: Value, limits: Bounds) -> Exact:
    """Return floor + rest / divisor, for a fraction in [0, 1). `nearest` rounds ties to even."""
    lack = divisor - rest
    is_above = ((divisor > 0) & (rest > lack)) | ((divisor < 0) & (rest < lack))
    rises = is_above | (rest.equals(lack) & (floor & 1).equals(1))
    real = floor.to("f64") + rest.to("f64") / divisor.to("f64")
    return Exact(floor + rises.to(floor.kind), real, limits, rest.equals(0))


def _power(base: Value, exponent: Value) -> Value:
    result = base.like(1)
    for bit in range(_EXPONENT_BITS):
        result, base = where((exponent & (1 << bit)).differs(0), result * base, result), base * base
    return result
