"""Convolution and its transpose."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_runtime import api
from dnnl_runtime.api import Engine, EngineLike, PrimitiveDesc
from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.layout import MemoryDesc, integer, integers
from dnnl_runtime.ops.operands import Array, PostOps, Tensor, as_array, split_post_ops, with_rank
from dnnl_runtime.ops.recipe import run
from dnnl_runtime.problems.window import MAX_EXTENT, Padding, PerAxis, padding_pairs, per_axis, window_axes


def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    post_ops: PostOps = (),
    *,
    algorithm: str = "auto",
    engine: EngineLike = "cpu",
) -> Array:
    """Convolve x [(batch,) channels, spatial...] with w [out channels, channels / groups, kernel...].

    There may be 1 to 3 spatial axes. `padding` is "valid", "same", a number, or a list with a number or a (before,
    after) pair for each axis.
    """
    src, weights = as_array("x", x), as_array("w", w)
    rank = weights.ndim
    if not 3 <= rank <= 5 or src.ndim not in (rank, rank - 1):
        raise InvalidArguments(f"x has shape {src.shape} and w {weights.shape}; they need the same rank, 3 to 5")
    is_batched = src.ndim == rank
    chain, arrays = split_post_ops(post_ops, lambda operand: with_rank(operand, rank))
    arrays["src"], arrays["weights"] = src if is_batched else src[np.newaxis], _grouped(weights, groups)
    if bias is not None:
        arrays["bias"] = as_array("bias", bias)
    geometry: dict[str, Any] = {"strides": stride, "padding": padding, "dilations": dilation}
    dst = run(_describe, engine, arrays, chain=chain, like="src", algorithm=algorithm, **geometry)
    return dst if is_batched else dst[0]


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    engine: EngineLike = "cpu",
) -> Array:
    """Transposed convolution of x [batch, channels, spatial...] with w [channels, out channels / groups, kernel...]."""
    src, weights = as_array("x", x), as_array("w", w)
    if not 3 <= src.ndim == weights.ndim <= 5:
        raise InvalidArguments(f"x has shape {src.shape} and w {weights.shape}; they need the same rank, 3 to 5")
    arrays = {"src": src, "weights": _grouped(weights, groups, "input").swapaxes(-src.ndim, 1 - src.ndim)}
    if bias is not None:
        arrays["bias"] = as_array("bias", bias)
    geometry: dict[str, Any] = {"strides": stride, "padding": padding, "dilations": dilation}
    return run(_describe_transposed, engine, arrays, like="src", extra=output_padding, **geometry)


def _describe_transposed(
    engine: Engine, src: MemoryDesc, weights: MemoryDesc, padding: Padding, extra: PerAxis, **keywords: Any
) -> PrimitiveDesc:
    rank = src.ndims - 2
    more = integers("output_padding", per_axis("output_padding", extra, rank))
    shortened = [(before, after - n) for (before, after), n in zip(padding_pairs(padding, rank), more, strict=True)]
    return api.deconvolution_forward(engine, src, weights, padding=shortened, **keywords)


def _grouped(weights: Array, groups: int, side: str = "output") -> Array:
    if integer("groups", groups) == 1:
        return weights
    if groups < 1 or len(weights) % groups:
        raise InvalidArguments(f"groups is {groups}, expected a divisor of the {len(weights)} {side} channels of w")
    return weights.reshape(groups, len(weights) // groups, *weights.shape[1:])


def _describe(
    engine: Engine, src: MemoryDesc, weights: MemoryDesc, padding: Padding | str, **keywords: Any
) -> PrimitiveDesc:
    if isinstance(padding, str):
        padding = _named_padding(padding, weights.dims[2 - src.ndims :], keywords["strides"], keywords["dilations"])
    # A convolution reads each element many times, so a copy into the best layout pays.
    src, weights = (MemoryDesc(desc.dims, desc.dtype, "any") for desc in (src, weights))
    return api.convolution_forward(engine, src, weights, padding=padding, **keywords)


def _named_padding(name: str, kernel: tuple[int, ...], strides: PerAxis, dilations: PerAxis) -> Padding:
    if choose("padding", name, ("valid", "same")) == "valid":
        return 0
    axes = window_axes([MAX_EXTENT] * len(kernel), kernel, strides, dilations, 0)
    check(all(axis.stride == 1 for axis in axes), f"padding 'same' needs a stride of 1, not {strides}")
    return [((axis.reach - 1) // 2, axis.reach // 2) for axis in axes]
