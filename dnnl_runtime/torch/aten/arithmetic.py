"""Ops that combine the elements of several tensors."""

from __future__ import annotations

import math
from functools import partial

from dnnl_runtime.graph.building.algebra import clamp, diagonals, where
from dnnl_runtime.graph.building.traced import Operand, Traced, op
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.numbers import cast, combine, on_rounded, promoted, require_fit, rounded
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

_SHORTEST_VECTOR_LOOP = 32  # In elements. For shorter 16-bit tensors, PyTorch's kernels use their scalar loop.
_COMPARISONS = {"eq": "Equal", "ne": "NotEqual", "lt": "Less", "le": "LessEqual", "gt": "Greater", "ge": "GreaterEqual"}
_BITS = "it works on the bits of integers"


def _add_multiple(kind: str, call: AtenCall, x: Operand, y: Operand, alpha: float) -> Traced:
    """Compute x + alpha * y or x - alpha * y, with PyTorch's rounding.

    PyTorch rounds `alpha` to the result's type. Its scalar loop also rounds the product, and its vector loop does not.
    """
    if same(alpha, 1) or not call.dtype.is_float:
        return combine(kind, x, y if same(alpha, 1) else combine("Multiply", y, alpha, call.dtype), call.dtype)
    x, y, factor = (cast(each, call.dtype) for each in (x, y, alpha))
    product = y.apply("Multiply", factor, dtype=DataType.f32)
    is_short = not is_symbolic(*call.dims) and math.prod(call.dims) < _SHORTEST_VECTOR_LOOP
    return x.apply(kind, product.to(call.dtype) if is_short else product, dtype=call.dtype)


@converts("div", "true_divide")
def _divide(call: AtenCall, x: Operand, y: Operand, rounding: str | None = None) -> Traced:
    if call.dtype.is_float:
        is_plain = not rounding or (rounding == "trunc" and call.dtype == "f32")
        require(is_plain, f"it rounds a quotient of {call.dtype} numbers to an integer")
        quotient = combine("Divide", x, y, call.dtype)
        return op("Trunc", quotient) if rounding else quotient
    quotient = _divide_whole("TruncDivide", call, x, y)
    if rounding == "trunc":
        return quotient
    return quotient - (combine("FMod", x, y, call.dtype) < 0).to(call.dtype)


def _divide_whole(kind: str, call: AtenCall, x: Operand, y: Operand) -> Traced:
    if call.dtype.is_float:
        return on_rounded(kind, call.dtype, x, y)
    y = cast(y, call.dtype)
    call.checks.within(y, 1, call.dtype.bounds[1], "a divisor is below 1")  # 0 is an error, and -1 may overflow.
    return combine(kind, x, y, call.dtype)


@converts("pow")
def _power(call: AtenCall, x: Operand, exponent: Operand) -> Traced:
    require(call.dtype.is_float, "it raises integers to a power")
    if not isinstance(exponent, int | float):
        return combine("Power", x, exponent, call.dtype)
    require(abs(exponent) < 1 << 24 or exponent % 2 != 1 or call.dtype != "f32", "its odd exponent is even in f32")
    x, exponent = cast(x, call.dtype), rounded(exponent, call.dtype)
    if abs(exponent) == 0.5:  # PyTorch uses sqrt here, which differs from C's pow at -inf.
        return op("Sqrt", x) if exponent > 0 else op("Reciprocal", op("Sqrt", x))
    return op("Square", x) if exponent == 2 else op("Pow", x, beta=exponent)


@converts("clamp", "hardtanh")
def _clamp(call: AtenCall, x: Traced, low: Operand | None, high: Operand | None) -> Traced:
    limits = (None if each is None else cast(each, call.dtype) for each in (low, high))
    return clamp(cast(x, call.dtype), *limits)


@converts("lerp")
def _between(call: AtenCall, start: Traced, end: Traced, weight: Operand) -> Traced:
    """Interpolate from the nearer end, so that weights of 0 and 1 give the ends exactly."""
    require(call.dtype.is_float, f"its result is {call.dtype}")
    start, end, weight = (cast(each, DataType.f32) for each in (start, end, weight))
    is_early = weight.apply("Abs") < 0.5
    nearer = start if is_early.is_always(True) else end if is_early.is_always(False) else where(is_early, start, end)
    return (nearer + (end - start) * where(is_early, weight, weight - 1)).to(call.dtype).expand(call.dims)


@converts("where.self")
def _where(call: AtenCall, condition: Traced, x: Operand, y: Operand) -> Traced:
    return where(cast(condition, DataType.boolean), cast(x, call.dtype), cast(y, call.dtype))


@converts("masked_fill")
def _masked_fill(call: AtenCall, x: Traced, mask: Traced, value: Operand) -> Traced:
    if isinstance(value, Traced):  # PyTorch reads it as a number, and refuses one that does not fit.
        require_fit(call.checks, value, call.dtype)
    return _where(call, mask, value, x)


@converts("bitwise_not", "logical_not")
def _not(call: AtenCall, x: Traced) -> Traced:
    require(call.dtype == "boolean", _BITS)
    return ~x


def _plain(kind: str, call: AtenCall, x: Operand, y: Operand) -> Traced:
    return combine(kind, x, y, call.dtype)


def _compare(kind: str, call: AtenCall, x: Operand, y: Operand) -> Traced:
    return op(kind, *promoted(x, y))


def _logical(kind: str, call: AtenCall, x: Operand, y: Operand) -> Traced:
    require(call.dtype == "boolean", _BITS)
    if not all(getattr(each, "shape", ()) for each in (x, y)):  # Promotion may round a scalar to 0.
        x, y = promoted(x, y)
    return combine(kind, x, y, call.dtype)


converts("add")(partial(_add_multiple, "Add"))
converts("sub")(partial(_add_multiple, "Subtract"))
converts("prims.fma")(lambda call, x, y, z: combine("Add", combine("Multiply", x, y, call.dtype), z, call.dtype))
converts("_to_copy", "prims.convert_element_type")(lambda call, x, *_: cast(x, call.dtype))
converts("tril")(lambda call, x, diagonal: where(diagonals(x) <= diagonal, x, 0))
converts("triu")(lambda call, x, diagonal: where(diagonals(x) >= diagonal, x, 0))
for name, kind in {"mul": "Multiply", "maximum": "Maximum", "minimum": "Minimum"}.items():
    converts(name)(partial(_plain, kind))
for name, kind in {"fmod": "FMod", "remainder": "Mod"}.items():
    converts(name)(partial(_divide_whole, kind))
for name, kind in {"and": "Minimum", "or": "Maximum", "xor": "NotEqual"}.items():
    converts(f"logical_{name}", f"bitwise_{name}")(partial(_logical, kind))
for name, kind in _COMPARISONS.items():
    converts(name)(partial(_compare, kind))
