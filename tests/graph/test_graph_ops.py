"""Each op kind against PyTorch, on every engine."""

import numpy as np
import pytest
from graph.oracle import FUNCTIONS, NCX, OIX, Twin

import dnnl_runtime as dnnl

UNARY = [
    *[(kind, {}) for kind in ("Abs", "Exp", "HardSwish", "Log", "Mish", "Reciprocal", "ReLU", "Round")],
    *[(kind, {}) for kind in ("Sigmoid", "Sqrt", "Square", "Tanh", "GELU", "SoftPlus", "Reorder")],
    ("Clamp", {"min": -0.5, "max": 0.25}),
    ("Elu", {"alpha": 0.5}),
    ("GELU", {"mode": "gelu_tanh"}),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.375}),
    ("LeakyReLU", {"alpha": 0.125}),
    ("Pow", {"beta": 3}),
    ("SoftPlus", {"beta": 2}),
]
BINARY = ("Add", "Subtract", "Multiply", "Divide", "Maximum", "Minimum", "SquaredDifference", "GreaterEqual")
WINDOW = {"kernel": 3, "strides": 2, "pads_begin": 1, "pads_end": 1}

CASES = [
    *[(kind, [(3, 7)], attrs) for kind, attrs in UNARY],
    *[(kind, [(2, 1, 5), (3, 1)], {}) for kind in BINARY],
    ("Subtract", [(5,), (2, 3, 5)], {}),
    ("Multiply", [(), ()], {}),
    ("Add", [(0, 3), (3,)], {}),
    ("BiasAdd", [(2, 3, 3), (3,)], {}),
    ("BiasAdd", [(2, 3, 3), (3,)], NCX),
    ("Convolution", [(2, 7, 6, 3), (3, 2, 3, 5), (5,)], {"strides": (2, 1), "pads_begin": (1, 0), "pads_end": (2, 1)}),
    ("Convolution", [(1, 9, 6), (3, 2, 9)], {"groups": 3, "dilations": 2}),
    ("Convolution", [(1, 4, 5, 5), (4, 1, 3, 3), (4,)], {"groups": 4, **OIX}),
    ("Convolution", [(1, 2, 3, 4, 5), (2, 2, 2, 2, 3)], NCX),
    ("Convolution", [(0, 2, 4), (3, 2, 2)], OIX),
    ("MaxPool", [(2, 8, 6, 3)], WINDOW),
    ("MaxPool", [(1, 3, 8, 6)], {**WINDOW, **NCX, "rounding_type": "ceil"}),
    ("MaxPool", [(1, 2, 5)], {**WINDOW, **NCX, "kernel": 2, "rounding_type": "ceil"}),
    ("MaxPool", [(1, 2, 2)], {**NCX, "kernel": 3, "strides": 2, "rounding_type": "ceil"}),
    ("MaxPool", [(1, 9, 2)], {"kernel": 2, "dilations": 3}),
    ("AvgPool", [(2, 8, 6, 3)], {**WINDOW, "exclude_pad": False}),
    ("AvgPool", [(2, 8, 6, 3)], {**WINDOW, "exclude_pad": True, "rounding_type": "ceil"}),
    ("AvgPool", [(1, 8, 2)], {"kernel": 3, "strides": 2, "exclude_pad": False, "rounding_type": "ceil"}),
    ("MatMul", [(3, 4), (4, 5), (5,)], {}),
    ("MatMul", [(2, 4, 3), (5, 4)], {"transpose_a": True, "transpose_b": True}),
    ("MatMul", [(2, 1, 3, 4), (6, 4, 5), (3, 1)], {}),
    ("MatMul", [(4,), (2, 4, 5), (2, 5)], {"transpose_a": True}),
    ("MatMul", [(2, 3, 4), (4,), (3,)], {"transpose_b": True}),
    ("MatMul", [(4,), (4,), ()], {}),
    ("MatMul", [(3, 0), (0, 2), (2,)], {}),
    ("SoftMax", [(2, 3, 4)], {}),
    ("LogSoftmax", [(2, 3, 4)], {}),
    ("ReduceMean", [(2, 3, 4, 5)], {"axes": (2, 3), "keep_dims": True}),
    ("ReduceMean", [(2, 3, 4, 5)], {"axes": (2, 1)}),
    ("ReduceMean", [(2, 3, 4, 5)], {"axes": (0, 1, 2, 3)}),
    ("ReduceMean", [(2, 3)], {}),
    ("ReduceMax", [(2, 3, 4, 5)], {"axes": (-3,)}),
    ("StaticReshape", [(2, 3, 4)], {"shape": (0, -1), "special_zero": True}),
    ("StaticReshape", [(2, 0)], {"shape": (0, 5)}),
    ("StaticTranspose", [(2, 3, 4)], {"order": (1, -1, 0)}),
    ("TypeCast", [(2, 3)], {"dtype": "bf16"}),
]


def test_every_kind_has_a_case():
    covered = {kind for kind, _, _ in CASES} | {"BatchNormInference"}
    assert covered == FUNCTIONS.keys() == set(dnnl.graph.OP_KINDS) - {"End", "Wildcard"}


@pytest.mark.parametrize(("kind", "shapes", "attrs"), CASES, ids=[kind for kind, _, _ in CASES])
def test_op(any_engine, kind, shapes, attrs):
    twin = Twin()
    twin.check(any_engine, twin.op(kind, *map(twin.input, shapes), **attrs))


@pytest.mark.parametrize("data_format", ["NCX", "NXC"])
@pytest.mark.parametrize("dims", [(3, 4), (2, 4, 3, 4)])
def test_batch_norm(any_engine, dims, data_format):
    twin = Twin()
    twin.check(any_engine, twin.norm(twin.input(dims), data_format))


def test_softmax_of_a_masked_row_can_be_zero(any_engine):
    twin = Twin()
    twin.check(any_engine, twin.op("SoftMax", twin.input(values=[[-np.inf] * 2, [0, 1]]), mode="inf_as_zero"))


@pytest.mark.parametrize(
    ("auto_pad", "want"), [("SAME_UPPER", [3, 7, 5]), ("SAME_LOWER", [1, 5, 9]), ("VALID", [3, 7])]
)
def test_auto_pad(any_engine, auto_pad, want):
    graph = dnnl.graph.Graph()
    x, weights = graph.input("x", (1, 5, 1)), graph.constant(np.ones((2, 1, 1), np.float32))
    graph.output("y", graph.op("Convolution", x, weights, strides=2, pads_begin=7, auto_pad=auto_pad))
    model = dnnl.graph.compile(graph, any_engine, fallback=False)
    assert model({"x": np.float32([1, 2, 3, 4, 5]).reshape(1, 5, 1)})["y"].ravel().tolist() == want


def test_an_average_with_no_clear_divisor_is_refused():
    twin = Twin()
    twin.op("AvgPool", twin.input((1, 8, 2)), **WINDOW, exclude_pad=False, rounding_type="ceil", name="pool")
    with pytest.raises(dnnl.Unimplemented, match=r"AvgPool 'pool'.*needs exclude_pad"):
        dnnl.graph.compile(twin.graph)
