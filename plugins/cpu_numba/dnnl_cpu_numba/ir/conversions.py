"""Conversions between the stored element types and f32, in which kernels compute."""

from __future__ import annotations

from dnnl_cpu_numba.ir.vector import Vector

STORED_AS = {"f32": "float", "f16": "half", "bf16": "i16", "s32": "i32", "s8": "i8", "u8": "i8"}
# f32 cannot represent 2**31 - 1, so the upper bound of s32 is the largest f32 below that.
_INTEGER_RANGE = {"s32": (-(2**31), 2**31 - 128), "s8": (-128, 127), "u8": (0, 255)}


def to_f32(stored: Vector, dtype: str) -> Vector:
    if dtype == "bf16":
        return (stored.cast("zext", "i32") << 16).cast("bitcast", "float")
    return stored.cast("uitofp" if dtype == "u8" else "sitofp" if dtype in _INTEGER_RANGE else "fpext", "float")


def from_f32(value: Vector, dtype: str) -> Vector:
    """Convert for storing, and round to nearest, ties to even. Integer types saturate, and turn NaN into 0."""
    if dtype == "bf16":
        bits = value.cast("bitcast", "i32")
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return rounded.replace(value.is_nan(), 0x7FC0).cast("trunc", "i16")
    if dtype in _INTEGER_RANGE:
        low, high = _INTEGER_RANGE[dtype]
        raised = value.replace(value.is_nan(), 0).at_least(low) if low else value.where(value > 0, 0)
        whole = raised.at_most(high).rounded()
        return whole.replace(value > high, 2**31 - 1) if dtype == "s32" else whole.cast("trunc", STORED_AS[dtype])
    return value.cast("fptrunc", STORED_AS[dtype])
