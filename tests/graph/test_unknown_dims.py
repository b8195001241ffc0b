"""Dims that take any value at execution."""

import random

import numpy as np
import pytest
from graph.oracle import OIX, Twin
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime.graph import Graph, LogicalTensor, Op, Tensor
from dnnl_runtime.graph.sizes.symbols import Sizes, specialized


def encoder(batch, length):
    twin = Twin()
    x, mask = (
        twin.input((batch, length, 16), declared=("n", "s", 16)),
        twin.input((batch, 1, 1, length), declared=("n", 1, 1, "s")),
    )

    def heads(order):
        rows = twin.op("MatMul", x, twin.constant((16, 16)))
        return twin.op(
            "StaticTranspose", twin.op("StaticReshape", rows, shape=(0, 0, 2, 8), special_zero=True), order=order
        )

    scores = twin.op("Add", twin.op("MatMul", heads((0, 2, 1, 3)), heads((0, 2, 3, 1))), mask)
    y = twin.op("MatMul", twin.op("SoftMax", scores, axis=-1), heads((0, 2, 1, 3)))
    y = twin.op("StaticReshape", twin.op("StaticTranspose", y, order=(0, 2, 1, 3)), shape=(0, 0, 16), special_zero=True)
    y = twin.op("LayerNorm", twin.op("Add", twin.op("MatMul", y, twin.constant((16, 16))), x))
    positions = twin.op("TypeCast", twin.op("GenIndex", y, axis=1), dtype="f32")
    return twin, [twin.op("ReduceMean", y, axes=(1,)), twin.op("Concat", y, positions, axis=1)]


def test_one_compilation_serves_every_size(any_engine):
    twin, outputs = encoder(2, 5)
    model = twin.check(any_engine, *outputs)
    steps, misses = model.steps, dnnl.primitive_cache.info().misses
    for sizes in [(1, 1), (3, 37), (1, 2), (2, 300)]:
        twin, outputs = encoder(*sizes)
        twin.agrees(model, outputs)
    assert model.steps == steps
    assert dnnl.primitive_cache.info().misses == misses
    assert all(step.ops for step in steps), "nothing is only copied"
    assert not [step for step in steps if step.impl.startswith("reference")]
    assert model.outputs["y0"].pattern == (None, 16)


@pytest.mark.filterwarnings("ignore:var_mean")
def test_an_empty_batch():
    twin, outputs = encoder(0, 3)
    twin.check("cpu", *outputs)


def test_what_takes_no_runtime_dims_compiles_for_each_size(any_engine):
    def network(side):
        twin = Twin()
        x = twin.input((1, 2, side), declared=(1, 2, None))
        return twin, [twin.op("Convolution", x, twin.constant((3, 2, 3)), **OIX)]

    twin, outputs = network(5)
    model = twin.check(any_engine, *outputs)
    twin, outputs = network(8)
    twin.agrees(model, outputs)
    with pytest.raises(dnnl.InvalidArguments, match="Convolution"):
        model({"x0": np.zeros((1, 2, 1), np.float32)})


def test_dims_of_one_name_may_still_broadcast_but_not_clash():
    graph = Graph()
    graph.output("y", graph.op("Add", graph.input("a", ("n",)), graph.input("b", ("n",)), name="sum"))
    model = dnnl.graph.compile(graph)
    for a, b in [(3, 3), (1, 4), (4, 1), (2, 2)]:
        assert model({"a": np.ones(a, "f"), "b": np.ones(b, "f")})["y"].tolist() == [2] * max(a, b)
    with pytest.raises(dnnl.InvalidArguments, match=r"Add 'sum'.*do not broadcast"):
        model({"a": np.ones(2, "f"), "b": np.ones(3, "f")})


def test_indices_beyond_the_usual_lengths():
    graph = Graph()
    graph.output("y", graph.op("GenIndex", graph.input("x", (None,)), axis=0))
    model = dnnl.graph.compile(graph)
    for length in (3, 4096, 4097, 20_000, 5):
        assert model({"x": np.zeros(length, "f")})["y"].tolist() == list(range(length))


def test_a_partition_takes_any_value_for_an_unknown_dim(any_engine):
    x, w = LogicalTensor(0, "f32", (None, 4)), LogicalTensor(1, "f32", (4, 3), property_type="constant")
    y = LogicalTensor(2, "f32", layout_type="any")
    compiled = dnnl.graph.Partition(Op(0, "MatMul", [x, w], [y]), any_engine).compile([x, w], [y], any_engine)
    assert compiled.query_logical_tensor(2).pattern == (None, 3)
    weights, stream = Tensor(w, any_engine, random_array((4, 3))), dnnl.Stream(any_engine)
    for rows in (2, 9, 1):
        src = Tensor(x.replace(dims=(rows, 4)), any_engine, random_array((rows, 4)))
        dst = Tensor(LogicalTensor(2, "f32", (rows, 3)), any_engine)
        compiled.execute(stream, [src, weights], [dst]).wait()
        assert_close(dst.numpy(), src.numpy().astype(float) @ weights.numpy())


