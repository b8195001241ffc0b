"""Models that store their f32 activations in f16 or bf16, and the tensors that must be spared."""

import numpy as np
import pytest
from graph.oracle import NCX, OIX, Twin, work
from graph.test_fusion import residual_block
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime.graph.backends.numerics import limits

LOWEST = float(np.finfo(np.float32).min)
ROUNDINGS = 4  # No model here rounds more often on the way to an element of its result.


def compiled(twin, result, precision="f16", engine="cpu"):
    """Once it has given the f32 model's result, as nearly as the type allows."""
    twin.graph.output("y", result)
    model = dnnl.graph.compile(twin.graph, engine, precision=precision, fallback=False)
    assert_near(model(twin.feeds)["y"], twin.value(result), precision)
    return model


def assert_near(got, want, precision):
    assert got.dtype == np.float32
    tolerance = ROUNDINGS * float(limits(dnnl.DataType.of(precision)).eps)
    assert_close(got, want, rtol=0, atol=tolerance * np.abs(want).max())


def types(model, kind, *arguments):
    return [":".join(step.pd.desc(name).dtype for name in arguments) for step in model.steps if step.kind == kind]


def linear(twin, x, width=8):
    return twin.op("MatMul", x, twin.constant((x.dims[-1], width)))


def exactly(graph, feeds, **outputs):
    for name, tensor in outputs.items():
        graph.output(name, tensor)
    return dnnl.graph.compile(graph, precision="f16")(feeds)


def test_a_residual_network_keeps_its_steps_and_its_ports(any_engine):
    twin = Twin()
    x = twin.op("MaxPool", twin.conv(twin.input((1, 3, 8, 8)), 16), kernel=2, strides=2, **NCX)
    x = twin.op("ReduceMean", residual_block(twin, x, 16), axes=(2, 3))
    model = compiled(twin, linear(twin, x), engine=any_engine)
    assert work(model)[2:4] == ["Convolution+BatchNormInference+ReLU", "Convolution+BatchNormInference+Add+ReLU"]
    assert types(model, "convolution", "src", "weights", "dst") == ["f16:f16:f16"] * 3
    assert types(model, "matmul", "src", "weights", "dst") == ["f16:f16:f32"]
    assert [each for each in types(model, "reorder", "src", "dst") if each != "f16:f16"] == ["f32:f16"]
    assert "1x16x4x4 f16" in model.explain()


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_a_transformer_block_with_unknown_dims_and_a_row_that_is_all_masked(precision):
    def block(length):
        twin = Twin()
        x = twin.input((2, length, 8), declared=(2, "length", 8))
        seen = twin.input(values=np.float32([[[1] * length], [[0] * length]]), declared=(2, 1, "length"))
        x = twin.op("LayerNorm", x, use_affine=False, keep_stats=False)
        mask = twin.op("Multiply", twin.op("Subtract", twin.constant(values=1), seen), twin.constant(values=LOWEST))
        scores = twin.op("Add", twin.op("MatMul", x, x, transpose_b=True), mask)
        mixed = twin.op("MatMul", twin.op("SoftMax", scores, axis=-1), x)
        y = twin.op("GELU", twin.op("MatMul", mixed, twin.constant((8, 8)), twin.constant((8,))))
        return twin, twin.op("Add", linear(twin, y), x)

    twin, y = block(5)
    model = compiled(twin, y, precision)
    assert types(model, "attention", "query", "value", "dst", "mask") == [f"{precision}:" * 3 + "f32"]
    assert types(model, "matmul", "src", "weights") == [f"{precision}:{precision}"] * 2
    plain = dnnl.graph.compile(twin.graph)
    plain(twin.feeds)
    assert [step.work for step in model.steps] == [step.work for step in plain.steps]
    twin, y = block(9)
    assert_near(model(twin.feeds)["y"], twin.value(y), precision)


def test_folded_weights_are_rounded_once_and_the_bias_never():
    """Rounded before the norm, the weight would be 1, and 3 after it."""
    twin, weight = Twin(), 1 + 2**-11
    y = twin.op("Convolution", twin.input(values=[[[1]]]), twin.constant(values=[[[weight]]]), **OIX)
    y = twin.norm(y, epsilon=0, gamma=[3], beta=[2**-20], mean=[0], variance=[1])
    assert compiled(twin, y)(twin.feeds)["y"].item() == 3 + 2**-9 + 2**-20


@pytest.mark.parametrize(("size", "gain"), [(1e-3, 1e6), (1e4, 1e-7)])
def test_a_norm_stays_out_of_weights_that_it_would_take_out_of_range(size, gain):
    twin = Twin()
    y = twin.conv(twin.input(values=random_array((1, 1, 3, 3)) * np.float32(size)), kernel=1)
    compiled(twin, twin.norm(y, gamma=[gain], beta=[0], mean=[0], variance=[1]))


@pytest.mark.parametrize("size", [1e6, 1e-7])
def test_a_product_whose_weights_do_not_fit_stays_f32(size):
    twin = Twin()
    weights = twin.constant(values=random_array((8, 8)) * np.float32(size))
    y = twin.op("MatMul", linear(twin, twin.input((3, 8))), twin.op("StaticTranspose", weights, order=(1, 0)))
    assert types(compiled(twin, y), "matmul", "src", "weights") == ["f16:f16", "f32:f32"]


