"""One compilation serves every batch and image size."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse

import dnnl_runtime as dnnl
from dnnl_runtime.graph.running.compiled_graph import programs_of

SIZES = [(2, 21, 18), (1, 8, 9), (3, 9, 40), (1, 33, 7), (1, 16, 16)]
CONSTANTS = {
    "w": floats(16, 8, 3, 3),
    "depthwise": floats(8, 1, 3, 3),
    "point": floats(8, 8, 1, 1),
    "up": floats(8, 4, 2, 2),
    "gain": floats(8),
    "pads": [0, 0, 1, 2, 0, 0, 2, 0],
    "double": np.float32([1, 1, 2, 2]),
    "uneven": np.float32([1, 1, 1.5, 0.75]),
    "sizes": [11, 30],
    "zero": np.uint8(3),
    "step": np.float32(0.0625),
    "narrow": (floats(8, 8, 3, 3) * 20).astype(np.int8),
}
LAYERS = {
    "direct": "c = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, w)  y = Relu(c)",
    "winograd": "y = Conv<pads = [1, 1, 1, 1]>(x, w)",
    "depthwise": "c = Conv<group = 8, pads = [1, 1, 1, 1]>(x, depthwise)  y = Add(c, x)",
    "same": 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, w)',
    "same pointwise": 'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, point)',
    "transposed": "y = ConvTranspose<strides = [2, 2], output_padding = [1, 0]>(x, up)",
    "integer": "q = QuantizeLinear(x, step, zero)  y = ConvInteger<pads = [1, 1, 1, 1]>(q, narrow, zero)",
    "max": "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)",
    "max same": 'y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], auto_pad = "SAME_LOWER">(x)',
    "average": """y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1,
        count_include_pad = 1>(x)""",
    "dilated average": "y = AveragePool<kernel_shape = [2, 2], dilations = [2, 2], pads = [1, 1, 1, 1]>(x)",
    "norms": "a = InstanceNormalization(x, gain, gain)  y = LRN<size = 3>(a)",
    "reflect": 'y = Pad<mode = "reflect">(x, pads)',
    "repeat": 'y = Resize(x, "", double)',
    "nearest": 'y = Resize<nearest_mode = "floor">(x, "", uneven)',
    "linear": 'y = Resize<mode = "linear">(x, "", double)',
    "corners": """y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners", axes = [2, 3]>
        (x, "", "", sizes)""",
    "cubic": 'y = Resize<mode = "cubic">(x, "", uneven)',
}


def compilations(model):
    return len(programs_of(model._graph))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.thinned
def test_a_layer(any_engine, name):
    model = parse(f"(float[n, 8, h, w_] x) => (y) {{ {LAYERS[name]} }}", **CONSTANTS)
    calls = [{"x": floats(n, 8, height, width)} for n, height, width in SIZES]
    compiled = assert_as_onnxruntime(model, *calls, engine=any_engine)
    assert compilations(compiled) == 1
    assert not [step for step in compiled.steps if step.impl.startswith("reference:")]


def test_an_upsampled_image_meets_an_earlier_one(any_engine):
    text = """(float[n, 8, h, w_] x) => (y) {
        half = Conv<group = 8, pads = [1, 1, 1, 1], strides = [2, 2]>(x, depthwise)
        quarter = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(half)
        back = Resize(quarter, "", double)  sum = Add(back, half)
        whole = Resize(sum, "", double)  y = Concat<axis = 1>(whole, x) }"""
    calls = [{"x": floats(n, 8, height, width)} for n, height, width in [(1, 8, 12), (2, 4, 4), (1, 20, 8)]]
    compiled = assert_as_onnxruntime(parse(text, **CONSTANTS), *calls, engine=any_engine)
    assert compilations(compiled) == 1
    with pytest.raises(dnnl.InvalidArguments, match="Add 'sum'"):
        compiled({"x": floats(1, 8, 10, 8)})


def test_images_stay_channels_last_between_layers():
    text = """(float[n, 8, h, w_] x) => (y) { a = Conv(x, point)  b = MaxPool<kernel_shape = [2, 2]>(a)
        c = Conv<group = 8>(b, depthwise)  d = Conv(c, w)  y = GlobalAveragePool(d) }"""
    compiled = assert_as_onnxruntime(parse(text, **CONSTANTS), {"x": floats(2, 8, 9, 12)})
    assert [step.kind for step in compiled.steps].count("reorder") <= 1