def random_graph(seed, n):
    """Tensors of dims (n, n, 4), with views of all sorts between them."""
    rng, twin = random.Random(seed), Twin()
    tensors = [twin.input((n, n, 4), declared=("n", "n", 4)) for _ in range(2)]

    def pick():
        return rng.choice(tensors[-3:] if rng.random() < 0.7 else tensors)

    def reshape(x, *shape):
        return twin.op("StaticReshape", x, shape=shape, special_zero=True)

    def reduced():
        return twin.op(rng.choice(["ReduceMax", "ReduceMean"]), pick(), axes=rng.sample((0, 1, 2), 2), keep_dims=True)

    layers = [
        lambda: twin.op("Add", twin.op("MatMul", twin.op("Tanh", pick()), twin.constant((4, 4))), pick()),
        lambda: twin.op(
            "MatMul",
            twin.op("SoftMax", twin.op("MatMul", pick(), pick(), transpose_b=True), axis=rng.choice((1, 2))),
            pick(),
        ),
        lambda: twin.op(rng.choice(["Add", "Subtract", "Maximum"]), pick(), rng.choice([pick, reduced])()),
        lambda: twin.op("Select", twin.op("Less", reduced(), twin.constant(values=0.1234)), pick(), pick()),
        lambda: twin.op(rng.choice(["ReLU", "Reorder", "SoftMax", "RMSNorm"]), pick()),
        lambda: twin.op("StaticTranspose", pick(), order=(1, 0, 2)),
        lambda: reshape(twin.op("StaticTranspose", reshape(pick(), 0, 0, 2, 2), order=(1, 0, 3, 2)), 0, 0, 4),
        lambda: twin.op("Expand", twin.op("ReduceSum", pick(), axes=(2,), keep_dims=True), shape=(4,)),
        lambda: twin.op(
            "Gather", twin.op("Concat", pick(), pick(), axis=2), twin.constant(values=np.int32([7, 0, 2, -3])), axis=2
        ),
        lambda: twin.op("Add", pick(), twin.op("Slice", twin.constant((9,)), shape=(4,), starts=(1,), steps=(2,))),
    ]
    for _ in range(10):
        tensors.append(rng.choice(layers)())
    return twin, [tensors[-1], tensors[-2], rng.choice(tensors)]


def check_random_graph(engine, seed, **options):
    twin, outputs = random_graph(seed, 3)
    model = twin.check(engine, *outputs, **options)
    for n in (1, 6):
        twin, outputs = random_graph(seed, n)
        twin.agrees(model, outputs)


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_on_the_reference(seed):
    with dnnl.implementations(order=["reference:*"]):
        check_random_graph("cpu", seed, policy="debug" if seed % 3 == 0 else "fusion")


@pytest.mark.parametrize("seed", range(2))
def test_random_graphs(any_engine, seed):
    check_random_graph(any_engine, seed)


EXPRESSIONS = [
    lambda a, b: (a * b + 3) // 2 - a % 3,
    lambda a, b: min(a, b) * max(a - 4, 0),
    lambda a, b: (a - b) // 3 + abs(2 * b - a),
    lambda a, b: a * b // b if a != b else -1,
    lambda a, b: (4 * a + 8) // -4 + 7 // b,
    lambda a, b: len(range(a)) + b,
]


@given(st.sampled_from(EXPRESSIONS), *[st.tuples(st.integers(1, 9), st.integers(1, 9))] * 2)
def test_what_passes_the_guards_gets_the_value_of_plain_ints(expression, seen, other):
    scope, result = specialized(lambda scope: expression(*scope.extents), seen, [None, None])
    assert scope.admits(Sizes(seen))
    for values in (seen, other):
        assert not scope.admits(Sizes(values)) or Sizes(values)[result] == expression(*values)


def test_a_reduced_dim_may_be_one_in_the_call_that_compiles():
    graph = dnnl.graph.Graph()
    total = graph.op("ReduceSum", graph.input("x", (2, None)), axes=(1,))
    graph.output("y", total)
    graph.output("z", graph.op("Pad", graph.input("other", (None,)), pads_begin=[1], pads_end=[0]))
    with dnnl.implementations(order=["reference:*"]):
        model = dnnl.graph.compile(graph)
    for n in (1, 3):
        assert model({"x": np.ones((2, n), np.float32), "other": np.ones(2, np.float32)})["y"].tolist() == [n, n]
