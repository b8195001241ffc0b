"""Ops that combine the elements of several tensors."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from dnnl_runtime.graph import LogicalTensor
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.builder import Builder, Operand, Tensor
from dnnl_runtime.torch.aten.numbers import cast, combine, demand_fit, demand_within, promoted_type, rounded, unfused
from dnnl_runtime.torch.aten.table import converts, require

_SHORTEST_VECTOR_LOOP = 32  # Of PyTorch's kernels for 16-bit floats, in elements.


@converts("add")
def _add(b: Builder, x: Operand, y: Operand, alpha: float) -> Tensor:
    return _add_multiple("Add", b, x, y, alpha)


@converts("sub")
def _subtract(b: Builder, x: Operand, y: Operand, alpha: float) -> Tensor:
    return _add_multiple("Subtract", b, x, y, alpha)


def _add_multiple(kind: str, b: Builder, x: Operand, y: Operand, alpha: float) -> Tensor:
    """PyTorch rounds `alpha` to the type of the result, but its vector loop does not round the product with `y`."""
    if same(alpha, 1):
        return combine(b, kind, x, y, b.dtype)
    if not b.dtype.is_float:
        return combine(b, kind, x, combine(b, "Multiply", y, alpha, b.dtype), b.dtype)
    x, y, factor = (cast(b, each, b.dtype) for each in (x, y, alpha))
    product = b.op("Multiply", y, factor, dtype=DataType.f32)
    is_short = not is_symbolic(*b.dims) and math.prod(b.dims) < _SHORTEST_VECTOR_LOOP
    return b.op(kind, x, cast(b, product, b.dtype) if is_short else product, dtype=b.dtype)


@converts("rsub")
def _subtract_from(b: Builder, x: Operand, y: Operand, alpha: float) -> Tensor:
    return _subtract(b, y, x, alpha)


@converts("neg")
def negate(b: Builder, x: Tensor) -> Tensor:
    """Subtracting a float from 0 would lose the sign of -0."""
    return combine(b, "Multiply", x, -1, b.dtype) if b.dtype.is_float else combine(b, "Subtract", 0, x, b.dtype)


@converts("div", "true_divide")
def _divide(b: Builder, x: Operand, y: Operand, rounding: str | None = None) -> Tensor:
    if b.dtype.is_float:
        is_plain = not rounding or (rounding == "trunc" and b.dtype == DataType.f32)
        require(is_plain, f"it rounds a quotient of {b.dtype} numbers to an integer")
        quotient = combine(b, "Divide", x, y, b.dtype)
        return b.op("Trunc", quotient) if rounding else quotient
    quotient = _divide_whole("TruncDivide", b, x, y)
    if rounding == "trunc":
        return quotient
    is_too_high = b.op("Less", combine(b, "FMod", x, y, b.dtype), b.constant(0, b.dtype))
    return b.op("Subtract", quotient, cast(b, is_too_high, b.dtype))


def _divide_whole(kind: str, b: Builder, x: Operand, y: Operand) -> Tensor:
    if b.dtype.is_float:
        return unfused(kind, b, x, y)
    y = cast(b, y, b.dtype)
    demand_within(b, y, 1, b.dtype.bounds[1])  # A divisor of 0 is an error, and one of -1 may overflow.
    return combine(b, kind, x, y, b.dtype)


@converts("pow")
def _power(b: Builder, x: Operand, exponent: Operand) -> Tensor:
    require(b.dtype.is_float, "it raises integers to a power")
    if not isinstance(exponent, int | float):
        return combine(b, "Power", x, exponent, b.dtype)
    require(abs(exponent) < 1 << 24 or exponent % 2 != 1 or b.dtype != DataType.f32, "its odd exponent is even in f32")
    x, exponent = cast(b, x, b.dtype), rounded(exponent, b.dtype)
    if abs(exponent) == 0.5:  # PyTorch takes the root, which differs from C's pow at -inf.
        return b.op("Sqrt", x) if exponent > 0 else b.op("Reciprocal", b.op("Sqrt", x))
    return b.op("Square", x) if exponent == 2 else b.op("Pow", x, beta=exponent)


@converts("clamp", "clamp_min", "hardtanh")
def _clamp(b: Builder, x: Tensor, low: Operand | None, high: Operand | None = None) -> Tensor:
    if b.dtype.is_float and isinstance(low, int | float) and isinstance(high, int | float) and low <= high:
        return b.op("Clamp", cast(b, x, b.dtype), min=rounded(low, b.dtype), max=rounded(high, b.dtype))
    x = x if low is None else combine(b, "Maximum", x, low, b.dtype)
    return x if high is None else combine(b, "Minimum", x, high, b.dtype)


@converts("clamp_max")
def _clamp_above(b: Builder, x: Tensor, high: Operand) -> Tensor:
    return _clamp(b, x, None, high)


@converts("where.self")
def _where(b: Builder, condition: Tensor, x: Operand, y: Operand) -> Tensor:
    return b.op("Select", cast(b, condition, DataType.boolean), cast(b, x, b.dtype), cast(b, y, b.dtype))


@converts("masked_fill")
def _masked_fill(b: Builder, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if isinstance(value, LogicalTensor):  # PyTorch reads it as a number, and refuses one that does not fit.
        demand_fit(b, value, b.dtype)
    return _where(b, mask, value, x)


@converts("logical_not")
def _logical_not(b: Builder, x: Tensor) -> Tensor:
    return _compare("Equal", b, x, False)


@converts("bitwise_not")
def _bitwise_not(b: Builder, x: Tensor) -> Tensor:
    require(b.dtype == DataType.boolean, "it works on the bits of integers")
    return _logical_not(b, x)


@converts("isnan")
def _is_nan(b: Builder, x: Tensor) -> Tensor:
    return b.op("NotEqual", x, x)


@converts("_to_copy", "prims.convert_element_type")
def _convert(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return cast(b, x, b.dtype)


def _plain(kind: str, b: Builder, x: Operand, y: Operand) -> Tensor:
    return combine(b, kind, x, y, b.dtype)


def _compare(kind: str, b: Builder, x: Operand, y: Operand) -> Tensor:
    dtype = promoted_type(x, y)
    return b.op(kind, cast(b, x, dtype), cast(b, y, dtype))


def _logical(kind: str, b: Builder, x: Operand, y: Operand) -> Tensor:
    require(b.dtype == DataType.boolean, "it works on the bits of integers")
    if not all(getattr(each, "shape", ()) for each in (x, y)):  # Promotion may round a scalar to 0.
        x, y = (cast(b, each, promoted_type(x, y)) for each in (x, y))
    return combine(b, kind, x, y, b.dtype)


for name, kind in {"mul": "Multiply", "maximum": "Maximum", "minimum": "Minimum"}.items():
    converts(name)(partial(_plain, kind))
for name, kind in {"fmod": "FMod", "remainder": "Mod"}.items():
    converts(name)(partial(_divide_whole, kind))
for name, kind in {"and": "Minimum", "or": "Maximum", "xor": "NotEqual"}.items():
    converts(f"logical_{name}", f"bitwise_{name}")(partial(_logical, kind))
for name, kind in {
    "eq": "Equal",
    "ne": "NotEqual",
    "lt": "Less",
    "le": "LessEqual",
    "gt": "Greater",
    "ge": "GreaterEqual",
}.items():
    converts(name)(partial(_compare, kind))
converts("floor_divide")(partial(_divide, rounding="floor"))
