"""What ONNX's own cases leave out: old opsets, borders of types, and rarer attributes."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.onnx.functions import BY_DEFINITION
from dnnl_runtime.onnx.ops import CONVERTERS
from dnnl_runtime.onnx.reading import WITHOUT_CONVERTERS


def test_quantize_rounds_before_it_adds_the_zero_point(any_engine):
    model = parse("(float[6] x) => (uint8[6] y) { y = QuantizeLinear(x, s, z) }", s=np.float32(2), z=np.uint8(3))
    y = dnnl.onnx.compile(model, any_engine)({"x": np.float32([1, 3, 5, -1, -100, 1000])})["y"]
    assert y.tolist() == [3, 5, 5, 3, 0, 255]


def test_casts_cut_and_wrap(any_engine):
    model = parse("""(float[4] x, int64[4] n) => (int32[4] cut, int8[4] low, int32[4] half, bool[4] truth) {
        cut = Cast<to = 6>(x)  low = Cast<to = 3>(n)  half = Cast<to = 6>(n)  truth = Cast<to = 9>(x) }""")
    inputs = {"x": np.float32([2.7, -2.7, 0.5, 0]), "n": np.int64([200, -129, 2**31, 2**63 - 1])}
    assert_as_onnxruntime(model, inputs, engine=any_engine)


def test_integers_are_exact_and_wrap():
    model = parse(
        """(int32[4] a, int32[4] b, int64[2] n) => (int32[4] p, int32[4] q, int32[4] s, int64[2] m) {
        p = Mul(a, b)  q = Div(a, b)  s = Abs(a)  t = Neg(n)  m = Add(t, one) }""",
        one=np.int64(1),
    )
    a, b = np.int32([2**30 + 1, -7, 2**24 + 1, 1 - 2**31]), np.int32([6, 2, 1, 3])
    assert_as_onnxruntime(model, {"a": a, "b": b, "n": np.int64([2**60 + 1, -3])})


@pytest.mark.parametrize(
    ("dtype", "node", "x", "expected"),
    [
        ("int8", "Div(x, operand)", [-128, 7], [-128, 2]),
        ("int32", "Div(x, operand)", [-(2**31), -7], [-(2**31), -2]),
        ("int32", "PRelu(x, operand)", [5, -(2**30)], [5, 2**30]),
        ("int8", 'ScatterElements<reduction = "add">(x, at, operand)', [127, 9], [-127, 9]),
        ("int32", 'ScatterElements<reduction = "mul">(x, at, operand)', [2**30, 9], [2**30, 9]),
    ],
)
def test_rarer_integer_results_wrap_too(dtype, node, x, expected, any_engine):
    model = parse(f"({dtype}[2] x, {dtype}[2] operand) => ({dtype}[2] y) {{ y = {node} }}", at=np.int64([0, 0]))
    inputs = {"x": np.array(x, dtype), "operand": np.array([-1, 3], dtype)}
    assert dnnl.onnx.compile(model, any_engine)(inputs)["y"].tolist() == expected


def test_a_range_may_span_more_than_its_type_holds():
    ends = {"start": np.int32(-2 * 10**9), "limit": np.int32(2 * 10**9), "delta": np.int32(10**9)}
    model = dnnl.onnx.compile(parse("() => (int32[4] y) { y = Range(start, limit, delta) }", **ends))
    assert model({})["y"].tolist() == [-2 * 10**9, -(10**9), 0, 10**9]


def test_a_threshold_is_not_rounded_to_the_type_of_the_input(any_engine):
    model = parse("(float16[2] x) => (float16[2] y) { y = ThresholdedRelu<alpha = 0.3>(x) }")
    x = np.float16([0.3, 0.2998])  # The first rounds up.
    assert dnnl.onnx.compile(model, any_engine)({"x": x})["y"].tolist() == [x[0], 0]


def test_constants_fold_to_what_the_kernels_give():
    nodes = "q = Div(a, b)  m = Mod(a, b)  f = Mod<fmod = 1>(a, b)  low = Cast<to = 3>(a)  real = Cast<to = 1>(a)"
    outputs = "(int64[4] q, int64[4] m, int64[4] f, int8[4] low, float[4] real)"
    model = parse(f"() => {outputs} {{ {nodes} }}", a=np.int64([-7, 7, 300, -300]), b=np.int64([2, -2, 7, -7]))
    assert {step.kind for step in assert_as_onnxruntime(model, {}).steps} == {"reorder"}


@pytest.mark.parametrize("op", ["Gather", "GatherElements"])
def test_an_index_outside_the_axis_is_an_error(op, any_engine):
    model = dnnl.onnx.compile(parse(f"(float[3] x, int64[2] at) => (float[2] y) {{ y = {op}(x, at) }}"), any_engine)
    x = np.float32([1, 2, 3])
    for outside in (3, -4, 2**32):
        with pytest.raises(dnnl.InvalidArguments, match=f"{op} 'y': an index is outside its axis, which has 3"):
            model({"x": x, "at": np.int64([0, outside])})
    assert {name: y.tolist() for name, y in model({"x": x, "at": np.int64([-3, 2])}).items()} == {"y": [1, 3]}
    assert list(model.outputs) == ["y"]


def test_a_constant_index_outside_the_axis_is_refused_at_once():
    with pytest.raises(dnnl.InvalidArguments, match="outside its axis"):
        dnnl.onnx.compile(parse("(float[3] x) => (float y) { y = Gather(x, at) }", at=np.int64(3)))


def test_transposed_convolution_with_same_padding(any_engine):
    text = '(float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) { y = ConvTranspose<auto_pad = "SAME_UPPER">(x, w) }'
    model = dnnl.onnx.compile(parse(text, w=np.arange(2, 11, dtype=np.float32).reshape(1, 1, 3, 3)), any_engine)
    x = np.arange(2, 6, dtype=np.float32).reshape(1, 1, 2, 2)
    assert model({"x": x})["y"][0, 0].tolist() == [[49, 63], [91, 105]]


CONSTANTS = {
    "w": floats(4, 3, 2, 3),
    "up": np.float32([1, 1, 2, 1.5]),
    "down": np.float32([1, 1, 0.6, 0.7]),
    "sizes": np.int64([2, 4, 7, 3]),
    "matrix": floats(1, 5, 3),
}


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (9, "Softmax<axis = 2>(x)"),
        (9, "Slice<starts = [1, -3], ends = [99, -1], axes = [1, 3]>(x)"),
        (9, "Pad<pads = [0, 0, 1, -1, 0, 1, 0, 2], value = 1.5>(x)"),
        (9, "Clip<min = -0.5>(x)"),
        (9, 'Upsample<mode = "linear">(x, up)'),
        (10, "Resize(x, down)"),
        (11, "ReduceL2<axes = [0, -1], keepdims = 0>(x)"),
        (19, 'Resize<mode = "linear">(x, , , sizes)'),
        (19, 'Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(x, , down)'),
        (19, "ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 2], output_padding = [1, 1]>(x, w)"),
        (19, 'ConvTranspose<auto_pad = "SAME_LOWER", strides = [1, 2]>(x, w)'),
        (
            19,
            "AveragePool<kernel_shape = [3, 2], strides = [3, 2], pads = [1, 0, 0, 0], "
            "ceil_mode = 1, count_include_pad = 1>(x)",
        ),
        (19, 'Einsum<equation = "abcd,ace,bfgh->eh">(x, matrix, w)'),
    ],
)
def test_one_op_on_an_image(opset, node):
    used = {name: values for name, values in CONSTANTS.items() if f" {name}" in node}
    model = parse(f"(float[2, 4, 5, 5] x) => (y) {{ y = {node} }}", opset, **used)
    assert_as_onnxruntime(model, {"x": floats(2, 4, 5, 5)})


def test_lrn_with_an_even_window():
    model = parse("(float[1, 3, 1, 1] x) => (y) { y = LRN<size = 2, alpha = 2.0, beta = 1.0, bias = 0.0>(x) }")
    y = dnnl.onnx.compile(model)({"x": np.float32([1, 2, 3]).reshape(1, 3, 1, 1)})["y"]
    np.testing.assert_allclose(y.ravel(), [1 / 5, 2 / 13, 3 / 9], rtol=1e-6)


@pytest.mark.parametrize("op", ["Atan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"])
def test_composed_functions_hold_over_the_whole_range(op):
    sizes = np.float32([0, 1e-30, 1e-4, 0.3, 0.9999, 1, 1.0001, 7, 89, 1e10, 3e38, np.inf, np.nan])
    x = np.concatenate([sizes, -sizes])
    y = dnnl.onnx.compile(parse(f"(float[26] x) => (y) {{ y = {op}(x) }}"))({"x": x})["y"]
    with np.errstate(all="ignore"):
        want = getattr(np, op.replace("A", "arc").lower())(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(y, want, rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "gates", "attrs", "more"),
    [
        ("RNN", 1, 'activations = ["LeakyRelu", "Softsign"], activation_alpha = [0.3]', ""),
        ("GRU", 3, "linear_before_reset = 1", ""),
        ("LSTM", 4, "clip = 1.5", ", h0, p"),
    ],
)
def test_recurrent_layers_in_both_directions_with_lengths(op, gates, attrs, more):
    node = f'{op}<direction = "bidirectional", hidden_size = 4, {attrs}>(x, w, r, b, lengths, h0{more})'
    stored = {"w": floats(2, 4 * gates, 5), "r": floats(2, 4 * gates, 4), "b": floats(2, 8 * gates), "p": floats(2, 12)}
    model = parse(f"(float[3, 2, 5] x, int32[2] lengths) => (y, h) {{ y, h = {node} }}", h0=floats(2, 2, 4), **stored)
    assert_as_onnxruntime(model, {"x": floats(3, 2, 5), "lengths": np.int32([3, 2])})


def test_integer_products_run_on_8_bit_operands(any_engine):
    rng = np.random.default_rng(0)
    model = parse(
        """(float[n, 16] x) => (float[n, 8] y) {
            q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero, w_zero)
            real = Cast<to = 1>(sums)  y = Mul(real, scale) }""",
        w=rng.integers(0, 256, (16, 8), np.uint8),
        w_zero=rng.integers(0, 256, 8, np.uint8),
    )
    steps = assert_as_onnxruntime(model, {"x": floats(3, 16)}, engine=any_engine).steps
    assert [step.pd.desc("src").dtype for step in steps if step.kind == "matmul"] == ["u8"]


def test_an_integer_convolution_of_an_empty_batch():
    text = "(uint8[0, 1, 3, 3] x) => (y) { y = ConvInteger(x, w, zero) }"
    model = dnnl.onnx.compile(parse(text, w=np.ones((1, 1, 2, 2), np.uint8), zero=np.uint8(1)))
    assert model({"x": np.ones((0, 1, 3, 3), np.uint8)})["y"].shape == (0, 1, 2, 2)


def test_the_manual_lists_the_supported_ops():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text(encoding="utf-8")

    def listed(heading):
        table = page.split(f"## {heading}\n")[1].split("\n## ")[0]
        return {name for row in re.findall(r"^\| [\w ]+ \| (.+) \|$", table, re.M)[1:] for name in row.split(", ")}

    own = {name for name in CONVERTERS if name.startswith("com.microsoft.")} | {"SimplifiedLayerNormalization"}
    assert listed("Ops") == {*CONVERTERS, *BY_DEFINITION, *WITHOUT_CONVERTERS} - own
    assert listed("ONNX Runtime's ops") == {"LayerNormalization", *(name.rpartition(".")[2] for name in own)}


def test_the_models_own_functions_take_attributes():
    model = parse("""(float[5] x) => (float[5] y) { t = own.Leak<slope = 0.25>(x)  y = own.Leak(t) }
        <domain: "own", opset_import: ["": 21]>
        Leak<slope: float = 0.5>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")
    assert dnnl.onnx.compile(model)({"x": np.float32([-8, -16, 0, 1, 2])})["y"].tolist() == [-1, -2, 0, 1, 2]
