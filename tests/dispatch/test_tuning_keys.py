"""A registry of format 1 knows a problem by a digest, which must stay the same for as long as the format does."""

import json

import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.dispatch.tuning import tuning


@pytest.mark.parametrize(
    ("dtype", "key"),
    [
        ("f32", "08665d68ae7f6bad87ec96c8e0cc8e1a"),
        ("f64", "a7bc64e8895c87d9e09a54de0322af47"),
        ("s32", "470bffcc1e5173b7c3cb9d2b0323a805"),
    ],
)
def test_stored_keys_match_whatever_the_precision_of_the_parameters(tmp_path, dtype, key):
    entry = {"problem": "", "plans": [{"impl": "reference:eltwise", "choices": {}, "seconds": 1}]}
    devices = {dnnl.Engine("cpu").device.identity: {key: entry}}
    path = tmp_path / "tuning.json"
    path.write_text(json.dumps({"format": "dnnl-tuning", "version": 1, "devices": devices}))
    tuning.use(path)
    try:
        src = dnnl.MemoryDesc((4,), dtype)
        pd = dnnl.eltwise_forward("cpu", src, algorithm="relu", alpha=0.1, post_ops=[dnnl.post.sum(0.3)])
    finally:
        tuning.use(None)
    assert pd.impl == "reference:eltwise"
