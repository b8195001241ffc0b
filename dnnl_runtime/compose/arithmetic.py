"""Formulas for the binary algorithms, built from the operations that formula compilers support."""

from __future__ import annotations

import math
from collections.abc import Callable

from dnnl_runtime.formula import Value, where
from dnnl_runtime.formula.conversions import wrap
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.algorithms import WHOLE_DIVISIONS

_COMPARISONS = {"ge": Value.__ge__, "gt": Value.__gt__, "le": Value.__le__, "lt": Value.__lt__}


def combine(algorithm: str, x: Value, y: Value) -> Value:
    """Apply a binary algorithm to x and y. A comparison gives 1 or 0 in the kind of x."""
    if algorithm == "prelu":
        return where(x > 0, x, x * y)
    if algorithm in WHOLE_DIVISIONS:
        return (_divide_floats if x.is_float else _divide_integers)(algorithm, x, y)
    if algorithm in _COMPARISONS:
        return _COMPARISONS[algorithm](x, y).to(x.kind)
    return x.apply(algorithm, y, "mask").to(x.kind) if algorithm in ("eq", "ne") else x.apply(algorithm, y)


def combine_bits(algorithm: str, x: Value, y: Value, dtype: DataType) -> Value:
    """Apply one of the `BITWISE_ALGORITHMS` to two values of type `dtype`."""
    if algorithm == "shift_left":
        return wrap(_shifted(x, y, dtype.bits, Value.__lshift__), dtype)
    if algorithm != "shift_right":
        return x.apply(algorithm, y)
    if not dtype.bounds[0]:
        return _shifted(x, y, dtype.bits, Value.__rshift__)
    sign = where(x < 0, x.like(-1), 0)  # An arithmetic shift of a negative x is ~(~x >> y).
    return _shifted(x ^ sign, y, dtype.bits, Value.__rshift__) ^ sign


def _shifted(x: Value, count: Value, bits: int, shift: Callable[[Value, int], Value]) -> Value:
    """Shift x by a variable count. A count outside 0 .. bits - 1 gives 0.

    Formulas can shift only by constants, so there is one conditional shift for each bit of the count.
    """
    for step in (1 << power for power in range((bits - 1).bit_length())):
        x = where((count & step).differs(0), shift(x, step), x)
    return where((count & -bits).equals(0), x, 0)


def _divide_floats(algorithm: str, x: Value, y: Value) -> Value:
    rest = x.apply("fmod", y)
    if algorithm == "fmod":
        return rest
    if algorithm == "mod":
        size = abs(_toward_divisor(rest, y))
        return where(y < 0, -size, size)  # A zero remainder also takes the divisor's sign.
    quotient, whole = x / y, ((x - rest) / y).function("round")
    return where(abs(x) < abs(y), quotient * 0, where(abs(quotient) < math.inf, whole, quotient))


def _divide_integers(algorithm: str, x: Value, y: Value) -> Value:
    """Return the quotient or remainder without the divisions that trap: x / 0, and the least integer / -1.

    The divisors 0 and -1 are replaced by 1. That gives the remainder 0, and the quotient is then x * y.
    """
    is_unsafe = y.equals(0) if y.kind == "u64" else y.equals(0) | y.equals(-1)
    divisor = where(is_unsafe, 1, y)
    if algorithm == "trunc_div":
        return where(is_unsafe, x * y, x / divisor)
    rest = x.apply("fmod", divisor)
    return rest if algorithm == "fmod" else _toward_divisor(rest, y)


def _toward_divisor(rest: Value, y: Value) -> Value:
    return where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)
