"""Integer arithmetic that takes more than one graph op to be exact."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_runtime.graph.sizes.symbols import is_symbolic
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.algebra import full, reduce, where
from dnnl_runtime.onnx.definition import Array
from dnnl_runtime.onnx.folding import can_fold, fold, holds_symbols, limits
from dnnl_runtime.onnx.values import Operand, Value, op

_MOST_DEPTH = 8
_MOST_ELEMENTS = 1 << 20


def wrapped(x: Value, dtype: DataType) -> Value:
    """Integers converted to another integer type, with the higher bits dropped."""
    (low, high), (least, greatest) = limits(dtype), limits(x.dtype)
    return x.to(dtype) if low <= least and greatest <= high else op("TypeCast", x, dtype=dtype, wrap=True)


def possible_values(x: Value) -> Array | None:
    """An array that holds every element of x, if a few ops lead to x from constants. Its shape may differ."""
    x = x.before_views
    return x.array if x.array is not None else _folded(x, _MOST_DEPTH)


def _folded(x: Value, depth: int) -> Array | None:
    """Unlike `Value.on_host`, it takes large constants, and never fixes a dim or asks for an input."""
    if x.array is not None:
        return None if holds_symbols(x.array) else x.array
    if not depth or not x.inputs or not can_fold(x.kind, x.inputs[0].dtype):
        return None
    if is_symbolic(*x.shape, *x.attrs.get("starts", ())) or x.size > _MOST_ELEMENTS:
        return None
    operands = []
    for each in x.inputs:
        if (operand := _folded(each, depth - 1)) is None:
            return None
        operands.append(operand)
    return fold(x.kind, x.attrs, operands, x.shape, x.dtype)


def may_hold(x: Value, number: int) -> bool:
    values = possible_values(x)
    return values is None or bool((values == number).any())


def quotient(a: Value, b: Value) -> Value:
    """Cut toward zero. Only the least integer divided by -1 overflows, and there the kernels saturate."""
    result = a.apply("TruncDivide", b)
    return where(b.equals(-1), -a, result) if limits(b.dtype)[0] and may_hold(b, -1) else result


def mean(x: Value, axes: Sequence[int], count: Operand | None = None, *, floor: bool = False) -> Value:
    """With the axes kept, and cut toward zero unless `floor`. The sum is never formed, as it may exceed s64."""
    terms = x.to(DataType.s64)
    count = terms.like(max(math.prod(x.shape[axis] for axis in axes), 1) if count is None else count)
    wholes, rests = (reduce("Sum", terms.apply(kind, count), axes, keep=True) for kind in ("TruncDivide", "FMod"))
    excess = rests % count
    lower = wholes + (rests - excess).apply("TruncDivide", count)
    return (lower if floor else where((lower < 0) & (excess > 0), lower + 1, lower)).to(x.dtype)


def power(base: Value, exponent: Value) -> Value:
    """By repeated squaring. A negative exponent gives the reciprocal, cut toward zero."""
    # From this exponent on, the wrapped results repeat with it as their period.
    period = 2 ** (base.dtype.bits - 2)
    rounds, exponent = min(period.bit_length(), exponent.dtype.bits), exponent.to(DataType.s64)
    is_negative = exponent < 0
    if not is_negative.is_always(False):
        base = where(is_negative & ((base < -1) | (base > 1)), base.like(0), base)
    bits = where(is_negative, exponent % 2 + 2, where(exponent > period, exponent % period + period, exponent))
    result = full(base.shape, 1, base.dtype).expand(exponent.shape)
    for _ in range(rounds):
        if bits.is_always(0):
            break
        is_set = (bits % 2).equals(1)
        if not is_set.is_always(False):
            result = result * (base if is_set.is_always(True) else where(is_set, base, 1))
        base, bits = base * base, bits.apply("TruncDivide", 2)
    return result
