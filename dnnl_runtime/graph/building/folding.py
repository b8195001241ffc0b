"""Constant folding: evaluates graph ops with NumPy, for constants and for the numbers that determine shapes.

An integer array has the dtype `object` while it holds symbols.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.folding_lines import ALONG_AN_AXIS
from dnnl_runtime.graph.building.ratios import ON_RATIOS, Inexact, clamped, whole
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import fixed, is_symbolic
from dnnl_runtime.layout import DataType, MemoryDesc

Array: TypeAlias = NDArray[Any]

DIVISION_BY_ZERO = "an integer is divided by zero"


def _divisor(number: int) -> int:
    check(number, DIVISION_BY_ZERO)
    return number


def _power(base: Any, exponent: Any) -> Any:
    """Compute a power. NumPy turns a scalar exponent of 0.5 into a square root, which would give NaN for -inf."""
    return np.power(np.where((base == -np.inf) & (exponent == 0.5), -base, base), exponent)


def _truncated_quotient(a: int, b: int) -> int:
    return abs(a) // abs(_divisor(b)) * (-1 if (a < 0) != (b < 0) else 1)


def _slice(attrs: Mapping[str, Any], shape: Dims, src: Array) -> Array:
    runs = zip(fixed(attrs["starts"]), attrs["steps"], shape, strict=True)
    return src[np.ix_(*(start + step * np.arange(count) for start, step, count in runs))]


def _gather(attrs: Mapping[str, Any], shape: Dims, src: Array, indices: Array) -> Any:
    """Gather. An index outside the axis wraps around here, and is reported by the call's run-time check."""
    return np.take(src, _without_symbols(indices) % src.shape[attrs["axis"]], attrs["axis"])


def _index(attrs: Mapping[str, Any], shape: Dims, src: Array) -> Array:
    return np.broadcast_to(np.indices(shape, sparse=True)[attrs["axis"]], shape)


def _reduction(function: np.ufunc) -> Callable[..., Any]:
    return lambda attrs, shape, src: np.reshape(function.reduce(_exact(src), attrs["axes"], keepdims=True), shape)


_ON_WHOLE_ARRAYS: dict[str, Any] = {
    "Clamp": lambda attrs, shape, src: np.clip(_exact(src), attrs["min"], attrs["max"]),
    "Concat": lambda attrs, shape, *srcs: np.concatenate(srcs, attrs["axis"]),
    "Expand": lambda attrs, shape, src: np.broadcast_to(src, shape),
    "Gather": _gather,
    "GenIndex": _index,
    "Select": lambda attrs, shape, *srcs: np.where(*srcs),
    "Slice": _slice,
    "StaticReshape": lambda attrs, shape, src: src.reshape(shape),
    "StaticTranspose": lambda attrs, shape, src: src.transpose(attrs["order"]),
    "TypeCast": lambda attrs, shape, src: _exact(src),
    "ReduceMax": _reduction(np.maximum),
    "ReduceMin": _reduction(np.minimum),
    "ReduceProd": _reduction(np.multiply),
    "ReduceSum": _reduction(np.add),
    **ALONG_AN_AXIS,
}
_ON_ANY_NUMBERS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **_ON_ANY_NUMBERS,
    "Maximum": max,
    "Minimum": min,
    "Mod": lambda a, b: a % _divisor(b),
    "FMod": lambda a, b: a - _truncated_quotient(a, b) * b,
    "TruncDivide": _truncated_quotient,
    "BitwiseAnd": lambda a, b: int(a) & int(b),
    "BitwiseOr": lambda a, b: int(a) | int(b),
    "BitwiseXor": lambda a, b: int(a) ^ int(b),
    "ShiftLeft": lambda a, b: int(a) << int(b) if 0 <= b < 64 else 0,
    "ShiftRight": lambda a, b: int(a) >> (int(b) if 0 <= b < 64 else 64),
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    **_ON_ANY_NUMBERS,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mod": np.mod,
    "FMod": np.fmod,
    "Divide": np.divide,
    "Power": _power,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Round": np.rint,
    "Trunc": np.trunc,
    "ReLU": lambda src: np.maximum(src, 0),
}


def can_fold(kind: str, operand: DataType) -> bool:
    return kind in _ON_WHOLE_ARRAYS or kind in (_ON_FLOATS if operand.is_float else _ON_INTEGERS)


