"""What the built-in backend joins, folds and overwrites, and what it must not."""

import random

import numpy as np
import pytest
from graph.oracle import NCX, OIX, Twin, work
from support import assert_close

import dnnl_runtime as dnnl

IMAGE = (2, 8, 6, 6)


def sums_in_place(model):
    return sum("sum" in step.details for step in model.steps)


def residual_block(twin, x, channels, stride=1):
    y = twin.op("ReLU", twin.norm(twin.conv(x, channels, strides=stride)))
    y = twin.norm(twin.conv(y))
    shortcut = x if stride == 1 else twin.norm(twin.conv(x, channels, kernel=1, strides=stride))
    return twin.op("ReLU", twin.op("Add", y, shortcut))


def test_a_residual_network_is_one_step_per_layer(any_engine):
    twin = Twin()
    x = twin.op("ReLU", twin.norm(twin.conv(twin.input((2, 3, 24, 24)), 16, kernel=7, strides=2)))
    x = twin.op("MaxPool", x, kernel=3, strides=2, pads_begin=1, pads_end=1, **NCX)
    x = residual_block(twin, residual_block(twin, x, 16), 32, stride=2)
    x = twin.op("ReduceMean", x, axes=(2, 3))
    model = twin.check(
        any_engine, twin.op("MatMul", x, twin.constant((10, 32)), twin.constant((10,)), transpose_b=True)
    )
    plain, relu = "Convolution+BatchNormInference", "Convolution+BatchNormInference+ReLU"
    add = "Convolution+BatchNormInference+Add+ReLU"
    assert work(model) == [relu, "MaxPool", relu, add, relu, plain, add, "ReduceMean", "MatMul"]
    assert len(model.steps) - len(work(model)) <= 1, "only the image may need another layout"
    assert sums_in_place(model) == 2
    assert [step.kind for step in model.preparation].count("fold") == 6
    assert {step.engine for step in model.steps} == {any_engine}


@pytest.mark.parametrize("data_format", ["NCX", "NXC"])
def test_bias_and_batch_norm_fold_into_grouped_weights(any_engine, data_format):
    twin = Twin()
    y = twin.op("Convolution", twin.input((1, 6, 6, 6)), twin.constant((3, 3, 3, 4)), groups=2, data_format=data_format)
    y = twin.norm(twin.op("BiasAdd", y, twin.constant((4,)), data_format=data_format), data_format)
    model = twin.check(any_engine, twin.op("Multiply", twin.input((4, 1)), y))
    assert work(model) == ["Convolution+BiasAdd+BatchNormInference+Multiply"]


def test_bias_and_batch_norm_on_another_axis_do_not_fold(any_engine):
    twin = Twin()
    x = twin.input((1, 6, 6, 6))
    twin.check(any_engine, twin.norm(twin.conv(x), "NXC"), twin.op("BiasAdd", twin.conv(x), twin.constant((6,))))


def test_batch_norm_after_variable_weights_is_a_step(any_engine):
    twin = Twin()
    y = twin.op("Convolution", twin.input(IMAGE), twin.input((4, 8, 1, 1)), **OIX)
    assert work(twin.check(any_engine, twin.op("ReLU", twin.norm(y)))) == ["Convolution", "BatchNormInference+ReLU"]


@pytest.mark.parametrize(
    "parameters",
    [
        {"variance": [0, 1], "epsilon": 0},
        {"variance": [-1, 1]},
        {"gamma": [np.inf, 1]},
        {"gamma": [1, np.nan]},
        {"mean": [np.inf, 0]},
        {"beta": [-np.inf, 0]},
        {"gamma": [1e38, 1], "mean": [0, 0], "variance": [1, 1]},
    ],
    ids=str,
)
def test_a_batch_norm_that_would_make_weights_infinite_is_not_folded(any_engine, parameters):
    twin = Twin()
    x = twin.input(values=np.float32([[1, -2, 3], [2, -1, 1]]).reshape(1, 2, 3) / 1024)
    y = twin.op("Convolution", x, twin.constant(values=[[[100], [-70]], [[1], [2]]]), **OIX)
    y = twin.op("Convolution", twin.norm(y, **parameters), twin.constant(values=[[[1e-3], [1]]]), **OIX)
    model = twin.check(any_engine, twin.norm(y, gamma=[1]))
    assert work(model) == ["Convolution", "BatchNormInference", "Convolution+BatchNormInference"]


