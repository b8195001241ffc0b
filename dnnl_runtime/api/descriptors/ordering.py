"""Arg-reductions, top-k and sort. NaN is the largest value, above infinity."""

from __future__ import annotations

from typing import Unpack

from dnnl_runtime.api.descriptors.common import axis_of, describe, descriptor, inferred
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import choose
from dnnl_runtime.layout import DataType, MemoryDesc, integer
from dnnl_runtime.problems import ArgReduction, TopK
from dnnl_runtime.problems.ordering import ARG_REDUCTION_ALGORITHMS


@descriptor
def arg_reduction(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    algorithm: str,
    axis: int = -1,
    last: bool = False,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """The position of the "max" or "min" along an axis, on which dst has 1. Of equal elements the first wins.

    With `last`, the last one does. dst is s32 or s64, and s64 if it is left out.
    """
    axis = axis_of(axis, src)
    algorithm = choose("arg_reduction algorithm", algorithm, ARG_REDUCTION_ALGORITHMS, "arg_reduction_")
    dst = dst or inferred(ArgReduction.dst_dims(src, axis), DataType.s64)
    return describe(ArgReduction(src=src, dst=dst, axis=axis, algorithm=algorithm, last=bool(last)), engine, options)


@descriptor
def top_k(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    indices: MemoryDesc | None = None,
    *,
    k: int | None = None,
    axis: int = -1,
    largest: bool = True,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """The k largest or smallest elements along an axis in dst, best first, and their positions in `indices`.

    Equal elements keep their order. Without `k` the whole axis is sorted, and with `RUNTIME_DIM` the dst of each
    execution says how many are wanted. `indices` is s32 or s64, and s64 if it is left out.
    """
    axis, k = axis_of(axis, src), None if k is None else integer("k", k)
    dims = TopK.dst_dims(src, axis, k)
    dst, indices = dst or inferred(dims, src.dtype), indices or inferred(dims, DataType.s64)
    return describe(TopK(src=src, dst=dst, indices=indices, axis=axis, k=k, largest=bool(largest)), engine, options)


@descriptor
def sort(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    indices: MemoryDesc | None = None,
    *,
    axis: int = -1,
    descending: bool = False,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """A stable sort along an axis, with the positions that the elements had. It is a `top_k` of the whole axis."""
    return top_k(engine, src, dst, indices, axis=axis, largest=descending, **options)
