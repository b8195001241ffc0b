"""Each op kind against PyTorch, on every engine."""

import numpy as np
import pytest
from graph.functions import FUNCTIONS
from graph.oracle import NCX, OIX, Twin

import dnnl_runtime as dnnl

UNARY = [
    *[(kind, {}) for kind in ("Abs", "Exp", "HardSwish", "Log", "Mish", "Reciprocal", "ReLU", "Round")],
    *[(kind, {}) for kind in ("Sigmoid", "Sqrt", "Square", "Tanh", "GELU", "SoftPlus", "Reorder")],
    *[(kind, {}) for kind in ("Ceil", "Cos", "Erf", "Expm1", "Floor", "Log1p", "Sign", "Sin", "Trunc")],
    ("Swish", {"alpha": 1.5}),
    ("Clamp", {"min": -0.5, "max": 0.25}),
    ("Elu", {"alpha": 0.5}),
    ("GELU", {"mode": "gelu_tanh"}),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.375}),
    ("LeakyReLU", {"alpha": 0.125}),
    ("Pow", {"beta": 3}),
    ("SoftPlus", {"beta": 2}),
]
BINARY = ("Add", "Subtract", "Multiply", "Divide", "Maximum", "Minimum", "SquaredDifference", "GreaterEqual")
BINARY += ("Equal", "FMod", "Greater", "Less", "LessEqual", "Mod", "NotEqual", "Power", "TruncDivide")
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
    *[(f"Reduce{name}", [(2, 3, 4)], {"axes": (1,)}) for name in ("L1", "L2", "Min", "Prod", "Sum")],
    ("ReduceL2", [(2, 1)], {"axes": (1,)}),
    ("ReduceSum", [(2, 0)], {"axes": (1,)}),
    ("AvgPool", [(1, 8, 2)], {**WINDOW, "exclude_pad": False, "rounding_type": "ceil"}),
    (
        "ConvTranspose",
        [(1, 4, 3), (3, 5, 3), (5,)],
        {"strides": 2, "output_padding": 1, "pads_begin": 1, "pads_end": 1},
    ),
    ("ConvTranspose", [(1, 4, 3), (4, 3, 2)], {"groups": 2, "weights_format": "IOX", **NCX}),
    ("ConvTranspose", [(1, 4, 3), (2, 6, 2)], {"groups": 2, "weights_format": "IOX", **NCX}),
    ("Attention", [(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 6), (3, 5)], {"scale": 0.25}),
    ("Concat", [(2, 3), (2, 0), (2, 1)], {"axis": -1}),
    ("Expand", [(3, 1)], {"shape": (2, 1, 4)}),
    ("GenIndex", [(2, 3, 4)], {"axis": 1}),
    ("Size", [], {"value": -(2**40)}),
    ("Pad", [(2, 3)], {"pads_begin": (0, 2), "pads_end": (1, 1), "value": 7}),
    ("Pad", [(2, 3)], {"pads_begin": (0, 2), "pads_end": (1, 1), "mode": "reflect"}),
    ("Slice", [(4, 7)], {"shape": (2, 3), "starts": (1, 1), "steps": (1, 2)}),
    ("Slice", [(4, 7)], {"shape": (2, 3), "starts": (1, 6), "steps": (1, -3)}),
    ("Interpolate", [(1, 3, 4, 2)], {"mode": "bilinear", "sizes": (5, 3)}),
    ("Interpolate", [(1, 2, 3)], {"scales": (2,), **NCX}),
    ("LRN", [(2, 4, 5)], {"size": 3, "alpha": 0.5}),
    ("PReLU", [(2, 3, 4), (3,)], NCX),
    ("PReLU", [(2, 3, 4), (3, 1)], {}),
    ("GroupNorm", [(2, 3, 4), (4,), (4,)], {"groups": 2}),
    ("LayerNorm", [(2, 3, 4), (3, 4), (3, 4)], {"begin_norm_axis": 1}),
    ("RMSNorm", [(2, 3, 4), (4,)], {}),
    ("ArgMax", [(2, 3, 4)], {}),
    ("ArgMin", [(2, 3, 4)], {"axis": 1, "keep_dims": True}),
    ("CumProd", [(2, 3, 4)], {"axis": -2}),
    ("CumSum", [(2, 3, 4)], {}),
]
WITH_SEVERAL_OUTPUTS = [
    ("BatchNormForwardTraining", 5, [(2, 3, 4), *[(4,)] * 4], {"momentum": 0.75}),
    ("GroupNorm", 3, [(2, 4, 3)], {"groups": 2, **NCX}),
    ("LayerNorm", 3, [(2, 3, 4), (4,), (4,)], {}),
    ("SoftMax", 2, [(2, 3, 4)], {}),
    ("RNN", 2, [(3, 2, 4), (1, 4, 1, 5), (1, 5, 1, 5), (1, 1, 5), (1, 2, 5)], {}),
    ("GRU", 2, [(3, 2, 4), (1, 4, 3, 5), (1, 5, 3, 5), (1, 3, 5), (1, 2, 5)], {}),
    ("LSTM", 3, [(3, 2, 4), (1, 4, 4, 5), (1, 5, 4, 5), (1, 4, 5), (1, 2, 5), (1, 2, 5)], {}),
    ("Sort", 2, [(2, 3, 4)], {"axis": 1}),
    ("TopK", 2, [(2, 3, 4)], {"k": 2}),
]


