"""Ops whose integer results keep their low bits."""

import functools
import json
from types import SimpleNamespace

import numpy as np
import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.plugin import Binary, Claim, Feature, GraphBackend, Implementation, Rank, hookimpl, registry

INTEGERS = (np.int8, np.uint8, np.int32, np.int64)


def drawn(dims, dtype, seed=0):
    info = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(info.min, info.max, dims, dtype, endpoint=True)
    values.flat[:2] = info.min, info.max
    return values


@pytest.fixture
def run(target):
    def run(build, *arrays, open_dims=False):
        graph = dnnl.graph.Graph()
        shapes = [(None, *a.shape[1:]) if open_dims else a.shape for a in arrays]
        inputs = [graph.input(str(n), dims, a.dtype) for n, (a, dims) in enumerate(zip(arrays, shapes, strict=True))]
        graph.output("y", build(graph.op, *inputs))
        with dnnl.implementations(order=[target.pattern], strict=True):
            model = dnnl.graph.compile(graph, target.engine, fallback=False)
            return model({str(n): a for n, a in enumerate(arrays)})["y"]

    return run


same = functools.partial(np.testing.assert_array_equal, strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_arithmetic_wraps(run, dtype):
    a, b = drawn((3, 37), dtype), drawn((37,), dtype, 1)

    def build(op, x, y):
        return op("Subtract", op("Multiply", op("Add", x, y, wrap=True), y, wrap=True), x, wrap=True)

    same(run(build, a, b), (a + b) * b - a)


@pytest.mark.parametrize(("source", "result"), [(np.int8, np.int8), (np.int32, np.int64), (np.int64, np.int64)])
def test_reductions_wrap(run, source, result):
    a = drawn((2, 70_000), source) | 1
    for kind, function in (("ReduceSum", np.sum), ("ReduceProd", np.prod)):
        got = run(lambda op, x, kind=kind: op(kind, x, axes=[1], wrap=True, dtype=result), a)
        same(got, function(a, 1, result))


def test_a_reduction_of_one_element_wraps(run):
    got = run(lambda op, x: op("ReduceSum", x, axes=[1], wrap=True, dtype="s8"), np.int32([[200], [-300]]))
    same(got, np.int8([-56, -44]))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("open_dims", [False, True])
def test_matmul_wraps(run, dtype, open_dims):
    a, b = drawn((5, 19), dtype), drawn((19, 7), dtype, 1)
    same(run(lambda op, x, y: op("MatMul", x, y, wrap=True, dtype=dtype), a, b, open_dims=open_dims), a @ b)


@pytest.mark.parametrize(("source", "result"), [(np.int64, np.int32), (np.int32, np.int8), (np.int8, np.uint8)])
def test_a_cast_of_integers_wraps(run, source, result):
    a = drawn((37,), source)
    same(run(lambda op, x: op("TypeCast", x, wrap=True, dtype=result), a), a.astype(result))


@pytest.mark.parametrize("result", [np.int8, np.int64])
def test_a_cast_of_floats_rounds_and_wraps_even_after_an_op_that_takes_post_ops(run, result):
    a = np.float32([200.5, -129, 2.0**63, -1.5 * 2**63, 3 * 2.0**62, 1e30, np.inf, np.nan])
    want = np.uint64([round(float(x)) % 2**64 if np.isfinite(x) else 0 for x in a]).astype(result)
    same(run(lambda op, x: op("TypeCast", op("Maximum", x, x), wrap=True, dtype=result), a), want)


def test_what_follows_sees_the_wrapped_value(run):
    def build(op, x):
        return op("ReLU", op("TypeCast", op("Add", x, x, wrap=True), dtype="f32"))

    same(run(build, np.int8([100, 5])), np.float32([0, 10]))


def test_floats_and_the_default_do_not_wrap(run):
    same(run(lambda op, x: op("TypeCast", op("Add", x, x, wrap=True), dtype="s8"), np.float32([100])), np.int8([127]))
    same(run(lambda op, x: op("Add", x, x), np.int8([100])), np.int8([127]))


def test_json_names_the_attribute_only_where_it_is_set():
    graph = dnnl.graph.Graph()
    x = graph.input("x", (1,), "s8")
    graph.output("y", graph.op("Multiply", graph.op("Add", x, x), x, wrap=True))
    text = graph.to_json()
    assert ["wrap" in op["attrs"] for op in json.loads(text)["graph"][:2]] == [False, True]
    (got,) = dnnl.graph.compile(dnnl.graph.Graph.from_json(text))({str(x.id): np.int8([100])}).values()
    same(got, np.int8([127]) * np.int8(100))


def test_a_plugin_that_lists_every_feature_is_not_asked():
    class Unaware(Implementation):
        name, device_kind, rank, family, features = "unaware:binary", "cpu", Rank.SPECIALIZED, Binary, tuple(Feature)

        def plan(self, problem, device):
            raise AssertionError("it was asked")

    registry.register("unaware", SimpleNamespace(dnnl_implementations=hookimpl(lambda: [Unaware()])))
    try:
        desc = dnnl.MemoryDesc((2,), "s32")
        explanation = dnnl.binary("cpu", desc, desc, algorithm="add", wrap=True).explain()
    finally:
        registry.unregister("unaware")
    assert "unaware:binary: declines: does not support wrapping integers" in explanation


def test_what_cannot_wrap_is_refused():
    whole, real = dnnl.MemoryDesc((2,), "s32"), dnnl.MemoryDesc((2,))
    with pytest.raises(dnnl.InvalidArguments, match="div cannot wrap"):
        dnnl.binary("cpu", whole, whole, algorithm="div", wrap=True)
    with pytest.raises(dnnl.InvalidArguments, match="src1 is f32"):
        dnnl.binary("cpu", whole, real, algorithm="add", wrap=True)
    with pytest.raises(dnnl.InvalidArguments, match="only integers wrap"):
        dnnl.reorder("cpu", whole, real, wrap=True)
    with pytest.raises(dnnl.Unimplemented, match="post-ops"):
        dnnl.reorder("cpu", whole, whole, wrap=True, post_ops=[dnnl.post.eltwise("relu")])
    with pytest.raises(dnnl.Unimplemented, match="eltwise cannot wrap"):
        dnnl.eltwise_forward("cpu", whole, algorithm="relu", wrap=True)


@pytest.mark.parametrize(("dtype", "claimant"), [("s8", "primitives"), ("f32", "unaware")])
def test_a_graph_backend_that_predates_wrap_is_not_offered_it(dtype, claimant):
    class Unaware(GraphBackend):
        name, rank = "unaware", Rank.SPECIALIZED

        def claim(self, offer):
            return [Claim([op]) for op in offer.ops if op.kind == "Add"]

        def plan(self, subgraph):
            raise AssertionError("partitioning plans nothing")

    graph = dnnl.graph.Graph()
    x = graph.input("x", (2,), dtype)
    graph.op("Add", x, x, wrap=True)
    graph.finalize()
    registry.register("unaware", SimpleNamespace(dnnl_graph_backends=hookimpl(lambda: [Unaware()])))
    try:
        assert [each.backend for each in graph.get_partitions()] == [claimant]
    finally:
        registry.unregister("unaware")


def test_a_constant_is_cast_both_ways():
    graph = dnnl.graph.Graph()
    x, large = graph.input("x", (2, 4), "s8"), graph.constant(np.full((1, 4), 300, np.int32))
    for name, wrap in (("saturated", False), ("wrapped", True)):
        graph.output(name, graph.op("Maximum", x, graph.op("TypeCast", large, dtype="s8", wrap=wrap)))
    got = dnnl.graph.compile(graph)({"x": np.zeros((2, 4), np.int8)})
    assert (got["saturated"].tolist(), got["wrapped"].tolist()) == ([[127] * 4] * 2, [[44] * 4] * 2)
