"""Runs of small ops become one kernel, which gives what the ops would one by one."""

import numpy as np
import pytest
from graph import small_ops
from graph.oracle import Twin, work

import dnnl_runtime as dnnl


def half(twin, x, start):
    shape = (*x.shape[:-1], x.shape[-1] // 2)
    return twin.op("Slice", x, shape=shape, starts=(0,) * (len(shape) - 1) + (start,))


def rotated(twin, x, cos, sin):
    second = twin.op("Multiply", half(twin, x, x.shape[-1] // 2), twin.constant(values=-1))
    swapped = twin.op("Concat", second, half(twin, x, 0), axis=-1)
    return twin.op("Add", twin.op("Multiply", x, cos), twin.op("Multiply", swapped, sin))


def test_a_rotary_embedding_is_one_step(any_engine):
    twin = Twin()
    y = rotated(twin, twin.input((2, 3, 5, 32)), twin.input((5, 32)), twin.input((5, 32)))
    assert len(twin.check(any_engine, y).steps) == 1


def test_squared_distances_are_one_step_that_stores_no_differences(any_engine):
    twin = Twin()
    difference = twin.op("Subtract", twin.input((9, 1, 40)), twin.constant((7, 40)))
    y = twin.op("ReduceSum", twin.op("Multiply", difference, difference), axes=(-1,))
    assert work(twin.check(any_engine, y)) == ["Subtract+Multiply+ReduceSum"]


def test_a_log_softmax_in_small_ops_is_one_step(any_engine):
    twin, along = Twin(), {"axes": (-1,), "keep_dims": True}
    x = twin.input((6, 50))
    shifted = twin.op("Subtract", x, twin.op("ReduceMax", x, **along))
    total = twin.op("ReduceSum", twin.op("Exp", shifted), **along)
    assert len(twin.check(any_engine, twin.op("Subtract", shifted, twin.op("Log", total))).steps) == 1


def test_one_step_gives_several_outputs(any_engine):
    twin = Twin()
    total = twin.op("Add", twin.input((4, 33)), twin.input((4, 33)))
    norm = twin.op("RMSNorm", total, twin.constant((33,)))
    assert len(twin.check(any_engine, total, norm, twin.op("Tanh", norm)).steps) == 1


def test_a_diamond_after_a_product_is_its_epilogue(any_engine):
    twin = Twin()
    y = twin.op("MatMul", twin.input((5, 16)), twin.constant((16, 24)))
    y = twin.op("Subtract", twin.op("Sin", y), twin.op("Multiply", twin.op("Tanh", y), y))
    assert work(twin.check(any_engine, y)) == ["MatMul+Sin+Tanh+Multiply+Subtract"]


def test_a_shuffle_of_channels_is_one_step(any_engine):
    twin = Twin()
    y = twin.op("Concat", twin.input((1, 6, 5, 5)), twin.op("ReLU", twin.input((1, 6, 5, 5))), axis=1)
    y = twin.op("StaticTranspose", twin.op("StaticReshape", y, shape=(1, 2, 6, 5, 5)), order=(0, 2, 1, 3, 4))
    assert len(twin.check(any_engine, twin.op("StaticReshape", y, shape=(1, 12, 5, 5))).steps) == 1


def test_a_dear_function_is_stored_rather_than_repeated_by_a_broadcast(any_engine):
    twin = Twin()
    y = twin.op("Add", twin.op("Tanh", twin.input((40,))), twin.input((30, 40)))
    assert work(twin.check(any_engine, twin.op("Sin", y))) == ["Tanh", "Add+Sin"]


def test_a_llama_layer_is_at_most_twelve_steps(any_engine):
    twin, (length, width, heads, groups) = Twin(), (7, 64, 4, 2)
    depth = width // heads

    def linear(x, columns):
        weights = np.random.default_rng(x.id + columns).normal(size=(columns, x.shape[-1])) / x.shape[-1] ** 0.5
        return twin.op("MatMul", x, twin.constant(values=weights.astype(np.float32)), transpose_b=True)

    def norm(x):
        mean = twin.op("ReduceMean", twin.op("Square", x), axes=(-1,), keep_dims=True)
        root = twin.op("Sqrt", twin.op("Add", mean, twin.constant(values=1e-5)))
        return twin.op("Multiply", twin.constant((width,)), twin.op("Multiply", x, twin.op("Reciprocal", root)))

    def by_head(x, count):
        x = twin.op("StaticReshape", linear(x, count * depth), shape=(1, length, count, depth))
        return twin.op("StaticTranspose", x, order=(0, 2, 1, 3))

    x, cos, sin = twin.input((1, length, width)), twin.input((length, depth)), twin.input((length, depth))
    normed = norm(x)
    query, key = (rotated(twin, by_head(normed, count), cos, sin) for count in (heads, groups))
    y = twin.op("Attention", query, key, by_head(normed, groups), scale=depth**-0.5, causal="top_left")
    y = twin.op("StaticReshape", twin.op("StaticTranspose", y, order=(0, 2, 1, 3)), shape=x.shape)
    x = twin.op("Add", x, linear(y, width))
    normed = norm(x)
    gate = linear(normed, 96)
    gated = twin.op("Multiply", twin.op("Multiply", gate, twin.op("Sigmoid", gate)), linear(normed, 96))
    model = twin.check(any_engine, twin.op("Add", x, linear(gated, width)))
    assert len(model.steps) <= 12, model.explain()


def test_all_readers_see_one_value_of_a_product(any_engine):
    """A fused multiply-add for one reader alone would leave its rounding error where the answer is 0."""
    graph = dnnl.graph.Graph()
    x = graph.op("Multiply", graph.input("a", (8, 64)), graph.input("b", (8, 64)))
    graph.output("y", graph.op("Subtract", x, graph.op("ReduceMax", x, axes=(-1,), keep_dims=True)))
    a, b = np.random.default_rng(0).normal(size=(2, 8, 64)).astype(np.float32) * 1e10
    y = dnnl.graph.compile(graph, any_engine, fallback=False)({"a": a, "b": b})["y"]
    assert y.max(axis=-1).tolist() == [0] * 8


@pytest.mark.parametrize("dtype", ["f16", "bf16", "s32", "u8"])
def test_a_cast_inside_a_formula_rounds(any_engine, dtype):
    graph = dnnl.graph.Graph()
    x = graph.input("x", (64,))
    back = graph.op("TypeCast", graph.op("TypeCast", x, dtype=dtype), dtype="f32")
    graph.output("y", graph.op("Subtract", x, back))
    values, kind = np.linspace(0.3, 200, 64, dtype=np.float32), dnnl.DataType(dtype)
    model = dnnl.graph.compile(graph, any_engine, fallback=False)
    rounded = (values if kind.is_float else np.rint(values)).astype(kind.numpy).astype(np.float32)
    np.testing.assert_array_equal(model({"x": values})["y"], values - rounded)
    assert len(model.steps) == 1


@pytest.mark.parametrize("seed", range(40))
def test_seeded_graphs_of_small_ops(seed):
    small_ops.check(seed, "cpu")


@pytest.mark.parametrize("seed", range(40, 46))
@pytest.mark.thinned
def test_seeded_graphs_of_small_ops_on_every_engine(any_engine, seed):
    small_ops.check(seed, any_engine)


@pytest.mark.parametrize("width", [2, 3, 5, 6, 7, 12, 14, 22])
@pytest.mark.parametrize("kind", ["Divide", "FMod"])
def test_idle_lanes_that_divide_zero_by_zero_spoil_nothing(any_engine, kind, width):
    twin = Twin()
    quotient = twin.op(kind, twin.input((width,)), twin.input(values=np.linspace(1, 2, width, dtype=np.float32)))
    twin.check(any_engine, twin.op("ReduceMean", quotient, axes=(0,)))
