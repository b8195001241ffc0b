"""PyTorch's rules for types and numbers. Its conversions truncate and wrap, where the graph's round and saturate."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from dnnl_runtime.graph.building.algebra import where
from dnnl_runtime.graph.building.checks import Checks
from dnnl_runtime.graph.building.traced import Operand, Traced, constant
from dnnl_runtime.graph.sizes.symbols import hint, is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.table import require
from dnnl_runtime.torch.tensors import DATA_TYPES, TORCH_TYPES

_ON_BOOLEANS = {"Add": "Maximum", "Multiply": "Minimum"}


def promoted(x: Operand, y: Operand) -> tuple[Traced, Traced]:
    """Convert two operands to their common type, by PyTorch's promotion rules."""

    def stand_in(each: Operand) -> torch.Tensor | float:
        if not isinstance(each, Traced):
            return hint(each)
        return torch.empty((0,) * bool(each.shape), dtype=TORCH_TYPES[each.dtype], device="cpu")

    dtype = torch.result_type(stand_in(x), stand_in(y))
    require(dtype in DATA_TYPES, f"it works in {dtype}")
    return cast(x, DATA_TYPES[dtype]), cast(y, DATA_TYPES[dtype])


def cast(x: Operand, dtype: DataType) -> Traced:
    if not isinstance(x, Traced):
        return _number(x, dtype)
    if dtype.is_float or dtype == "boolean":
        return x.to(dtype)
    return _truncated(x.widened(), dtype) if x.dtype.is_float else x.wrapped(dtype)


def rounded(value: float, dtype: DataType) -> float:
    """Round a number to a float type. Like PyTorch, this reaches 16 bits by way of f32."""
    with np.errstate(over="ignore"):
        return float(np.float32(value).astype(dtype.numpy))


def combine(kind: str, x: Operand, y: Operand, dtype: DataType) -> Traced:
    """Apply a binary op to operands that are first converted to `dtype`.

    There is one exception, as in PyTorch's CPU kernels. If 16-bit floats are multiplied or divided by a second operand
    that is a single value, that value keeps the precision and the range of f32.
    """
    is_single = not isinstance(y, Traced) or same(y.size, 1)
    if dtype.is_float and kind in ("Multiply", "Divide") and is_single:
        return cast(x, dtype).apply(kind, as_float(y), dtype=dtype)
    return cast(x, dtype).apply(_ON_BOOLEANS.get(kind, kind) if dtype == "boolean" else kind, cast(y, dtype))


def on_rounded(kind: str, dtype: DataType, x: Operand, *others: Operand) -> Traced:
    """Apply a float op that must see its 16-bit operands rounded, which fusion would otherwise skip.

    Giving the op an f32 result forces the rounding. For example, 2.998 is 3 in bf16, so its floor is 3 and not 2.
    """
    return cast(x, dtype).apply(kind, *(cast(each, dtype) for each in others), dtype=DataType.f32).to(dtype)


def as_float(x: Operand) -> Traced:
    """Convert an operand for arithmetic in f32. Float tensors are left unchanged, since kernels widen them."""
    return x if isinstance(x, Traced) and x.dtype.is_float else cast(x, DataType.f32)


def require_fit(checks: Checks, x: Traced, dtype: DataType) -> None:
    """Add a run-time check that the values fit in `dtype`. Infinities and NaN fit in every float type."""
    if dtype in (x.dtype, "boolean"):
        return
    low, high = (-_largest(dtype), _largest(dtype)) if dtype.is_float else dtype.bounds
    complaint, wide = f"a value does not fit in {dtype}", x.widened()
    if not x.dtype.is_float:
        checks.within(x, low, high, complaint)
    elif not dtype.is_float:
        checks.require((wide >= low) & (wide.apply("Ceil") <= min(high, 1 << 30)), complaint)
    elif _largest(x.dtype) > high:
        size = wide.apply("Abs")
        checks.require(where(size < math.inf, size, 0) <= high, complaint)


def _largest(dtype: DataType) -> int:
    return int(torch.finfo(TORCH_TYPES[dtype]).max)


def _truncated(x: Traced, dtype: DataType) -> Traced:
    """Convert floats to integers as PyTorch does, which reaches u8 by way of s64, and s8 by way of s32."""
    wide = {DataType.u8: DataType.s64, DataType.s8: DataType.s32}.get(dtype, dtype)
    whole, (low, high) = x.apply("Trunc"), wide.bounds
    result = whole.apply("TypeCast", dtype=dtype, wrap=wide != dtype)
    # The result for out-of-range values depends on the processor, so ask PyTorch. T5 converts log(0) on every call.
    with unset_fake_temporarily():
        unfit = torch.tensor([-math.inf, math.inf, math.nan], dtype=torch.float32, device="cpu")
        outliers = unfit.to(TORCH_TYPES[dtype]).tolist()
    if wide != dtype and not any(outliers):  # Wrapping gives 0 for all of them too.
        return result
    below, above, undefined = map(result.like, outliers)
    is_not_high = whole < float(high + 1)
    return where(whole >= low, where(is_not_high, result, above), where(is_not_high, below, undefined))


def _number(value: Any, dtype: DataType) -> Traced:
    require(not isinstance(value, complex), "a number is complex")
    if is_symbolic(value):
        if dtype != "f16" or abs(value) <= _largest(dtype):
            return cast(constant(value, DataType.s64), dtype)
        value = operator.index(value)  # Some ops refuse such a value, so specialize on it.
    if dtype.is_float or dtype == "boolean":
        return constant(rounded(value, dtype) if dtype.bits == 16 else value, dtype)
    low, high = dtype.bounds
    require(isinstance(value, int) or low <= value <= high, f"{value} does not fit in {dtype}")
    return constant((int(value) - low) % (high - low + 1) + low, dtype)