def test_every_kind_has_a_case():
    forward = {kind for kind in dnnl.graph.OP_KINDS if "Backward" not in kind} - {"Dropout", "End", "Wildcard"}
    tested_apart = {kind for kind in forward if "uantize" in kind or "Integer" in kind} | {"BatchNormInference"}
    forward = {kind for kind in forward if not kind.startswith(("Bit", "Shift"))}  # ONNX's tests have these,
    forward -= {"DFT", "NonMaxSuppression", "Random", "Unpack"}  # and these.
    covered = {kind for kind, *_ in CASES + WITH_SEVERAL_OUTPUTS} | tested_apart | {"Gather", "Scatter", "Select"}
    assert covered == FUNCTIONS.keys() == forward


@pytest.mark.parametrize(("kind", "shapes", "attrs"), CASES, ids=[kind for kind, _, _ in CASES])
@pytest.mark.thinned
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


@pytest.mark.parametrize(("kind", "count", "shapes", "attrs"), WITH_SEVERAL_OUTPUTS, ids=lambda each: str(each)[:12])
def test_further_outputs(any_engine, kind, count, shapes, attrs):
    twin = Twin()
    twin.check(any_engine, *twin.ops(count, kind, *map(twin.input, shapes), **attrs))


def test_select_and_gather(any_engine):
    twin = Twin()
    chosen = twin.op("Select", twin.input(values=np.array([[True], [False]])), twin.input((3,)), twin.input((2, 3)))
    twin.check(any_engine, twin.op("Gather", chosen, twin.input(values=np.array([[2, -3]])), axis=1))


def test_scatter_of_rows_at_narrow_indices(any_engine):
    twin = Twin()
    rows = twin.input(values=np.uint8([[3], [0]]))
    twin.check(any_engine, twin.op("Scatter", twin.input((4, 3)), rows, twin.input((2, 3))))


def test_dropout_zeroes_what_its_mask_says(any_engine):
    graph = dnnl.graph.Graph()
    numbers = [graph.constant(each) for each in (np.int64(7), np.int64(0), np.float32(0.25))]
    for name, tensor in zip("ym", graph.op_with_outputs(2, "Dropout", graph.input("x", (999,)), *numbers), strict=True):
        graph.output(name, tensor)
    results = dnnl.graph.compile(graph, any_engine, fallback=False)({"x": np.full(999, 3, np.float32)})
    assert np.allclose(results["y"], 4 * results["m"])
    assert 0.7 < results["m"].mean() < 0.8


@pytest.mark.parametrize(
    ("kind", "attrs", "want"),
    [
        ("Abs", {}, [2**30 + 1, 0, 2**30 + 3]),
        ("ReLU", {}, [0, 0, 2**30 + 3]),
        ("Round", {}, [-(2**30) - 1, 0, 2**30 + 3]),
        ("Sign", {}, [-1, 0, 1]),
        ("Square", {}, [(2**30 + 1) ** 2, 0, (2**30 + 3) ** 2]),
        ("Clamp", {"min": -3, "max": np.inf}, [-3, 0, 2**30 + 3]),
    ],
)
def test_functions_of_wide_integers_are_exact(any_engine, kind, attrs, want):
    graph = dnnl.graph.Graph()
    graph.output("y", graph.op(kind, graph.input("x", (3,), "s64"), **attrs))
    model = dnnl.graph.compile(graph, any_engine, fallback=False)
    assert model({"x": np.int64([-(2**30) - 1, 0, 2**30 + 3])})["y"].tolist() == want


def test_a_function_of_integers_reduced_over_one_element(any_engine):
    twin = Twin()
    total = twin.op("ReduceSum", twin.input(values=np.int32([[1], [2]])), axes=(1,), dtype="f32")
    twin.check(any_engine, twin.op("Exp", total))


@pytest.mark.parametrize(
    ("bounds", "dtype", "expected"), [((-9, 0), "boolean", [True, False]), ((2**40, 2**41), "s64", [2**40] * 2)]
)
def test_integers_are_clamped_before_they_are_converted(bounds, dtype, expected):
    graph = dnnl.graph.Graph()
    graph.output("y", graph.op("Clamp", graph.input("x", (2,), "s8"), min=bounds[0], max=bounds[1], dtype=dtype))
    assert dnnl.graph.compile(graph)({"x": np.int8([-5, 3])})["y"].tolist() == expected


@pytest.mark.parametrize("data_format", ["NCX", "NXC"])
@pytest.mark.parametrize(
    ("kind", "outputs", "vectors", "attrs"),
    [("BatchNormInference", 1, 4, {}), ("BatchNormForwardTraining", 5, 4, {})]
    + [("GroupNorm", outputs, 2, {"groups": 2}) for outputs in (1, 3)],
)
def test_norms_in_f64_keep_all_digits_of_their_parameters(kind, outputs, vectors, attrs, data_format):
    twin, rng = Twin(), np.random.default_rng(0)
    inputs = twin.input(values=rng.random((2, 4, 4))), *(twin.constant(values=rng.random(4)) for _ in range(vectors))
    y, *_ = twin.ops(outputs, kind, *inputs, data_format=data_format, **attrs)
    np.testing.assert_allclose(twin.check("cpu", y)(twin.feeds)["y0"], twin.value(y), rtol=0, atol=1e-12)
