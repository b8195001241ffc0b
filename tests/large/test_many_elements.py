"""Tensors of more than 2³¹ elements, whose results follow from those of a few samples; `make test-large` runs it."""

import functools
import os

import numpy as np
import pytest
from support import random_array
from support.compare import assert_close
from support.targets import REFERENCE

import dnnl_runtime as dnnl
from dnnl_runtime import ops

pytestmark = pytest.mark.skipif(not os.environ.get("DNNL_TEST_LARGE"), reason="needs 40 GB of memory")

SAMPLE = 2**14
PERIOD = 61  # A prime, so that an index that wraps around finds other values.
ELEMENTS = (2**31 // (SAMPLE * PERIOD) + 20) * SAMPLE * PERIOD


def small(dims, dtype):
    """Whole numbers, whose sums are exact in any order."""
    return (random_array(dims, "u8", seed=dims) % 5 - np.int8(0 if dtype == "u8" else 2)).astype(like(dtype))


def like(dtype):
    return dnnl.DataType.of(dtype).numpy


def filters(dims, x):
    return small(dims, "s8" if x.dtype == np.uint8 else x.dtype)


def rows(x, length=128):
    return x.reshape(-1, length)


def images(x):
    return x.reshape(-1, 16, 16, 64).transpose(0, 3, 1, 2)


def pixels(y):
    return y.transpose(0, 2, 3, 1)


def one_image(x):
    return rows(x, SAMPLE).reshape(1, -1, 256, 64).transpose(0, 3, 1, 2)


def attention(x, **on):
    """At this scale each query takes the mean of its best keys' values, so that no probability is rounded."""
    heads = x.reshape(-1, 2, 128, 64)
    return ops.attention(heads, heads[:, :1], heads[:, :1], scale=128, **on)


# Each treats the samples of a flat array alike, and gives their results one after another.
BY_SAMPLE = {
    "eltwise": ("f32", lambda x, **on: ops.eltwise(x, "tanh", **on)),
    "binary": ("u8", lambda x, **on: ops.binary(rows(x), small((128,), "u8"), "add", **on)),
    "conversion": ("u8", lambda x, **on: ops.reorder(x, dtype="f16", **on)),
    "transpose": ("u8", lambda x, **on: ops.reorder(images(x), "abcd", **on)),
    "concat": ("u8", lambda x, **on: ops.concat([rows(x), rows(x)[:, :3]], axis=1, **on)),
    "pad": ("u8", lambda x, **on: ops.pad(rows(x), (1, 2), **on)),
    "gather": ("u8", lambda x, **on: ops.take(rows(x), np.arange(127, -1, -1, dtype=np.int32), axis=1, **on)),
    "reduction": ("f32", lambda x, **on: ops.reduce(rows(x), "sum", axis=1, **on)),
    "softmax": ("f16", lambda x, **on: ops.softmax(rows(x), **on)),
    "layer_norm": ("f16", lambda x, **on: ops.layer_norm(rows(x), **on)),
    "group_norm": ("f16", lambda x, **on: pixels(ops.group_norm(images(x), 4, **on))),
    "attention": ("f16", attention),
    "matmul": ("f32", lambda x, **on: ops.matmul(rows(x), filters((128, 128), x), **on)),
    "matmul_f16": ("f16", lambda x, **on: ops.matmul(rows(x), filters((128, 128), x), **on)),
    "matmul_int8": ("u8", lambda x, **on: ops.matmul(rows(x), filters((128, 16), x), **on)),
    "matmul_batched": ("f16", lambda x, **on: ops.matmul(*[x.reshape(-1, 128, 128)] * 2, **on)),
    "matmul_weights": ("f32", lambda x, **on: ops.matmul(small((8, 128), "f32"), rows(x).T, **on).T),
    "gemv": ("f16", lambda x, **on: ops.linear(small((1, 128), "f16"), rows(x), **on)),
    "convolution": ("f32", lambda x, **on: pixels(ops.conv(images(x), filters((64, 64, 3, 3), x), padding=1, **on))),
    "convolution_f16": ("f16", lambda x, **on: pixels(ops.conv(images(x), filters((64, 64, 3, 1), x), **on))),
    "one_image": ("f32", lambda x, **on: pixels(ops.conv(one_image(x), filters((16, 64, 1, 3), x), **on))),
    "depthwise": ("f16", lambda x, **on: pixels(ops.conv(images(x), filters((64, 1, 3, 3), x), groups=64, **on))),
    "deconvolution": ("f16", lambda x, **on: pixels(ops.conv_transpose(images(x), filters((64, 16, 2, 2), x), **on))),
    "pooling": ("u8", lambda x, **on: pixels(ops.max_pool(images(x), 3, stride=1, padding=1, **on))),
    "resampling": ("u8", lambda x, **on: pixels(ops.interpolate(images(x), size=(17, 16), **on))),
}

# Each combines all the samples, and is blind to those of zeros.
OVER_SAMPLES = {
    "sum": ("f32", lambda x, **on: ops.reduce(x, "sum", **on)),
    "column_sums": ("u8", lambda x, **on: ops.reduce(rows(x), "sum", axis=0, **on)),
    "dot": ("f32", lambda x, **on: ops.matmul(x[None], x[:, None], **on)),
    "deep_matmul": ("f32", lambda x, **on: ops.matmul(rows(x).T, rows(x), **on)),
}


@functools.lru_cache(1)
def repeating(dtype):
    return np.tile(small((PERIOD * SAMPLE,), dtype), ELEMENTS // (PERIOD * SAMPLE))


def compute(function, x, engine, pattern):
    with dnnl.implementations(order=[pattern], skip=[], strict=True):
        return function(x, engine=engine)


@pytest.fixture
def tuned(target):
    if target.pattern == REFERENCE:
        pytest.skip("the reference works in f64")
    if target.engine.kind == "ocl" and target.engine.device.caps.max_allocation < 4 * ELEMENTS:
        pytest.skip("the device cannot allocate that much at once")
    return functools.partial(compute, engine=target.engine, pattern=target.pattern)


@pytest.mark.parametrize("name", sorted(BY_SAMPLE, key=lambda name: BY_SAMPLE[name][0]))
def test_every_sample_gives_what_it_gives_alone(tuned, name):
    dtype, function = BY_SAMPLE[name]
    x = repeating(dtype)
    want = compute(function, x[: PERIOD * SAMPLE], "cpu", REFERENCE).ravel()
    first, *others = tuned(function, x).reshape(ELEMENTS // (PERIOD * SAMPLE), want.size)
    for each in [first, *(other for other in others if not np.array_equal(other.view("u1"), first.view("u1")))]:
        assert_close(each, want)


@pytest.mark.parametrize("name", OVER_SAMPLES)
def test_a_sum_finds_the_first_sample_and_the_last(tuned, name):
    dtype, function = OVER_SAMPLES[name]
    x, ends = np.zeros(ELEMENTS, like(dtype)), small((2 * SAMPLE,), dtype)
    x[:SAMPLE], x[-SAMPLE:] = ends.reshape(2, SAMPLE)
    np.testing.assert_array_equal(tuned(function, x), compute(function, ends, "cpu", REFERENCE))
