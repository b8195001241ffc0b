"""Conversions between all element types and the few that formula compilers load and store. Each rounds once."""

from __future__ import annotations

import math
from typing import NamedTuple

import ml_dtypes

from dnnl_runtime.formula.value import Value, where
from dnnl_runtime.layout import DataType


class _Minifloat(NamedTuple):
    mantissa: int
    bias: int
    largest: int
    """The code of the greatest finite value. Those above it are infinity, if there is one, and then NaN."""
    overflow: int
    nan: int


_MINIFLOATS = {
    "f8_e5m2": _Minifloat(2, 15, largest=0x7B, overflow=0x7C, nan=0x7E),
    "f8_e4m3": _Minifloat(3, 7, largest=0x7E, overflow=0x7F, nan=0x7F),
    "f4_e2m1": _Minifloat(1, 1, largest=7, overflow=7, nan=7),
}
_STORED_WITHOUT_SIGN = ("s4", "s16")


def storage_of(dtype: DataType, *, raw: bool = False) -> str:
    """Return the storage type through which `dtype` is accessed. With `raw`, an integer type that keeps the bits."""
    if not raw and dtype in ("f64", "f32", "f16", "s8"):
        return dtype.value
    return {64: "s64", 32: "s32", 16: "u16"}.get(dtype.bits, "u8")


def kind_of(dtype: DataType) -> str:
    """Return the narrowest kind of `Value` that holds all values of a type."""
    if dtype.bits == 64:
        return dtype.value
    return "f32" if dtype.is_float else "s64" if dtype == "u32" else "s32"


def limits(dtype: DataType) -> tuple[float, float]:
    """The least and the greatest finite value."""
    if dtype.is_float:
        info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
        return float(info.min), float(info.max)
    return dtype.bounds


def decode(stored: Value, dtype: DataType) -> Value:
    """Convert a stored element to its exact value, in the narrowest kind that holds all values of the type."""
    if dtype == "bf16":
        return (stored << 16).bitcast("f32")
    if dtype == "e8m0":
        return where(stored.equals(0), 2.0**-127, where(stored.equals(255), math.nan, (stored << 23).bitcast("f32")))
    if dtype in _MINIFLOATS:
        return _decode_minifloat(stored, dtype)
    if dtype in _STORED_WITHOUT_SIGN:
        sign = 1 << dtype.bits - 1
        return (stored ^ sign) - sign
    if dtype == "u32":
        return stored.to("s64") & dtype.bounds[1]
    return stored.at_most(1) if dtype == "boolean" else stored.to(kind_of(dtype))


def encode(value: Value, dtype: DataType) -> Value:
    """Convert a value to a stored element. Floats round to nearest even; integers saturate, with NaN as 0."""
    if dtype == "boolean":
        return value.differs(0).to("s32")
    if not dtype.is_float:
        whole = saturate(value, dtype)
        return whole & (1 << dtype.bits) - 1 if dtype in _STORED_WITHOUT_SIGN else whole
    if dtype in ("f64", "f32"):
        return value.to(dtype.value)
    if dtype == "e8m0":
        return (value.to("f32").bitcast("s32") >> 23) & 255
    single = _to_odd_f32(value)
    if dtype == "bf16":
        return where(single.is_nan(), 0x7FC0, _round_off(single.bitcast("s32"), 16))
    return single if dtype == "f16" else _encode_minifloat(single, dtype)


def rounded(value: Value, dtype: DataType) -> Value:
    """Return the value as it would be after being stored in `dtype` and loaded again."""
    stored = encode(value, dtype)
    return _nearest_f16(stored) if dtype == "f16" else decode(stored, dtype)


def saturate(value: Value, dtype: DataType) -> Value:
    """Round to the nearest value of an integer type. NaN gives 0."""
    (low, high), kind = limits(dtype), kind_of(dtype)
    if not value.is_float:
        least, greatest = DataType(value.kind).bounds
        value = value.at_least(low) if least < low else value
        return (value.at_most(high) if greatest > high else value).to(kind)
    whole = value if value.op == "function" and value.data.algorithm == "round" else value.function("round")
    whole = where(value.is_nan(), 0, whole).at_least(low) if low else where(whole > 0, whole, 0)
    if dtype.bits < 32:
        return whole.at_most(high).to(kind)
    fits = whole < high + 1  # A float may not represent `high` exactly, but it does represent `high + 1`.
    return where(fits, where(fits, whole, 0).to(kind), high)


def wrap(value: Value, dtype: DataType) -> Value:
    """Round to an integer and keep the low bits that fit an integer type. NaN and infinities give 0."""
    (low, high), kind = dtype.bounds, kind_of(dtype)
    if value.is_float:
        period = 2.0 ** int(kind[1:])
        rest = where(abs(value) < math.inf, value.function("round"), 0).apply("fmod", period)
        value = where(rest >= period / 2, rest - period, where(rest < -period / 2, rest + period, rest))
        value = value.to(f"s{kind[1:]}")
    return value.to(kind) if dtype == kind else ((value.to(kind) - low) & (high - low)) + low


def _round_off(bits: Value, count: int) -> Value:
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _nearest_f16(value: Value) -> Value:
    """Round an f32 to f16 precision, which compilers do only when they store.

    Adding and subtracting 0.5 rounds a subnormal, since the last bit of an f32 near 0.5 is the smallest f16.
    """
    size = abs(value)
    normal = (_round_off(size.bitcast("s32"), 13) << 13).bitcast("f32")
    size = where(size < 2.0**-14, size + 0.5 - 0.5, where(size < 65520, normal, size * math.inf))
    return (size.bitcast("s32") | (value.bitcast("s32") & 1 << 31)).bitcast("f32")


def _to_odd_f32(value: Value) -> Value:
    """Convert to f32 with round-to-odd, so that a second rounding to a narrower type is as exact as a single one."""
    nearest = value.to("f32")
    if value.kind == "f32":
        return nearest
    back = nearest.to("f64") if value.is_float else saturate(nearest, DataType(value.kind))
    overshoots = where(value < 0, (back < value).to("s32"), (back > value).to("s32"))
    is_inexact = (back < value) | (back > value)
    return ((nearest.bitcast("s32") - overshoots) | is_inexact.to("s32")).bitcast("f32")


def _decode_minifloat(stored: Value, dtype: DataType) -> Value:
    mantissa, bias, largest, overflow, nan = _MINIFLOATS[dtype]
    sign = 1 << dtype.bits - 1
    code = stored & (sign - 1)
    normal = ((code << 23 - mantissa) + (127 - bias << 23)).bitcast("f32")
    size = where(code < 1 << mantissa, code.to("f32") * 2.0 ** (1 - bias - mantissa), normal)
    if nan > largest:
        size = where(
            code <= largest, size, where(code.equals(overflow), math.inf, math.nan) if overflow < nan else math.nan
        )
    return (size.bitcast("s32") | ((stored & sign) << 32 - dtype.bits)).bitcast("f32")


def _encode_minifloat(value: Value, dtype: DataType) -> Value:
    mantissa, bias, largest, overflow, nan = _MINIFLOATS[dtype]
    size, smallest_normal = abs(value), 2.0 ** (1 - bias)
    is_small = size < smallest_normal
    subnormal = (where(is_small, size, 0) * (2**mantissa / smallest_normal)).function("round").to("s32")
    code = where(is_small, subnormal, _round_off(size.bitcast("s32"), 23 - mantissa) - (127 - bias << mantissa))
    sign = (value.bitcast("s32") >> 31) << dtype.bits - 1
    return where(value.is_nan(), nan, where(code > largest, overflow, code) | sign)