@pytest.mark.parametrize(("size", "dtype"), [(1, "f16"), (1e3, "f32"), (1e-4, "f32")])
def test_weights_that_are_worked_out_must_fit_too(size, dtype):
    twin = Twin()
    weights = twin.op("Square", twin.constant(values=random_array((8, 8)) * np.float32(size)))
    assert types(compiled(twin, twin.op("MatMul", twin.input((3, 8)), weights)), "matmul", "weights") == [dtype]


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_a_mask_that_comes_as_an_input_reaches_a_softmax_unrounded(precision):
    twin = Twin()
    scores = twin.op("Add", linear(twin, twin.input((2, 8))), twin.input(values=[[0], [LOWEST]]))
    compiled(twin, twin.op("SoftMax", scores, axis=-1), precision)


def test_a_huge_filler_stays_finite():
    twin = Twin()
    kept = twin.input(values=np.array([[True], [False]]))
    filled = twin.op("Select", kept, linear(twin, twin.input((2, 8))), twin.constant(values=-1e9))
    peak = twin.op("ReduceMax", filled, axes=(1,), keep_dims=True)
    compiled(twin, linear(twin, twin.op("Multiply", peak, twin.input(values=[[1], [0]]))))


def test_a_tiny_epsilon_still_guards_a_division():
    twin = Twin()
    x = linear(twin, twin.input(values=[[0] * 8, [1] * 8]))
    peak = twin.op("ReduceMax", twin.op("Abs", x), axes=(1,), keep_dims=True)
    compiled(twin, linear(twin, twin.op("Divide", x, twin.op("Add", peak, twin.constant(values=1e-12)))))


def test_a_sum_may_pass_the_largest_f16():
    twin = Twin()
    x = twin.op("MatMul", twin.input(values=[[1000]]), twin.constant(values=np.ones((1, 100), np.float32)))
    compiled(twin, twin.op("Subtract", twin.op("ReduceSum", x, axes=(1,), keep_dims=True), x))


def test_floats_that_become_indices_are_exact():
    graph = dnnl.graph.Graph()
    place = graph.op("MatMul", graph.input("point", (1, 2)), graph.constant(np.float32([[100], [1]])))
    found = graph.op("Gather", graph.constant(np.arange(9000, dtype="f")), graph.op("TypeCast", place, dtype="s64"))
    assert exactly(graph, {"point": np.float32([[81, 93]])}, y=found)["y"].item() == 8193


def test_floats_that_come_from_integers_are_exact():
    graph = dnnl.graph.Graph()
    positions = graph.op("TypeCast", graph.input("positions", (1, 1), "s64"), dtype="f32")
    doubled = graph.op("MatMul", positions, graph.constant(np.float32([[2]])))
    scores = graph.op("MatMul", graph.input("x", (1, 1)), graph.constant(np.float32([[2]])))
    feeds = {"positions": np.int64([[8193]]), "x": np.float32([[1]])}
    assert exactly(graph, feeds, y=graph.op("Concat", scores, doubled, axis=1))["y"].tolist() == [[2, 16386]]


def test_a_maximum_is_found_among_the_numbers_that_it_came_from():
    graph = dnnl.graph.Graph()
    x = graph.op("MatMul", graph.input("x", (1, 2)), graph.constant(np.float32([[1, 1], [0, 2**-12]])))
    is_peak = graph.op("Equal", x, graph.op("ReduceMax", x, axes=(1,), keep_dims=True))
    assert exactly(graph, {"x": np.float32([[1, 1]])}, y=is_peak)["y"].tolist() == [[False, True]]


def test_narrow_and_wide_tensors_are_joined():
    twin = Twin()
    joined = twin.op("Concat", twin.constant((1, 8)), linear(twin, twin.input((2, 8))), twin.input((1, 8)), axis=0)
    model = compiled(twin, linear(twin, joined))
    assert types(model, "matmul", "src", "dst") == ["f16:f16", "f16:f32"]
    assert [step.pd.desc("dst").dtype for step in model.steps if step.work == "Concat"] == ["f16", "f16"]


def test_modes_reach_the_primitives():
    graph = dnnl.graph.Graph(fpmath="bf16")
    graph.output("y", graph.op("Abs", graph.input("x", (2,))))
    for keywords, expected in [({}, ("bf16", False)), ({"fpmath": "tf32", "deterministic": True}, ("tf32", True))]:
        (step,) = dnnl.graph.compile(graph, **keywords).steps
        attrs = step.pd._plan.problem.attrs
        assert (attrs.fpmath, attrs.deterministic) == expected


@pytest.mark.parametrize(("name", "value"), [("precision", "s8"), ("fpmath", "fast"), ("deterministic", "yes")])
def test_bad_options(name, value):
    graph = dnnl.graph.Graph()
    graph.output("y", graph.op("Abs", graph.input("x", (2,))))
    with pytest.raises(dnnl.InvalidArguments, match=f"{name} is '{value}'"):
        dnnl.graph.compile(graph, **{name: value})
