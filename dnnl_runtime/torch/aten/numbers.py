"""PyTorch's rules for types and integers, on ops that have others.

Our conversions round and saturate by default, where PyTorch's truncate and wrap. The bounds of an integer tensor often
prove that an index or a divisor is valid. Where they do not, a condition sends a call with a bad one back to PyTorch.
"""

from __future__ import annotations

import math
import operator

import numpy as np
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from dnnl_runtime.graph import LogicalTensor
from dnnl_runtime.graph.sizes.symbols import hint, is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.builder import Builder, Operand, Tensor, type_of
from dnnl_runtime.torch.aten.table import require
from dnnl_runtime.torch.tensors import DATA_TYPES, TORCH_TYPES

_EXACT = {"Add": operator.add, "Subtract": operator.sub, "Multiply": operator.mul}
_LONGEST_COUNT = 1 << 20


def promoted_type(x: Operand, y: Operand) -> DataType:
    def stand_in(each: Operand) -> torch.Tensor | float:
        if not isinstance(each, LogicalTensor):
            return hint(each)
        return torch.empty((0,) * bool(each.shape), dtype=TORCH_TYPES[type_of(each)], device="cpu")

    dtype = torch.result_type(stand_in(x), stand_in(y))
    require(dtype in DATA_TYPES, f"it works in {dtype}")
    return DATA_TYPES[dtype]


def cast(b: Builder, x: Operand, dtype: DataType) -> Tensor:
    if not isinstance(x, LogicalTensor):
        return _number(b, x, dtype)
    if x.dtype == dtype:
        return x
    if dtype == DataType.boolean:
        return b.op("NotEqual", x, b.constant(0, type_of(x)))
    if dtype.is_float:
        return b.op("TypeCast", x, dtype=dtype)
    if type_of(x).is_float:
        return _truncate(b, cast(b, x, DataType.f32), dtype)
    if _is_within(b, x, *dtype.bounds):
        return b.bounded(b.op("TypeCast", x, dtype=dtype), b.bounds(x))
    return b.op("TypeCast", x, dtype=dtype, wrap=True)


def rounded(value: float, dtype: DataType) -> float:
    """A number as a tensor of a float type would hold it."""
    with np.errstate(over="ignore"):
        return float(np.float32(value).astype(dtype.numpy))


def largest(dtype: DataType) -> int:
    return int(torch.finfo(TORCH_TYPES[dtype]).max)


def combine(b: Builder, kind: str, x: Operand, y: Operand, dtype: DataType) -> Tensor:
    """A binary op on operands that are first brought to `dtype`.

    There is one exception, as in PyTorch's CPU kernels. If 16-bit floats are multiplied or divided by a single value,
    that value keeps the precision and the range of f32. It must be the second operand.
    """
    if dtype.is_float:
        is_single = not isinstance(y, LogicalTensor) or same(math.prod(y.shape), 1)
        is_factor = kind in ("Multiply", "Divide") and is_single and getattr(y, "dtype", None) != dtype
        return b.op(kind, cast(b, x, dtype), widened(b, y) if is_factor else cast(b, y, dtype), dtype=dtype)
    x, y = cast(b, x, dtype), cast(b, y, dtype)
    if dtype == DataType.boolean:
        return b.op({"Add": "Maximum", "Multiply": "Minimum"}.get(kind, kind), x, y)
    if kind not in _EXACT:
        return b.op(kind, x, y)
    corners = [_EXACT[kind](p, q) for p in b.bounds(x) for q in b.bounds(y)]
    least, greatest = min(corners), max(corners)
    if dtype.bounds[0] <= least and greatest <= dtype.bounds[1]:
        return b.bounded(b.op(kind, x, y), (least, greatest))
    return b.op(kind, x, y, wrap=True)


def unfused(kind: str, b: Builder, *operands: Operand) -> Tensor:
    """A float op that must see its 16-bit operands rounded, as it would not in a fused chain.

    For example, 2.998 is 3 in bf16, and so its floor is 3 and not 2. An op whose result is f32 does not fuse with the
    16-bit ops before it.
    """
    return cast(b, b.op(kind, *(cast(b, each, b.dtype) for each in operands), dtype=DataType.f32), b.dtype)


def widened(b: Builder, x: Operand) -> Tensor:
    """An operand for arithmetic in f32, which reads 16-bit floats as they are."""
    return x if isinstance(x, LogicalTensor) and type_of(x).is_float else cast(b, x, DataType.f32)


