"""Ops on the bits of numbers."""

from __future__ import annotations

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.onnx.call import Call, converts


@converts("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def _bitwise(call: Call, a: Traced, b: Traced) -> Traced:
    return a.apply(call.node.op_type, b)


@converts("BitwiseNot")
def _bitwise_not(call: Call, x: Traced) -> Traced:
    low, high = x.dtype.bounds
    return x.apply("BitwiseXor", -1 if low else high)


@converts("BitShift")
def _bit_shift(call: Call, x: Traced, count: Traced) -> Traced:
    return x.apply(f"Shift{call.choice('direction', 'Left', 'Right')}", count)


@converts("BitCast")
def _bit_cast(call: Call, x: Traced) -> Traced:
    dtype = call["to"]
    check(x.dtype.bits == dtype.bits, f"the input is {x.dtype}, of {x.dtype.bits} bits, and {dtype} has {dtype.bits}")
    if dtype == x.dtype:
        return x
    if all(not each.is_float and each != "boolean" for each in (x.dtype, dtype)):
        return x.wrapped(dtype)  # Unlike BitCast, a conversion can fuse with its neighbours.
    return op("BitCast", x, dtype=dtype)
