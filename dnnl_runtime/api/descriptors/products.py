"""Matmul, inner product and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Unpack

from dnnl_runtime.api.descriptors.common import (
    backward_of,
    describe,
    descriptor,
    forward,
    inferred,
    product_type,
)
from dnnl_runtime.api.descriptors.options import Options, flag
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import DataType, MemoryDesc, SparseDesc, integer
from dnnl_runtime.problems import (
    Attention,
    InnerProduct,
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    Matmul,
    SparseMatmul,
    Term,
)
from dnnl_runtime.problems.algorithms import as_f64
from dnnl_runtime.problems.attention import ATTENTION_SOFTMAXES, CAUSAL_ALIGNMENTS
from dnnl_runtime.problems.expressions import checked_terms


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
    """[..., m, k] x [..., k, n] + bias, all at equal rank. Axes of 1 broadcast; strides express transposes."""
    dtype = product_type(src.dtype, weights.dtype, options)
    if isinstance(src, SparseDesc) or isinstance(weights, SparseDesc):
        dst = dst or inferred((*src.dims[:1], *weights.dims[-1:]), dtype)
        return describe(SparseMatmul(src=src, weights=weights, bias=bias, dst=dst), engine, options)
    dst = dst or inferred(Matmul.dst_dims(src, weights), dtype)
    return describe(Matmul(src=src, weights=weights, bias=bias, dst=dst), engine, options)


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
    """src [mb, ic, spatial...] and weights [oc, ic, spatial...] give dst [mb, oc]."""
    dst = dst or inferred(InnerProduct.dst_dims(src, weights), product_type(src.dtype, weights.dtype, options))
    problem = InnerProduct(src=src, weights=weights, bias=bias, dst=dst, prop_kind=forward(prop_kind))
    return describe(problem, engine, options)


@backward_of(InnerProduct)
def inner_product_backward_data(
    engine: EngineLike, diff_src: MemoryDesc, weights: MemoryDesc, diff_dst: MemoryDesc, **options: Unpack[Options]
) -> PrimitiveDesc:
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
    """The gradients are overwritten, not added to."""
    problem = InnerProductBackwardWeights(src=src, diff_dst=diff_dst, diff_weights=diff_weights, diff_bias=diff_bias)
    return describe(problem, engine, options)


@descriptor
def attention(
    engine: EngineLike,
    query: MemoryDesc,
    key: MemoryDesc,
    value: MemoryDesc,
    dst: MemoryDesc | None = None,
    mask: MemoryDesc | None = None,
    *,
    scale: float | None = None,
    causal: bool | str = False,
    softmax: str | None = None,
    query_scale: float = 1.0,
    window: int | None = None,
    score_terms: Sequence[Term] = (),
    score_operands: Sequence[MemoryDesc] = (),
    lengths: MemoryDesc | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """softmax(scale * query @ key.T + mask) @ value, all [batch, heads, length, depth]; scale is 1 / sqrt(depth).

    Key and value may have fewer heads. A float mask is added, and any other hides the keys at which it is 0. `causal`
    is "top_left" (or True), or "bottom_right" where the queries are the last of the keys' positions. With a `window`,
    a query sees only that many of those keys, the last ones.

    `lengths` is an s32 vector that says for each image how many of the keys exist, as in a cache that is not full.
    The other keys and values are never read, and "bottom_right" counts from the last key that exists.

    `score_terms` is an expression that replaces each scaled score before the mask acts, such as a soft cap or a bias.
    Its input 0 is the score, and the `score_operands` follow. Its "index" terms give the image, head, query and key.

    A query that sees no key gives zeros, and hidden values need not be read. `softmax` asks instead for NaN wherever
    separate ops would give it: "plain", "inf_as_zero" as in `softmax_forward`, or "nan_as_zero" to clear NaN shares.
    `scale` then comes after the product, and `query_scale` before it.
    """
    dims = Attention.dst_dims(query, key, value)
    named = causal if isinstance(causal, str) else "top_left" if flag("causal", causal) else None
    alignment = None if named is None else choose("causal", named, CAUSAL_ALIGNMENTS)
    are_descs = isinstance(score_operands, Sequence) and all(isinstance(each, MemoryDesc) for each in score_operands)
    check(are_descs, f"score_operands is {score_operands!r}, expected a list of MemoryDesc")
    check(score_terms or not score_operands, "there are score_operands, but no score_terms that would read them")
    problem = Attention(
        query=query,
        key=key,
        value=value,
        mask=mask,
        dst=dst or inferred(dims, query.dtype if query.dtype.is_float else DataType.f32),
        scale=as_f64("scale", 1 / math.sqrt(query.dims[3]) if scale is None else scale),
        causal=alignment,
        softmax=None if softmax is None else choose("softmax", softmax, ATTENTION_SOFTMAXES),
        query_scale=as_f64("query_scale", query_scale),
        window=None if window is None else integer("window", window),
        score_terms=checked_terms(score_terms, score_operands, rank=4) if score_terms else (),
        score_operands=tuple(score_operands),
        lengths=lengths,
    )
    return describe(problem, engine, options)