@pytest.mark.parametrize("gamma", [2, -2, 0, 1e-30])
def test_non_finite_inputs_go_through_folded_weights(any_engine, gamma):
    twin = Twin()
    x = twin.input(values=[[[np.inf, -np.inf, np.nan, 1]]])
    y = twin.norm(twin.op("Convolution", x, twin.constant(values=[[[1e-30]]]), **OIX), gamma=[gamma], beta=[1])
    assert work(twin.check(any_engine, twin.op("ReLU", y))) == ["Convolution+BatchNormInference+ReLU"]


def test_a_chain_takes_any_elementwise_ops(any_engine):
    twin = Twin()
    y = twin.op("MatMul", twin.input((2, 3, 4)), twin.constant((4, 5)))
    y = twin.op("GELU", twin.op("BiasAdd", y, twin.constant((5,))))
    y = twin.op("SquaredDifference", twin.input((3, 1)), twin.op("Subtract", y, twin.input((2, 3, 5))))
    model = twin.check(any_engine, twin.op("Divide", y, twin.constant(())))
    assert work(model) == ["MatMul+BiasAdd+GELU+Subtract+SquaredDifference+Divide"]


@pytest.mark.parametrize(("shapes", "result"), [([(4,), (3, 4, 3)], (3, 3)), ([(3, 3, 4), (4,)], (3, 3))])
def test_a_chain_follows_a_product_with_a_vector(any_engine, shapes, result):
    twin = Twin()
    y = twin.op("MatMul", *map(twin.input, shapes))
    y = twin.op("Multiply", twin.op("Add", y, twin.input(result)), twin.input(result[1:]))
    assert work(twin.check(any_engine, y)) == ["MatMul+Add+Multiply"]


def test_a_chain_longer_than_the_post_ops_allow_is_split(any_engine):
    twin = Twin()
    y, half = twin.op("MatMul", twin.input((3,)), twin.constant((3, 5))), twin.constant(values=0.5)
    for _ in range(20):
        y = twin.op("SquaredDifference", twin.op("Tanh", y), half)
    assert len(work(twin.check(any_engine, y))) == 2


def test_casts_round_where_they_stand(any_engine):
    graph = dnnl.graph.Graph()
    narrow = graph.op("TypeCast", graph.op("Abs", graph.input("x", (2,))), dtype="bf16")
    graph.output("y", graph.op("Square", graph.op("TypeCast", narrow, dtype="f32")))
    assert dnnl.graph.compile(graph, any_engine)({"x": np.float32([-257, 3])})["y"].tolist() == [256**2, 9]


def test_integers_saturate_after_each_op():
    graph = dnnl.graph.Graph()
    x, hundred = graph.input("x", (2,), "s8"), graph.constant(np.int8(100))
    graph.output("y", graph.op("Subtract", graph.op("Add", x, hundred), hundred))
    assert dnnl.graph.compile(graph)({"x": np.int8([100, 1])})["y"].tolist() == [27, 1]


def test_work_on_constants_is_done_once(any_engine):
    twin = Twin()
    weights = twin.op("StaticTranspose", twin.op("Exp", twin.constant((5, 4))), order=(1, 0))
    scale = twin.op("Abs", twin.constant((3, 5)))
    model = twin.check(any_engine, twin.op("Multiply", scale, twin.op("MatMul", twin.input((3, 4)), weights)))
    assert work(model) == ["MatMul+Multiply"]
    assert [op.kind for step in model.preparation for op in step.ops] == ["Exp", "Abs"]


