"""Products whose layouts mostly suit the fast kernels, as those of the conformance kit seldom do."""

import math
import os
import random
from types import SimpleNamespace

import pytest

import dnnl_runtime as dnnl
from dnnl_ocl import interop
from dnnl_runtime import MemoryDesc, Quant, testing
from dnnl_runtime.dispatch import choices, selection

SEEDS = range(int(os.environ.get("DNNL_TEST_PRODUCTS", 60)))
SEEDS_ON_A_CPU = 3  # It compiles slowly, and has none of the fast kernels.


def extent(draw, most):
    return draw.choice(
        (draw.randint(1, most), 8 * draw.randint(1, most // 8), 64 * draw.randint(1, max(most // 64, 1)))
    )


def laid_out(draw, dims, dtype, *usual):
    """In a usual order of axes or in any, often with rows rounded up to 16 bytes, and now and then misaligned."""
    order = draw.choice((*usual, *usual, draw.sample(range(len(dims)), len(dims))))
    strides, stride = [0] * len(dims), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * dims[axis]
        stride = math.ceil(stride / 16) * 16 if axis == order[-1] and draw.random() < 0.4 else stride
    return MemoryDesc(dims, dtype, strides=strides, offset0=draw.choice((0, 0, 0, 0, 0, 16, 1)))


def post_ops(draw, dst):
    other = MemoryDesc([draw.choice((1, dim)) for dim in dst.dims], "f16")
    return draw.sample(
        [dnnl.post.eltwise("swish"), dnnl.post.sum(), dnnl.post.binary("add", other)], draw.randint(0, 2)
    )


def matmul(draw):
    dtype, batch = draw.choice(("f16", "bf16", "s8", "f32")), [draw.randint(1, 3) for _ in range(draw.randint(0, 2))]
    m, n, k = extent(draw, 300), extent(draw, 300), extent(draw, draw.choice((200, 2000)))
    *outer, down, across = range(len(batch) + 2)
    usual = (*outer, down, across), (*outer, across, down)
    dst = laid_out(draw, [*batch, m, n], draw.choice(("f16", "f32")), usual[0])
    return dnnl.matmul, {
        "src": laid_out(draw, [*batch, m, k], dtype, *usual),
        "weights": laid_out(draw, [*(draw.choice((1, dim)) for dim in batch), k, n], dtype, *usual),
        "dst": dst,
        "post_ops": post_ops(draw, dst),
        "fpmath": draw.choice(("strict", "tf32")) if dtype == "f32" else "strict",
    }


def few_rows(draw):
    dtype, (m, n, groups) = (
        draw.choice(("f16", "s8", "u8", "s4", "u4")),
        (draw.randint(1, most) for most in (4, 99, 40)),
    )
    quant = Quant(3, (32, 1))
    return dnnl.matmul, {
        "src": laid_out(draw, [m, 32 * groups], draw.choice(("f16", "f32")), (0, 1)),
        "weights": MemoryDesc([32 * groups, n], dtype, "ba", offset0=draw.choice((0, 0, 1, 2))),
        "scales": {"weights": quant},
        "zero_points": {"weights": quant} if dtype[0] == "u" else {},
    }


def convolution(draw):
    dtype, groups, batch = draw.choice(("f16", "bf16", "f32")), draw.choice((1, 1, 2)), draw.randint(1, 4)
    ic, oc, sizes = extent(draw, 130), extent(draw, 130), [draw.randint(5, 20) for _ in range(2)]
    kernel, strides = [draw.choice((1, 3, 2))] * 2, [draw.choice((1, 1, 2)) for _ in range(2)]
    padding = draw.randint(0, kernel[0] // 2)
    outputs = [(size + 2 * padding - kernel[0]) // stride + 1 for size, stride in zip(sizes, strides, strict=True)]
    src = laid_out(draw, [batch, groups * ic, *sizes], dtype, (0, 2, 3, 1))
    dst = laid_out(draw, [batch, groups * oc, *outputs], dtype, (0, 2, 3, 1))
    weights = laid_out(draw, [groups, oc, ic, *kernel], dtype, (0, 1, 3, 4, 2), (0, 3, 4, 2, 1))
    function, tensors = draw.choice(
        (
            (dnnl.convolution_forward, {"src": src, "weights": weights, "dst": dst, "post_ops": post_ops(draw, dst)}),
            (dnnl.convolution_backward_data, {"diff_src": src, "weights": weights, "diff_dst": dst}),
            (dnnl.convolution_backward_weights, {"src": src, "diff_weights": weights, "diff_dst": dst}),
        )
    )
    return function, {**tensors, "strides": strides, "padding": padding, "algorithm": "direct"}


def attention(draw):
    dtype, heads, usual = draw.choice(("f16", "bf16")), draw.randint(1, 2), ((0, 1, 2, 3), (0, 2, 1, 3))
    queries, keys, depth, width = (extent(draw, most) for most in (300, 400, 256, 256))
    return dnnl.attention, {
        "query": laid_out(draw, [2, 2 * heads, queries, depth], dtype, *usual),
        "key": laid_out(draw, [2, heads, keys, depth], dtype, *usual),
        "value": laid_out(draw, [2, heads, keys, width], dtype, *usual),
        "mask": draw.choice((None, MemoryDesc([2, 1, 1, keys], "boolean"), MemoryDesc([1, 1, queries, keys], dtype))),
        "causal": draw.choice((None, "top_left", "bottom_right")),
    }


@pytest.fixture(scope="module")
def without_wgmma(engine):
    return interop.masked(engine, "tensor_cores=80")


@pytest.mark.parametrize("seed", SEEDS)
def test_any_candidate_agrees_with_the_reference(engine, without_wgmma, monkeypatch, seed):
    if engine.device.caps.is_cpu and seed >= SEEDS_ON_A_CPU:
        pytest.skip("the first OpenCL device is no GPU")
    draw = random.Random(seed)
    describe, problem = draw.choice((matmul, matmul, convolution, convolution, attention, few_rows))(draw)
    at_random = SimpleNamespace(take=lambda _, candidates: draw.choice(candidates))
    monkeypatch.setattr(selection, "steered", lambda _, plan: choices.steered(at_random, plan))
    pd = describe(engine if seed % 3 else without_wgmma, **problem)
    assert testing.check(pd).faults == (), f"{pd.details} for {pd}"
