"""The Attention op. It becomes the graph's attention op, or small ops that fuse, or else the standard's definition."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import along, concat, pad, swap_axes, where
from dnnl_runtime.graph.building.layers import attention
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts

_FLOAT = 1  # TensorProto.FLOAT.
_FAR = 2**31 - 1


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
    is_uniform = query.dtype == value.dtype != "f64" and (not mask or mask.dtype in (query.dtype, "boolean"))
    if not is_uniform or call["softmax_precision"] not in (None, 0, _FLOAT) or call.wants(3):
        return call.by_definition()

    heads = with_heads(query, call["q_num_heads"])
    keys, values = with_heads(key, call["kv_num_heads"]), with_heads(value, call["kv_num_heads"])
    sides = [-1 if call[side] is None else call[side] for side in ("left_window_size", "right_window_size")]
    check(min(sides) >= -1, f"the window sizes are {sides}, expected -1 or more")
    check(bool(past_key) == bool(past_value), "past_key and past_value go together")
    check(not (past_key and lengths), "nonpad_kv_seqlen does not go with past_key and past_value")
    is_plain = (call["is_causal"] or max(sides) < 0) and not call["softcap"]
    causal = "none" if not call["is_causal"] else "bottom_right" if lengths else "top_left"
    if lengths:
        check(
            lengths.shape == heads.shape[:1], f"nonpad_kv_seqlen has dims {lengths.shape}, expected {heads.shape[:1]}"
        )
    if past_key and past_value:
        # If the counts of new keys and queries differ, the causal diagonal ends in neither corner.
        is_plain = is_plain and not (call["is_causal"] and keys.shape[2] != heads.shape[2])
        keys, values = concat([past_key, keys], 2), concat([past_value, values], 2)
        causal = "bottom_right" if call["is_causal"] else "none"
    if mask and mask.rank and mask.shape[-1] != keys.shape[2]:  # A short mask is padded, not broadcast.
        missing, zeros = keys.shape[2] - mask.shape[-1], [0] * mask.rank
        check(missing >= 0, f"attn_mask has dims {mask.shape}, and there are only {keys.shape[2]} keys")
        mask = pad(mask, zeros, [*zeros[1:], missing], "constant", 0 if mask.dtype == "boolean" else -math.inf)

    if is_plain:
        window = sides[0] + 1 if sides[0] < _FAR else 0
        result = attention(heads, keys, values, mask, call["scale"], causal, window=window, lengths=lengths)
    else:
        scores = masked_scores(heads, keys, mask, call["scale"], call["softcap"])
        scores = _within_reach(scores, past_key, lengths, sides[0], 0 if call["is_causal"] else sides[1])
        result = weighted_values(scores, values)
    if query.rank == 3:
        result = swap_axes(result, 1, 2).reshape((*query.shape[:2], result.shape[1] * result.shape[3]))
    return result, keys, values


def masked_scores(query: Traced, key: Traced, mask: Traced | None, scale: float | None, cap: float | None) -> Traced:
    """Compute the scaled scores in f32, and apply the soft cap and the mask."""
    scale = 1 / math.sqrt(int(query.shape[3]) or 1) if scale is None else scale
    query = query.apply("Multiply", constant(scale, DataType.f32), dtype=query.dtype)
    scores = op("MatMul", query, _repeated(key, query.shape[1]), transpose_b=True, dtype=DataType.f32)
    if cap:
        scores = (scores / cap).apply("Tanh") * cap
    if not mask:
        return scores
    return where(mask, scores, -math.inf) if mask.dtype == "boolean" else scores.apply("Add", mask, dtype=DataType.f32)


def weighted_values(scores: Traced, value: Traced) -> Traced:
    shares = scores.apply("SoftMax", axis=3, mode="inf_as_zero").to(value.dtype)
    return op("MatMul", shares, _repeated(value, scores.shape[1]))


def _within_reach(scores: Traced, past: Traced | None, lengths: Traced | None, left: int, right: int) -> Traced:
    """Set to -inf the scores of padding and of keys outside the query's window. A side of -1 has no limit."""
    rows, columns = (op("GenIndex", scores, axis=axis) for axis in (2, 3))
    if lengths:
        lengths = along(lengths.to(DataType.s32), 0, 4)
        scores, rows = where(columns < lengths, scores, -math.inf), rows + (lengths - scores.shape[2])
    ahead = columns - (rows + past.shape[2] if past else rows)
    if right >= 0:
        scores = where(ahead <= min(right, _FAR), scores, -math.inf)
    return where(ahead >= -min(left, _FAR), scores, -math.inf) if left >= 0 else scores


def _repeated(x: Traced, heads: int) -> Traced:
    """Repeat grouped key or value heads to match the query's. Fused attention reads the original, with no copy."""
    batch, groups, *matrix = x.shape
    check(groups and not heads % groups, f"the {groups} heads of key and value do not divide the query's {heads}")
    spread = x.reshape((batch, groups, 1, *matrix)).expand((batch, groups, heads // groups, *matrix))
    return spread.reshape((batch, heads, *matrix))


def with_heads(x: Traced, count: int | None) -> Traced:
    """Reshape [batch, length, heads * depth] to [batch, heads, length, depth]. A 4-D input is unchanged."""
    check(x.rank in (3, 4), f"an input has dims {x.shape}, expected 3 or 4 axes")
    if x.rank == 4:
        return x
    check(count and count > 0 and not x.shape[2] % count, f"{count} heads do not divide an input with dims {x.shape}")
    assert count
    return swap_axes(x.reshape((*x.shape[:2], count, x.shape[2] // count)), 1, 2)
