"""int8 and bf16 products with each way of multiplying. Where the host lacks AMX, its instructions are played."""

import numpy as np
import pytest
from cpu_numba.played import PlayedAmx
from support import execute_guarded, md

import dnnl_runtime as dnnl
from dnnl_cpu_numba import isa
from dnnl_cpu_numba.primitives import recipe
from dnnl_runtime import testing

N = dnnl.RUNTIME_DIM
OURS = {"order": ["cpu_numba:brgemm_*"], "strict": True}
ONE = dnnl.Quant()


@pytest.fixture(params=[isa.NEON, isa.AVX2, isa.AVX512_BF16, isa.AMX], ids=str)
def instructions(request, monkeypatch):
    wanted, host = request.param, isa.current_machine().isa
    if wanted.has_bf16_dots and not host.has_bf16_dots:
        pytest.skip(f"the host is {host}")
    if wanted.has_amx and not host.has_amx:
        PlayedAmx(monkeypatch)
    played = wanted._replace(arch=host.arch, features=host.features, has_f16=host.has_f16)
    monkeypatch.setattr(recipe, "current_machine", lambda: isa.Machine(played, threads=4, l2_bytes=64 << 10))
    return played


def run(describe, data, **problem):
    pd = describe("cpu", **problem, **OURS)
    actual = {
        name: md(np.shape(data[name]), "acdb" if desc.ndims == 4 else "abx", desc.dtype)
        for name, desc in pd.arguments.items()
        if desc.is_runtime
    }
    data = {
        name: np.full(actual.get(name, desc).dims, data[name]).astype(desc.dtype.numpy)
        for name, desc in pd.arguments.items()
    }
    return execute_guarded(pd, {name: data[name] for name in data if name != "dst"}, actual=actual)["dst"]


def over_the_range(dims, dtype):
    return np.random.default_rng(dims).integers(0, 256, dims) - 128 * (dtype == "s8")


def test_the_plan_names_its_instructions(instructions):
    int8 = "AMX" if instructions.has_amx else "VNNI" if instructions.has_vnni else "s16 dot"
    bf16 = "AMX" if instructions.has_amx else "bf16 dot" if instructions.has_bf16_dots else "copy src"
    for src, weights, name in (("u8", "s8", int8), ("bf16", "bf16", bf16)):
        pd = dnnl.matmul("cpu", src=md((40, 64), dtype=src), weights=md((64, 48), "any", weights), **OURS)
        assert pd.details.startswith(f"{instructions}: {name}")


@pytest.mark.parametrize(("dtype", "rows", "k"), [("u8", 51, 1101), ("s8", N, 1101), ("u8", N, 64)])
def test_s32_sums_are_exact_whatever_the_zero_point(instructions, dtype, rows, k):
    src, weights = over_the_range((51, k), dtype), over_the_range((k, 83), "s8")
    src[0], weights[:, 0], weights[:, 1] = (
        src.max(),
        127,
        -128,
    )  # Pairs that 16 bits cannot hold, and sums that f32 cannot.
    problem = {
        "src": md((rows, k), dtype=dtype),
        "weights": md((k, 83), "any", "s8"),
        "dst": md((rows, 83), dtype="s32"),
    }
    for zero_point in (0, 101, -128, 256, 100_001, -(2**31), 2**31 - 1):
        want = np.clip((src - zero_point) @ weights, -(2**31), 2**31 - 1)
        data = {"src": src, "weights": weights, "dst": want, "zero_points[src]": zero_point}
        np.testing.assert_array_equal(run(dnnl.matmul, data, **problem, zero_points={"src": ONE}), want)


def test_the_longest_sum_fits_and_a_longer_one_is_declined(instructions):
    def problem(k):
        return {"src": md((1, k), dtype="s8"), "weights": md((k, 16), "any", "s8"), "dst": md((1, 16), dtype="s32")}

    data = {"src": 127, "weights": -128, "dst": 0, "zero_points[src]": -128}
    assert (run(dnnl.matmul, data, **problem(65793), zero_points={"src": ONE}) == -255 * 128 * 65793).all()
    with pytest.raises(dnnl.Unimplemented, match="could overflow"):
        dnnl.matmul("cpu", **problem(65794), **OURS)


@pytest.mark.parametrize(("dtype", "groups", "ic", "oc"), [("u8", 1, 3, 20), ("s8", 2, 35, 17), ("u8", 1, 132, 70)])
def test_quantized_convolution(instructions, dtype, groups, ic, oc):
    pd = dnnl.convolution_forward(
        "cpu",
        src=md((2, groups * ic, 9, 8), "any", dtype),
        weights=md((groups, oc, ic, 3, 3), "any", "s8"),
        bias=md((groups * oc,)),
        dst=md((2, groups * oc, 5, 7), "any", dtype),
        strides=(2, 1),
        dilations=(1, 2),
        padding=((1, 1), (2, 1)),
        scales={"src": ONE, "weights": dnnl.Quant(3), "dst": ONE},
        zero_points={"src": ONE, "dst": ONE},
        post_ops=[dnnl.post.sum(0.5, zero_point=3), dnnl.post.eltwise("relu")],
        **OURS,
    )
    assert not testing.check(pd).faults


