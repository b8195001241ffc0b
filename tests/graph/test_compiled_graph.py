"""A whole graph as one callable."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from graph.oracle import Twin
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime.graph import Graph, LogicalTensor, Op


def square_plus(offsets):
    """y = (x @ x) @ identity + offsets, so that there is an intermediate tensor."""
    graph = Graph()
    x = graph.input("x", (4, 4))
    y = graph.op("MatMul", graph.op("MatMul", x, x, name="square"), graph.constant(np.eye(4, dtype=np.float32)))
    graph.output("y", graph.op("Add", y, graph.constant(offsets)))
    return graph


def filled(value):
    return np.full((4, 4), value, np.float32)


def test_results_outlive_the_next_call(any_engine):
    model = dnnl.graph.compile(square_plus(filled(1)), any_engine)
    results = [model({"x": filled(value)})["y"] for value in (1, 2, 3)]
    assert_close(np.stack(results), [filled(5), filled(17), filled(37)], exact=True)


def test_constants_are_read_when_compiling(any_engine):
    offsets = filled(1)
    model = dnnl.graph.compile(square_plus(offsets), any_engine)
    offsets[...] = 9
    assert_close(model({"x": filled(0)})["y"], filled(1), exact=True)


def test_compiling_again_for_other_dims_does_not_read_the_constants_again():
    graph, weights = Graph(), np.ones((1, 1, 1), np.float32)
    x = graph.input("x", (1, 1, None))
    graph.output("y", graph.op("Convolution", x, graph.constant(weights), data_format="NCX", weights_format="OIX"))
    model = dnnl.graph.compile(graph)
    for width in (2, 3):
        weights += 1
        assert model({"x": np.ones((1, 1, width), np.float32)})["y"].tolist() == [[[1] * width]]


def test_large_arrays_are_used_where_they_lie_and_are_not_kept(any_engine):
    graph = Graph()
    graph.output("y", graph.op("Subtract", graph.input("a", (512, 512)), graph.input("b", (512, 512))))
    model, a = dnnl.graph.compile(graph, any_engine), np.arange(512 * 512, dtype=np.float32).reshape(512, 512)
    pairs = [(a, a.T), (a, a + 1), (a + 2, a), (a[::-1], a)]
    results = [model({"a": first, "b": second})["y"] for first, second in pairs]
    assert_close(np.stack(results), [first - second for first, second in pairs], exact=True)
    given, taken = weakref.ref(a), weakref.ref(results[-1].base)
    del a, pairs, results
    assert given() is taken() is None


def test_threads_share_a_compiled_graph(any_engine):
    model = dnnl.graph.compile(square_plus(filled(0)), any_engine)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda value: model({"x": filled(value)})["y"], range(200)))
    assert_close(np.stack(results), [filled(4 * value**2) for value in range(200)], exact=True)


def test_any_tensor_may_be_an_output_and_more_than_once(any_engine):
    twin = Twin()
    x, constant = twin.input((2, 3)), twin.constant((2, 3))
    y = twin.op("Add", x, constant)
    views = [twin.op("StaticReshape", each, shape=(6,)) for each in (x, y)]
    twin.check(any_engine, x, constant, twin.op("Exp", constant), y, y, *views)


def test_what_no_output_needs_is_left_out():
    twin = Twin()
    x = twin.input((3,))
    twin.op("Exp", twin.op("Add", x, twin.input((3,))))
    assert [op.kind for step in twin.check("cpu", twin.op("Abs", x)).steps for op in step.ops] == ["Abs"]


def test_arrays_may_have_any_strides_or_come_by_dlpack(any_engine):
    x = random_array((4, 8))[::-1, ::2]
    model = dnnl.graph.compile(square_plus(x.T), any_engine)
    for given in (x, torch.from_numpy(x.copy())):
        assert_close(model({"x": given})["y"], x @ x + x.T)


def test_bound_memories_stay_on_the_engine_and_run_as_one_launch(any_engine):
    model = dnnl.graph.compile(square_plus(filled(1)), any_engine)
    x, y = (dnnl.asmemory(filled(2), any_engine) for _ in range(2))
    launches = model.bind({"x": x}, {"y": y})
    dnnl.Stream(any_engine).submit(launches).wait()
    assert_close(y.numpy(), filled(17), exact=True)
    assert not any(launch.is_blocking for launch in launches)
    if all(step.impl.startswith("cpu_numba:") for step in model.steps):
        assert len(launches) == 1
    with pytest.raises(dnnl.InvalidArguments, match="output 'y' overlaps input 'x'"):
        model.bind({"x": x}, {"y": x})


def test_explain_names_steps_and_implementations():
    with dnnl.implementations(order=["reference:*"]):
        model = dnnl.graph.compile(square_plus(filled(1)))
    assert [(step.kind, step.impl) for step in model.steps] == [("matmul", "reference:matmul")] * 2
    assert "run   square: MatMul by reference:matmul on cpu" in model.explain()


def test_tensors_without_names_go_by_their_ids():
    graph = Graph()
    graph.add_op(Op(0, "Abs", [LogicalTensor(7, "f32", (2,), property_type="constant")], [LogicalTensor(9)]))
    assert dnnl.graph.compile(graph)({"7": np.float32([-1, 2])})["9"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (filled(0), "expected a dict"),
        ({}, "missing argument x"),
        ({"x": filled(0), "xx": filled(0)}, "unknown argument 'xx'"),
        ({"x": filled(0)[:1]}, r"shape \(1, 4\)"),
        ({"x": np.zeros((4, 4))}, "type float64, expected .* float32"),
        ({"x": [[0] * 4] * 4}, "got a list"),
    ],
)
def test_a_call_refuses(inputs, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        dnnl.graph.compile(square_plus(filled(0)))(inputs)


def test_compile_refuses():
    with pytest.raises(dnnl.InvalidArguments, match="no outputs"):
        dnnl.graph.compile(Graph())
    graph = Graph()
    graph.op("Wildcard", graph.input("x", (2,)))
    with pytest.raises(dnnl.Unimplemented, match="for the caller to run"):
        dnnl.graph.compile(graph)


def test_the_picture_joins_inputs_steps_and_outputs():
    graph = Graph()
    x = graph.input('a "b"', (2, 2))
    graph.output("y", graph.op("MatMul", graph.op("SoftMax", x), x))
    picture = dnnl.graph.compile(graph).to_dot()
    arrows = {line.strip(" ;") for line in picture.splitlines() if "->" in line}
    assert arrows == {"input0 -> step0_0", "input0 -> step0_1", "step0_0 -> step0_1", "step0_1 -> output0"}
    assert r'label="a \"b\""' in picture


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda model: model({1: 2}), "names are strings, got 1"),
        (lambda model: model.prepare([(4, 4)]), "dict of dims by name, got a list"),
        (lambda model: model.prepare({"x": 4}), "input 'x' is 4"),
        (lambda model: model.bind([], {}), "dict of memories by name, got a list"),
        (lambda model: model.bind({"x": dnnl.asmemory(random_array((4, 4)))}, None), "by name, got a NoneType"),
    ],
)
def test_arguments_go_by_name(misuse, message):
    graph = Graph()
    graph.output("y", graph.op("Reorder", graph.input("x", (4, 4))))
    with pytest.raises(dnnl.InvalidArguments, match=message):
        misuse(dnnl.graph.compile(graph))
