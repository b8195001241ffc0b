"""The single ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` become in inference."""

from __future__ import annotations

import math

from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.builder import Builder, Tensor
from dnnl_runtime.torch.aten.numbers import cast, combine
from dnnl_runtime.torch.aten.products import attention, matmul
from dnnl_runtime.torch.aten.statistics import layer_norm
from dnnl_runtime.torch.aten.structure import swap_axes
from dnnl_runtime.torch.aten.table import converts

_HIDES_PADDING = 1  # The type of a mask of [batch, keys]; the others broadcast as they are.


@converts("_native_multi_head_attention")
def _multi_head_attention(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None,
    needs_weights: bool,
    averages_weights: bool,
    mask_type: int | None,
) -> list[Tensor]:
    def project(x: Tensor, third: int) -> Tensor:
        weight, bias = (b.narrow(each, 0, third * width, width) for each in (in_weight, in_bias))
        return swap_axes(b, b.reshape(_linear(b, x, weight, bias), (*x.shape[:2], heads, width // heads)), 1, 2)

    q, k, v = project(query, 0), project(key, 1), project(value, 2)
    scores = combine(b, "Multiply", matmul(b, q, swap_axes(b, k, 2, 3)), 1 / math.sqrt(width // heads), b.dtype)
    if mask is not None:
        hidden = b.reshape(mask, (mask.shape[0], 1, 1, mask.shape[-1])) if mask_type == _HIDES_PADDING else mask
        scores = b.op("Select", cast(b, hidden, DataType.boolean), b.constant(-math.inf, b.dtype), scores)
    weights = b.op("SoftMax", scores, axis=3)
    # Where a mask hides every key these ops give NaN, and `Attention` would give zeros.
    mixed = attention(b, q, k, v)[0] if mask is None else matmul(b, weights, v)
    result = _linear(b, b.reshape(swap_axes(b, mixed, 1, 2), query.shape), out_weight, out_bias)
    if not needs_weights:
        return [result]
    return [result, b.op("ReduceMean", weights, axes=(1,)) if averages_weights else weights]


@converts("_transformer_encoder_layer_fwd")
def _encoder_layer(
    b: Builder,
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    normalizes_first: bool,
    epsilon: float,
    gamma_1: Tensor,
    beta_1: Tensor,
    gamma_2: Tensor,
    beta_2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
) -> Tensor:
    def attend(y: Tensor) -> Tensor:
        projections = in_weight, in_bias, out_weight, out_bias
        return _multi_head_attention(b, y, y, y, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        return _linear(
            b, b.op("GELU" if uses_gelu else "ReLU", _linear(b, y, up_weight, up_bias)), down_weight, down_bias
        )

    for block, gamma, beta in ((attend, gamma_1, beta_1), (feed_forward, gamma_2, beta_2)):
        if normalizes_first:
            x = b.op("Add", block(layer_norm(b, x, (width,), gamma, beta, epsilon)[0]), x)
        else:
            (x,) = layer_norm(b, b.op("Add", block(x), x), (width,), gamma, beta, epsilon)
    return x


def _linear(b: Builder, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return matmul(b, x, swap_axes(b, weight), bias)
