"""The gradient of the weights, with several blocks, chunks and parts."""

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime.testing import check

# src, weights, their tags and that of diff_dst, the type, and the window.
CASES = {
    "in parts": ((3, 19, 40, 31), (21, 19, 3, 2), ("any",) * 3, "f32", {"padding": ((2, 0), (1, 3))}),
    "in blocks": ((2, 150, 5, 5), (200, 150, 3, 3), ("any",) * 3, "f32", {"strides": 2, "dilations": (1, 2)}),
    "copied": ((2, 9, 4, 5, 6), (17, 9, 2, 3, 1), ("abx", "ABx4b8a", "aBx8b"), "bf16", {"padding": 2}),
    "one column": ((5, 8, 70), (1, 8, 1), ("axb", "abx", "abx"), "f32", {"strides": 3}),
}


@pytest.mark.parametrize("name", CASES)
def test_sums_of_small_integers_are_exact(machine, name):
    src, weights, tags, dtype, window = CASES[name]
    dst = dnnl.convolution_forward("cpu", md(src), md(weights), **window).desc("dst").dims
    descs = (md(dims, tag, dtype) for dims, tag in zip((src, weights, dst), tags, strict=True))
    pd = dnnl.convolution_backward_weights("cpu", *descs, diff_bias=md(weights[:1]), algorithm="direct", **window)
    assert pd.impl == "cpu_numba:conv_weights_gradient"
    assert check(pd, exact=True).faults == ()
