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
    """Describe an argmax or argmin: the index of the "max" or "min" along an axis, on which dst has size 1.

    A tie goes to the first element, or with `last` to the last one. dst is s32 or s64, and defaults to s64.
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
    """Describe the k largest or smallest elements along an axis. dst gets them, best first, and `indices` their places.

    Equal elements keep their order. Without `k`, the whole axis is sorted. With `k=RUNTIME_DIM`, each execution takes k
    from the dims of its dst. `indices` is s32 or s64, and defaults to s64.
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
    """Describe a stable sort along an axis, as a `top_k` of the whole axis. `indices` gets the original positions."""
    return top_k(engine, src, dst, indices, axis=axis, largest=descending, **options)
