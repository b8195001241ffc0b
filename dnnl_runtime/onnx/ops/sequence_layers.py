"""Layers of language models whose standard definitions would round every 16-bit intermediate."""

from __future__ import annotations

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import concat, full, narrow, stack
from dnnl_runtime.graph.building.layers import convolution
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.onnx.call import Call, Results, converts


@converts("RotaryEmbedding")
def _rotary_embedding(call: Call, x: Traced, cosines: Traced, sines: Traced, places: Traced | None = None) -> Traced:
    check(x.rank in (3, 4), f"the input has dims {x.shape}, expected 3 or 4 axes")
    heads, count = x, call["num_heads"]
    if x.rank == 3:
        check(count and count > 0 and not x.shape[2] % count, f"{count} heads do not divide an input of {x.shape}")
        heads = x.reshape((*x.shape[:2], count, x.shape[2] // count))
    depth = heads.shape[3]
    rotated = call["rotary_embedding_dim"] or depth
    check(0 <= rotated <= depth and not rotated % 2, f"it cannot rotate {rotated} of a head's {depth} numbers in pairs")
    half = rotated // 2

    check(cosines.shape == sines.shape, f"cos_cache has dims {cosines.shape}, but sin_cache {sines.shape}")
    fits = cosines.rank == (2 if places else 3) and cosines.shape[-1] >= half
    check(fits, f"the caches have dims {cosines.shape}, expected {half} angles for each position or token")
    if places:
        check(places.rank == 2, f"position_ids has dims {places.shape}, expected batch and length")
        call.checks.indices(places, cosines.shape[0])

    def per_token(cache: Traced) -> Traced:
        cache = op("Gather", cache, places) if places else cache
        batch, length, _ = cache.shape
        return narrow(cache, 2, 0, half).reshape((batch, length, 1, half) if x.rank == 3 else (batch, 1, length, half))

    cosines, sines = per_token(cosines).widened(), per_token(sines).widened()
    step, offset = (2, 1) if call["interleaved"] else (1, half)
    first, second = (narrow(heads, 3, start, half, step).widened() for start in (0, offset))
    parts = [(first * cosines - second * sines).to(x.dtype), (second * cosines + first * sines).to(x.dtype)]
    if call["interleaved"]:
        parts = [stack(parts, 4).reshape((*heads.shape[:3], rotated))]
    if rotated < depth:
        parts.append(narrow(heads, 3, rotated, depth - rotated))
    return concat(parts, 3).reshape(x.shape)


@converts("CausalConvWithState")
def _causal_conv(
    call: Call, x: Traced, weights: Traced, bias: Traced | None = None, past: Traced | None = None
) -> Results:
    fits = x.rank == weights.rank == 3 and weights.shape[:2] == (x.shape[1], 1) and weights.shape[2]
    check(fits, f"the input has dims {x.shape} and the weights {weights.shape}, expected one filter for each channel")
    dilation = 1 if call["dilation"] is None else call["dilation"]
    check(dilation > 0, f"dilation is {dilation}, expected 1 or more")
    is_plain = call.choice("activation", "none", "silu", "swish") == "none"
    batch, channels, length = x.shape
    state_dims = (batch, channels, (weights.shape[2] - 1) * dilation)
    past = past or full(state_dims, 0, x.dtype)
    check(past.shape == state_dims, f"past_state has dims {past.shape}, expected {state_dims}")
    if not x.size:
        return x, past
    samples = concat([past, x], 2)
    window = {"dilations": [dilation], "pads_begin": [0], "pads_end": [0], "groups": int(channels)}
    sums = convolution(samples, weights, bias, dtype=x.dtype if is_plain else x.wide_dtype, **window)
    return sums if is_plain else sums.apply("Swish").to(x.dtype), narrow(samples, 2, length, state_dims[2])
