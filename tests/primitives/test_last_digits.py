"""Integers beyond 2**24, and the parameters of f64 data, do not pass through f32."""

import math
from fractions import Fraction

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import post

ODD = {"s32": 2**24 + 1, "s64": 2**60 + 1}  # No float of the same width holds these.
WIDE = pytest.mark.parametrize("dtype", ODD)


def typed(values, dtype):
    """Rounded to even, and saturated."""
    dtype = dnnl.DataType.of(dtype)
    low, high = dtype.bounds
    return np.vectorize(lambda x: min(max(round(x), low), high), [dtype.numpy])(np.array(values, object))


def expect(target, want, describe, dtype, data, **keywords):
    """The tensors are described by their data; lists have the type of dst."""
    want = typed(want, dtype)
    data = {name: each if isinstance(each, np.ndarray) else typed(each, dtype) for name, each in data.items()}
    descs = {name: md(each.shape, dtype=each.dtype) for name, each in data.items() if "[" not in name}
    descs["dst"] = md(want.shape, dtype=dtype)
    for impl, outputs in target.run(describe, **descs, data=data, **keywords).items():
        assert outputs["dst"].tolist() == want.tolist(), impl


def spread(dtype):
    low, high = dnnl.DataType.of(dtype).bounds
    return [ODD[dtype], -ODD[dtype], 46_339, -3, 0, low, high]


FUNCTIONS = {
    ("abs",): abs,
    ("clip", 0, 1e9): lambda x: min(max(x, 0), 10**9),
    ("clip", -(2**24) - 1, 2**60 + 1): lambda x: min(max(x, -(2**24) - 1), 2**60 + 1),
    ("clip", 0.75, math.inf): lambda x: max(x, 1),
    ("floor",): int,
    ("linear", 3, -1): lambda x: 3 * x - 1,
    ("pow", 1, 3): lambda x: x**3,
    ("relu", -2): lambda x: x if x > 0 else -2 * x,
    ("round",): int,
    ("sign",): lambda x: (x > 0) - (x < 0),
    ("square",): lambda x: x * x,
}


@WIDE
@pytest.mark.parametrize("function", FUNCTIONS, ids=str)
def test_eltwise(target, dtype, function):
    src, keywords = spread(dtype), dict(zip(("algorithm", "alpha", "beta"), function, strict=False))
    expect(target, [*map(FUNCTIONS[function], src)], dnnl.eltwise_forward, dtype, {"src": src}, **keywords)


@WIDE
def test_prelu_leaves_positive_integers_alone_whatever_the_slope(target, dtype):
    data = {"src": [ODD[dtype], -(2**25) - 2, -ODD[dtype]], "weights": np.float32([0.1, 0.5, 2])}
    expect(target, [ODD[dtype], -(2**24) - 1, -2 * ODD[dtype]], dnnl.prelu_forward, dtype, data)


@WIDE
@pytest.mark.parametrize("count", [3, 27])
def test_a_sum_saturates_only_at_the_end(target, dtype, count):
    top, desc = spread(dtype)[-1], md((2,), dtype=dtype)
    srcs = [[top, top]] * (count - 1) + [[top - ODD[dtype], 0]]
    data = {f"srcs[{i}]": typed(each, dtype) for i, each in enumerate(srcs)}
    scales = [1] * (count - 2) + [3 - count, -1]
    expect(target, [ODD[dtype], top], dnnl.sum, dtype, data, srcs=[desc] * count, scales=scales)


@WIDE
def test_averages_round_once(target, dtype):
    odd, (low, high) = ODD[dtype], spread(dtype)[-2:]
    pairs = [
        [odd, odd],
        [odd, odd + 1],
        [odd + 1, odd + 2],
        [-odd, -odd - 1],
        [high, high - 2],
        [low, low],
        [low, high],
    ]
    want = [[Fraction(a + b, 2)] for a, b in pairs]
    expect(target, want, dnnl.reduction, dtype, {"src": pairs}, algorithm="mean")
    expect(target, [want], dnnl.pooling_forward, dtype, {"src": [pairs]}, algorithm="avg_exclude_padding", kernel=2)


