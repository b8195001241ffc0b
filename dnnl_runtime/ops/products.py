"""Matrix products and attention."""

from __future__ import annotations

import numpy as np

from dnnl_runtime import api
from dnnl_runtime.api import EngineLike
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.ops.operands import Array, PostOps, Tensor, as_array, given_arrays, split_post_ops, with_rank
from dnnl_runtime.ops.recipe import run


def matmul(
    a: Tensor, b: Tensor, bias: Tensor | None = None, post_ops: PostOps = (), *, engine: EngineLike = "cpu"
) -> Array:
    """`a @ b + bias`. Batch axes broadcast, and a vector counts as a row of `a` or a column of `b`."""
    src, weights = as_array("a", a), as_array("b", b)
    if not src.ndim or not weights.ndim:
        raise InvalidArguments(f"a has shape {src.shape} and b {weights.shape}; neither may be a scalar")
    rank = max(src.ndim, weights.ndim, 2)
    vector_axes = (-2,) * (src.ndim == 1) + (-1,) * (weights.ndim == 1)

    def align(operand: Array) -> Array:
        operand = with_rank(operand, rank - len(vector_axes))
        return np.expand_dims(operand, vector_axes) if vector_axes else operand

    chain, arrays = split_post_ops(post_ops, align)
    arrays["src"] = with_rank(src, rank)
    arrays["weights"] = with_rank(weights[:, np.newaxis] if weights.ndim == 1 else weights, rank)
    if bias is not None:
        arrays["bias"] = align(as_array("bias", bias))
    dst = run(api.matmul, engine, arrays, chain=chain)
    return dst.squeeze(vector_axes) if vector_axes else dst


def linear(
    x: Tensor, w: Tensor, bias: Tensor | None = None, post_ops: PostOps = (), *, engine: EngineLike = "cpu"
) -> Array:
    """`x @ w.T + bias` for x [..., in] and w [out, in]; or the inner product of two [n, channels, spatial...]."""
    src, weights = as_array("x", x), as_array("w", w)
    if weights.ndim <= 2:
        if not src.ndim or src.shape[-1:] != weights.shape[-1:]:
            raise InvalidArguments(f"x has shape {src.shape} and w {weights.shape}; their last axes must be equal")
        return matmul(src, weights.T, bias, post_ops, engine=engine)
    chain, arrays = split_post_ops(post_ops, lambda operand: with_rank(operand, 2))
    arrays["src"], arrays["weights"] = src, weights
    if bias is not None:
        arrays["bias"] = as_array("bias", bias)
    return run(api.inner_product_forward, engine, arrays, chain=chain)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    engine: EngineLike = "cpu",
) -> Array:
    """Scaled dot-product attention on [(batch, heads,) length, depth]. Key and value may have fewer heads."""
    arrays = {name: as_array(name, each) for name, each in (("query", query), ("key", key), ("value", value))}
    arrays |= given_arrays(mask=attn_mask)
    missing = max(4 - arrays["query"].ndim, 0)
    dst = run(
        api.attention,
        engine,
        {name: with_rank(array, 4) for name, array in arrays.items()},
        causal=is_causal,
        scale=scale,
    )
    return dst.reshape(dst.shape[missing:])