def fold(
    kind: str, attrs: Mapping[str, Any], operands: Sequence[Array], shape: Dims, dtype: DataType, position: int
) -> Array:
    """Return the op's output at `position` as the kernels would compute it, but raise on integer division by zero."""
    if 0 in shape:  # Skip the work for an empty result, whose other extents may be huge.
        return stored(np.empty(MemoryDesc(shape, "f64").dims, dtype.numpy), dtype)
    with np.errstate(all="ignore"):
        if kind in _ON_WHOLE_ARRAYS:
            numbers = _ON_WHOLE_ARRAYS[kind](attrs, shape, *operands)
            numbers = numbers[position] if isinstance(numbers, list) else numbers
        else:
            exact = list(map(_exact, operands))
            is_whole = exact[0].dtype == object
            numbers = (np.frompyfunc(_ON_INTEGERS[kind], len(exact), 1) if is_whole else _ON_FLOATS[kind])(*exact)
        return stored(_low_bits(numbers, dtype) if attrs.get("wrap") or kind == "ShiftLeft" else numbers, dtype)


def fold_ratios(kind: str, attrs: Mapping[str, Any], operands: Sequence[Array], shape: Dims) -> Array:
    """Like `fold`, for arrays of `Ratio`."""
    if kind in ON_RATIOS:
        return np.asarray(np.frompyfunc(ON_RATIOS[kind], len(operands), 1)(*operands), object)
    if kind == "Clamp":
        return np.asarray(np.frompyfunc(clamped, 3, 1)(*operands, attrs["min"], attrs["max"]), object)
    if kind not in ("Concat", "Expand", "Gather", "Slice", "StaticReshape", "StaticTranspose"):
        raise Inexact
    operands = [operands[0], np.asarray(np.frompyfunc(whole, 1, 1)(operands[1]))] if kind == "Gather" else operands
    return np.asarray(_ON_WHOLE_ARRAYS[kind](attrs, shape, *operands), object)


def _low_bits(numbers: Any, dtype: DataType) -> Any:
    """Wrap numbers into an integer type. A symbol stays symbolic, with a guard that it fits the type."""
    low, high = dtype.bounds

    def wrapped(number: Any) -> Any:
        if isinstance(number, float):
            number = round(number) if math.isfinite(number) else 0
        return number if low <= number <= high else (int(number) - low) % 2**dtype.bits + low

    return np.frompyfunc(wrapped, 1, 1)(numbers)


def stored(numbers: Any, dtype: DataType) -> Array:
    """Convert numbers to a read-only array of `dtype`. Conversion to integers rounds and saturates, as in kernels."""
    is_whole_list = dtype == "u64" and isinstance(numbers, list | tuple)  # NumPy would make floats of [1, 2**63].
    array = np.array(numbers, object if is_symbolic(numbers) or is_whole_list else None, order="C")
    if array.dtype != dtype.numpy:
        array = _as_floats(array, dtype) if dtype.is_float else _as_integers(array, dtype)
    array.flags.writeable = False
    return array


def holds_symbols(array: Array) -> bool:
    return bool(array.dtype == object)


def limits(dtype: DataType) -> tuple[Any, Any]:
    """The least and the greatest value, infinities included."""
    return (-math.inf, math.inf) if dtype.is_float else dtype.bounds


def _exact(array: Array) -> Array:
    if holds_symbols(array):
        return array
    if DataType.of(array.dtype).is_float:
        return array.astype(np.float64)
    return (array if array.dtype == np.uint64 else array.astype(np.int64)).astype(object)


def _without_symbols(array: Array) -> Array:
    return np.array(fixed(array.flat), np.int64).reshape(array.shape) if holds_symbols(array) else array


def _as_floats(array: Array, dtype: DataType) -> Array:
    with np.errstate(over="ignore"):
        if array.dtype.kind == "f":
            return array.astype(dtype.numpy)
        numbers = fixed(array.flat)
        wide: Any = np.float64
        if dtype == "f32" and all(isinstance(number, int | np.integer) for number in numbers):
            # Converting through f64 would round a large integer twice.
            ranges = ((each.numpy, *each.bounds) for each in (DataType.s64, DataType.u64))
            wide = next((each for each, low, high in ranges if all(low <= n <= high for n in numbers)), wide)
        return np.array(numbers, wide).reshape(array.shape).astype(dtype.numpy)


def _as_integers(array: Array, dtype: DataType) -> Array:
    low, high = limits(dtype)

    def converted(number: Any) -> Any:
        if dtype == "boolean":
            return bool(number)
        if is_symbolic(number):
            return number if dtype == "s64" else min(max(number, low), high)
        return 0 if number != number else round(min(max(number, low), high))

    numbers = list(map(converted, array.ravel().tolist()))
    return np.array(numbers, object if is_symbolic(*numbers) else dtype.numpy).reshape(array.shape)