@WIDE
def test_quotients_and_powers(target, dtype):
    odd, low = ODD[dtype], spread(dtype)[-2]
    a, b = [odd, odd + 2, odd + 2, 3 * odd + 1, low], [1, 2, -2, -3, -1]
    expect(target, [*map(Fraction, a, b)], dnnl.binary, dtype, {"src0": a, "src1": b}, algorithm="div")
    a, b = [3, -3, odd, 2, 2], [19, 39, 1, 64, -2]
    want = [Fraction(x) ** y for x, y in zip(a, b, strict=True)]
    expect(target, want, dnnl.binary, dtype, {"src0": a, "src1": b}, algorithm="pow")


@WIDE
def test_what_moves_elements_keeps_them_through_post_ops(target, dtype):
    odd, twice = ODD[dtype], {"post_ops": [post.eltwise("linear", 2, 1)]}
    expect(target, [[[2 * odd + 1] * 2]], dnnl.resampling_forward, dtype, {"src": [[[odd]]]}, **twice)
    expect(target, [3, 2 * odd + 1], dnnl.pad, dtype, {"src": [1]}, padding=[(0, 1)], value=odd, **twice)
    expect(target, [[[2 * odd + 1]]], dnnl.pooling_forward, dtype, {"src": [[[odd - 1, odd]]]}, kernel=2, **twice)


@WIDE
def test_post_ops_after_a_binary_and_a_reduction(target, dtype):
    odd, top, desc = ODD[dtype], spread(dtype)[-1], md((3,), dtype=dtype)
    post_ops = [post.binary("sub", desc), post.sum(-1, 5), post.select(desc, md((3,), dtype="boolean"))]
    data = {"post_ops[0]": [top, 0, 0], "post_ops[2][0]": [0, 0, odd], "post_ops[2][1]": np.bool_([1, 1, 0])}
    data |= {"src0": [top, odd, 0], "src1": [odd, 2, 0], "dst": [5, 7, 0]}
    expect(target, [odd] * 3, dnnl.binary, dtype, data, algorithm="add", post_ops=post_ops)
    data = {"src": [[top, odd]], "post_ops[0]": [[-top]]}
    post_ops = [post.binary("add", md((1, 1), dtype=dtype))]
    expect(target, [[odd]], dnnl.reduction, dtype, data, algorithm="sum", post_ops=post_ops)


def test_a_sum_just_beyond_s64_is_greater_than_any_s64(target):
    top, post_ops = 2**63 - 1, [post.binary("gt", md((2,), dtype="s64"))]
    data = {"src0": [top, top], "src1": [1, 0], "post_ops[0]": [top, top]}
    expect(target, [1, 0], dnnl.binary, "s64", data, algorithm="add", post_ops=post_ops)


def test_zero_points_of_wide_integers(target):
    data = {"src": [2**24 + 1], "zero_points[src]": [-2], "zero_points[dst]": [2**25 + 2]}
    zero_points = dict.fromkeys(("src", "dst"), dnnl.Quant())
    expect(target, [3 * 2**24 + 5], dnnl.reorder, "s32", data, zero_points=zero_points)
    quants, data = {"src": dnnl.Quant()}, {"src": [2**30 + 1], "zero_points[src]": 2**30, "scales[src]": 0.5}
    target.expect(
        [0.5], dnnl.reorder, src=md((1,), dtype="s32"), dst=md((1,)), scales=quants, zero_points=quants, data=data
    )


SUM = 2001 * 127 * 127
PRODUCTS = {
    "matmul": (dnnl.matmul, (1, 2001), (2001, 1), (1, 1)),
    "inner_product": (dnnl.inner_product_forward, (1, 2001), (1, 2001), (1,)),
    "convolution": (dnnl.convolution_forward, (1, 667, 3), (1, 667, 3), (1,)),
    "deconvolution": (dnnl.deconvolution_forward, (1, 2001, 1), (1, 2001, 1), (1,)),
}


