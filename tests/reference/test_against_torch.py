"""The reference is the definition of right, so it is held against PyTorch, in f64, where only rounding differs."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import Target, md, random_array

import dnnl_runtime as dnnl
from dnnl_runtime import post
from dnnl_runtime.plugin import BINARY_ALGORITHMS, ELTWISE_ALGORITHMS, WindowAxis

torch = pytest.importorskip("torch")
F = torch.nn.functional

REFERENCE = Target("cpu", "reference:*")
INF = np.inf


def draw(**shapes):
    return {name: torch.from_numpy(random_array(dims, "f64", name)) for name, dims in shapes.items()}


def expect(want, describe, tensors, *, more=None, atol=1e-11, **problem):
    """`tensors` are described and passed; `more` are only passed."""
    descs = {name: md(tuple(tensor.shape), dtype="f64") for name, tensor in tensors.items()}
    data = {name: tensor.numpy() for name, tensor in (tensors | (more or {})).items()}
    REFERENCE.expect(want.numpy(), describe, **descs, **problem, data=data, rtol=1e-12, atol=atol)


@st.composite
def window_axis(draw):
    stride = draw(st.integers(1, 3))
    kernel, dilation, before = draw(st.integers(1, 4)), draw(st.integers(1, 3)), draw(st.integers(0, 3))
    axis = WindowAxis(0, kernel, stride, dilation, before, draw(st.integers(1 - stride, 3)))
    return axis._replace(input=max(axis.reach - before - axis.after, 1, 1 - axis.after) + draw(st.integers(0, 9)))


windows = st.lists(window_axis(), min_size=1, max_size=3)


def geometry(axes):
    return {
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "padding": [(axis.before, axis.after) for axis in axes],
    }


def padded(src, axes, value=0.0):
    return F.pad(src, [end for axis in reversed(axes) for end in (axis.before, axis.after)], value=value)


def convolve(src, weights, bias, axes, groups):
    strides, dilations, _ = geometry(axes).values()
    return getattr(F, f"conv{len(axes)}d")(padded(src, axes), weights, bias, strides, 0, dilations, groups)


def check_convolution(axes, mb, groups, ic, oc):
    inputs, kernel = [axis.input for axis in axes], [axis.kernel for axis in axes]
    t = draw(src=(mb, groups * ic, *inputs), weights=(groups, oc, ic, *kernel), bias=(groups * oc,))
    want = convolve(t["src"], t["weights"].flatten(0, 1), t["bias"], axes, groups)
    t["weights"] = t["weights"].squeeze(0)
    expect(want, dnnl.convolution_forward, t, **geometry(axes))


@given(windows, *[st.integers(1, 3)] * 4)
def test_convolution(axes, mb, groups, ic, oc):
    check_convolution(axes, mb, groups, ic, oc)


@pytest.mark.parametrize(
    ("axes", "mb", "groups", "ic", "oc"),
    [
        ([WindowAxis(70, 3, 1, 2, 2, 1), WindowAxis(90, 3, 2, 1, 1, 0)], 2, 1, 70, 5),
        ([WindowAxis(3000, 4, 3, 2, 900, 800)], 1, 300, 1, 1),
        ([WindowAxis(9, 2), WindowAxis(40, 3, 1, 1, 1, 1), WindowAxis(40, 3, 1, 1, 0, 2)], 2, 2, 3, 40),
        ([WindowAxis(5, 5, 1, 1, 1, 0)], 2, 1, 500, 600),
    ],
)
def test_convolutions_of_many_boxes(axes, mb, groups, ic, oc):
    check_convolution(axes, mb, groups, ic, oc)


def test_padding_adds_nothing_even_to_an_infinite_weight():
    problem = {"src": md((1, 1, 5)), "weights": md((1, 1, 2)), "padding": ((1, 0),)}
    data = {"src": 1, "weights": [INF, 2]}
    REFERENCE.expect([[[2, INF, INF, INF, INF]]], dnnl.convolution_forward, **problem, data=data)


@pytest.mark.parametrize(
    ("src", "weights", "bias"),
    [
        ((4, 5), (5, 6), (4, 1)),
        ((2, 1, 4, 5), (1, 3, 5, 1), (2, 1, 1, 1)),
        ((3, 1, 1), (3, 1, 7), (1, 1, 7)),
        ((3, 1500, 2), (1, 2, 1000), (3, 1, 1000)),
        ((9000, 500), (500, 2), (1, 1)),
    ],
    ids=str,
)
def test_matmul(src, weights, bias):
    t = draw(src=src, weights=weights, bias=bias)
    expect(t["src"] @ t["weights"] + t["bias"], dnnl.matmul, t)


@pytest.mark.parametrize("features", [(7,), (3, 4), (2, 3, 4, 5), (300, 30, 30)], ids=str)
def test_inner_product(features):
    t = draw(src=(3, *features), weights=(5, *features), bias=(5,))
    want = F.linear(t["src"].flatten(1), t["weights"].flatten(1), t["bias"])
    expect(want, dnnl.inner_product_forward, t, atol=1e-9)


def window_sums(src, axes):
    ones = torch.ones(src.shape[1], 1, *(axis.kernel for axis in axes), dtype=src.dtype)
    return convolve(src, ones, None, axes, groups=src.shape[1])


@given(windows)
def test_max_pooling(axes):
    t, kernel = draw(src=(2, 3, *(axis.input for axis in axes))), [axis.kernel for axis in axes]
    strides, dilations, _ = geometry(axes).values()
    lowest = torch.finfo(torch.float64).min
    want = getattr(F, f"max_pool{len(axes)}d")(padded(t["src"], axes, lowest), kernel, strides, 0, dilations)
    expect(want, dnnl.pooling_forward, t, kernel=kernel, **geometry(axes))


@given(windows, st.booleans())
def test_average_pooling(axes, counts_padding):
    assume(counts_padding or all(max(a.before, a.after) < a.reach and a.dilation <= a.input for a in axes))
    t, kernel = draw(src=(2, 3, *(axis.input for axis in axes))), [axis.kernel for axis in axes]
    counts = np.prod(kernel) if counts_padding else window_sums(torch.ones_like(t["src"]), axes)
    algorithm = "avg_include_padding" if counts_padding else "avg_exclude_padding"
    want = window_sums(t["src"], axes) / counts
    expect(want, dnnl.pooling_forward, t, kernel=kernel, algorithm=algorithm, **geometry(axes))


ELTWISE = [
    ("abs", None, None, torch.abs),
    ("clip", -1.5, 6, lambda x: x.clamp(-1.5, 6)),
    ("clip_v2", 0, 6, F.relu6),
    ("elu", 0.5, None, lambda x: F.elu(x, 0.5)),
    ("exp", None, None, torch.exp),
    ("gelu_erf", None, None, F.gelu),
    ("gelu_tanh", None, None, lambda x: F.gelu(x, approximate="tanh")),
    ("hardsigmoid", 0.125, 0.5, lambda x: F.hardsigmoid(x * 0.75)),
    ("hardswish", 0.125, 0.5, lambda x: F.hardswish(x * 0.75) / 0.75),
    ("linear", -2, 0.5, lambda x: 0.5 - 2 * x),
    ("log", None, None, torch.log),
    ("logistic", None, None, torch.sigmoid),
    ("mish", None, None, F.mish),
    ("pow", 2, 1.5, lambda x: 2 * x**1.5),
    ("pow", None, -3, lambda x: x**-3),
    ("relu", None, None, F.relu),
    ("relu", 0.25, None, lambda x: F.leaky_relu(x, 0.25)),
    ("round", None, None, torch.round),
    ("soft_relu", 2, None, lambda x: F.softplus(x, 2, threshold=50)),
    ("soft_relu", -1, None, F.logsigmoid),
    ("sqrt", None, None, torch.sqrt),
    ("square", None, None, torch.square),
    ("swish", None, None, F.silu),
    ("swish", 2, None, lambda x: F.silu(2 * x) / 2),
    ("tanh", None, None, torch.tanh),
    *((name, None, None, getattr(torch, name)) for name in ("ceil", "cos", "erf", "expm1", "floor", "log1p", "sin")),
    ("sign", None, None, lambda x: torch.where(x.isnan(), x, x.sign())),
    ("trunc", None, None, torch.trunc),
]
VALUES = torch.tensor([*np.arange(-30, 30, 0.25), *random_array((500,), "f64") * 3, 1e-9, -1e-9, 800, -800, np.nan])


@pytest.mark.parametrize(("algorithm", "alpha", "beta", "function"), ELTWISE)
def test_eltwise(algorithm, alpha, beta, function):
    parameters = {"algorithm": algorithm, "alpha": alpha, "beta": beta}
    expect(function(VALUES), dnnl.eltwise_forward, {"src": VALUES}, **parameters, atol=1e-14)


def test_no_eltwise_algorithm_is_left_out():
    assert {algorithm for algorithm, *_ in ELTWISE} == set(ELTWISE_ALGORITHMS)


@pytest.mark.parametrize("algorithm", BINARY_ALGORITHMS)
def test_binary(algorithm):
    values = torch.tensor([np.nan, INF, -INF, 0, 1, -0.3, 7.5], dtype=torch.float64)
    t = {"src0": values[:, None], "src1": values[None]}
    others = {"mod": torch.remainder, "trunc_div": lambda x, y: torch.div(x, y, rounding_mode="trunc")}
    function = others.get(algorithm) or getattr(torch, algorithm)
    expect(function(*t.values()), dnnl.binary, t, algorithm=algorithm, atol=0)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("algorithm", "function"), [("accurate", F.softmax), ("log", F.log_softmax)])
def test_softmax(algorithm, function, axis):
    src = draw(src=(30, 50, 70))["src"] * 20
    src[0, 1], src[2, :, 3], src[4, 5, 6] = -INF, -INF, np.nan
    expect(function(src, axis), dnnl.softmax_forward, {"src": src}, axis=axis, algorithm=algorithm)


@pytest.mark.parametrize("dims", [(5, 3), (2, 3, 4, 5, 6), (3, 40, 700)], ids=str)
@pytest.mark.parametrize("use_global_stats", [False, True])
def test_batch_normalization(dims, use_global_stats):
    t, vectors = draw(src=dims, addend=dims), torch.from_numpy(random_array((4, dims[1]))).abs().double()
    more = dict(zip(["scale", "shift", "mean", "variance"], vectors[: 4 if use_global_stats else 2], strict=False))
    statistics = more.get("mean"), more.get("variance")
    want = F.batch_norm(t["src"], *statistics, more["scale"], more["shift"], not use_global_stats, eps=0.125)
    more["addend"] = t.pop("addend")
    flags = {"use_global_stats": use_global_stats, "use_scale": True, "use_shift": True, "fuse_norm_add_relu": True}
    expect(F.relu(want + more["addend"]), dnnl.batch_normalization_forward, t, more=more, epsilon=0.125, **flags)


def test_batch_normalization_gives_the_biased_variance():
    src = random_array((4, 3, 5)) + 2
    variance, mean = torch.var_mean(torch.from_numpy(src), (0, 2), correction=0)
    problem = {"src": md(src.shape), "prop_kind": "forward_training", "data": {"src": src}}
    REFERENCE.expect({"mean": mean, "variance": variance}, dnnl.batch_normalization_forward, **problem)


def test_post_ops_apply_in_order():
    t = draw(src=(4, 5), weights=(5, 6), bias=(1, 6), dst=(4, 6))
    (operand,) = draw(operand=(4, 1)).values()
    post_ops = [post.eltwise("tanh"), post.sum(0.5), post.binary("div", md((4, 1), dtype="f64")), post.eltwise("relu")]
    want = F.relu((torch.tanh(t["src"] @ t["weights"] + t["bias"]) + 0.5 * t["dst"]) / operand)
    expect(want, dnnl.matmul, t, more={"post_ops[2]": operand}, post_ops=post_ops)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("f16", "float16"), ("bf16", "bfloat16"), ("f8_e5m2", "float8_e5m2"), ("f8_e4m3", "float8_e4m3fn")],
)
def test_reorder_rounds(ours, theirs):
    src = np.concatenate([random_array((5000,)) * scale for scale in (1e-6, 1e-2, 50)] + [np.arange(400, dtype="f4")])
    want = torch.from_numpy(src).to(getattr(torch, theirs)).double()
    REFERENCE.expect(
        want, dnnl.reorder, src=md(src.shape), dst=md(src.shape, dtype=ours), data={"src": src}, exact=True
    )
