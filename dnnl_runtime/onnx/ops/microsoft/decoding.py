"""The attention and the rotary embedding of ONNX Runtime's language models."""

from __future__ import annotations

import math

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import along, arange, concat, full, narrow, pad, split, swap_axes, where
from dnnl_runtime.graph.building.layers import as_parameter, attention
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.symbols import smaller
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.ops.attention import masked_scores, weighted_values


@converts("com.microsoft.RotaryEmbedding")
def _rotary_embedding(call: Call, x: Traced, places: Traced, cosines: Traced, sines: Traced) -> Traced:
    if call["is_packed_batching"]:
        raise Unimplemented("is_packed_batching is not supported")
    check(x.rank in (3, 4), f"the input has dims {x.shape}, expected 3 or 4 axes")
    check(cosines.rank == 2 and cosines.size, f"cos_cache has dims {cosines.shape}, expected a row for each position")
    if places.rank < 2 and places.size == 1:  # The position of the first token.
        places = (places.reshape((1,)) + arange(x.shape[-2], DataType.s64)).reshape((1, x.shape[-2]))
    call.checks.indices(places, cosines.shape[0], from_end=False)
    heads = call["num_heads"] or (x.shape[2] // (2 * cosines.shape[1]) if x.rank == 3 else 0)
    angles = (op("Gather", table, places) for table in (cosines, sines))
    return call.convert("RotaryEmbedding", x, *angles, num_heads=heads)


@converts("com.microsoft.GroupQueryAttention")
def _group_query_attention(
    call: Call,
    query: Traced,
    key: Traced | None,
    value: Traced | None,
    past_key: Traced | None,
    past_value: Traced | None,
    last_places: Traced,
    total_length: Traced,
    cosines: Traced | None = None,
    sines: Traced | None = None,
    places: Traced | None = None,
    bias: Traced | None = None,
    sinks: Traced | None = None,
    key_scales: Traced | None = None,
    value_scales: Traced | None = None,
    query_gamma: Traced | None = None,
    key_gamma: Traced | None = None,
    counts: Traced | None = None,
) -> Results:
    """Grouped-query attention. Each sequence is padded on the right, and its new tokens go at its own end."""
    lacking = {
        "a smooth softmax": sinks or call["smooth_softmax"] == 1,
        "a quantized cache": key_scales or value_scales or (past_key and past_key.dtype != query.dtype),
        "sliding_window_cache": call["sliding_window_cache"],
    }
    for what in filter(lacking.get, lacking):
        raise Unimplemented(f"{what} is not supported")
    check(bool(past_key) == bool(past_value), "past_key and past_value go together")
    heads, rotating, value = call["num_heads"], *_by_heads(call, query, key, value)
    (batch, length, _, depth), total = value.shape, total_length.number()
    past = past_key.shape[2] if past_key and past_key.rank == 4 else 0
    check(total >= length, f"total_sequence_length is {total}, but there are {length} new tokens")
    check(last_places.size == batch, f"seqlens_k has dims {last_places.shape}, expected ({batch},)")

    if past and length == 1:  # Attention specializes on this anyway. Doing it here avoids a second trace.
        length = 1

    ends = last_places.reshape((batch,)) + 1
    starts = ends - counts.reshape((batch,)) if counts else (ends - length).apply("Maximum", 0)
    room = total if total > past else past
    fits = (ends > 0) & (ends <= total) & (starts <= smaller(past, room - length))
    if counts:
        fits &= (starts >= 0) & (starts <= ends) & (ends - starts <= length)
    call.checks.require(fits, "seqlens_k does not fit the lengths of the past, the new tokens and the whole sequence")
    targets = along(starts, 0, 2) + arange(length)

    if query_gamma or key_gamma:
        check(query_gamma and key_gamma, "q_norm_weight and k_norm_weight go together")
        parts = split(concat(rotating, 2), 2, [heads, value.shape[2]]) if len(rotating) == 1 else rotating
        rotating = [_normalized(call, *each) for each in zip("qk", parts, (query_gamma, key_gamma), strict=True)]
    if call["do_rotary"]:
        angles = _angles(call, cosines, sines, places, targets, ends, total)
        rotating = [_rotated(call, each, *angles) for each in rotating]
    query, key = split(rotating[0], 2, [heads, value.shape[2]]) if len(rotating) == 1 else rotating

    pairs = (past_key, key), (past_value, value)
    present = [_written(old if past else None, swap_axes(new, 1, 2), targets, room) for old, new in pairs]
    keys, values = (narrow(each, 2, 0, total) for each in present)
    result = _attended(call, swap_axes(query, 1, 2), keys, values, bias, targets, starts + length, ends)
    return [swap_axes(result, 1, 2).reshape((batch, length, heads * depth)), *present]


def _by_heads(call: Call, query: Traced, key: Traced | None, value: Traced | None) -> tuple[list[Traced], Traced]:
    """Return ([query, key], value) as [batch, length, heads, depth]. A packed query and key stay one tensor."""
    heads, shared = call["num_heads"], call["kv_num_heads"]
    check(heads > 0 < shared and not heads % shared, f"the {shared} heads of key and value do not divide {heads}")
    check(bool(key) == bool(value), "key and value go together")
    count = heads if key else heads + 2 * shared
    check(
        query.rank == 3 and not query.shape[2] % count, f"{count} heads do not divide a query with dims {query.shape}"
    )
    (batch, length, _), depth = query.shape, int(query.shape[2]) // count
    query = query.reshape((batch, length, count, depth))
    if not (key and value):
        both, value = split(query, 2, [heads + shared, shared])
        return [both], value
    for name, each in (("key", key), ("value", value)):
        expected = (batch, length, shared * depth)
        check(each.shape == expected, f"{name} has dims {each.shape}, expected {expected}")
    return [query, key.reshape((batch, length, shared, depth))], value.reshape((batch, length, shared, depth))


def _normalized(call: Call, side: str, x: Traced, gamma: Traced | None) -> Traced:
    epsilon = call[f"{side}_norm_epsilon"] or call["qk_norm_epsilon"]
    return op("RMSNorm", x, gamma and as_parameter(x, gamma), begin_norm_axis=3, epsilon=epsilon)


def _angles(
    call: Call,
    cosines: Traced | None,
    sines: Traced | None,
    places: Traced | None,
    targets: Traced,
    ends: Traced,
    total: int,
) -> list[Traced]:
    """The cosines and the sines for each new token."""
    check(
        cosines and sines and cosines.rank == 2, "do_rotary needs cos_cache and sin_cache, with a row for each position"
    )
    assert cosines and sines
    (_, length), rows = targets.shape, cosines.shape[0]
    if places:
        if length == total:  # For a first prompt, only the first position id is used.
            places = narrow(places.reshape((1, places.size)), 1, 0, 1) + arange(length, DataType.s64)
        check(places.rank == 2, f"position_ids has dims {places.shape}, expected batch and length")
        targets = narrow(places, 1, 0, length)
        call.checks.indices(targets, rows, from_end=False)
    elif total > rows:
        call.checks.require(ends <= rows, f"a sequence is longer than the {rows} positions of cos_cache")
    return [op("Gather", table, targets) for table in (cosines, sines)]


def _rotated(call: Call, x: Traced, cosines: Traced, sines: Traced) -> Traced:
    batch, length, heads, depth = x.shape
    attrs = {
        "num_heads": heads,
        "rotary_embedding_dim": 2 * cosines.shape[2],
        "interleaved": call["rotary_interleaved"],
    }
    return call.convert("RotaryEmbedding", x.reshape((batch, length, heads * depth)), cosines, sines, **attrs).reshape(
        x.shape
    )


def _written(past: Traced | None, new: Traced, targets: Traced, room: int) -> Traced:
    """Write the new tokens into the cache. An empty past may have any dims, as a caller cannot know the depth."""
    batch, heads, length, depth = new.shape
    if past:
        expected = (batch, heads, past.shape[2], depth)
        check(past.shape == expected, f"the past has dims {past.shape}, expected {expected}")
        past = pad(past, (0, 0, 0, 0), (0, 0, room - past.shape[2], 0), "constant")
    elif room == length:
        return new
    cache = past or full((batch, heads, room, depth), 0, new.dtype)
    return op("Scatter", cache, targets.reshape((batch, 1, length, 1)), new, axis=2, distinct=True)


def _attended(
    call: Call,
    query: Traced,
    keys: Traced,
    values: Traced,
    bias: Traced | None,
    targets: Traced,
    padded_ends: Traced,
    ends: Traced,
) -> Traced:
    """Attend over the updated cache. `targets` holds the position of each query."""
    window, is_causal = max(call["local_window_size"], 0), call["causal"]
    check(is_causal or not window, "local_window_size needs causal attention")
    if bias:
        check(bias.rank == 4, f"attention_bias has dims {bias.shape}, expected 4 axes")
        bias = narrow(bias, 3, 0, keys.shape[2])
    if not call["softcap"]:
        causal, lengths = ("bottom_right", padded_ends) if is_causal else ("none", ends)
        return attention(query, keys, values, bias, call["scale"] or None, causal, window=window, lengths=lengths)
    scores = masked_scores(query, keys, bias, call["scale"] or None, call["softcap"])
    lasts = targets.reshape((targets.shape[0], 1, targets.shape[1], 1)) if is_causal else along(ends - 1, 0, 4)
    ages = lasts - op("GenIndex", scores, axis=3)
    scores = where((ages >= 0) & (ages < window) if window else ages >= 0, scores, -math.inf)
    return weighted_values(scores, values)
