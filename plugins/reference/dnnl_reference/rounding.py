"""Conversion to any element type with a single rounding, to nearest even."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from dnnl_reference.boxes import Array, widen
from dnnl_reference.exact import rounded
from dnnl_runtime import DataType

_F4_MAX = 6.0


def convert(values: Array, dtype: DataType) -> Array:
    """Round to `dtype`. Integers saturate, and turn NaN into 0. Values that are already `dtype` keep their bits."""
    if values.dtype == dtype.numpy:
        return values
    if dtype == "boolean":
        return np.asarray(widen(values) != 0)
    if not dtype.is_float:
        return _saturate(values, dtype)
    if dtype == "f64":
        return widen(values)
    wide = _to_odd_f64(values) if values.dtype in (np.int64, np.uint64) else widen(values)
    if dtype in ("f32", "f16"):
        return wide.astype(dtype.numpy)
    if dtype == "e8m0":
        exponents = wide.astype(np.float32).view(np.uint32) >> 23
        return np.asarray(exponents).astype(np.uint8).view(dtype.numpy)
    if dtype == "f4_e2m1":
        wide = np.asarray(np.fmin(wide, _F4_MAX))  # The type has no NaN, so NaN clamps as inf does.
    return _to_odd_f32(wide).astype(dtype.numpy)


def wrap(values: Array, dtype: DataType) -> Array:
    """Round to the nearest integers, and keep the low bits that fit `dtype`. NaN and infinities give 0."""
    if values.dtype.kind not in "biuO":
        values = np.nan_to_num(np.rint(widen(values)), posinf=0, neginf=0)
    low, high = dtype.bounds
    low_bits = np.frompyfunc(lambda number: (int(number) - low) % (high - low + 1) + low, 1, 1)
    return np.asarray(low_bits(values), _widest(dtype)).astype(dtype.numpy)


def lowest(dtype: DataType) -> float:
    """The least finite value of a type."""
    if dtype.is_float:
        return float(ml_dtypes.finfo(dtype.numpy).min)  # type: ignore[no-untyped-call]
    return dtype.bounds[0]


def highest(dtype: DataType) -> float:
    """The greatest finite value of a type."""
    if dtype.is_float:
        return float(ml_dtypes.finfo(dtype.numpy).max)  # type: ignore[no-untyped-call]
    return dtype.bounds[1]


def store(target: Array, values: Array) -> None:
    target[...] = convert(np.asarray(values), DataType.of(target.dtype))


def _saturate(values: Array, dtype: DataType) -> Array:
    low, high = lowest(dtype), highest(dtype)
    if values.dtype == object:
        values = np.where(np.isnan(widen(values)), 0, rounded(values))
    if values.dtype in (np.int64, np.uint64):
        least, greatest = DataType.of(values.dtype).bounds
        return np.asarray(np.clip(values, max(low, least), min(high, greatest))).astype(dtype.numpy)
    if values.dtype == object:
        return np.asarray(np.clip(values, low, high), _widest(dtype)).astype(dtype.numpy)
    whole = np.nan_to_num(np.rint(widen(values)))
    fitting: Array = np.where(whole < high, np.maximum(whole, low), 0).astype(_widest(dtype))
    return np.where(whole < high, fitting, high).astype(dtype.numpy)  # f64 cannot hold the top of s64.


def _widest(dtype: DataType) -> type:
    return np.uint64 if dtype == "u64" else np.int64


# A value rounded to odd records in its last bit that it was inexact, so a second rounding to at least two bits
# fewer gives what a single one would (Boldo and Melquiond, "Emulation of a FMA and correctly rounded sums").


def _to_odd_f32(values: Array) -> Array:
    nearest = values.astype(np.float32)
    truncated = np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, np.float32(0)), nearest)
    return np.asarray(truncated.view(np.uint32) | (truncated != values)).view(np.float32)


def _to_odd_f64(values: Array) -> Array:
    lost = values.dtype.type(0x7FF)  # The 11 bits that a 64-bit integer has beyond f64's precision.
    odd = np.where(values & lost, values & ~lost | lost + 1, values)
    return widen(np.where(np.abs(widen(values)) < 2.0**53, values, odd))
