"""The Attention op: as the graph's own where that can say it, and else as the standard spells it out."""

from __future__ import annotations

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import concat, swap_axes
from dnnl_runtime.graph.building.layers import attention
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.onnx.call import Call, Results, converts


@converts("Attention")
def _attention(
    call: Call,
    query: Traced,
    key: Traced,
    value: Traced,
    mask: Traced | None = None,
    past_key: Traced | None = None,
    past_value: Traced | None = None,
    lengths: Traced | None = None,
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

    result = attention(heads, keys, values, mask, call["scale"], causal)
    if query.rank == 3:
        result = swap_axes(result, 1, 2).reshape((*query.shape[:2], result.shape[1] * result.shape[3]))
    return result, keys, values


def _with_heads(x: Traced, count: int | None) -> Traced:
    """As [batch, heads, length, depth]."""
    check(x.rank in (3, 4), f"an input has dims {x.shape}, expected 3 or 4 axes")
    if x.rank == 4:
        return x
    check(count and count > 0 and not x.shape[2] % count, f"{count} heads do not divide an input with dims {x.shape}")
    assert count
    return swap_axes(x.reshape((*x.shape[:2], count, x.shape[2] // count)), 1, 2)
