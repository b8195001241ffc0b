"""Graphs keep every digit of integers, and of the attributes of ops on f64."""

import pickle

import numpy as np
import pytest

import dnnl_runtime as dnnl

ODD = 2**60 + 1
X = np.float64([[-1.7, -0.3, 0.05, 1.0], [0.2, 3.0, -0.1, 0.7]])


def graph_of(build, x):
    graph = dnnl.graph.Graph()
    results = build(graph, graph.input("x", x.shape, x.dtype))
    for number, result in enumerate(results if isinstance(results, tuple | list) else [results]):
        graph.output(str(number), result)
    return graph


def run(engine, build, x, **options):
    return [*dnnl.graph.compile(graph_of(build, x), engine, fallback=False, **options)({"x": x}).values()]


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("kind", "attrs", "want"),
    [
        ("Abs", {}, [ODD, ODD, 1_000_003]),
        ("Clamp", {"min": 2 - ODD, "max": ODD - 2}, [ODD - 2, 2 - ODD, 1_000_003]),
        ("LeakyReLU", {"alpha": 3}, [ODD, -3 * ODD, 1_000_003]),
        ("Pow", {"beta": 3}, [2**63 - 1, -(2**63), 1_000_003**3]),
        ("ReduceL1", {"axes": [0]}, 2 * ODD + 1_000_003),
        ("ReduceMean", {"axes": [0]}, 333_334),
    ],
)
def test_ops_on_s64(any_engine, kind, attrs, want):
    (got,) = run(any_engine, lambda graph, x: graph.op(kind, x, **attrs), np.int64([ODD, -ODD, 1_000_003]))
    assert got.tolist() == want


def test_fusion_does_not_skip_a_rounding_to_f32_between_integers(any_engine):
    def build(graph, x):
        wave = graph.op("Sin", graph.op("TypeCast", x, dtype="f32"))
        return graph.op("TypeCast", graph.op("Sign", wave), dtype="s8")

    x = np.arange(2**30, 2**30 + 16, dtype=np.int32)
    assert run(any_engine, build, x)[0].tolist() == np.sign(np.sin(x.astype(np.float32))).tolist()


def test_attributes_survive_json_and_pickles(any_engine):
    for x, bounds in ((X, (-0.1, 0.1)), (np.int64([0, ODD + 2]), (-1, ODD))):
        graph = graph_of(lambda graph, x, bounds=bounds: graph.op("Clamp", x, min=bounds[0], max=bounds[1]), x)
        models = [dnnl.graph.compile(each, any_engine) for each in (graph, dnnl.graph.Graph.from_json(graph.to_json()))]
        for model in (*models, pickle.loads(pickle.dumps(models[0]))):
            (got,) = model(dict.fromkeys(model.inputs, x)).values()
            assert got.tolist() == np.clip(x, *bounds).tolist()


def test_norms_of_f64_have_f64_statistics_and_gradients(any_engine):
    gamma, mean, variance = np.full(4, 1 / 3), X.mean(1), X.var(1)

    def build(graph, x):
        affine = graph.constant(gamma), graph.constant(gamma)
        y, *statistics = graph.op_with_outputs(3, "LayerNorm", x, *affine, epsilon=0.1)
        gradients = graph.op_with_outputs(3, "LayerNormBackward", x, x, *statistics, *affine, epsilon=0.1)
        return [y, *statistics, gradients[1], graph.op_with_outputs(2, "SoftMax", x)[1]]

    normal = (X - mean[:, None]) / np.sqrt(variance[:, None] + 0.1)
    wanted = normal / 3 + 1 / 3, mean, variance, (X * normal).sum(0), np.log(np.exp(X).sum(1, keepdims=True))
    for got, want in zip(run(any_engine, build, X), wanted, strict=True):
        close(got, want)


def test_running_statistics_and_scales_of_f64(any_engine):
    def train(graph, x):
        old = graph.constant(np.full(4, 1 / 3))
        return graph.op_with_outputs(5, "BatchNormForwardTraining", x, old, old, momentum=0.1)[1]

    def dequantize(graph, x):
        return graph.op("Dequantize", x, scales=[0.1], zps=[1], dtype="f64")

    close(run(any_engine, train, X)[0], 0.1 / 3 + 0.9 * X.mean(0))
    close(run(any_engine, dequantize, np.int8([4]))[0], np.float64([0.3]))
