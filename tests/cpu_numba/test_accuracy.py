"""Element by element, over the whole range of f32, and in sums too long for a plain f32 loop."""

import numpy as np
import pytest
from support import md, random_array

import dnnl_runtime as dnnl

EVERY_MAGNITUDE = np.concatenate(
    [
        np.arange(0, 2**32, 65521, dtype=np.uint64).astype(np.uint32).view(np.float32),
        np.linspace(-110, 110, 50_001, dtype=np.float32),
        np.float32([0.0, -0.0, np.inf, -np.inf, 1, -1, 88.72, 88.73]),
    ]
)
TINY = float(np.finfo(np.float32).tiny)


@pytest.mark.parametrize(
    ("algorithm", "rtol"),
    [
        *((name, 5e-7) for name in ("exp", "log", "tanh", "logistic", "elu", "soft_relu", "sqrt")),
        *((name, 5e-7) for name in ("erf", "expm1", "log1p", "sin", "cos")),
        *((name, 1e-6) for name in ("swish", "mish")),
        # Their lower tails are exponentials of up to -88, which magnify the rounding of the exponent as much.
        *((name, 3e-5) for name in ("gelu_erf", "gelu_tanh")),
    ],
)
def test_functions_keep_their_relative_accuracy(cpu, algorithm, rtol):
    problem = {"src": md(EVERY_MAGNITUDE.shape), "algorithm": algorithm}
    cpu.check(dnnl.eltwise_forward, **problem, data={"src": EVERY_MAGNITUDE}, rtol=rtol, atol=TINY)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, 0.5, -0.5, 1.7, -4])
def test_powers_follow_c(cpu, exponent):
    with np.errstate(all="ignore"):
        want = np.float_power(EVERY_MAGNITUDE, np.full(EVERY_MAGNITUDE.shape, np.float32(exponent))).astype(np.float32)
    problem = {"src": md(EVERY_MAGNITUDE.shape), "algorithm": "pow", "beta": exponent}
    cpu.expect(want, dnnl.eltwise_forward, **problem, data={"src": EVERY_MAGNITUDE}, rtol=5e-7, atol=TINY)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "s32", "s8", "u8"])
def test_conversions_round_and_saturate_exactly(cpu, dtype):
    values = np.concatenate([EVERY_MAGNITUDE, np.arange(-300, 300, 0.5, dtype=np.float32)])
    cpu.check(dnnl.reorder, src=md(values.shape), dst=md(values.shape, dtype=dtype), data={"src": values}, exact=True)


def test_a_long_product_does_not_stall(cpu):
    k = 1 << 20
    data = {"src": np.float32(0.1), "weights": np.float32(1)}
    bound = 2 * 1024 * 2.0**-24  # Two levels of 1024 terms. A single f32 loop would be off by 1e-2.
    problem = {"src": md((2, k)), "weights": md((k, 3))}
    cpu.expect(np.full((2, 3), k * 0.1), dnnl.matmul, **problem, data=data, rtol=bound, atol=0)


def test_a_large_window_averages_a_constant(cpu):
    problem = {"src": md((1, 3, 700, 700), "nhwc"), "algorithm": "avg_include_padding", "kernel": 700}
    cpu.expect(np.full((1, 3, 1, 1), 0.1), dnnl.pooling_forward, **problem, data={"src": np.float32(0.1)}, atol=0)


@pytest.mark.parametrize("dims", [(1, 1 << 20), (1, 1 << 17, 5)])
def test_a_long_softmax(cpu, dims):
    cpu.check(dnnl.softmax_forward, src=md(dims), axis=1, atol=0)


@pytest.mark.parametrize("scale", [None, 0.375, -3.25])
@pytest.mark.parametrize("tag", ["ab", "ba"])
def test_the_tiniest_shares_of_a_softmax_are_rounded_once(cpu, tag, scale):
    rows = np.tile(np.float32([0, 0, -1, -2]), (1000, 1))
    rows[:, 0] = np.linspace(-120, -95, 1000)
    powers = np.exp(rows.astype(np.float64))
    want, half_a_step = powers / powers.sum(1, keepdims=True) * (scale or 1), 2.0**-150
    problem = {"src": md(rows.shape, tag), "axis": 1, "data": {"src": rows}}
    if scale:
        problem |= {"scales": {"src": dnnl.Quant()}, "data": {"src": rows, "scales[src]": scale}}
    for outputs in cpu.run(dnnl.softmax_forward, **problem).values():
        np.testing.assert_allclose(outputs["dst"].astype(np.float64), want, rtol=5e-7, atol=half_a_step)


@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
def test_normalization_far_from_zero(cpu, tag):
    values = 10_000 + random_array((4, 5, 30, 30)) / 100
    cpu.check(dnnl.batch_normalization_forward, src=md(values.shape, tag), data={"src": values})
