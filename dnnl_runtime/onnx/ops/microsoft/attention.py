"""The attention ops of ONNX Runtime's transformer optimiser."""

from __future__ import annotations

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.building.algebra import arange, concat, narrow, pick, split, stack, swap_axes, where
from dnnl_runtime.graph.building.layers import attention, matmul
from dnnl_runtime.graph.building.traced import Traced, constant
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.ops.attention import with_heads
from dnnl_runtime.onnx.ops.microsoft.quantized import matmul_to_float


@converts("com.microsoft.Attention")
def _attention(
    call: Call,
    x: Traced,
    weights: Traced,
    bias: Traced | None = None,
    mask: Traced | None = None,
    past: Traced | None = None,
    score_bias: Traced | None = None,
    past_length: Traced | None = None,
) -> Results:
    return _of_projections(call, matmul(x, weights, bias), mask, past, score_bias)


@converts("com.microsoft.QAttention")
def _quantized_attention(
    call: Call,
    x: Traced,
    weights: Traced,
    bias: Traced,
    x_scale: Traced,
    weight_scale: Traced,
    mask: Traced | None = None,
    x_zero: Traced | None = None,
    weight_zero: Traced | None = None,
    past: Traced | None = None,
) -> Results:
    projections = matmul_to_float(call, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _of_projections(call, projections, mask, past, None)


@converts("com.microsoft.MultiHeadAttention")
def _multi_head_attention(
    call: Call,
    query: Traced,
    key: Traced | None = None,
    value: Traced | None = None,
    bias: Traced | None = None,
    mask: Traced | None = None,
    score_bias: Traced | None = None,
    past_key: Traced | None = None,
    past_value: Traced | None = None,
    *shared_cache: Traced | None,
) -> Results:
    if any(shared_cache):
        raise Unimplemented("past_sequence_length and cache_indirection are not supported")
    check(bool(past_key) == bool(past_value), "past_key and past_value go together")
    given = [query, key, value] if key and value else [query, *_unpacked(key, 2)] if key else _unpacked(query, 3)
    parts = [with_heads(each, call["num_heads"]) for each in given]
    if bias:
        widths = [each.shape[1] * each.shape[3] for each in parts]
        check(bias.shape == (sum(widths),), f"bias has dims {bias.shape}, expected ({sum(widths)},)")
        for number, own in enumerate(split(bias, 0, widths)):
            if given[number].rank == 3:  # 4-D keys and values come from a cache, and already include the bias.
                parts[number] = with_heads(given[number] + own, call["num_heads"])
    return _attend(call, parts, [past_key, past_value] if past_key and past_value else [], mask, score_bias)


def _unpacked(packed: Traced, count: int) -> list[Traced]:
    check(
        packed.rank == 5 and packed.shape[3] == count, f"a packed input has dims {packed.shape}, expected {count} parts"
    )
    batch, length, heads, _, depth = packed.shape
    return [pick(packed, 3, number).reshape((batch, length, heads * depth)) for number in range(count)]


def _of_projections(
    call: Call, projections: Traced, mask: Traced | None, past: Traced | None, score_bias: Traced | None
) -> Results:
    """Attend on query, key and value that are concatenated along the last axis. `past` stacks keys and values."""
    for name in ("do_rotary", "past_present_share_buffer"):
        if call[name]:
            raise Unimplemented(f"{name} is not supported")
    check(projections.rank == 3, f"the projections have dims {projections.shape}, expected batch, length and width")
    widths = call["qkv_hidden_sizes"] or [projections.shape[2] // 3] * 3
    fits = len(widths) == 3 and min(widths) > 0 and sum(widths) == projections.shape[2]
    check(fits, f"the weights have {projections.shape[2]} columns, which are not a query, key and value of {widths}")
    check(not past or (past.rank == 5 and past.shape[0] == 2), "past must have 5 axes, of which the first has 2 parts")
    parts = [with_heads(each, call["num_heads"]) for each in split(projections, 2, widths)]
    result, *present = _attend(call, parts, [pick(past, 0, 0), pick(past, 0, 1)] if past else [], mask, score_bias)
    return result, stack(present, 0) if call.wants(1) else None


def _attend(
    call: Call, parts: list[Traced], past: list[Traced], mask: Traced | None, score_bias: Traced | None
) -> list[Traced]:
    """Return the result with its heads merged, then the present keys and values, split into heads."""
    query, *present = parts
    if call["unidirectional"] and present[0].shape[2] != query.shape[2]:
        raise Unimplemented("unidirectional attention needs as many new keys as queries")
    present = [concat(pair, 2) for pair in zip(past, present, strict=True)] if past else present
    (batch, heads, length, _), (keys, values) = query.shape, present
    addend = score_bias.to(DataType.f32) if score_bias else None
    if mask and (is_seen := _seen(mask, batch, length, keys.shape[2])):
        hiding = where(is_seen, constant(0, DataType.f32), call["mask_filter_value"])
        addend = hiding + addend if addend else hiding
    causal = "bottom_right" if call["unidirectional"] else "none"
    result = attention(query, keys, values, addend, call["scale"] or None, causal)
    return [swap_axes(result, 1, 2).reshape((batch, length, heads * values.shape[3])), *present]


def _seen(mask: Traced, batch: int, queries: int, keys: int) -> Traced | None:
    """Convert a mask to booleans that broadcast over the scores, or to None if it treats all keys alike."""
    if mask.rank == 2 and same(mask.shape[1], 1):
        return None
    if mask.shape == (batch, keys):
        return mask.reshape((batch, 1, 1, keys)) > 0
    if mask.shape == (batch, queries, keys):
        return mask.reshape((batch, 1, queries, keys)) > 0
    if mask.shape not in ((batch,), (2 * batch,)):
        error = Unimplemented if mask.rank in (1, 4) else InvalidArguments
        raise error(f"the mask has dims {mask.shape}, for {batch} sequences of {queries} queries and {keys} keys")
    ends, *starts = (
        narrow(mask, 0, n * batch, batch).reshape((batch, 1, 1, 1)) for n in range(1 + (mask.size != batch))
    )
    return (arange(keys) < ends) & (arange(keys) >= starts[0]) if starts else arange(keys) < ends
