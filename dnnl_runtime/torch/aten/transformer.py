"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` become in inference."""

from __future__ import annotations

import math
from typing import Any

from dnnl_runtime.graph.building.algebra import narrow, reduce, swap_axes, where
from dnnl_runtime.graph.building.layers import attention, layer_norm
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.numbers import combine
from dnnl_runtime.torch.aten.products import product
from dnnl_runtime.torch.aten.table import AtenCall, converts

_HIDES_PADDING = 1  # The mask type for [batch, keys]. Masks of other types broadcast as they are.


@converts("_native_multi_head_attention")
def _multi_head_attention(call: AtenCall, query: Traced, key: Traced, value: Traced, *rest: Any) -> list[Traced]:
    width, heads, in_weight, in_bias, out_weight, out_bias, mask, needs_weights, averages_weights, mask_type = rest

    def project(x: Traced, third: int) -> Traced:
        weight, bias = (narrow(each, 0, third * width, width) for each in (in_weight, in_bias))
        return swap_axes(_linear(call, x, weight, bias).reshape((*x.shape[:2], heads, width // heads)), 1, 2)

    q, k, v = project(query, 0), project(key, 1), project(value, 2)
    scores = combine("Multiply", product(call, q, swap_axes(k)), 1 / math.sqrt(width // heads), call.dtype)
    if mask is not None:
        hidden = mask.reshape((mask.shape[0], 1, 1, mask.shape[-1])) if mask_type == _HIDES_PADDING else mask
        scores = where(hidden.to(DataType.boolean), scores.like(-math.inf), scores)
    weights = scores.apply("SoftMax", axis=3)
    # If a mask hides every key, these ops give NaN, but the graph's `Attention` would give zeros.
    mixed = attention(q, k, v, None) if mask is None else product(call, weights, v)
    result = _linear(call, swap_axes(mixed, 1, 2).reshape(query.shape), out_weight, out_bias)
    return [result, reduce("Mean", weights, [1]) if averages_weights else weights] if needs_weights else [result]


@converts("_transformer_encoder_layer_fwd")
def _encoder_layer(call: AtenCall, x: Traced, *rest: Any) -> Traced:
    projections, (uses_gelu, normalizes_first, epsilon), norms = rest[:6], rest[6:9], (rest[9:11], rest[11:13])
    up_weight, up_bias, down_weight, down_bias, mask, mask_type = rest[13:]

    def attend(y: Traced) -> Traced:
        return _multi_head_attention(call, y, y, y, *projections, mask, False, False, mask_type)[0]

    def feed_forward(y: Traced) -> Traced:
        hidden = _linear(call, y, up_weight, up_bias).apply("GELU" if uses_gelu else "ReLU")
        return _linear(call, hidden, down_weight, down_bias)

    for block, (gamma, beta) in zip((attend, feed_forward), norms, strict=True):
        if normalizes_first:
            x = block(layer_norm(x, -1, gamma, beta, epsilon)) + x
        else:
            x = layer_norm(block(x) + x, -1, gamma, beta, epsilon)
    return x


def _linear(call: AtenCall, x: Traced, weight: Traced, bias: Traced) -> Traced:
    return product(call, x, swap_axes(weight), bias)