@pytest.mark.parametrize("kind", PRODUCTS)
def test_int8_products_with_post_ops_and_a_bias(target, kind):
    describe, src, weights, bias = PRODUCTS[kind]
    data = {"src": np.full(src, 127, np.int8), "weights": np.full(weights, 127, np.int8)}
    ones = np.ones((1,) * len(src), int)
    expect(target, ones * SUM, describe, "s32", data, post_ops=[post.eltwise("relu")])
    expect(target, ones * 9, describe, "s8", data | {"bias": np.full(bias, 9 - SUM, np.int32)})


def test_int8_products_with_zero_points_or_a_remainder(target):
    data = {"src": np.full((1, 2001), 127, np.int8), "weights": np.full((2001, 1), 127, np.int8)}
    divisor = {"post_ops[0]": np.int8([[100]])}
    expect(target, [[29]], dnnl.matmul, "s8", data | divisor, post_ops=[post.binary("mod", md((1, 1), dtype="s8"))])
    zero_points = dict.fromkeys(("src", "dst"), dnnl.Quant())
    data |= {"zero_points[src]": np.int32([[-(2**31)]]), "zero_points[dst]": np.int32([[2]])}
    want = 2001 * 127 * (127 + 2**31) * 1025 + 2
    expect(target, [[want]], dnnl.matmul, "s64", data, zero_points=zero_points, post_ops=[post.eltwise("linear", 1025)])


def test_a_depthwise_convolution_with_a_large_zero_point(target):
    data = {"src": np.ones((1, 2, 1), np.int8), "weights": np.ones((2, 1, 1, 1), np.int8)}
    data["zero_points[src]"] = np.int32([-(2**24)])
    expect(target, [[[2**24 + 1]] * 2], dnnl.convolution_forward, "s32", data, zero_points={"src": dnnl.Quant()})


def test_the_reference_convolves_wide_integers_exactly():
    x, w = np.int32([[[2**30 + 1]]]), np.int32([[[2**30 + 3]]])
    for function in (dnnl.ops.conv, dnnl.ops.conv_transpose, dnnl.ops.linear):
        assert function(x, w, np.int32([2])).item() == (2**30 + 1) * (2**30 + 3) + 2


def test_scaled_int8_products_keep_their_tuned_kernel():
    tensors = md((64, 64), dtype="u8"), md((64, 64), dtype="s8"), md((64, 64), dtype="s8")
    for scales in ({"weights": dnnl.Quant()}, {}):
        pd = dnnl.matmul("cpu", *tensors, scales=scales, post_ops=[post.sum(), post.eltwise("relu")])
        assert pd.impl == "cpu_numba:brgemm_matmul"


def test_python_numbers_beside_wide_integers(any_engine):
    x, on = np.int32([2**24 + 1]), {"engine": any_engine}
    assert dnnl.ops.eltwise(x, "clip", 0, 1e9, **on).tolist() == [2**24 + 1]
    assert dnnl.ops.binary(x, 2.0**24, "gt", **on).tolist() == [1]
    assert dnnl.ops.binary(x, 2.0**24 + 1, "sub", **on).tolist() == [0]
    assert dnnl.ops.binary(x, 3.0, "mul", dtype="s32", **on).tolist() == [3 * 2**24 + 3]
    assert dnnl.ops.binary(x, np.float32([2**24]), "eq", **on).tolist() == [0]
    assert dnnl.ops.binary(np.float32([1]), 0.1, "mul", dtype="f64", **on).tolist() == [0.1]
    assert dnnl.ops.where(np.bool_([1, 0]), np.int64([1, 2]), 2**60 + 1, **on).tolist() == [1, 2**60 + 1]
    assert dnnl.ops.where(np.bool_([1, 0]), 0.1, np.float64([1, 2]), **on).tolist() == [0.1, 2]


