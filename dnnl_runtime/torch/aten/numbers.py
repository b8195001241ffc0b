"""PyTorch's rules for types and integers, on ops that have others.

Our conversions round and saturate, where PyTorch's truncate and wrap. Bounds often prove that there is no difference.
Else narrow integers are wrapped by hand, and for what remains a condition sends the call back to PyTorch.
"""

from __future__ import annotations

import math
import operator

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from dnnl_runtime.graph import LogicalTensor
from dnnl_runtime.graph.symbols import hint, is_symbolic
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
    low, high = dtype.bounds
    if not _is_within(b, x, low, high):
        span = b.constant(high - low + 1, DataType.s64)
        x = b.op("Mod", cast(b, x, DataType.s64), span)
        if low:
            x = b.op("Select", b.op("Greater", x, b.constant(high, DataType.s64)), b.op("Subtract", x, span), x)
        b.bounded(x, (low, high))
    return b.bounded(b.op("TypeCast", x, dtype=dtype), b.bounds(x))


def combine(b: Builder, kind: str, x: Operand, y: Operand, dtype: DataType) -> Tensor:
    """A binary op on operands that are first brought to `dtype`."""
    if dtype.is_float:
        # Beside 16-bit floats, a number keeps the precision and the range of f32.
        x, y = (cast(b, each, dtype if isinstance(each, LogicalTensor) else DataType.f32) for each in (x, y))
        return b.op(kind, x, y, dtype=dtype)
    x, y = cast(b, x, dtype), cast(b, y, dtype)
    if dtype == DataType.boolean:
        return b.op({"Add": "Maximum", "Multiply": "Minimum"}.get(kind, kind), x, y)
    if kind not in _EXACT:
        return b.op(kind, x, y)
    corners = [_EXACT[kind](p, q) for p in b.bounds(x) for q in b.bounds(y)]
    least, greatest = min(corners), max(corners)
    if dtype.bounds[0] <= least and greatest <= dtype.bounds[1]:
        return b.bounded(b.op(kind, x, y), (least, greatest))
    wide = b.op(kind, x, y, dtype=DataType.s64)
    if dtype == DataType.s64:  # A result at either limit may have saturated.
        demand_within(b, wide, dtype.bounds[0] + 1, dtype.bounds[1] - 1)
    return cast(b, wide, dtype)


def demand_within(b: Builder, x: Tensor, low: int, high: int) -> None:
    """A condition on an integer tensor, as far as its bounds do not prove it."""
    least, greatest = b.bounds(x)
    require(low <= greatest and least <= high, f"an integer is outside {low} to {high}")
    if least < low:
        b.conditions.append(b.op("GreaterEqual", x, cast(b, low, type_of(x))))
    if greatest > high:
        b.conditions.append(b.op("LessEqual", x, cast(b, high, type_of(x))))


def counting(b: Builder, count: int) -> Tensor:
    """0, 1, 2 and so on, in s64."""
    require(count < 1 << 31, f"it counts to {count}")
    indices = b.op("GenIndex", b.expand(b.constant(0, DataType.s32), (count,)), axis=0)
    return cast(b, b.bounded(indices, (0, count - 1)), DataType.s64)


def _truncate(b: Builder, x: Tensor, dtype: DataType) -> Tensor:
    whole, (low, high) = b.op("Trunc", x), dtype.bounds
    is_not_low = b.op("GreaterEqual", whole, b.constant(low, DataType.f32))
    is_not_high = b.op("Less", whole, b.constant(float(high + 1), DataType.f32))
    result = b.op("TypeCast", whole, dtype=dtype)
    if dtype.bits < 32:
        b.conditions += [is_not_low, is_not_high]
        return result
    # What does not fit gives a value that depends on the processor. T5 converts log(0) on every call.
    with unset_fake_temporarily():
        outliers = torch.tensor([-math.inf, math.inf, math.nan], dtype=torch.float32, device="cpu")
        below, above, undefined = (b.constant(each, dtype) for each in outliers.to(TORCH_TYPES[dtype]).tolist())
    return b.op(
        "Select", is_not_low, b.op("Select", is_not_high, result, above), b.op("Select", is_not_high, below, undefined)
    )


def _number(b: Builder, value: float, dtype: DataType) -> Tensor:
    require(not isinstance(value, complex), "a number is complex")
    if is_symbolic(value):
        return cast(b, _size(b, value), dtype)  # type: ignore[arg-type]
    if dtype == DataType.boolean:
        return b.constant(bool(value), dtype)
    require(dtype.is_float or dtype.bounds[0] <= value <= dtype.bounds[1], f"{value} does not fit in {dtype}")
    return b.constant(value if dtype.is_float else int(value), dtype)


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