@pytest.mark.parametrize(("dtype", "channels"), [("s8", 64), ("u8", 192), ("bf16", 96)])
@pytest.mark.parametrize(("stride", "dilation", "is_open"), [(1, 1, False), (2, 3, False), (1, 2, True)])
def test_windows_along_a_wide_image(instructions, dtype, channels, stride, dilation, is_open):
    """AMX reads 16 pixels of one row of the image in place, and copies those that reach into the next row."""
    src, weights = over_the_range((2, channels, 5, 87), dtype) // 16, over_the_range((40, channels, 3, 3), "s8") // 16
    padded = np.pad(src, [(0, 0), (0, 0), *[(dilation, dilation)] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * dilation + 1,) * 2, (2, 3))
    want = np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride, ::dilation, ::dilation], weights)
    problem = {
        "src": md((N, channels, N, N) if is_open else src.shape, "acdb", dtype),
        "weights": md(weights.shape, "any", "bf16" if dtype == "bf16" else "s8"),
        "dst": md((N, 40, N, N) if is_open else want.shape, "acdb"),
    }
    geometry = {"strides": stride, "dilations": dilation, "padding": dilation}
    got = run(dnnl.convolution_forward, {"src": src, "weights": weights, "dst": want}, **problem, **geometry)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("src", "weights", "dst"), [("bf16", "bf16", "bf16"), ("s8", "s8", "f32")])
@pytest.mark.parametrize(("layout", "k"), [("abc", 71), ("acb", 71), ("acb", 72)])
def test_weights_that_are_not_packed(instructions, src, weights, dst, layout, k):
    operands = {"src": md((2, 19, k), layout, src), "weights": md((2, k, 37), layout, weights)}
    pd = dnnl.matmul("cpu", **operands, dst=md((2, 19, 37), dtype=dst), post_ops=[dnnl.post.eltwise("tanh")], **OURS)
    assert not testing.check(pd).faults


def test_half_a_pair_of_bf16_takes_nothing_from_the_next_row(instructions):
    src = np.ones((3, 33))
    src[1] = np.nan
    problem = {"src": md((3, 33), dtype="bf16"), "weights": md((33, 16), "any", "bf16"), "dst": md((3, 16))}
    np.testing.assert_array_equal(
        run(dnnl.matmul, {"src": src, "weights": 1, "dst": 0}, **problem)[:, 0], [33, np.nan, 33]
    )


def test_rows_of_less_than_a_word(instructions):
    pd = dnnl.matmul("cpu", src=md((1, 3), dtype="s8"), weights=md((3, 16), "any", "s8"), **OURS)
    assert not testing.check(pd).faults


@pytest.mark.parametrize(
    ("kernel", "stride", "activation"), [(3, 1, "relu"), (5, 2, "swish"), (9, 1, "relu"), (57, 1, "relu")]
)
def test_quantized_depthwise_convolution(kernel, stride, activation):
    pd = dnnl.convolution_forward(
        "cpu",
        src=md((2, 37, 6, 29), "any", "u8"),
        weights=md((37, 1, 1, 3, kernel), "any", "s8"),
        strides=stride,
        padding=(1, kernel // 2),
        scales={"src": ONE, "weights": dnnl.Quant(3)},
        zero_points={"src": ONE},
        post_ops=[dnnl.post.eltwise(activation)],
    )
    assert pd.impl == "cpu_numba:depthwise_conv"
    assert not testing.check(pd).faults


@pytest.mark.parametrize(
    "problem",
    [
        {"src": md((2, 19, 5, 7), "any"), "weights": md((70, 19, 2, 3), "any"), "strides": (2, 3), "bias": md((70,))},
        {"src": md((1, 8, 9), "abx", "bf16"), "weights": md((5, 8, 4), "abx", "bf16"), "strides": 4},
        {
            "src": md((2, 70, 2, 3, 5), "any", "u8"),
            "weights": md((20, 70, 1, 2, 2), "any", "s8"),
            "dst": md((2, 20, 2, 6, 10), "any", "u8"),
            "strides": (1, 2, 2),
            "scales": {"src": dnnl.Quant(), "weights": dnnl.Quant(1), "dst": dnnl.Quant()},
            "zero_points": {"src": dnnl.Quant(), "dst": dnnl.Quant()},
            "post_ops": [dnnl.post.binary("add", md((1, 20, 1, 6, 1)))],
        },
    ],
    ids=["f32", "bf16", "int8"],
)
def test_upsampling_is_one_product(problem):
    pd = dnnl.deconvolution_forward("cpu", **problem)
    assert pd.impl == "cpu_numba:brgemm_upsampling"
    assert testing.check(pd).faults == ()
