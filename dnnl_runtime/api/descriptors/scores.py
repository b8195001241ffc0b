"""Attention, and its gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

from dnnl_runtime.api.descriptors.common import (
    backward_of,
    describe,
    descriptor,
    forward,
    inferred,
)
from dnnl_runtime.api.descriptors.options import Options, flag
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import DataType, MemoryDesc, integer
from dnnl_runtime.problems import (
    Attention,
    AttentionBackward,
    Term,
)
from dnnl_runtime.problems.algorithms import as_f64
from dnnl_runtime.problems.attention import ATTENTION_SOFTMAXES, CAUSAL_ALIGNMENTS
from dnnl_runtime.problems.expressions import checked_terms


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
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe scaled dot-product attention: softmax(scale * query @ key.T + mask) @ value.

    Query, key, value and dst are [batch, heads, length, depth]. Key and value may have fewer heads than the query.
    `scale` defaults to 1 / sqrt(depth).

    A float mask is added to the scores. A mask of any other type hides the keys at which it is 0. `causal` is
    "top_left" (or True), which aligns the first query with the first key, or "bottom_right", which aligns the last
    ones. With a `window`, a query sees only that many keys, ending at its own position.

    `lengths` is an s32 vector with the number of valid keys for each batch item, as in a partly filled cache. The other
    keys and values are never read, and "bottom_right" aligns with the last valid key.

    `score_terms` is an expression that replaces each scaled score before the mask is applied, such as a soft cap or a
    bias. Its input 0 is the score, and the `score_operands` follow. Its "index" terms give the batch, head, query and
    key index.

    By default, a query that sees no key gives zeros, and masked values may not be read at all. Set `softmax` to get NaN
    wherever separate ops would give it: "plain", "inf_as_zero" as in `softmax_forward`, or "nan_as_zero", which turns
    NaN probabilities into 0. `scale` is then applied after the product, and `query_scale` before it.

    With `prop_kind="forward_training"`, the output `statistics` gets one number per query for the backward pass.
    """
    dims = Attention.dst_dims(query, key, value)
    are_descs = isinstance(score_operands, Sequence) and all(isinstance(each, MemoryDesc) for each in score_operands)
    check(are_descs, f"score_operands is {score_operands!r}, expected a list of MemoryDesc")
    check(score_terms or not score_operands, "there are score_operands, but no score_terms that would read them")
    problem = Attention(
        query=query,
        key=key,
        value=value,
        mask=mask,
        dst=dst or inferred(dims, query.dtype if query.dtype.is_float else DataType.f32),
        **_parameters(query, scale, causal, window),
        softmax=None if softmax is None else choose("softmax", softmax, ATTENTION_SOFTMAXES),
        query_scale=as_f64("query_scale", query_scale),
        score_terms=checked_terms(score_terms, score_operands, rank=4) if score_terms else (),
        score_operands=tuple(score_operands),
        lengths=lengths,
        statistics=_statistics(query) if forward(prop_kind) == "forward_training" else None,
    )
    return describe(problem, engine, options)


@backward_of(Attention)
def attention_backward(
    engine: EngineLike,
    diff_query: MemoryDesc,
    diff_key: MemoryDesc,
    diff_value: MemoryDesc,
    diff_dst: MemoryDesc,
    query: MemoryDesc,
    key: MemoryDesc,
    value: MemoryDesc,
    dst: MemoryDesc,
    statistics: MemoryDesc | None = None,
    mask: MemoryDesc | None = None,
    *,
    scale: float | None = None,
    causal: bool | str | None = False,
    window: int | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradients of query, key and value. `dst` and `statistics` are the outputs of the forward pass.

    The scores are recomputed a tile at a time, so the whole score matrix is never stored.
    """
    Attention.dst_dims(query, key, value)
    fields: dict[str, Any] = {"diff_query": diff_query, "diff_key": diff_key, "diff_value": diff_value}
    fields |= {"query": query, "key": key, "value": value, "mask": mask, **_parameters(query, scale, causal, window)}
    problem = AttentionBackward(**fields, diff_dst=diff_dst, dst=dst, statistics=statistics or _statistics(query))
    return describe(problem, engine, options)


def _parameters(
    query: MemoryDesc, scale: float | None, causal: bool | str | None, window: int | None
) -> dict[str, Any]:
    named = causal if isinstance(causal, str) else "top_left" if flag("causal", causal) else None
    return {
        "scale": as_f64("scale", 1 / math.sqrt(query.dims[3]) if scale is None else scale),
        "causal": None if named is None else choose("causal", named, CAUSAL_ALIGNMENTS),
        "window": None if window is None else integer("window", window),
    }


def _statistics(query: MemoryDesc) -> MemoryDesc:
    return MemoryDesc(query.dims[:3], "f64" if query.dtype == "f64" else "f32")
