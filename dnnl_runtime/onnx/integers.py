"""Integer arithmetic that takes more than one graph op to be exact."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_runtime.graph.building.algebra import full, reduce, where
from dnnl_runtime.graph.building.bounds import may_hold
from dnnl_runtime.graph.building.traced import Operand, Traced
from dnnl_runtime.layout import DataType


def widest(x: Traced) -> Traced:
    """Convert integers to s64. u64 is left unchanged."""
    return x if x.dtype == "u64" else x.to(DataType.s64)


def quotient(a: Traced, b: Traced) -> Traced:
    """Divide, rounding toward zero. Division by -1 is a negation, since the kernels saturate where ONNX wraps."""
    result = a.apply("TruncDivide", b)
    return where(b.equals(-1), -a, result) if may_hold(b, -1) else result


def mean(x: Traced, axes: Sequence[int], count: Operand | None = None, *, floor: bool = False) -> Traced:
    """Take the mean of integers with the axes kept, rounded toward zero or, with `floor`, down.

    The sum itself is never formed, since it may exceed 64 bits.
    """
    terms = widest(x)
    count = terms.like(max(math.prod(x.shape[axis] for axis in axes), 1) if count is None else count)
    wholes, rests = (reduce("Sum", terms.apply(kind, count), axes, keep=True) for kind in ("TruncDivide", "FMod"))
    excess = rests % count
    lower = wholes + (rests - excess).apply("TruncDivide", count)
    return (lower if floor else where((lower < 0) & (excess > 0), lower + 1, lower)).to(x.dtype)


def power(base: Traced, exponent: Traced) -> Traced:
    """Raise integers to a power by repeated squaring. A negative exponent gives the reciprocal, truncated."""
    # From this exponent on, the wrapped results repeat with this period.
    period = 2 ** (base.dtype.bits - 2)
    rounds, exponent = min(period.bit_length(), exponent.dtype.bits), widest(exponent)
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
