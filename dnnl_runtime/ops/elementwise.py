"""Eltwise, binary, PReLU, reduction and reorder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_runtime import api
from dnnl_runtime.api import Engine, EngineLike, PrimitiveDesc
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.layout import DataType, DataTypeLike, MemoryDesc, integers
from dnnl_runtime.layout.dtypes import WIDE_INTEGERS
from dnnl_runtime.ops.operands import Array, Tensor, as_array, with_rank
from dnnl_runtime.ops.recipe import run
from dnnl_runtime.problems import Select
from dnnl_runtime.problems.algorithms import BITWISE_ALGORITHMS, as_f64, binary_algorithm
from dnnl_runtime.problems.shapes import broadcast

_REDUCTIONS = ("sum", "mul", "mean", "max", "min", "norm")
_BEYOND_F32 = ("f64", *WIDE_INTEGERS)


def eltwise(
    x: Tensor, algorithm: str, alpha: float | None = None, beta: float | None = None, *, engine: EngineLike = "cpu"
) -> Array:
    """Apply an elementwise function such as "relu". alpha and beta default to the usual form of the function."""
    return run(api.eltwise_forward, engine, {"src": as_array("x", x)}, algorithm=algorithm, alpha=alpha, beta=beta)


def binary(
    a: Tensor | float,
    b: Tensor | float,
    algorithm: str,
    *,
    dtype: DataTypeLike | None = None,
    engine: EngineLike = "cpu",
) -> Array:
    """Apply an elementwise operation such as "add". The operands broadcast, and one may be a Python number.

    Comparisons give 1 or 0, and integers saturate. Without `dtype`, the result has the wider of the two types, and a
    float type wins over an integer type. "div" of two integers gives f32.
    """
    is_bitwise = str(algorithm).strip().lower().removeprefix("binary_") in BITWISE_ALGORITHMS
    src0, src1, number = _operands(a, b, dtype, alike=is_bitwise)
    arrays = {"src0": with_rank(src0, src1.ndim), "src1": with_rank(src1, src0.ndim)}
    return run(_describe_binary, engine, arrays, algorithm=algorithm, dtype=dtype, number=number)


def where(condition: Tensor, a: Tensor | float, b: Tensor | float, *, engine: EngineLike = "cpu") -> Array:
    """Return a where the condition is not 0, and b elsewhere. All three broadcast, and a or b may be a number."""
    src0, src1, number = _operands(a, b, None)
    arrays = {"src0": src0, "src1": src1, "src2": as_array("condition", condition)}
    rank = max(array.ndim for array in arrays.values())
    return run(_describe_where, engine, {name: with_rank(array, rank) for name, array in arrays.items()}, number=number)


def prelu(x: Tensor, weight: Tensor, *, engine: EngineLike = "cpu") -> Array:
    """Return x where it is positive, and weight * x elsewhere. `weight` is one slope, or one per channel (axis 1)."""
    src, slopes = as_array("x", x), as_array("weight", weight)
    if slopes.ndim == 1 and src.ndim > 1:
        slopes = slopes.reshape(len(slopes), *[1] * (src.ndim - 2))
    return run(api.prelu_forward, engine, {"src": src, "weights": with_rank(slopes, src.ndim)})


def reduce(
    x: Tensor,
    algorithm: str,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    p: float = 2.0,
    engine: EngineLike = "cpu",
) -> Array:
    """Reduce x over `axis`, or over all axes, by "sum", "mul", "mean", "max", "min" or "norm" (the p-norm).

    For integers, sums and products are s64 (u64 for u64), and means are f32.
    """
    src = as_array("x", x)
    listed = range(src.ndim) if axis is None else integers("axis", axis if isinstance(axis, Sequence) else [axis])
    check(all(-src.ndim <= each < src.ndim for each in listed), f"axis is {axis}, but x has {src.ndim} axes")
    check(algorithm != "norm" or 1 <= as_f64("p", p) < np.inf, f"p is {p}, expected a finite number from 1 up")
    axes = tuple(sorted({each % src.ndim for each in listed}))
    if all(src.shape[each] == 1 for each in axes):  # The primitive needs at least one axis to reduce.
        alone = reorder(src, dtype=_reduced_type(algorithm, DataType.of(src.dtype)), engine=engine)
        dst = eltwise(alone, "abs", engine=engine) if algorithm == "norm" else alone
    else:
        dst = run(_describe_reduction, engine, {"src": src}, algorithm=algorithm, axes=axes, p=p)
    return dst if keepdims else dst.squeeze(axes)


def reorder(
    x: Tensor, tag: str | None = None, dtype: DataTypeLike | None = None, *, engine: EngineLike = "cpu"
) -> Array:
    """Return a dense copy, with the memory order of a tag such as "nhwc" or in another type. Integers saturate."""
    return run(_describe_reorder, engine, {"src": as_array("x", x)}, tag=tag, dtype=dtype)


def _operands(
    a: Tensor | float, b: Tensor | float, dtype: DataTypeLike | None, *, alike: bool = False
) -> tuple[Array, Array, str]:
    """Return both operands as arrays, and "src0" or "src1" if that operand was a Python number.

    With `alike`, an integer takes the type of the other operand, as the bitwise algorithms require.
    """
    if isinstance(a, int | float):
        src1 = as_array("b", b)
        return _scalar("a", a, src1, dtype, alike), src1, "src0"
    src0 = as_array("a", a)
    return (
        (src0, _scalar("b", b, src0, dtype, alike), "src1")
        if isinstance(b, int | float)
        else (src0, as_array("b", b), "")
    )


def _scalar(name: str, number: float, other: Array, result: DataTypeLike | None, alike: bool) -> Array:
    """Convert a Python number to a 0-d array that is at least as precise as the arithmetic with `other`."""
    dtype = DataType.of(other.dtype)
    if dtype.is_float or isinstance(number, float):
        outgrows_f32 = dtype in _BEYOND_F32 or (result is not None and DataType.of(result) in _BEYOND_F32)
        dtype = DataType.f64 if outgrows_f32 else DataType.f32
    elif not alike and dtype != "s64" and not (dtype == "u64" and number >= 0):
        dtype = DataType.s32 if abs(number) < 2**31 else DataType.s64
    try:
        return np.array(number, dtype.numpy)
    except OverflowError:
        raise InvalidArguments(f"{name} is {number}, which {dtype} cannot hold") from None


def _describe_binary(
    engine: Engine,
    src0: MemoryDesc,
    src1: MemoryDesc,
    algorithm: str,
    dtype: DataTypeLike | None,
    number: str,
    **options: Any,
) -> PrimitiveDesc:
    if dtype is None:
        dtype = _result_type(src0, src1, number)
        dtype = DataType.f32 if not dtype.is_float and binary_algorithm(algorithm, or_bitwise=True) == "div" else dtype
    dst = MemoryDesc(broadcast("a and b,", src0.dims, src1.dims), dtype, "any")
    return api.binary(engine, src0, src1, dst, algorithm=algorithm, **options)


def _describe_where(
    engine: Engine, src0: MemoryDesc, src1: MemoryDesc, src2: MemoryDesc, number: str, **options: Any
) -> PrimitiveDesc:
    dst = MemoryDesc(Select.dst_dims(src0, src1, src2), _result_type(src0, src1, number), "any")
    return api.binary(engine, src0, src1, dst, src2=src2, algorithm="select", **options)


def _describe_reduction(
    engine: Engine, src: MemoryDesc, algorithm: str, axes: tuple[int, ...], **options: Any
) -> PrimitiveDesc:
    dims = [1 if axis in axes else extent for axis, extent in enumerate(src.dims)]
    dst = MemoryDesc(dims, _reduced_type(algorithm, src.dtype), "any")
    return api.reduction(engine, src, dst, algorithm="norm_lp_sum" if algorithm == "norm" else algorithm, **options)


def _reduced_type(algorithm: str, dtype: DataType) -> DataType:
    check(algorithm in _REDUCTIONS, f"algorithm is {algorithm!r}, expected one of {', '.join(_REDUCTIONS)}")
    if dtype.is_float or algorithm in ("max", "min"):
        return dtype
    return DataType.f32 if algorithm not in ("sum", "mul") else dtype if dtype == "u64" else DataType.s64


def _result_type(src0: MemoryDesc, src1: MemoryDesc, number: str) -> DataType:
    """`number` names the source that was a Python number, which widens the result only from integer to float."""
    types = {"src0": src0.dtype, "src1": src1.dtype}
    scalar = types.pop(number, None)
    dtype = _common_type(*types.values())
    if scalar and not dtype.is_float:
        return DataType.f32 if scalar.is_float else scalar if dtype == "boolean" else dtype
    return dtype


def _common_type(*types: DataType) -> DataType:
    types = tuple(dtype for dtype in types if dtype.is_float) or types
    widest = {dtype for dtype in types if dtype.bits == max(each.bits for each in types)}
    if len(widest) > 1:
        widest.discard(DataType.boolean)
    dtype = widest.pop()
    if dtype.is_float:
        return DataType.f32 if widest else dtype  # Such as f16 with bf16.
    if not widest and (dtype.bits <= 8 or dtype.bounds[0] or not any(each.bounds[0] for each in types)):
        return dtype
    check(dtype.bits < 64, f"no integer type holds both {' and '.join(types)}; convert one, or pass a dtype")
    return DataType.s64 if dtype.bits == 32 else DataType.s32  # Such as s8 with u8.


def _describe_reorder(
    engine: Engine, src: MemoryDesc, tag: str | None, dtype: DataTypeLike | None, **options: Any
) -> PrimitiveDesc:
    dst = MemoryDesc(src.dims, src.dtype if dtype is None else dtype, "any" if tag is None else tag).resolve(src)
    check(not dst.inner_blocks, f"tag {tag!r} has blocks, which a NumPy array cannot express; see Memory.to")
    return api.reorder(engine, src, dst, **options)
