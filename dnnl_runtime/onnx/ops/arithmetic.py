"""Arithmetic, comparisons and logic. Integers stay out of the eltwise ops, which work in f32."""

from __future__ import annotations

import functools
import math

import numpy as np

from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.algebra import is_nan, where
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.integers import power, wrapping
from dnnl_runtime.onnx.ops.casts import cast
from dnnl_runtime.onnx.values import Value

_MAY_OVERFLOW = {"Add": "Add", "Sub": "Subtract", "Mul": "Multiply"}
_AS_THEY_ARE = {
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
    "Sum": "Add",
}


def absolute(x: Value) -> Value:
    return x.apply("Abs") if x.dtype.is_float else where(x < 0, wrapping("Subtract", x.like(0), x), x)


@converts(*_MAY_OVERFLOW)
def _add_sub_mul(call: Call, a: Value, b: Value) -> Value:
    return wrapping(_MAY_OVERFLOW[call.node.op_type], a, b)


@converts(*_AS_THEY_ARE)
def _combine(call: Call, *operands: Value) -> Value:
    return functools.reduce(lambda a, b: a.apply(_AS_THEY_ARE[call.node.op_type], b), operands)


@converts("Mean")
def _mean(call: Call, *operands: Value) -> Value:
    return (functools.reduce(Value.__add__, map(Value.widened, operands)) / len(operands)).to(operands[0].dtype)


@converts("Div")
def _div(call: Call, a: Value, b: Value) -> Value:
    return wrapping("Divide" if a.dtype.is_float else "TruncDivide", a, b)


@converts("Mod")
def _mod(call: Call, a: Value, b: Value) -> Value:
    return a.apply("FMod" if call["fmod"] else "Mod", b)


@converts("Pow")
def _pow(call: Call, base: Value, exponent: Value) -> Value:
    if not base.dtype.is_float:
        if not exponent.dtype.is_float or _is_whole_constant(exponent):
            return power(base, exponent)
        return cast(base.to(DataType.f64).apply("Power", exponent.to(DataType.f64)), base.dtype)
    if exponent.rank <= base.rank and exponent.is_always(2) and exponent.size == 1:
        return base.apply("Square")
    if exponent.dtype == base.dtype:
        return base.apply("Power", exponent)
    common = DataType.f64 if "f64" in (base.dtype, exponent.dtype) else DataType.f32
    parts = [exponent]
    if exponent.dtype in ("s32", "s64") and not _is_whole_constant(exponent):
        odd = exponent.apply("FMod", 2)  # It decides the sign, and a large exponent would lose it as a float.
        parts = [exponent - odd, odd]
    powers = (base.to(common).apply("Power", part.to(common)) for part in parts)
    return functools.reduce(Value.__mul__, powers).to(base.dtype)


def _is_whole_constant(x: Value) -> bool:
    """Of numbers that both f32 and the integers hold."""
    return x.array is not None and x.is_small and all(abs(n) <= 2**24 and n == n // 1 for n in x.numbers())


@converts("Neg")
def _neg(call: Call, x: Value) -> Value:
    return wrapping("Multiply", x, -1)


@converts("Abs")
def _abs(call: Call, x: Value) -> Value:
    return absolute(x)


@converts("Sign")
def _sign(call: Call, x: Value) -> Value:
    return x.apply("Sign") if x.dtype.is_float else x.apply("Maximum", -1).apply("Minimum", 1)


@converts("Clip")
def _clip(call: Call, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if call.node.version < 11:
        low, high = x.like(call["min"]), x.like(call["max"])
    low, high = (bound and bound.reshape(()) for bound in (low, high))
    is_single = x.dtype.is_float and x.dtype != "f64"
    if is_single and low and high and low.array is not None and high.array is not None:
        least, most = np.float32(low.array), np.float32(high.array)
        if least <= most and math.isfinite(least) and math.isfinite(most):
            return x.apply("Clamp", min=float(least), max=float(most))
    x = x.apply("Maximum", low) if low else x
    return x.apply("Minimum", high) if high else x


@converts("Not")
def _not(call: Call, x: Value) -> Value:
    return ~x


@converts("Where")
def _where(call: Call, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return where(condition, chosen, otherwise)


@converts("IsNaN")
def _is_nan(call: Call, x: Value) -> Value:
    return is_nan(x.widened())


@converts("IsInf")
def _is_inf(call: Call, x: Value) -> Value:
    x = x.widened()
    if call["detect_positive"] and call["detect_negative"]:
        return x.apply("Abs").equals(math.inf)
    return x.equals(math.inf if call["detect_positive"] else -math.inf if call["detect_negative"] else math.nan)
