"""Exact arithmetic for integer results, on object arrays of Python numbers.

Whole numbers are combined as Python integers, which neither round nor overflow. Any other step is computed in f64.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from dnnl_reference import functions
from dnnl_reference.boxes import Array, python_integers, widen
from dnnl_runtime.plugin import EltwiseOp

_HUGE = 2**1023  # Far beyond every type's range. Larger results fall back to f64, as more digits would only cost time.


def _trunc_div(x: int, y: int) -> int:
    return math.trunc(Fraction(x, y))


_OF_INTEGERS: dict[str, Callable[[int, int], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": Fraction,
    "pow": operator.pow,
    "mod": operator.mod,
    "fmod": lambda x, y: x - _trunc_div(x, y) * y,
    "trunc_div": _trunc_div,
    **{name: getattr(operator, name) for name in ("ge", "gt", "le", "lt", "eq", "ne")},
}
_BITWISE: dict[str, Callable[[Array, Array], Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
}
_WHOLE_DIVISIONS = ("fmod", "mod", "trunc_div")


def numbers(values: Array | float) -> Array:
    """Convert to an object array of ints, floats and fractions. Integer quotients are kept as exact fractions."""
    array = np.asarray(values)
    if array.dtype == object:
        return array
    return python_integers(array) if array.dtype.kind in "biu" else widen(array).astype(object)


def binary(algorithm: str, x: Array | float, y: Array | float, *, of_integers: bool = False) -> Array:
    """Apply a binary algorithm exactly. With `of_integers`, "fmod", "mod" and "trunc_div" by 0 give 0."""
    x, y = numbers(x), numbers(y)
    if algorithm in ("min", "max"):
        return _where(binary("lt" if algorithm == "min" else "gt", x, y).astype(bool) | np.isnan(widen(x)), x, y)
    if algorithm == "prelu":
        return _where(widen(x) > 0, x, binary("mul", x, y))

    def combine(a: Any, b: Any, real: float) -> Any:
        if b == 0 and algorithm in ("div", *_WHOLE_DIVISIONS):
            return 0 if of_integers and algorithm != "div" else real
        if not (_is_whole(a) and _is_whole(b)) or (algorithm == "pow" and not 0 <= b < 64):
            return real
        result = _OF_INTEGERS[algorithm](int(a), int(b))
        return real if abs(result) > _HUGE else int(result) if _is_whole(result) else result

    return np.asarray(np.frompyfunc(combine, 3, 1)(x, y, functions.binary(algorithm, widen(x), widen(y))), object)


def bitwise(algorithm: str, x: Array, y: Array, bits: int) -> Array:
    """Apply a bitwise algorithm to integers of `bits` bits. A negative or too large count shifts out all the bits."""
    x, y = python_integers(x), python_integers(y)
    if algorithm.startswith("shift"):
        y = _where((y < 0) | (y > bits), np.array(bits, object), y)
    return np.asarray(_BITWISE[algorithm](x, y), object)


def eltwise(op: EltwiseOp, x: Array) -> Array:
    x, real = numbers(x), numbers(functions.eltwise(EltwiseOp(op.algorithm, float(op.alpha), float(op.beta)), widen(x)))
    match op.algorithm:
        case "relu":
            return binary("prelu", x, op.alpha) if op.alpha else binary("max", x, 0)
        case "clip" | "clip_v2":
            return binary("min", binary("max", x, op.alpha), op.beta)
        case "linear":
            return binary("add", binary("mul", x, op.alpha), op.beta)
        case "abs":
            return binary("prelu", x, -1)
        case "square":
            return binary("mul", x, x)
        case "pow" if op.beta >= 0:
            return binary("mul", binary("pow", x, op.beta), op.alpha)
        case "round":
            return rounded(x)
        case "ceil" | "floor" | "trunc":
            return _where(np.asarray(np.frompyfunc(_is_whole, 1, 1)(x), bool), x, real)
    return real


def rounded(x: Array) -> Array:
    """Round to the nearest integers, with ties to even. NaN and infinities are unchanged."""
    return np.asarray(np.frompyfunc(lambda a: round(a) if math.isfinite(a) else a, 1, 1)(x), object)


def factors(left: Array, right: Array, terms: int) -> tuple[Array, Array]:
    """Convert two integer arrays to Python integers, if f64 could round a sum of `terms` of their products."""
    ends = [max(abs(int(each.min())), abs(int(each.max()))) if each.size else 0 for each in (left, right)]
    if ends[0] * ends[1] * terms < 2**53 and object not in (left.dtype, right.dtype):
        return left, right
    return python_integers(left), python_integers(right)


def _is_whole(number: Any) -> bool:
    if isinstance(number, float):
        return number.is_integer() and -(2**63) <= number < 2**63
    return bool(number.denominator == 1)


def _where(condition: Array, chosen: Array, otherwise: Array) -> Array:
    return np.asarray(np.where(condition, chosen, otherwise), object)
