"""Arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dnnl_runtime.graph.backends import numerics
from dnnl_runtime.graph.building.algebra import absolute, clamp, where
from dnnl_runtime.graph.building.bounds import may_hold, possible_values
from dnnl_runtime.graph.building.folding import DIVISION_BY_ZERO
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.layout import DataType
from dnnl_runtime.layout.dtypes import WIDE_INTEGERS
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.integers import power, quotient
from dnnl_runtime.onnx.ops.casts import cast

_AS_THEY_ARE = {
    "Add": "Add",
    "Sub": "Subtract",
    "Mul": "Multiply",
    "Equal": "Equal",
    "Greater": "Greater",
    "Less": "Less",
    "GreaterOrEqual": "GreaterEqual",
    "LessOrEqual": "LessEqual",
    "And": "Minimum",
    "Or": "Maximum",
    "Xor": "NotEqual",
    "Max": "Maximum",
    "Min": "Minimum",
}


@converts(*_AS_THEY_ARE)
def _combine(call: Call, *operands: Traced) -> Traced:
    return functools.reduce(lambda a, b: a.apply(_AS_THEY_ARE[call.node.op_type], b), operands)


@converts("Sum")
def _sum(call: Call, *operands: Traced) -> Traced:
    return _total(operands, operands[0].dtype)


@converts("Mean")
def _mean(call: Call, *operands: Traced) -> Traced:
    return _total(operands, operands[0].wide_dtype).apply("Divide", len(operands), dtype=operands[0].dtype)


def _total(operands: Sequence[Traced], dtype: DataType) -> Traced:
    """Add the operands. Partial sums of 16-bit floats are kept in f32, so that only the result can overflow."""
    total, *others = operands
    for number, operand in enumerate(others, 1):
        total = total.apply("Add", operand, dtype=dtype if number == len(others) else total.wide_dtype)
    return total


@converts("Div")
def _div(call: Call, a: Traced, b: Traced) -> Traced:
    return a / b if a.dtype.is_float else _unless_by_zero(call, quotient(a, b), b)


@converts("Mod")
def _mod(call: Call, a: Traced, b: Traced) -> Traced:
    remainder = a.apply("FMod" if call["fmod"] else "Mod", b)
    return remainder if a.dtype.is_float else _unless_by_zero(call, remainder, b)


def _unless_by_zero(call: Call, result: Traced, divisor: Traced) -> Traced:
    """Add a run-time check for an integer divisor of 0, since the kernels would silently give 0."""
    if result.size and result.array is None and may_hold(divisor, 0):
        call.checks.require(divisor.differs(0), DIVISION_BY_ZERO, checked_by=result)
    return result


@converts("Pow")
def _pow(call: Call, base: Traced, exponent: Traced) -> Traced:
    return _float_power(base, exponent) if base.dtype.is_float else _integer_power(call, base, exponent)


def _integer_power(call: Call, base: Traced, exponent: Traced) -> Traced:
    exponents = possible_values(exponent)
    if may_hold(base, 0) and (exponents is None or (exponents < 0).any()):
        call.checks.require(~(base.equals(0) & (exponent < 0)), "zero is raised to a negative power")
    if not exponent.dtype.is_float or _is_whole_constant(exponent):
        return power(base, exponent.to(DataType.s64) if exponent.dtype.is_float else exponent)
    real = exponent.to(DataType.f64)
    is_whole = real.apply("Trunc").equals(real) & (real.apply("Abs") < 2.0**63)
    inexact = cast(base.to(DataType.f64).apply("Power", real), base.dtype)
    if is_whole.is_always(False):
        return inexact
    return where(is_whole, power(base, real.to(DataType.s64)), inexact)


def _float_power(base: Traced, exponent: Traced) -> Traced:
    if exponent.rank <= base.rank and exponent.is_always(2) and exponent.size == 1:
        return base.apply("Square")
    if exponent.dtype == base.dtype:
        return base.apply("Power", exponent)
    common = DataType.f64 if "f64" in (base.dtype, exponent.dtype) else DataType.f32
    parts = [exponent]
    if exponent.dtype in WIDE_INTEGERS and not _is_whole_constant(exponent):
        odd = exponent.apply("FMod", 2)  # Parity decides the sign, and a large exponent would lose it as a float.
        parts = [exponent - odd, odd]
    powers = (base.to(common).apply("Power", part.to(common)) for part in parts)
    return functools.reduce(Traced.__mul__, powers).to(base.dtype)


def _is_whole_constant(x: Traced) -> bool:
    """Whether `x` is a small constant of whole numbers that f32 represents exactly."""
    return x.array is not None and x.is_small and all(abs(n) <= 2**24 and n == n // 1 for n in x.numbers())


@converts("Neg")
def _neg(call: Call, x: Traced) -> Traced:
    return -x


@converts("Abs")
def _abs(call: Call, x: Traced) -> Traced:
    return absolute(x)


@converts("Sign")
def _sign(call: Call, x: Traced) -> Traced:
    return x.apply("Sign") if x.dtype.is_float else clamp(x, x.like(-1), x.like(1))


@converts("Clip")
def _clip(call: Call, x: Traced, low: Traced | None = None, high: Traced | None = None) -> Traced:
    if call.node.version < 11:
        low, high = x.like(call["min"]), x.like(call["max"])
    low, high = (bound and bound.reshape(()) for bound in (low, high))
    if x.dtype.is_float:  # An omitted bound is the largest finite number.
        largest = float(numerics.limits(x.dtype).max)
        low, high = low or x.like(-largest), high or x.like(largest)
    return clamp(x, low, high)


@converts("Not")
def _not(call: Call, x: Traced) -> Traced:
    return ~x


@converts("Where")
def _where(call: Call, condition: Traced, chosen: Traced, otherwise: Traced) -> Traced:
    return where(condition, chosen, otherwise)


@converts("IsNaN")
def _is_nan(call: Call, x: Traced) -> Traced:
    return x.widened().differs(x.widened())


@converts("IsInf")
def _is_inf(call: Call, x: Traced) -> Traced:
    x = x.widened()
    if call["detect_positive"] and call["detect_negative"]:
        return x.apply("Abs").equals(math.inf)
    return x.equals(math.inf if call["detect_positive"] else -math.inf if call["detect_negative"] else math.nan)
