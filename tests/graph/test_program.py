"""A compiled graph is a program, whose sizes and addresses change without any kernel being bound again."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graph.test_backends import TanhBackend, TanhPlan, installed
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime.graph import Graph
from dnnl_runtime.graph.sizes.symbols import Sizes, larger, smaller, specialized

WEIGHTS = random_array((8, 8)) / 2


def layers(count, engine="cpu", activation="SoftMax"):
    graph = Graph()
    x, weights = graph.input("x", ("rows", 8)), graph.constant(WEIGHTS)
    for _ in range(count):
        x = graph.op(activation, graph.op("MatMul", x, weights))
    graph.output("y", x)
    return dnnl.graph.compile(graph, engine)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def expected(x, count, activation=softmax):
    for _ in range(count):
        x = activation(x @ WEIGHTS.astype(float))
    return x


def lines_of_python(call, *arguments):
    events, outer = [], sys.gettrace()

    def trace(frame, event, argument):
        events.append(event)
        return trace

    sys.settrace(trace)
    try:
        call(*arguments)
    finally:
        sys.settrace(outer)
    return len(events)


def test_a_new_size_takes_no_python_for_each_step():
    counts = []
    for model in (layers(3), layers(30)):
        model({"x": random_array((9, 8))})
        counts.append(lines_of_python(model, {"x": random_array((5, 8))}))
    assert counts[1] <= counts[0] + 20


def test_sizes_may_rise_and_fall(any_engine):
    model = layers(3, any_engine)
    for rows in (4, 300, 1, 300, 2000, 7):
        x = random_array((rows, 8), seed=rows)
        assert_close(model({"x": x})["y"], expected(x, 3))


def test_bound_launches_stay_valid_while_others_are_made(any_engine):
    model, stream, bound = layers(3, any_engine), dnnl.Stream(any_engine), []
    for rows in (3, 50, 9):
        x, y = random_array((rows, 8), seed=rows), dnnl.Memory(dnnl.MemoryDesc((rows, 8)), any_engine)
        bound.append((model.bind({"x": dnnl.asmemory(x.copy(), any_engine)}, {"y": y}), x, y))
        model({"x": random_array((rows + 1, 8))})
    del model
    for launches, x, y in bound:
        stream.submit(launches).wait()
        assert_close(y.numpy(), expected(x, 3))


def test_threads_call_one_model_with_sizes_of_their_own(any_engine):
    model, inputs = layers(3, any_engine), [random_array((rows, 8), seed=rows) for rows in range(1, 80)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(lambda x: model({"x": x}), inputs), strict=True):
            assert_close(outputs["y"], expected(x, 3))


def test_a_backend_that_takes_symbols_gets_the_sizes_and_its_scratchpad():
    class Sized(dnnl.plugin.PartitionKernel):
        bind = TanhPlan.bind

    class Plan(TanhPlan):
        def __init__(self, subgraph):
            (self.src,), (self.dst,), self.outputs = subgraph.inputs, subgraph.outputs, {}

        def sized(self, sizes):
            kernel = Sized()
            kernel.src, kernel.dst, kernel.scratchpad = self.src, self.dst, sizes[self.src.shape[0]]
            kernel.bind = lambda memories, room: seen.append(room.desc.size) or Sized.bind(kernel, memories, room)
            return kernel

    backend, seen = TanhBackend(), []
    backend.takes_symbols, backend.plan = True, Plan
    with installed(dnnl_graph_backends=[backend]):
        model = layers(2, activation="Tanh")
    for rows in (3, 40):
        x = random_array((rows, 8))
        assert_close(model({"x": x})["y"], expected(x, 2, np.tanh))
    assert seen == [3, 3, 40, 40]


def test_a_port_of_four_bits_may_start_in_the_middle_of_a_byte(any_engine):
    graph = Graph()
    graph.output("y", graph.op("Dequantize", graph.input("x", (6,), "u4"), scales=[0.5]))
    model, whole = dnnl.graph.compile(graph, any_engine), dnnl.Memory(dnnl.MemoryDesc((8,), "u4"), any_engine)
    whole.write(np.arange(8))
    for start in (0, 1):
        y = dnnl.Memory(dnnl.MemoryDesc((6,)), any_engine)
        dnnl.Stream(any_engine).submit(model.bind({"x": whole.view((6,), (start,))}, {"y": y})).wait()
        assert y.numpy().tolist() == [(start + n) / 2 for n in range(6)]


def test_sizes_that_overflow_are_refused(any_engine):
    graph = Graph()
    x = graph.input("x", ("n", 1))
    square = graph.op("MatMul", x, x, transpose_b=True)
    graph.output("y", graph.op("MatMul", square, x))
    model = dnnl.graph.compile(graph, any_engine)
    with pytest.raises(dnnl.InvalidArguments, match="overflow 64 bits"):
        model({"x": np.broadcast_to(np.float32(1), (2**32, 1))})
    assert model({"x": np.ones((3, 1), np.float32)})["y"].tolist() == [[3]] * 3


def test_the_listing_shows_sizes_the_arena_and_the_calls():
    lines = layers(1).listing().splitlines()
    assert any(line.startswith("r") and "rows" in line for line in lines)
    assert lines[-3].startswith("arena: r")
    assert "=x" in lines[-2] and "dst=arena" in lines[-2]
    assert "src=arena" in lines[-1] and "dst=y" in lines[-1]


def test_quotients_and_clamps_of_symbols_assume_nothing():
    def extents(scope):
        a, b = scope.extents
        return larger(a - b, 0), smaller(a, 2 * b) * 3, larger((a + 1) // 2 - 3, 1)

    scope, found = specialized(extents, (19, 19), ("a", "b"))
    for a, b in ((1, 1), (3, 9), (40, 7)):
        assert scope.admits(Sizes((a, b)))
        assert Sizes((a, b)).of(found) == (max(a - b, 0), min(a, 2 * b) * 3, max((a + 1) // 2 - 3, 1))


def test_a_temporary_of_a_plugin_lies_in_the_arena():
    graph = Graph()
    x, weights = graph.input("x", (1, 64, 56, 56)), graph.constant(random_array((64, 64, 3, 3)))
    graph.output("y", graph.op("Convolution", x, weights, data_format="NCX", weights_format="OIX"))
    with dnnl.implementations(order=["cpu_numba:winograd_conv"]):
        model = dnnl.graph.compile(graph)
    assert "temporary 0=arena" in model.listing()
    assert "scratchpad=" not in model.listing()