class TestSumInPlace:
    """The last step of each graph keeps the sum's result from being an output, which is never written in place."""

    def summed(self, twin, operand, src):
        return twin.conv(twin.op("Add", twin.conv(src), operand))

    def test_overwrites_an_operand_that_is_spent(self, any_engine):
        twin = Twin()
        x = twin.input(IMAGE)
        operand = twin.conv(x)
        assert sums_in_place(twin.check(any_engine, self.summed(twin, operand, twin.conv(operand)))) == 1

    @pytest.mark.parametrize("later", ["step", "view", "output"])
    def test_spares_an_operand_that_is_still_needed(self, any_engine, later):
        twin = Twin()
        operand = twin.conv(twin.input(IMAGE))
        view = twin.op("StaticTranspose", operand, order=(0, 1, 3, 2))
        y = self.summed(twin, operand, twin.conv(operand))
        outputs = (y, operand) if later == "output" else (twin.op("Multiply", y, view if later == "view" else operand),)
        assert not sums_in_place(twin.check(any_engine, *outputs))

    def test_spares_an_operand_that_is_also_the_source(self, any_engine):
        twin = Twin()
        operand = twin.conv(twin.input(IMAGE))
        assert not sums_in_place(twin.check(any_engine, self.summed(twin, operand, operand)))

    @pytest.mark.parametrize("source", ["input", "constant"])
    def test_spares_inputs_and_constants(self, any_engine, source):
        twin = Twin()
        y = twin.op("Add", twin.op("MatMul", twin.input((3, 4)), twin.constant((4, 4))), getattr(twin, source)((3, 4)))
        assert not sums_in_place(twin.check(any_engine, twin.op("SoftMax", y)))


def test_a_diamond_computes_its_source_once(any_engine):
    twin = Twin()
    top = twin.conv(twin.input(IMAGE))
    model = twin.check(any_engine, twin.op("Multiply", twin.op("Tanh", top), twin.op("Add", top, top)))
    assert sum(each.count("Convolution") for each in work(model)) == 1


def test_intermediates_share_memory(any_engine):
    twin = Twin()
    y = twin.input((64, 64))
    for _ in range(12):
        y = twin.op("SoftMax", y)
    assert twin.check(any_engine, y).scratchpad_size < 3 * 64 * 64 * 4


def test_a_norm_stays_out_of_narrow_weights_that_it_would_overflow():
    graph, one = dnnl.graph.Graph(), np.ones(1, np.float32)
    y = graph.op("Convolution", graph.input("x", (1, 1, 1), "f16"), graph.constant(np.float16([[[1000]]])))
    parameters = [graph.constant(one * value) for value in (100, 0, 0, 1)]
    graph.output("y", graph.op("BatchNormInference", y, *parameters, epsilon=0))
    assert_close(dnnl.graph.compile(graph)({"x": np.float16([[[2**-10]]])})["y"], [[[1e5 / 1024]]])


def random_graph(rng):
    """Tensors of one shape, so that any may meet any other, with views and sums to provoke aliasing."""
    twin, dims = Twin(), (1, 4, 4, 4)
    tensors = [twin.input(dims), twin.input(dims), twin.constant(dims)]

    def pick():
        return rng.choice(tensors[-3:] if rng.random() < 0.7 else tensors)

    layers = [
        lambda: twin.conv(pick()),
        lambda: twin.norm(pick()),
        lambda: twin.op("Add", twin.norm(twin.conv(pick())), pick()),
        lambda: twin.op("Add", pick(), twin.op("MatMul", twin.op("Tanh", pick()), twin.op("Tanh", pick()))),
        lambda: twin.op(rng.choice(["Add", "Subtract", "Maximum"]), pick(), pick()),
        lambda: twin.op(rng.choice(["ReLU", "Reorder", "SoftMax"]), pick()),
        lambda: twin.op("StaticTranspose", pick(), order=(0, *rng.sample((1, 2, 3), 3))),
        lambda: twin.op("StaticReshape", twin.op("StaticReshape", pick(), shape=(8, 8)), shape=dims),
    ]
    for _ in range(14):
        tensors.append(rng.choice(layers)())
    return twin, [tensors[-1], tensors[-2], rng.choice(tensors)]


@pytest.mark.parametrize("policy", ["fusion", "debug"])
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_on_the_reference(seed, policy):
    twin, outputs = random_graph(random.Random(seed))
    with dnnl.implementations(order=["reference:*"]):
        twin.check("cpu", *outputs, policy=policy)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thinned
def test_random_graphs(any_engine, seed):
    twin, outputs = random_graph(random.Random(seed))
    twin.check(any_engine, *outputs)
