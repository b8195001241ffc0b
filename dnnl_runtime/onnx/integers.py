"""Integer arithmetic as ONNX's runtimes have it: exact, and wrapping in up to 32 bits, where kernels saturate."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.algebra import concat, full, narrow, reduce, where
from dnnl_runtime.onnx.folding import limits
from dnnl_runtime.onnx.values import Operand, Value


def wrapped(x: Value, dtype: DataType) -> Value:
    """Integers with the higher bits dropped."""
    (low, high), (least, greatest) = limits(dtype), limits(x.dtype)
    if low <= least and greatest <= high:
        return x.to(dtype)
    if x.array is not None and x.is_small and all(low <= number <= high for number in x.numbers()):
        return x.to(dtype)
    period: int = 2**dtype.bits
    x = (x if x.dtype == "s64" else x.to(DataType.s32)) % period
    return ((x + period // 2) % period - period // 2 if low else x).to(dtype)


def wrapping(kind: str, a: Value, b: Operand) -> Value:
    """A binary op. Floats and s64 get the plain one."""
    if a.dtype.is_float or a.dtype == "s64":
        return a.apply(kind, b)
    return wrapped(a.apply(kind, b, dtype=DataType.s64 if a.dtype == "s32" else DataType.s32), a.dtype)


def product(x: Value, axes: Sequence[int], *, keep: bool = False) -> Value:
    """Narrow factors wrap pair by pair, since three of them can saturate s64. Other types get the plain reduction."""
    if x.dtype.is_float or x.dtype in ("s64", "boolean") or not x.size:
        return reduce("Prod", x, axes, keep=keep)
    for axis in axes:
        while (count := int(x.shape[axis])) > 1:
            half = count // 2
            pairs = wrapping("Multiply", narrow(x, axis, 0, half), narrow(x, axis, half, half))
            x = concat([pairs, narrow(x, axis, count - 1, 1)], axis) if count % 2 else pairs
    return x if keep else x.reshape(n for axis, n in enumerate(x.shape) if axis not in axes)


def mean(x: Value, axes: Sequence[int], count: Operand | None = None, *, floor: bool = False) -> Value:
    """With the axes kept, and cut toward zero unless `floor`. The sum is never formed, as it may exceed s64."""
    terms = x.to(DataType.s64)
    count = terms.like(math.prod(x.shape[axis] for axis in axes) if count is None else count)
    wholes, rests = (reduce("Sum", terms.apply(kind, count), axes, keep=True) for kind in ("TruncDivide", "FMod"))
    excess = rests % count
    lower = wholes + (rests - excess).apply("TruncDivide", count)
    return (lower if floor else where((lower < 0) & (excess > 0), lower + 1, lower)).to(x.dtype)


def power(base: Value, exponent: Value) -> Value:
    """By repeated squaring. A negative exponent gives the reciprocal, cut toward zero."""
    # From this exponent on, results repeat with it as their period: s64 has saturated, and s32 has come full circle.
    period = 64 if base.dtype == "s64" else 2**30
    exponent = exponent.to(DataType.s64)
    is_negative = exponent < 0
    if not is_negative.is_always(False):
        base = where(is_negative & ((base < -1) | (base > 1)), base.like(0), base)
    bits = where(is_negative | (exponent > period), exponent % period + period, exponent)
    result = full(base.shape, 1, base.dtype).expand(exponent.shape)
    for _ in range(period.bit_length()):
        if bits.is_always(0):
            break
        is_set = (bits % 2).equals(1)
        if not is_set.is_always(False):
            result = wrapping("Multiply", result, base if is_set.is_always(True) else where(is_set, base, 1))
        base, bits = wrapping("Multiply", base, base), bits.apply("TruncDivide", 2)
    return result
