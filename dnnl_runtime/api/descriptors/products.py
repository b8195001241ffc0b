"""Matmul and inner product."""

from __future__ import annotations

from typing import Unpack

from dnnl_runtime.api.descriptors.common import (
    backward_of,
    describe,
    descriptor,
    forward,
    inferred,
    product_type,
)
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.layout import MemoryDesc, SparseDesc
from dnnl_runtime.problems import (
    GroupedMatmul,
    InnerProduct,
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    Matmul,
    SparseMatmul,
)


@descriptor
def matmul(
    engine: EngineLike,
    src: MemoryDesc | SparseDesc,
    weights: MemoryDesc | SparseDesc,
    dst: MemoryDesc | None = None,
    *,
    bias: MemoryDesc | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe dst[..., m, n] = src[..., m, k] @ weights[..., k, n] + bias.

    All tensors have the same rank, and batch axes of size 1 broadcast. To transpose an operand, give its descriptor
    transposed strides.
    """
    dtype = product_type(src.dtype, weights.dtype, options)
    if isinstance(src, SparseDesc) or isinstance(weights, SparseDesc):
        dst = dst or inferred((*src.dims[:1], *weights.dims[-1:]), dtype)
        return describe(SparseMatmul(src=src, weights=weights, bias=bias, dst=dst), engine, options)
    dst = dst or inferred(Matmul.dst_dims(src, weights), dtype)
    return describe(Matmul(src=src, weights=weights, bias=bias, dst=dst), engine, options)


@descriptor
def grouped_matmul(
    engine: EngineLike,
    src: MemoryDesc,
    weights: MemoryDesc,
    ends: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    bias: MemoryDesc | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a matmul for each of g groups. `ends` is an s32 vector that holds, at execution, each group's end.

    With weights [g, k, n], the groups are ranges of rows of src [m, k]. Each is multiplied by its own matrix, and dst
    is [m, n]. With weights [k, n], the groups are ranges of k, and dst is [g, m, n]. The bias broadcasts to [g, n].
    """
    dst = dst or inferred(GroupedMatmul.dst_dims(src, weights, ends), product_type(src.dtype, weights.dtype, options))
    return describe(GroupedMatmul(src=src, weights=weights, ends=ends, bias=bias, dst=dst), engine, options)


@descriptor
def inner_product_forward(
    engine: EngineLike,
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    bias: MemoryDesc | None = None,
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a fully connected layer: src [mb, ic, spatial...] and weights [oc, ic, spatial...] give dst [mb, oc]."""
    dst = dst or inferred(InnerProduct.dst_dims(src, weights), product_type(src.dtype, weights.dtype, options))
    problem = InnerProduct(src=src, weights=weights, bias=bias, dst=dst, prop_kind=forward(prop_kind))
    return describe(problem, engine, options)


@backward_of(InnerProduct)
def inner_product_backward_data(
    engine: EngineLike, diff_src: MemoryDesc, weights: MemoryDesc, diff_dst: MemoryDesc, **options: Unpack[Options]
) -> PrimitiveDesc:
    """Describe an inner product's gradient for src. `hint`, the forward descriptor, supplies what is omitted."""
    return describe(InnerProductBackwardData(diff_src=diff_src, weights=weights, diff_dst=diff_dst), engine, options)


@backward_of(InnerProduct)
def inner_product_backward_weights(
    engine: EngineLike,
    src: MemoryDesc,
    diff_weights: MemoryDesc,
    diff_dst: MemoryDesc,
    *,
    diff_bias: MemoryDesc | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradients of an inner product's weights and bias. They are overwritten, not accumulated."""
    problem = InnerProductBackwardWeights(src=src, diff_dst=diff_dst, diff_weights=diff_weights, diff_bias=diff_bias)
    return describe(problem, engine, options)
