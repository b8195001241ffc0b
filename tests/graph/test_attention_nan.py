"""Fused attention gives NaN exactly where its small ops do."""

import math

import numpy as np
import pytest
from support import random_array

import dnnl_runtime as dnnl

LENGTH, DEPTH = 150, 16


def attention_graph(masking, softmax, dtype):
    graph = dnnl.graph.Graph()
    q, k, v = (graph.input(name, (1, 2, LENGTH, DEPTH), dtype) for name in "qkv")
    scores, hidden = graph.op("MatMul", q, k, transpose_b=True, dtype="f32"), graph.constant(np.float32(-math.inf))
    if masking == "causal":
        rows, columns = (graph.op("GenIndex", scores, axis=axis) for axis in (2, 3))
        scores = graph.op("Select", graph.op("GreaterEqual", rows, columns), scores, hidden)
    elif masking == "capped window":
        age = graph.op("Subtract", *(graph.op("GenIndex", scores, axis=axis) for axis in (2, 3)))
        scores = graph.op("Add", graph.op("Tanh", scores), scores)
        for comparison, limit in (("Less", 0), ("GreaterEqual", 20)):
            scores = graph.op("Select", graph.op(comparison, age, graph.constant(np.int32(limit))), hidden, scores)
    elif masking == "added":
        visible = np.tril(np.ones((LENGTH, LENGTH), bool), -1)
        scores = graph.op("Add", scores, graph.constant(np.where(visible, 0, -np.inf).astype(np.float32)))
    shares = graph.op("SoftMax", scores, axis=3, mode="inf_as_zero" if softmax == "inf_as_zero" else "none")
    if softmax == "nan_as_zero":
        shares = graph.op("Select", graph.op("NotEqual", shares, shares), graph.constant(np.float32(0)), shares)
    graph.output("y", graph.op("MatMul", shares, v, dtype="f32"))
    return graph


def spoilt_inputs(dtype):
    def inputs(**changes):
        arrays = {name: random_array((1, 2, LENGTH, DEPTH), seed=name) / 2 for name in "qkv"}
        for name, (place, value) in changes.items():
            arrays[name][0, 1][place] = value
        return {name: array.astype(dnnl.DataType(dtype).numpy) for name, array in arrays.items()}

    yield inputs(q=(7, -1e20), k=(..., 1e20))
    yield inputs(q=(70, 1e20), k=(69, 1e20))
    yield inputs(q=((100, 3), np.nan))
    yield inputs(k=((120, 3), np.nan))
    yield inputs(v=((140, 3), np.nan))
    yield inputs(v=((140, 3), np.inf))
    yield inputs(q=((100, 3), np.nan), v=((2, 5), -np.inf))


@pytest.mark.parametrize("softmax", ["plain", "inf_as_zero", "nan_as_zero"])
@pytest.mark.parametrize(("masking", "dtype"), [("added", "f32"), ("causal", "bf16"), ("capped window", "f32")])
def test_fusion_neither_hides_nor_makes_nan(any_engine, masking, dtype, softmax):
    graph = attention_graph(masking, softmax, dtype)
    fused = dnnl.graph.compile(graph, any_engine, fallback=False)
    assert [step.kind for step in fused.steps] == ["attention"]
    with dnnl.implementations(order=["reference:*"]):
        apart = dnnl.graph.compile(graph, "cpu", policy="debug")
    for inputs in spoilt_inputs(dtype):
        np.testing.assert_allclose(fused(inputs)["y"], apart(inputs)["y"], atol=1e-5 if dtype == "f32" else 1e-2)


def test_a_large_scale_does_not_overflow_the_query(any_engine):
    q, k = np.full((1, 1, 1, 1), 1e38, np.float32), np.float32([2e-38, 3e-38]).reshape(1, 1, 2, 1)
    y = dnnl.ops.attention(q, k, np.float32([0, 1]).reshape(k.shape), scale=8, engine=any_engine)
    np.testing.assert_allclose(y, 1 / (1 + math.exp(-8)), rtol=1e-6)


def test_scores_that_all_overflow_give_nan(any_engine):
    model = dnnl.graph.compile(attention_graph("none", "plain", "f32"), any_engine, fallback=False)
    assert [step.kind for step in model.steps] == ["attention"]
    assert np.isnan(model(next(spoilt_inputs("f32")))["y"][0, 1, 7]).all()


@pytest.mark.parametrize(("place", "want"), [("scores", np.nan), ("query", 1)])
def test_a_scale_prevents_an_overflow_only_where_it_stands(any_engine, place, want):
    graph = dnnl.graph.Graph()
    q, k, v = (graph.input(name, (1, 1, 2, 4)) for name in "qkv")

    def scaled(name, tensor):
        return graph.op("Multiply", tensor, graph.constant(np.float32(0.125))) if name == place else tensor

    scores = scaled("scores", graph.op("MatMul", scaled("query", q), k, transpose_b=True))
    graph.output("y", graph.op("MatMul", graph.op("SoftMax", scores, axis=3), v))
    model, large = dnnl.graph.compile(graph, any_engine, fallback=False), np.full(q.dims, 1e19, np.float32)
    assert [step.kind for step in model.steps] == ["attention"]
    np.testing.assert_array_equal(model({"q": large, "k": large, "v": np.ones_like(large)})["y"], want)
