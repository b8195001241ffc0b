"""Eltwise, binary and reorder."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_runtime import api
from dnnl_runtime.api import Engine, EngineLike, PrimitiveDesc
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.layout import DataType, DataTypeLike, MemoryDesc
from dnnl_runtime.ops.operands import Array, Tensor, as_array, with_rank
from dnnl_runtime.ops.recipe import run
from dnnl_runtime.problems.algorithms import binary_algorithm
from dnnl_runtime.problems.shapes import broadcast


def eltwise(
    x: Tensor, algorithm: str, alpha: float | None = None, beta: float | None = None, *, engine: EngineLike = "cpu"
) -> Array:
    """Left out, alpha and beta give the usual function of that name."""
    return run(api.eltwise_forward, engine, {"src": as_array("x", x)}, algorithm=algorithm, alpha=alpha, beta=beta)


def binary(
    a: Tensor | float,
    b: Tensor | float,
    algorithm: str,
    *,
    dtype: DataTypeLike | None = None,
    engine: EngineLike = "cpu",
) -> Array:
    """The operands broadcast, and one may be a Python number. Comparisons give 1 or 0, and integers saturate.

    Without `dtype`, the result has the wider of the two types, a float one taking precedence.
    """
    if isinstance(a, int | float):
        src1 = as_array("b", b)
        src0, number = _scalar("a", a, src1), "src0"
    elif isinstance(b, int | float):
        src0 = as_array("a", a)
        src1, number = _scalar("b", b, src0), "src1"
    else:
        src0, src1, number = as_array("a", a), as_array("b", b), ""
    arrays = {"src0": with_rank(src0, src1.ndim), "src1": with_rank(src1, src0.ndim)}
    return run(_describe_binary, engine, arrays, algorithm=algorithm, dtype=dtype, number=number)


def reorder(
    x: Tensor, tag: str | None = None, dtype: DataTypeLike | None = None, *, engine: EngineLike = "cpu"
) -> Array:
    """A dense copy, with its axes in memory ordered by a tag such as "nhwc", or in another type. Integers saturate."""
    return run(_describe_reorder, engine, {"src": as_array("x", x)}, tag=tag, dtype=dtype)


def _scalar(name: str, number: float, other: Array) -> Array:
    """A Python number in a type that loses nothing of what the arithmetic with `other` can use."""
    dtype = DataType.of(other.dtype)
    if dtype.is_float or isinstance(number, float):
        dtype = DataType.f64 if dtype == "f64" else DataType.f32
    elif dtype != "s64":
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
    """`number` names the source that was a Python number, which widens the result only from integer to float."""
    if dtype is None:
        types = {"src0": src0.dtype, "src1": src1.dtype}
        scalar = types.pop(number, None)
        dtype = _common_type(*types.values())
        if not dtype.is_float and (binary_algorithm(algorithm) == "div" or (scalar and scalar.is_float)):
            dtype = DataType.f32
        elif dtype == "boolean" and scalar:
            dtype = scalar
    dst = MemoryDesc(broadcast("a and b,", src0.dims, src1.dims), dtype, "any")
    return api.binary(engine, src0, src1, dst, algorithm=algorithm, **options)


def _common_type(*types: DataType) -> DataType:
    types = tuple(dtype for dtype in types if dtype.is_float) or types
    widest = {dtype for dtype in types if dtype.bits == max(each.bits for each in types)}
    if len(widest) > 1:
        widest.discard(DataType.boolean)
    if len(widest) == 1:
        return widest.pop()
    return DataType.f32 if types[0].is_float else DataType.s32  # Such as f16 with bf16, or s8 with u8.


def _describe_reorder(
    engine: Engine, src: MemoryDesc, tag: str | None, dtype: DataTypeLike | None, **options: Any
) -> PrimitiveDesc:
    dst = MemoryDesc(src.dims, src.dtype if dtype is None else dtype, "any" if tag is None else tag).resolve(src)
    check(not dst.inner_blocks, f"tag {tag!r} has blocks, which a NumPy array cannot express; see Memory.to")
    return api.reorder(engine, src, dst, **options)
