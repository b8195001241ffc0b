"""The Attention op: as the graph's own where that can say it, and else as the standard spells it out."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.onnx.algebra import concat
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.values import Value, op

_SWAP_HEADS_AND_LENGTH = (0, 2, 1, 3)


@converts("Attention")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
) -> Results:
    has_window = any(call[side] not in (None, -1) for side in ("left_window_size", "right_window_size"))
    is_plain = query.dtype == value.dtype != "f64" and not (call["softcap"] or call["softmax_precision"] or has_window)
    if not is_plain or lengths or call.wants(3) or (mask and mask.dtype not in (query.dtype, "boolean")):
        return call.by_definition()

    heads = _with_heads(query, call["q_num_heads"])
    keys, values = _with_heads(key, call["kv_num_heads"]), _with_heads(value, call["kv_num_heads"])
    causal = "top_left" if call["is_causal"] else "none"
    check(bool(past_key) == bool(past_value), "past_key and past_value go together")
    if past_key and past_value:
        if call["is_causal"] and keys.shape[2] != heads.shape[2]:  # The diagonal then ends in neither corner.
            return call.by_definition()
        keys, values = concat([past_key, keys], 2), concat([past_value, values], 2)
        causal = "bottom_right" if call["is_causal"] else "none"
    if mask and mask.shape[-1:] != keys.shape[2:3]:  # A short one is padded, not broadcast.
        return call.by_definition()

    scale = 1 / math.sqrt(int(heads.shape[3]) or 1) if call["scale"] is None else call["scale"]
    result = op("Attention", heads, keys, values, *filter(None, [mask]), scale=scale, causal=causal)
    if query.rank == 3:
        result = result.transpose(_SWAP_HEADS_AND_LENGTH).reshape((*query.shape[:2], result.shape[1] * result.shape[3]))
    return result, keys, values


def _with_heads(x: Value, count: int | None) -> Value:
    """As [batch, heads, length, depth]."""
    check(x.rank in (3, 4), f"an input has dims {x.shape}, expected 3 or 4 axes")
    if x.rank == 4:
        return x
    check(count and count > 0 and not x.shape[2] % count, f"{count} heads do not divide an input with dims {x.shape}")
    assert count
    return x.reshape((*x.shape[:2], count, x.shape[2] // count)).transpose(_SWAP_HEADS_AND_LENGTH)