def test_norms_see_the_differences_between_large_integers(target):
    tensors = {"src": md((1, 2), dtype="s32"), "dst": md((1, 2)), "data": {"src": [[2**30, 2**30 + 1]]}}
    target.expect([[-1, 1]], dnnl.layer_normalization_forward, **tensors, epsilon=0)
    target.expect([[1 / (1 + math.e), math.e / (1 + math.e)]], dnnl.softmax_forward, **tensors, axis=1)


X = np.float64([[-1.7, -0.3, 0.05, 1.0]])
IN_F64 = {
    ("clip", -0.1, 0.1): np.clip(X, -0.1, 0.1),
    ("elu", 0.1): np.where(X > 0, X, 0.1 * np.expm1(X)),
    ("gelu_erf",): X * (1 + np.vectorize(math.erf)(X / math.sqrt(2))) / 2,
    ("hardswish",): X * (X + 3) / 6,
    ("linear", 1e300, 0.1): 1e300 * X + 0.1,
    ("relu", 0.1): np.where(X > 0, X, 0.1 * X),
    ("soft_relu", 0.3): np.log1p(np.exp(0.3 * X)) / 0.3,
}


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-14)


@pytest.mark.parametrize("function", IN_F64, ids=str)
def test_f64_functions_get_f64_parameters(target, function):
    with dnnl.implementations(order=[target.pattern], strict=True):
        close(dnnl.ops.eltwise(X, *function, engine=target.engine), IN_F64[function])


def test_other_parameters_of_f64_data(target):
    on, third = {"engine": target.engine}, np.full(4, 1 / 3)
    with dnnl.implementations(order=[target.pattern], strict=True):
        close(dnnl.ops.matmul(X, np.eye(4), post_ops=[post.eltwise("linear", 0.1)], **on), 0.1 * X)
        close(dnnl.ops.reduce(X, "norm", p=2.3, **on), np.sum(abs(X) ** 2.3) ** (1 / 2.3))
        close(dnnl.ops.local_response_norm(X, 1, 0.1, 0.3, 1.1, **on), X * (1.1 + 0.1 * X * X) ** -0.3)
        close(dnnl.ops.layer_norm(X, third, eps=0.1, **on), (X - X.mean()) / np.sqrt(X.var() + 0.1) / 3)
        close(dnnl.ops.batch_norm(X, third, third, third, eps=0.1, **on), (X - 1 / 3) / np.sqrt(1 / 3 + 0.1) / 3)
        close(dnnl.ops.pad(X, (1, 0), value=0.1, **on)[0, 0], 0.1)
    desc, data = md(X.shape, dtype="f64"), {"srcs[0]": X, "dst": X}
    for outputs in target.run(
        dnnl.sum, srcs=[desc], dst=desc, scales=[0.1], post_ops=[post.sum(0.3)], data=data
    ).values():
        close(outputs["dst"], 0.4 * X)


def test_a_hint_hands_on_f64_statistics(target):
    desc = md(X.shape, dtype="f64")
    keywords = {"src": desc, "statistics_dtype": "f64", "prop_kind": "forward_training"}
    for outputs in target.run(dnnl.layer_normalization_forward, **keywords, data={"src": X}).values():
        close([outputs["mean"], outputs["variance"]], [[X.mean()], [X.var()]])
    hint = dnnl.layer_normalization_forward(target.engine, **keywords)
    assert dnnl.layer_normalization_backward(target.engine, hint=hint).desc("variance").dtype == "f64"


def test_f32_problems_still_get_f32_parameters():
    pd = dnnl.eltwise_forward("cpu", md((1,)), algorithm="relu", alpha=0.1, post_ops=[post.sum(0.3)])
    problem = pd._selection.problem
    assert (problem.function.alpha, problem.attrs.post_ops[0].scale) == (float(np.float32(0.1)), float(np.float32(0.3)))
    with pytest.raises(dnnl.InvalidArguments, match="divides by alpha"):
        dnnl.eltwise_forward("cpu", md((1,)), algorithm="soft_relu", alpha=1e-60)
