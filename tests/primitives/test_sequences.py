"""Attention, and one kernel for every size."""

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM, testing

ANY = RUNTIME_DIM


def test_a_query_that_sees_no_key_gives_zeros(target):
    tensors = {
        "query": md((1, 1, 4, 1)),
        "key": md((1, 1, 3, 1)),
        "value": md((1, 1, 3, 1)),
        "mask": md((1, 1, 4, 3), dtype="boolean"),
    }
    data = {"query": 0, "key": 1, "value": [[2], [4], [9]], "mask": [[1, 1, 1], [0, 1, 1], [1, 1, 1], [1, 0, 1]]}
    target.expect([[[[0], [0], [3], [5.5]]]], dnnl.attention, **tensors, causal="bottom_right", data=data)


def test_attention_survives_scores_that_rise_steeply_from_tile_to_tile(target):
    keys = np.arange(300.0).reshape(1, 1, 300, 1)
    tensors = {"query": md((1, 1, 2, 1)), "key": md(keys.shape), "value": md(keys.shape)}
    data = {"query": [[200], [-200]], "key": keys, "value": keys + 1}
    target.expect([[[[300], [1]]]], dnnl.attention, **tensors, data=data)


def test_attention_needs_no_room_for_the_scores(target):
    long = md((1, 2, 1 << 17, 16))
    assert {pd.scratchpad_size for pd in target.accepting(dnnl.attention, query=long, key=long, value=long)} == {0}


def sized(desc, *extents):
    """A view, in a larger buffer, with the runtime dims filled in."""
    given = iter(extents)
    dims = [next(given) if extent == ANY else extent for extent in desc.dims]
    return md([dims[0] + 1, *dims[1:]], dtype=desc.dtype).submemory(dims, [1] + [0] * (len(dims) - 1))


HEADS = md((1, 2, ANY, 8))
RUNTIME_PROBLEMS = {
    "matmul": (dnnl.matmul, {"src": md((ANY, 24)), "weights": md((24, 40), "any"), "bias": md((1, 40))}),
    "layer norm": (
        dnnl.layer_normalization_forward,
        {"src": md((ANY, ANY)), "use_scale": True, "prop_kind": "forward_training"},
    ),
    "attention": (dnnl.attention, {"query": HEADS, "key": HEADS, "value": HEADS, "causal": True}),
}


@pytest.mark.parametrize("name", RUNTIME_PROBLEMS)
def test_one_kernel_serves_every_size(target, name):
    describe, keywords = RUNTIME_PROBLEMS[name]
    pd = target.accepting(describe, **keywords)[0]
    for extent in (1, 7, 0, 150):
        actual = {name: sized(desc, extent, extent) for name, desc in pd.arguments.items() if desc.is_runtime}
        assert testing.check(pd, actual=actual).faults == ()


def test_f64_attention_has_an_f64_scale():
    query, key, value = (np.float64(each).reshape(1, 1, -1, 1) for each in ([1], [0, 30], [1, 0]))
    np.testing.assert_allclose(dnnl.ops.attention(query, key, value, scale=0.1), 1 / (1 + np.exp(3)), rtol=1e-14)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"window": 3}, "window needs causal"),
        ({"window": 0, "causal": True}, "window is 0"),
        ({"score_operands": [dnnl.MemoryDesc((1, 1, 1, 1))]}, "no score_terms"),
        ({"score_terms": [("index", (), "s32", 4)]}, "axis 4 is none of 0 to 3"),
        ({"score_terms": [("input", (), "f32", 1)], "score_operands": [dnnl.MemoryDesc((1, 1, 1, 4))]}, "the scores"),
    ],
)
def test_attention_names_what_is_wrong_with_a_window_or_score_terms(keywords, message):
    terms = [dnnl.post.Term(*each) for each in keywords.get("score_terms", ())]
    with pytest.raises(dnnl.InvalidArguments, match=message):
        dnnl.attention("cpu", *[dnnl.MemoryDesc((1, 2, 5, 4))] * 3, **keywords | {"score_terms": terms})
