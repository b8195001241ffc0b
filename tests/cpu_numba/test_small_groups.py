"""Convolutions with several groups in one vector."""

import numpy as np
import pytest
from support import execute_guarded, md

import dnnl_runtime as dnnl
from dnnl_cpu_numba.isa import current_machine
from dnnl_runtime import Quant, post
from dnnl_runtime.testing import check

N = dnnl.RUNTIME_DIM
NAME = "cpu_numba:small_groups_conv"


def described(*descs, **keywords):
    pd = dnnl.convolution_forward("cpu", *descs, **keywords)
    if any(reason in pd.explain() for reason in ("needs AVX2 or AVX-512", "channels divide 4")) and pd.impl != NAME:
        pytest.skip("the vectors of this machine do not hold two such groups")
    assert pd.impl == NAME
    return pd


@pytest.mark.parametrize(
    ("groups", "size", "image", "kernel", "dtype", "tag", "window"),
    [
        (9, 4, (11, 9), (3, 3), "f32", "any", {"padding": 1}),
        (3, 8, (9, 10), (3, 2), "bf16", None, {"strides": 2, "padding": 1}),
        (37, 2, (19,), (5,), "f32", None, {"dilations": 2, "padding": 3}),
        (2, 4, (3, 4, 5), (2, 1, 1), "f16", "any", {}),
        (2, 4, (20, 21), (17, 17), "f32", "any", {}),
        (3, 16, (5, 19), (3, 3), "f32", "any", {"padding": 1}),
        (3, 16, (9, 35), (3, 3), "f32", "any", {"strides": 2, "padding": 1}),
        (2, 16, (9, 1, 6), (9, 2, 5), "f32", None, {"padding": 2}),
    ],
)
def test_it_agrees_with_the_reference(machine, groups, size, image, kernel, dtype, tag, window):
    src, weights = md((2, groups * size, *image), "axb", dtype), md((groups, size, size, *kernel), tag, dtype)
    pd = described(src, weights, bias=md((groups * size,)), post_ops=[post.sum(), post.eltwise("relu")], **window)
    assert ("copy weights" in pd.details) == (tag is None)
    assert check(pd).faults == check(pd, exact=True).faults == ()


def test_it_takes_int8_with_a_scale_for_each_channel_and_a_zero_point():
    quantization = {"scales": {"src": Quant(), "weights": Quant(3)}, "zero_points": {"src": Quant()}}
    descs = md((1, 20, 7, 6), "nhwc", "u8"), md((5, 4, 4, 3, 3), "any", "s8"), md((1, 20, 7, 6), "nhwc")
    assert check(described(*descs, padding=1, **quantization)).faults == ()


def test_one_kernel_serves_any_image():
    pd = described(md((N, 20, N, N), "nhwc"), md((5, 4, 4, 3, 3), "any"), padding=1)
    for dims in [(1, 20, 1, 1), (2, 20, 9, 14)]:
        assert check(pd, actual=dict.fromkeys(("src", "dst"), md(dims, "nhwc")), exact=True).faults == ()


def test_a_nan_stays_in_its_group():
    src, weights = np.ones((1, 16, 3), np.float32), np.ones((4, 4, 4, 1), np.float32)
    src[0, 5, 1] = np.nan
    dst = execute_guarded(described(md(src.shape, "nwc"), md(weights.shape)), {"src": src, "weights": weights})["dst"]
    want = np.full(src.shape, 4.0)
    want[0, 4:8, 1] = np.nan
    np.testing.assert_array_equal(dst, want)


@pytest.mark.parametrize(
    ("groups", "size", "image", "kernel", "layouts", "window"),
    [
        (9, 4, (11, 9), (3, 3), ("axb", "any"), {"padding": 1}),
        (3, 8, (9, 10), (3, 2), ("abx", None), {"strides": 2, "padding": 1}),
        (3, 16, (5, 19), (3, 3), ("axb", "any"), {"padding": 1}),
        (5, 4, (19,), (5,), ("axb", "any"), {"dilations": 2, "padding": 3}),
        (2, 4, (3, 4, 5), (2, 1, 1), ("axb", None), {}),
    ],
)
def test_vnni_takes_four_channels_at_once(groups, size, image, kernel, layouts, window):
    if not current_machine().isa.has_vnni:
        pytest.skip("needs VNNI")
    src, weights = md((2, groups * size, *image), layouts[0], "u8"), md((groups, size, size, *kernel), layouts[1], "s8")
    pd = described(src, weights, scales={"src": Quant(), "weights": Quant(3)}, **window)
    assert "VNNI" in pd.details and ("copy weights" in pd.details) == (layouts[1] is None)
    assert check(pd).faults == check(described(src, weights, **window), exact=True).faults == ()
