"""The layers of QDQ models, which must give the very bytes that their ops give one by one."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, parse

import dnnl_runtime.onnx

f32 = np.float32
CURVES = {
    "swish": """s = Sigmoid(real) gate8 = QuantizeLinear(s, small) gate = DequantizeLinear(gate8, small)
        result = Mul(real, gate)""",
    "hard swish": """s = HardSigmoid(real) gate8 = QuantizeLinear(s, small) gate = DequantizeLinear(gate8, small)
        result = Mul(gate, real)""",
    "gelu": "result = Gelu(real)",
    "log": "size = Abs(real) result = Log(size)",
}


def every_byte(dtype, *dims):
    return np.random.default_rng(dims).permutation(np.prod(dims)).astype(dtype).reshape(dims)


def function_of_bytes(dims, dtype, nodes, **more):
    text = f"""({np.dtype(dtype)}[{dims}] x) => (y) {{
        real = DequantizeLinear(x, scale, zero) {nodes} y = QuantizeLinear(result, out, zero)
    }}"""
    zero = dtype(131 if dtype == np.uint8 else -7)
    return parse(text, **{"scale": f32(0.0371), "small": f32(1 / 255), "out": f32(0.0293), "zero": zero} | more)


def looks_up(model):
    return any("gather" in step.details for step in model.steps)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("curve", CURVES)
def test_a_curve_becomes_a_table(any_engine, curve, dtype):
    model = function_of_bytes("3, 21, 19", dtype, CURVES[curve])
    compiled = assert_as_onnxruntime(model, {"x": every_byte(dtype, 3, 21, 19)}, engine=any_engine)
    assert looks_up(compiled) or any(step.kind == "gather" for step in compiled.steps)  # Without formulas.


def test_one_table_serves_every_size():
    calls = [{"x": every_byte(np.int8, rows, 37)} for rows in (40, 1, 7, 300)]
    compiled = assert_as_onnxruntime(function_of_bytes("n, 37", np.int8, CURVES["swish"]), *calls)
    assert looks_up(compiled) and len(compiled.steps) == 1


@pytest.mark.parametrize(
    ("nodes", "shift"),
    [
        ("moved = Add(real, shift) result = Tanh(moved)", np.linspace(-1, 1, 64, dtype=f32)),
        ("result = Add(real, shift)", f32(1)),
    ],
    ids=["a bias for each column", "too cheap"],
)
def test_other_functions_need_no_table(nodes, shift):
    model = function_of_bytes("32, 64", np.uint8, nodes, shift=shift)
    assert not looks_up(assert_as_onnxruntime(model, {"x": every_byte(np.uint8, 32, 64)}))


def test_a_scale_that_changes_between_calls_needs_no_table():
    text = """(uint8[32, 64] x, float scale) => (y) {
        real = DequantizeLinear(x, scale) curve = Tanh(real) y = QuantizeLinear(curve, out)
    }"""
    calls = [{"x": every_byte(np.uint8, 32, 64), "scale": np.array(scale, f32)} for scale in (0.011, 0.0047)]
    assert not looks_up(assert_as_onnxruntime(parse(text, out=f32(1 / 251)), *calls))


def test_the_values_inside_a_table_stay_available():
    text = f"""(uint8[32, 64] x) => (y, s, gate8) {{
        real = DequantizeLinear(x, scale) {CURVES["swish"]} y = QuantizeLinear(result, scale)
    }}"""
    model = parse(text, scale=f32(0.0371), small=f32(1 / 255))
    assert looks_up(assert_as_onnxruntime(model, {"x": every_byte(np.uint8, 32, 64)}))


def test_a_table_between_convolutions_keeps_the_channels_last():
    text = f"""(float[1, 16, 9, 9] x) => (y) {{
        sums = Conv(x, w) sums8 = QuantizeLinear(sums, scale) real = DequantizeLinear(sums8, scale) {CURVES["swish"]}
        result8 = QuantizeLinear(result, scale) image = DequantizeLinear(result8, scale) y = Conv(image, w)
    }}"""
    model = parse(text, scale=f32(0.0371), small=f32(1 / 255), w=np.eye(16, dtype=f32).reshape(16, 16, 1, 1))
    compiled = assert_as_onnxruntime(model, {"x": every_byte(np.uint8, 1, 16, 9, 9) * f32(0.0371)})
    assert [step.details.count("u8 acdb") for step in compiled.steps if "gather" in step.details] == [1]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("window", "scale", "pools_bytes"),
    [
        ("kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]", 0.3, True),
        ("kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1", 0.3, True),
        ("kernel_shape = [2, 2], dilations = [2, 2]", 0.3, False),
        ("kernel_shape = [3, 3]", -0.3, False),
    ],
)
def test_max_pooling_compares_bytes(any_engine, dtype, window, scale, pools_bytes):
    text = f"""({np.dtype(dtype)}[2, 19, 7, 9] x) => (y) {{
        real = DequantizeLinear(x, scale, zero) y = MaxPool<{window}>(real)
    }}"""
    model = parse(text, scale=f32(scale), zero=dtype(100))
    compiled = assert_as_onnxruntime(model, {"x": every_byte(dtype, 2, 19, 7, 9)}, engine=any_engine)
    (pooling,) = (step.pd for step in compiled.steps if step.kind == "pooling")
    assert (pooling.desc("src").dtype.bits == 8) == pools_bytes


@pytest.mark.parametrize("groups", [1, 24])
@pytest.mark.parametrize("activation", ["Identity", "Relu", "Abs"])
@pytest.mark.parametrize(
    ("unit", "divisor"),
    [
        (1, 6),
        (1, 14),
        (1, 82),
        (1, -22),
        (1, 32),
        (2.0**-136, 14),
        (2.0**-104, 82),
        (2.0**110, 82),
        (1, 0),
        (1, np.inf),
    ],
)
def test_exact_sums_are_rounded_as_a_division_would(groups, activation, unit, divisor):
    """Many of the quotients are ties, which a product with the rounded inverse would move."""
    text = f"""(uint8[1, 24, 16, 16] x) => (y) {{
        image = DequantizeLinear(x, scale) weights = DequantizeLinear(w, one)
        sums = Conv<group = {groups}>(image, weights, bias) result = {activation}(sums)
        y = QuantizeLinear(result, out, zero)
    }}"""
    factors, bias = np.arange(-12, 12, dtype=np.int8), np.arange(24, dtype=f32) * 3
    w = (np.diag(factors) if groups == 1 else factors).reshape(24, -1, 1, 1)
    constants = {"scale": f32(unit), "one": f32(1), "bias": bias * f32(unit), "out": f32(unit * divisor)}
    model, x = (
        dnnl_runtime.onnx.compile(parse(text, w=w, zero=np.uint8(127), **constants)),
        every_byte(np.uint8, 1, 24, 16, 16),
    )
    sums = x * factors.astype(f32)[:, None, None] + bias[:, None, None]
    sums = {"Identity": sums, "Relu": sums.clip(0), "Abs": abs(sums)}[activation]
    with np.errstate(all="ignore"):
        want = np.nan_to_num(np.rint(sums / f32(divisor)) + 127).clip(0, 255)
    np.testing.assert_array_equal(model({"x": x})["y"], want)
    assert [step.pd.desc("dst").dtype for step in model.steps if step.kind == "convolution"] == ["u8"]
