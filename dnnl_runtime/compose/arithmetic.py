"""The binary algorithms, from the operations that compilers have."""

from __future__ import annotations

import math

from dnnl_runtime.formula import Value, where
from dnnl_runtime.problems.algorithms import WHOLE_DIVISIONS

_COMPARISONS = {"ge": Value.__ge__, "gt": Value.__gt__, "le": Value.__le__, "lt": Value.__lt__}


def combine(algorithm: str, x: Value, y: Value) -> Value:
    """A comparison gives 1 or 0."""
    if algorithm == "prelu":
        return where(x > 0, x, x * y)
    if algorithm in WHOLE_DIVISIONS:
        return (_divide_floats if x.is_float else _divide_integers)(algorithm, x, y)
    if algorithm in _COMPARISONS:
        return _COMPARISONS[algorithm](x, y).to(x.kind)
    return x.apply(algorithm, y, "mask").to(x.kind) if algorithm in ("eq", "ne") else x.apply(algorithm, y)


def _divide_floats(algorithm: str, x: Value, y: Value) -> Value:
    rest = x.apply("fmod", y)
    if algorithm == "fmod":
        return rest
    if algorithm == "mod":
        size = abs(_toward_divisor(rest, y))
        return where(y < 0, -size, size)  # Zeros too have the divisor's sign.
    quotient, whole = x / y, ((x - rest) / y).function("round")
    return where(abs(x) < abs(y), quotient * 0, where(abs(quotient) < math.inf, whole, quotient))


def _divide_integers(algorithm: str, x: Value, y: Value) -> Value:
    """Processors trap on 0, and on -1 under the least integer. Both leave the remainder that 1 leaves."""
    is_unsafe = y.equals(0) | y.equals(-1)
    divisor = where(is_unsafe, 1, y)
    if algorithm == "trunc_div":
        return where(is_unsafe, x * y, x / divisor)
    rest = x.apply("fmod", divisor)
    return rest if algorithm == "fmod" else _toward_divisor(rest, y)


def _toward_divisor(rest: Value, y: Value) -> Value:
    return where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)
