"""Matrix products and attention."""

from __future__ import annotations

import numpy as np

from dnnl_runtime import api
from dnnl_runtime.api import EngineLike
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.layout.numbers import integers
from dnnl_runtime.ops.operands import Array, PostOps, Tensor, as_array, given_arrays, split_post_ops, with_rank
from dnnl_runtime.ops.recipe import run


def matmul(
    a: Tensor, b: Tensor, bias: Tensor | None = None, post_ops: PostOps = (), *, engine: EngineLike = "cpu"
) -> Array:
    """Compute `a @ b + bias`. Batch axes broadcast, and a vector counts as a row of `a` or a column of `b`."""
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


def grouped_matmul(
    a: Tensor,
    b: Tensor,
    ends: Tensor,
    bias: Tensor | None = None,
    post_ops: PostOps = (),
    *,
    engine: EngineLike = "cpu",
) -> Array:
    """Compute `a[start:end] @ b[group] + bias[group]` for each group of rows, as in a mixture of experts.

    Each group starts where the one before it ends. Rows after the last end give zeros. If `b` is a single matrix, the
    result has `a[:, start:end] @ b[start:end] + bias[group]` for each group.
    """
    src, weights = as_array("a", a), as_array("b", b)
    chain, arrays = split_post_ops(post_ops, lambda operand: with_rank(operand, 2 if weights.ndim == 3 else 3))
    stops = np.array(integers("ends", ends)) if isinstance(ends, list | tuple) else as_array("ends", ends)
    is_vector = stops.ndim == 1 and stops.size and stops.dtype.kind in "iu"
    check(is_vector, f"ends has shape {stops.shape} and holds {stops.dtype}, expected an integer for each group")
    if src.ndim == 2 and weights.ndim in (2, 3):  # The kernel cannot raise, and would clamp bad ends.
        _check_ends(stops, *((src.shape[0], "rows") if weights.ndim == 3 else (src.shape[1], "columns")))
    arrays |= {"src": src, "weights": weights, "ends": stops.astype(np.int32, copy=False)}
    if bias is not None:
        arrays["bias"] = with_rank(as_array("bias", bias), 2)
    return run(api.grouped_matmul, engine, arrays, chain=chain)


def _check_ends(ends: Array, extent: int, what: str) -> None:
    check(ends[0] >= 0, f"ends[0] is {ends[0]}, expected 0 or more")
    for group in np.flatnonzero(ends[1:] < ends[:-1])[:1] + 1:
        raise InvalidArguments(f"ends[{group}] is {ends[group]}, which is less than the {ends[group - 1]} before it")
    check(ends[-1] <= extent, f"the last of ends is {ends[-1]}, but a has only {extent} {what}")
    check(ends[-1] < 2**31, f"the last of ends is {ends[-1]}, which does not fit int32")


def linear(
    x: Tensor, w: Tensor, bias: Tensor | None = None, post_ops: PostOps = (), *, engine: EngineLike = "cpu"
) -> Array:
    """Compute `x @ w.T + bias` for x [..., in] and w [out, in].

    If w has spatial axes, x is [batch, channels, spatial...], w is [out, channels, spatial...], and the result is
    [batch, out].
    """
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
