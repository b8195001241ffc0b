"""Random ops: their distributions, and which of their results are alike. Seeds make every run of a test the same."""

import math

import numpy as np
import onnx
import pytest
from onnx_import.models import floats, parse, run_node

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

COUNT = 40_000


def assert_follows(x, cdf):
    """By the distance of Kolmogorov and Smirnov, which right samples exceed once in a thousand times."""
    shares = cdf(np.sort(x.ravel().astype(np.float64)))
    assert np.abs(shares - (np.arange(x.size) + 0.5) / x.size).max() < 1.95 / math.sqrt(x.size)


@pytest.mark.parametrize("dtype", [onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE])
def test_distributions(dtype, any_engine):
    keywords = {"shape": [200, 200], "dtype": dtype, "seed": 1.0, "engine": any_engine}
    with dnnl.implementations(skip=["reference:*"]):
        uniform = run_node("RandomUniform", low=-2.0, high=6.0, **keywords)
        normal = run_node("RandomNormal", mean=1.0, scale=3.0, **keywords)
    assert uniform.dtype == normal.dtype == onnx.helper.tensor_dtype_to_np_dtype(dtype)
    assert_follows(uniform, lambda x: (x + 2) / 8)
    assert_follows(normal, np.vectorize(lambda x: math.erfc((1 - x) / 3 / math.sqrt(2)) / 2))
    for lag in (1, 16, 32, 64):  # Those that share a counter or its neighbour.
        assert abs(np.corrcoef(normal.ravel()[lag:], normal.ravel()[:-lag])[0, 1]) < 4 / math.sqrt(COUNT)


def test_rounding_never_reaches_the_upper_end():
    x = run_node("RandomUniformLike", np.zeros(COUNT, np.float16), low=1.0, high=2.0, seed=2.0)
    assert (x.dtype, x.min(), x.max()) == ("float16", 1, 2 - 2**-10)
    assert np.isfinite(run_node("RandomUniform", shape=[99], low=-3e38, high=3e38)).all()


def test_a_seed_repeats_the_calls_of_a_model_and_nothing_else_does(any_engine):
    text = """(float[n, 3] x) => (a, b, seeded) {
        a = RandomNormalLike(x)  b = RandomNormalLike(x)  seeded = RandomUniformLike<seed = 7.0>(x) }"""
    models = [dnnl_runtime.onnx.compile(parse(text), engine, fallback=False) for engine in (any_engine, "cpu")]
    ours, theirs = ([model({"x": floats(n, 3)}) for n in (50, 50, 7, 0)] for model in models)
    assert [each["a"].shape for each in ours] == [(50, 3), (50, 3), (7, 3), (0, 3)]
    assert [each["seeded"].tolist() for each in ours] == [each["seeded"].tolist() for each in theirs]
    different = [*ours[0].values(), *ours[1].values(), theirs[0]["a"]]
    assert len({each.tobytes() for each in different}) == len(different)


def test_bernoulli(any_engine):
    chances = np.tile(np.float32([0, 0.1, 0.75, 1]), (COUNT, 1))
    hits = run_node("Bernoulli", chances, dtype=onnx.TensorProto.UINT16, seed=3.0, engine=any_engine)
    assert (hits.dtype, hits[:, 0].max(), hits[:, 3].min()) == ("uint16", 0, 1)
    np.testing.assert_allclose(hits.mean(0), chances[0], atol=2 / math.sqrt(COUNT))


def test_multinomial(any_engine):
    model = parse(f"(float[n, classes] x) => (y) {{ y = Multinomial<sample_size = {COUNT}, seed = 4.0>(x) }}")
    with dnnl.implementations(skip=["reference:*"]):
        compiled = dnnl_runtime.onnx.compile(model, any_engine, fallback=False)
        for classes in (5, 8):
            logits = floats(3, classes) + 1000
            logits[0, 0] = logits[1, -1] = logits[2, 2] = -np.inf
            samples, weights = compiled({"x": logits})["y"], np.exp(logits.astype(float) - 1000)
            shares = np.stack([np.bincount(row, minlength=classes) for row in samples]) / COUNT
            assert samples.dtype == "int32"
            assert not shares[weights == 0].any()
            np.testing.assert_allclose(shares, weights / weights.sum(1, keepdims=True), atol=2 / math.sqrt(COUNT))


def test_dropout_in_training(any_engine):
    text = "(float[n] x, float ratio) => (y, mask) { y, mask = Dropout<seed = 5>(x, ratio, training) }"
    model, x = dnnl_runtime.onnx.compile(parse(text, training=True), any_engine, fallback=False), floats(COUNT)
    y, mask = model({"x": x, "ratio": np.float32(0.75)}).values()
    np.testing.assert_array_equal(y, x * mask * 4)
    assert abs(mask.mean() - 0.25) < 2 / math.sqrt(COUNT)
    np.testing.assert_array_equal(model({"x": x, "ratio": np.float32(0)})["y"], x)


@pytest.mark.parametrize(
    ("op", "arrays", "attrs", "message"),
    [
        ("RandomNormalLike", [np.int32([1])], {}, "the result would be s32"),
        ("RandomNormal", [], {"shape": [2, -1]}, "must not be negative"),
        ("RandomUniform", [], {"shape": [2], "low": 2.0}, "expected a finite range"),
        ("Multinomial", [np.float32([[1, 2], [-np.inf, np.nan]])], {}, "has no finite number"),
        ("Multinomial", [floats(2, 0)], {}, "expected a batch and classes"),
        ("Dropout", [floats(2), np.float32(1), np.True_], {}, "the ratio must lie from 0 up to 1"),
    ],
)
def test_bad_input_is_named(op, arrays, attrs, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        run_node(op, *arrays, **attrs)
