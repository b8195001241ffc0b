"""Attention of one query for each head, which has kernels of its own, and attention over a cache that is not full."""

import numpy as np
import pytest
from support.data import random_array

import dnnl_runtime as dnnl

R = dnnl.RUNTIME_DIM


def problem(batch, heads, shared, keys, depth, width=None, dtype="f32", tag="cabd", queries=1):
    return {
        "query": dnnl.MemoryDesc((batch, heads, queries, depth), dtype),
        "key": dnnl.MemoryDesc((batch, shared, keys, depth), dtype, tag),
        "value": dnnl.MemoryDesc((batch, shared, keys, width or depth), dtype, tag),
        "dst": dnnl.MemoryDesc((batch, heads, queries, width or depth)),
    }


@pytest.mark.parametrize(
    "dims",
    [(2, 9, 3, 643, 64), (2, 8, 1, 64, 40, 23), (3, 14, 2, 5, 17, 9, "bf16", "abcd"), (1, 4, 4, 700, 128, 136, "f16")],
    ids=str,
)
def test_groups_and_chunks_of_any_size(target, dims):
    is_narrow = len(dims) > 6
    target.check(dnnl.attention, **problem(*dims), **({"atol": 0.02} if is_narrow else {}))


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("window", [None, 70])
def test_keys_past_the_length_are_never_read(target, queries, window):
    lengths, actual = np.int32([200, 131, 64, 5, 0]), problem(5, 6, 2, 200, 32, queries=queries)
    data = {name: random_array(actual[name].dims, "f32", seed=name) for name in ("query", "key", "value")}
    want = np.zeros(actual["dst"].dims)
    for image, head, query in np.ndindex(4, 6, queries):
        end = lengths[image] - queries + query + 1
        seen = (image, head // 3, slice(max(end - (window or end), 0), end))
        weights = np.exp(data["key"][seen].astype(float) @ data["query"][image, head, query] / 32**0.5)
        want[image, head, query] = weights @ data["value"][seen] / weights.sum()
    for image, length in enumerate(lengths):
        data["key"][image, :, length:] = data["value"][image, :, length:] = np.nan
    target.expect(
        want.astype(np.float32),
        dnnl.attention,
        **problem(R, 6, 2, R, 32, queries=queries),
        lengths=dnnl.MemoryDesc((R,), "s32"),
        causal="bottom_right",
        window=window,
        actual=actual | {"lengths": dnnl.MemoryDesc((5,), "s32")},
        data=data | {"lengths": lengths},
    )


@pytest.mark.parametrize("softmax", [None, "plain", "inf_as_zero", "nan_as_zero"])
@pytest.mark.parametrize("dtype", ["boolean", "f32"])
def test_masks_and_scores_that_are_not_finite(target, softmax, dtype):
    """The images have a hidden chunk, nothing to see, a NaN score, and an infinite one."""
    tensors, is_seen = problem(4, 4, 2, 150, 16), np.ones((4, 4, 1, 150), bool)
    is_seen[0, :, :, :140] = is_seen[1] = is_seen[2, 1, :, 100] = False
    key = random_array(tensors["key"].dims, "f32")
    key[2, 0, 100, 0], key[3, 1, 7, 0] = np.nan, np.inf
    mask = is_seen if dtype == "boolean" else np.where(is_seen, np.float32(0.5), -np.inf)
    tensors["mask"] = dnnl.MemoryDesc(mask.shape, dtype)
    target.check(dnnl.attention, **tensors, softmax=softmax, data={"key": key, "mask": mask})


def test_bad_lengths_are_refused():
    with pytest.raises(dnnl.InvalidArguments, match="lengths are s64, expected s32"):
        dnnl.attention("cpu", **problem(2, 1, 1, 4, 8), lengths=dnnl.MemoryDesc((2,), "s64"))
    with pytest.raises(dnnl.InvalidArguments, match="lengths has dims"):
        dnnl.attention("cpu", **problem(2, 1, 1, 4, 8), lengths=dnnl.MemoryDesc((3,), "s32"))
