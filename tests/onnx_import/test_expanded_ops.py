"""Ops that become several small ones, on inputs at which a careless expansion would cancel or overflow."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, node_model, run_node
from support.compare import assert_close

import dnnl_runtime as dnnl
import dnnl_runtime.onnx


@pytest.mark.parametrize("opset", [9, 13, 29])
@pytest.mark.parametrize(
    ("dtype", "offset"), [(np.float32, 1e4), (np.float32, 1e7), (np.float16, 2e3), (np.float64, 4e15)]
)
def test_mean_variance_normalization_far_from_zero(dtype, offset, opset, any_engine):
    x = (np.array([[0, 1, 2, 3], [7, 7, 7, 7]]) + offset).astype(dtype)
    got = run_node("MeanVarianceNormalization", x, axes=[1], opset=opset, engine=any_engine)
    assert_close(got, [np.array([-3, -1, 1, 3]) / 5**0.5, [0, 0, 0, 0]])


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_the_mean_of_f16_losses_whose_sum_overflows(op, any_engine):
    scores, labels = np.float16([[-3e4, 0]] * 8), np.int64([0] * 7 + [1])
    assert run_node(op, scores, labels, np.float16([2e4, 1]), ignore_index=1, engine=any_engine) == 3e4


def test_f16_sums_round_once(any_engine):
    big, rest = np.float16([6e4, 2048]), np.float16([[-6e4, -2048]] * 2)
    assert run_node("Sum", big, np.float16([6e4, 1]), rest, engine=any_engine).tolist() == [[6e4, 1]] * 2
    assert run_node("Mean", big, big, engine=any_engine).tolist() == big.tolist()
    scattered = run_node("ScatterElements", rest[0], np.int64([0, 0]), big[[0, 0]], reduction="add", engine=any_engine)
    assert scattered.tolist() == [6e4, -2048]


def test_scattered_products_begin_with_the_old_element(any_engine):
    old, updates = np.float16([0, 2**-10]), np.float16([1024] * 4)
    got = run_node("ScatterElements", old, np.int64([0, 0, 1, 1]), updates, reduction="mul", engine=any_engine)
    assert got.tolist() == [0, 1024]


@pytest.mark.parametrize(("dtype", "huge"), [(np.float32, 2.0**100), (np.float64, 2.0**1000)])
def test_running_products_overflow_only_where_the_results_do(dtype, huge, any_engine):
    tiny, subnormal = 1 / huge, np.finfo(dtype).smallest_subnormal
    rows = [
        [tiny, huge, -huge, tiny],
        [huge, tiny, tiny, 3],
        [0, huge, huge, huge],
        [1, -2, 3, 5],
        [subnormal, huge, 1, 2],
    ]
    rows += [[huge, huge, huge, -huge], [tiny, tiny, tiny, tiny], [2, np.inf, -1, 0], [2, np.nan, 1, 0]]
    x = np.array(rows, dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run_node("CumProd", x, np.int64(1), opset=26, engine=any_engine), x.cumprod(1))


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_in_f16_rounds_once(interleaved, any_engine):
    x, angles = (floats(1, 2, 16, 8) * 1000).astype(np.float16), floats(1, 16, 3)
    cosines, sines = np.cos(angles).astype(np.float16), np.sin(angles).astype(np.float16)
    got = run_node(
        "RotaryEmbedding",
        x,
        cosines,
        sines,
        opset=23,
        interleaved=interleaved,
        rotary_embedding_dim=6,
        engine=any_engine,
    )
    want = x.astype(np.float64)
    real, imaginary = (want[..., 0:6:2], want[..., 1:6:2]) if interleaved else (want[..., :3], want[..., 3:6])
    turned = (real + 1j * imaginary) * (cosines.astype(np.float64) + 1j * sines)
    real[...], imaginary[...] = turned.real, turned.imag
    assert_close(got, want, atol=0)


def test_a_causal_convolution_is_not_rounded_before_its_activation(any_engine):
    x, weights = np.float16([[[1, -6e4, -6e4]]]), np.float16([[[1, 1]]])
    got = run_node("CausalConvWithState", x, weights, opset=27, outputs=2, activation="silu", engine=any_engine)
    assert_close(got, [[[1 / (1 + np.exp(-1)), 0, 0]]])


def test_flex_attention_with_scores_beyond_f16(any_engine):
    x = np.float16([[[[300, 300], [-300, -300]]]])
    model, inputs = node_model("FlexAttention", x, x, x, domain="ai.onnx.preview")
    model.opset_import.add(domain="ai.onnx.preview", version=1)
    assert dnnl.onnx.compile(model, any_engine)(inputs)["y"].tolist() == x.tolist()


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [[1, 1, 3, 7], [2, 1, 1, 41], [1, 1, 2, 1, 3]])
def test_affine_grid(size, align_corners, any_engine):
    theta = floats(size[0], len(size) - 2, len(size) - 1)
    model, inputs = node_model("AffineGrid", theta, np.int64(size), constant=(1,), align_corners=align_corners)
    assert_as_onnxruntime(model, inputs, engine=any_engine)


def test_an_affine_grid_in_f64(any_engine):
    got = run_node("AffineGrid", np.eye(2, 3)[np.newaxis], np.int64([1, 1, 1, 3]), engine=any_engine)
    assert got.tolist() == [[[[-2 / 3, 0], [0, 0], [2 / 3, 0]]]]


@pytest.mark.parametrize(
    ("op", "a0", "a1", "a2"),
    [("HannWindow", 0.5, 0.5, 0), ("HammingWindow", 25 / 46, 21 / 46, 0), ("BlackmanWindow", 0.42, 0.5, 0.08)],
)
def test_windows_keep_their_digits(op, a0, a1, a2, any_engine):
    angles = np.arange(10000) * 2 * np.pi / 10000
    want = a0 - a1 * np.cos(angles) + a2 * np.cos(2 * angles)
    assert_close(run_node(op, np.int64(10000), engine=any_engine), want, atol=1e-15)
    assert_close(run_node(op, np.int64(10000), output_datatype=11, engine=any_engine), want, rtol=0, atol=1e-15)
    assert run_node(op, np.int64(4), output_datatype=6, engine=any_engine).tolist() == [0, 0, 1, 0]


def test_shrink_does_not_round_its_attributes_to_f16(any_engine):
    x = np.float16([0.3, -0.3, 0.2998, np.nan])  # 0.3 rounds up.
    excess = float(x[0]) - float(np.float32(0.3))
    assert_close(run_node("Shrink", x, lambd=0.3, bias=0.3, engine=any_engine), [excess, -excess, 0, 0], atol=0)


@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_a_bound_of_clip_that_is_left_out_is_finite(dtype, constant, any_engine):
    x = np.array([np.inf, -np.inf, np.nan], dtype)
    got = run_node("Clip", x, dtype(0.1), constant=constant, engine=any_engine)
    np.testing.assert_array_equal(got, [np.finfo(dtype).max, dtype(0.1), np.nan])


def test_f64_constants_keep_their_digits(any_engine):
    x, tenth = np.float64([1, -1]), np.float64(0.1)
    assert run_node("Clip", x, -tenth, tenth, constant=(1, 2), engine=any_engine).tolist() == [0.1, -0.1]
    assert run_node("Pad", x, np.int64([1, 0]), tenth, constant=(1, 2), engine=any_engine).tolist() == [0.1, 1, -1]


FUNCTIONS = {
    "Softplus": ({}, lambda x: np.logaddexp(x, 0)),
    "Softsign": ({}, lambda x: x / (abs(x) + 1)),
    "Celu": ({"alpha": 2.0}, lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2))),
    "Selu": ({"alpha": 2.0, "gamma": 0.5}, lambda x: np.where(x > 0, x / 2, np.expm1(x))),
    "ReduceLogSumExp": ({"axes": [1], "keepdims": 0, "opset": 13}, lambda x: np.logaddexp.reduce(x, 1)),
}


@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_over_the_whole_range(op, any_engine):
    sizes = np.array([[1e-30, 1e-4], [60, 70], [1e4, 10001], [1e20, 3e38], [np.inf, 1], [np.nan, 1]])
    x, (attrs, function) = np.concatenate([sizes, -sizes]).astype(np.float32), FUNCTIONS[op]
    with np.errstate(all="ignore"):
        want = function(x.astype(np.float64))
    assert_close(run_node(op, x, engine=any_engine, **{"opset": 28} | attrs), want, atol=0)


@pytest.mark.parametrize("constant", [(), (0, 1)])
def test_the_root_of_minus_infinity_by_pow_is_infinity(constant):
    assert run_node("Pow", np.float32(-np.inf), np.float32(0.5), constant=constant) == np.inf
