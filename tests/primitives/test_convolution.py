import numpy as np
import pytest
from support import md, random_array

import dnnl_runtime as dnnl


def conv(src, weights, tags=("any", "any", "any"), *, bias=True, dtype="f32", **geometry):
    """The keywords of a convolution; `tags` are those of src, weights and dst."""
    problem = {"src": md(src, tags[0], dtype), "weights": md(weights, tags[1], dtype), **geometry}
    dims = dnnl.convolution_forward("cpu", **problem, order="reference:*").desc("dst").dims
    return problem | {"dst": md(dims, tags[2], dtype), "bias": md(dims[1:2]) if bias else None}


PLAIN, LAST = ("abx", "abx", "abx"), ("axb", "any", "axb")

SHAPES = {
    "1d": ((2, 5, 37), (19, 5, 3), LAST, {"padding": 1}),
    "1d strided and dilated": ((1, 3, 50), (8, 3, 4), PLAIN, {"strides": 3, "dilations": 2, "padding": ((4, 1),)}),
    "3x3 in whole vectors": ((2, 32, 14, 14), (64, 32, 3, 3), ("any",) * 3, {"padding": 1}),
    "3x3 with tails everywhere": ((3, 17, 9, 31), (83, 17, 3, 3), LAST, {"padding": 1}),
    "stem": ((1, 3, 30, 30), (24, 3, 7, 7), ("nchw", "any", "any"), {"strides": 2, "padding": 3}),
    "pointwise": ((2, 70, 7, 7), (33, 70, 1, 1), LAST, {}),
    "pointwise strided": ((2, 16, 9, 8), (32, 16, 1, 1), LAST, {"strides": 2}),
    "deep channels": ((1, 700, 4, 4), (20, 700, 3, 3), LAST, {"padding": 1}),
    "one of everything": ((1, 1, 1, 1), (1, 1, 1, 1), PLAIN, {}),
    "kernel covers the input": ((3, 6, 5, 4), (7, 6, 5, 4), PLAIN, {}),
    "kernel exceeds the input": ((2, 4, 2, 3), (5, 4, 5, 5), LAST, {"padding": 2}),
    "asymmetric padding": ((1, 4, 8, 11), (9, 4, 3, 2), PLAIN, {"padding": ((2, 0), (0, 3))}),
    "negative padding": ((2, 4, 12, 13), (9, 4, 3, 3), LAST, {"strides": (2, 3), "padding": ((1, -1), (0, -2))}),
    "windows wholly in padding": ((1, 3, 4, 4), (18, 3, 2, 2), LAST, {"padding": ((5, 3), (3, 6))}),
    "pointwise with padding": ((1, 8, 3, 3), (8, 8, 1, 1), LAST, {"padding": 1}),
    "taps straddle the input": ((1, 2, 2, 2), (3, 2, 2, 2), PLAIN, {"dilations": 5, "padding": 4}),
    "dilated": ((1, 8, 15, 17), (16, 8, 3, 3), LAST, {"dilations": (2, 4), "padding": (2, 4)}),
    "stride exceeds the kernel": ((1, 5, 17, 19), (6, 5, 2, 2), PLAIN, {"strides": (4, 5)}),
    "3d": ((2, 6, 5, 6, 7), (17, 6, 3, 3, 3), LAST, {"padding": 1}),
    "3d irregular": ((1, 3, 7, 6, 9), (4, 3, 2, 1, 3), PLAIN, {"strides": (2, 1, 2), "dilations": (3, 1, 2)}),
    "one explicit group": ((1, 4, 5, 5), (1, 6, 4, 3, 3), LAST, {}),
    "groups with tails": ((2, 15, 7, 7), (3, 7, 5, 3, 3), LAST, {"padding": 1}),
    "groups plain": ((1, 8, 6, 6), (2, 18, 4, 2, 2), PLAIN, {"strides": 2}),
    "groups 3d": ((1, 8, 4, 4, 4), (4, 3, 2, 2, 2, 2), ("any",) * 3, {}),
    "depthwise": ((2, 35, 10, 13), (35, 1, 1, 3, 3), LAST, {"padding": 1}),
    "depthwise plain strided": ((1, 6, 11, 11), (6, 1, 1, 5, 5), PLAIN, {"strides": 2, "padding": 2}),
    "depthwise 1d dilated": ((2, 16, 20), (16, 1, 1, 3), ("any",) * 3, {"dilations": 3, "padding": ((6, 0),)}),
    "depthwise multiplier": ((1, 5, 6, 6), (5, 3, 1, 3, 3), LAST, {"padding": 1}),
    "nchw into nhwc": ((2, 5, 6, 7), (9, 5, 3, 3), ("nchw", "hwio", "nhwc"), {"padding": 1}),
    "batch last": ((3, 4, 5, 5), (6, 4, 3, 3), ("chwn", "ohwi", "chwn"), {}),
    "blocked": ((2, 19, 6, 6), (21, 19, 3, 3), ("nChw16c", "OIhw16i16o", "nChw16c"), {"padding": 1}),
    "oddly blocked": ((3, 5, 4, 4), (7, 5, 2, 2), ("aBcd2b", "ABcd8b16a2b", "ABcd2a3b"), {}),
    "blocks across groups": ((1, 6, 4, 4), (2, 5, 3, 3, 3), ("nChw4c", "Goihw8g", "nChw8c"), {"padding": 1}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(target, name):
    src, weights, tags, geometry = SHAPES[name]
    target.check(dnnl.convolution_forward, **conv(src, weights, tags, bias=tags != PLAIN, **geometry))


@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
def test_views_of_larger_tensors(target, tag):
    src = md((3, 12, 9, 10), tag).submemory((2, 5, 6, 7), (1, 4, 2, 1))
    dst = md((2, 30, 8, 9), tag).submemory((2, 18, 6, 7), (0, 7, 1, 2))
    weights = md((20, 6, 3, 4)).submemory((18, 5, 3, 3), (1, 1, 0, 1))
    target.check(dnnl.convolution_forward, src=src, weights=weights, bias=md((18,), strides=(2,)), dst=dst, padding=1)


def test_src_broadcast_over_the_batch(target):
    src = md((3, 4, 5, 5), strides=(0, 25, 5, 1))
    target.check(dnnl.convolution_forward, src=src, weights=md((6, 4, 3, 3), "any"))


def test_direct_is_exact_on_small_integers(target):
    problem = conv((1, 32, 12, 12), (32, 32, 3, 3), padding=1, bias=False, algorithm="direct")
    data = {name: random_array(problem[name].dims, "s4", name) for name in ("src", "weights")}
    target.check(dnnl.convolution_forward, **problem, data=data, exact=True)


def test_direct_keeps_nan_to_the_windows_that_meet_it(target):
    src = np.ones((1, 3, 8, 8))
    src[0, 1, 0, 7] = np.nan
    problem = conv(src.shape, (5, 3, 3, 3), LAST, padding=1, algorithm="direct")
    target.check(dnnl.convolution_forward, **problem, data={"src": src})


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_16_bit_storage(target, dtype):
    target.check(dnnl.convolution_forward, **conv((2, 9, 7, 7), (20, 9, 3, 3), LAST, dtype=dtype, padding=1))


def test_an_empty_batch_does_nothing(target):
    target.expect(np.zeros((0, 4, 3, 3)), dnnl.convolution_forward, **conv((0, 2, 5, 5), (4, 2, 3, 3)))