def demand_within(b: Builder, x: Tensor, low: int, high: int) -> None:
    """A condition on an integer tensor, as far as its bounds do not prove it."""
    least, greatest = b.bounds(x)
    require(low <= greatest and least <= high, f"an integer is outside {low} to {high}")
    if least < low:
        b.conditions.append(b.op("GreaterEqual", x, cast(b, low, type_of(x))))
    if greatest > high:
        b.conditions.append(b.op("LessEqual", x, cast(b, high, type_of(x))))


def demand_fit(b: Builder, x: Tensor, dtype: DataType) -> None:
    """A condition that the values lie in the range of a type. Infinities and NaN lie in that of every float."""
    if dtype in (x.dtype, DataType.boolean):
        return
    low, high = (-largest(dtype), largest(dtype)) if dtype.is_float else dtype.bounds
    if not type_of(x).is_float:
        demand_within(b, x, low, high)
    elif not dtype.is_float:
        x = cast(b, x, DataType.f32)
        b.conditions.append(b.op("GreaterEqual", x, b.constant(low, DataType.f32)))
        b.conditions.append(b.op("LessEqual", b.op("Ceil", x), b.constant(min(high, 1 << 30), DataType.f32)))
    elif largest(type_of(x)) > high:
        size, infinity = b.op("Abs", cast(b, x, DataType.f32)), b.constant(math.inf, DataType.f32)
        finite = b.op("Select", b.op("Less", size, infinity), size, b.constant(0, DataType.f32))
        b.conditions.append(b.op("LessEqual", finite, b.constant(high, DataType.f32)))


def counting(b: Builder, count: int) -> Tensor:
    """0, 1, 2 and so on, in s64."""
    require(count < 1 << 31, f"it counts to {count}")
    indices = b.op("GenIndex", b.expand(b.constant(0, DataType.s32), (count,)), axis=0)
    return cast(b, b.bounded(indices, (0, count - 1)), DataType.s64)


def _truncate(b: Builder, x: Tensor, dtype: DataType) -> Tensor:
    """PyTorch reaches u8 by way of s64, and s8 by way of s32."""
    wide = {DataType.u8: DataType.s64, DataType.s8: DataType.s32}.get(dtype, dtype)
    whole, (low, high) = b.op("Trunc", x), wide.bounds
    result = b.op("TypeCast", whole, dtype=dtype, wrap=wide != dtype)
    # What does not fit in that type gives a value that depends on the processor. T5 converts log(0) on every call.
    with unset_fake_temporarily():
        unfit = torch.tensor([-math.inf, math.inf, math.nan], dtype=torch.float32, device="cpu")
        outliers = unfit.to(TORCH_TYPES[dtype]).tolist()
    if wide != dtype and not any(outliers):  # Wrapping gives 0 for all of them too.
        return result
    below, above, undefined = (b.constant(each, dtype) for each in outliers)
    is_not_low = b.op("GreaterEqual", whole, b.constant(low, DataType.f32))
    is_not_high = b.op("Less", whole, b.constant(float(high + 1), DataType.f32))
    return b.op(
        "Select", is_not_low, b.op("Select", is_not_high, result, above), b.op("Select", is_not_high, below, undefined)
    )


def _number(b: Builder, value: float, dtype: DataType) -> Tensor:
    require(not isinstance(value, complex), "a number is complex")
    if is_symbolic(value):
        if dtype == DataType.f16 and abs(value) > largest(dtype):  # Some ops refuse it, so they must see its value.
            return b.constant(operator.index(value), dtype)  # type: ignore[arg-type]
        return cast(b, _size(b, value), dtype)  # type: ignore[arg-type]
    if dtype == DataType.boolean:
        return b.constant(bool(value), dtype)
    if dtype.is_float:
        return b.constant(value, dtype)
    low, high = dtype.bounds
    require(isinstance(value, int) or low <= value <= high, f"{value} does not fit in {dtype}")
    return b.constant((int(value) - low) % (high - low + 1) + low, dtype)


def _size(b: Builder, size: int) -> Tensor:
    """A size that is unknown until a call, as data: the end of a count. As a constant it would be compiled in."""
    if abs(size) > _LONGEST_COUNT:
        return b.constant(operator.index(size), DataType.s64)
    if size < 0:
        return combine(b, "Subtract", 0, _size(b, -size), DataType.s64)
    return b.bounded(b.reshape(b.narrow(counting(b, size + 1), 0, size, 1), ()), (size, size))


def _is_within(b: Builder, x: Tensor, low: int, high: int) -> bool:
    least, greatest = b.bounds(x)
    return low <= least and greatest <= high
