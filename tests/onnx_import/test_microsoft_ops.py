"""ONNX Runtime's own ops give what it gives."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_import.models import floats, node_model
from support import assert_close

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.onnx import microsoft_schemas
from dnnl_runtime.onnx.ops import CONVERTERS

f32, u8, s8, s32 = np.float32, np.uint8, np.int8, np.int32


def integers(dtype, *dims, low=None, high=None):
    """Signed ones have 7 bits, since ONNX Runtime's byte products saturate on CPUs without VNNI."""
    least, most = (-64, 64) if dtype == s8 else (0, 256)
    return np.random.default_rng(dims).integers(least if low is None else low, high or most, dims).astype(dtype)


def model_of(op_type, *arrays, outputs=("y",), domain="com.microsoft", **attrs):
    model, inputs = node_model(op_type, *arrays, opset=13)
    (node,) = model.graph.node
    node.domain, node.output[:] = domain, outputs
    node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in attrs.items())
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model, inputs


def case(op_type, *arrays, **keywords):
    return pytest.param(*model_of(op_type, *arrays, **keywords), id=op_type)


X, SKIP, GAMMA, BETA = floats(2, 5, 16), floats(2, 5, 17)[..., 1:], floats(16), floats(17)[1:]
QKV, IDS = (X, floats(16, 48) / 4, floats(48)), integers(s32, 2, 5, high=9)
SEEN, MEMORY = s32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]]), (floats(2, 7, 16), floats(2, 7, 24))
PIXELS, ONE, OTHER = integers(u8, 2, 4, 6, 6), (f32(0.03), u8(121)), (f32(0.05), u8(7))
BYTES, WEIGHTS, SCALES = integers(u8, 2, 5, 16), integers(s8, 16, 48), np.abs(floats(48)) / 100
CASES = [
    case("Gelu", X),
    case("BiasGelu", X, GAMMA),
    case("FastGelu", X),
    case("FastGelu", X, GAMMA),
    case("QuickGelu", X),
    case("LayerNormalization", X, GAMMA, BETA, domain=""),
    case("SimplifiedLayerNormalization", X, GAMMA, domain="", epsilon=0.1),
    case("SkipLayerNormalization", X, SKIP, GAMMA),
    case("SkipLayerNormalization", X, SKIP[0], GAMMA, BETA, GAMMA, outputs=("y", "", "", "sum"), epsilon=0.1),
    case("SkipSimplifiedLayerNormalization", X, SKIP, GAMMA, BETA, outputs=("y", "", "", "sum")),
    case("EmbedLayerNormalization", IDS, None, floats(9, 16), floats(7, 16), None, GAMMA, BETA, outputs=("y", "n")),
    case(
        "EmbedLayerNormalization",
        *(IDS, SEEN, floats(9, 16), floats(10, 16), floats(2, 16), GAMMA, BETA, SEEN, IDS[:1]),
        outputs=("y", "n", "sum"),
    ),
    case(
        "QEmbedLayerNormalization",
        *(IDS, SEEN, *(integers(u8, rows, 16) for rows in (9, 7, 2)), BYTES[0, 0], BYTES[0, 1], SEEN),
        *(*SCALES[:5], *BYTES[1, 0, :5]),
        outputs=("y", "n"),
    ),
    case("FusedMatMul", X, SKIP, transB=1, alpha=0.3),
    case("FusedMatMul", floats(3, 2, 5, 4), floats(6, 2, 5, 3), transBatchA=1, transA=1, transBatchB=1, transB=1),
    case("TransposeMatMul", X, SKIP, transA=1),
    case("FusedGemm", X[0], SKIP[0], floats(5), transB=1, beta=0.5, activation="LeakyRelu", activation_alpha=0.2),
    case("FusedGemm", X[0], floats(16, 3), activation="Selu", activation_alpha=1.5, activation_gamma=1.1),
    case("FusedConv", floats(1, 4, 6, 6), floats(6, 2, 3, 3), group=2, pads=[1, 0, 1, 0], activation="Relu"),
    case(
        "FusedConv",
        *(floats(1, 4, 6, 6), floats(6, 4, 1, 1), floats(6), floats(1, 6, 6, 6)),
        activation="Clip",
        activation_params=[-1.0, 0.5],
    ),
    case("FusedConv", floats(1, 4, 6), floats(6, 4, 3), activation="HardSigmoid", activation_params=[0.3, 0.4]),
    case("Attention", *QKV, num_heads=2),
    case("Attention", *QKV, s32([3, 5]), num_heads=4, scale=0.2),
    case("Attention", *QKV, s32([3, 5, 1, 2]), num_heads=2),
    case("Attention", *QKV, SEEN, None, floats(1, 2, 5, 5), num_heads=2, mask_filter_value=-3.0),
    case("Attention", *QKV, integers(s32, 2, 5, 5, high=4), num_heads=2, qkv_hidden_sizes=[12, 12, 24]),
    case("Attention", *QKV, None, floats(2, 2, 2, 3, 8), num_heads=2, unidirectional=1, outputs=("y", "present")),
    case("MultiHeadAttention", X, *MEMORY, floats(56), s32([7, 2]), floats(2, 1, 5, 7), num_heads=2),
    case("MultiHeadAttention", X, floats(2, 2, 7, 8), floats(2, 2, 7, 9)[..., 1:], floats(48), num_heads=2),
    case(
        "MultiHeadAttention",
        *(X, SKIP, X, None, integers(s32, 2, 8, high=9), None, floats(2, 2, 3, 8), -floats(2, 2, 3, 8)),
        num_heads=2,
        unidirectional=1,
        outputs=("y", "keys", "values"),
    ),
    case("QAttention", BYTES, WEIGHTS, QKV[2], f32(0.002), SCALES, SEEN, u8(121), np.zeros(48, s8), num_heads=2),
    case("MatMulIntegerToFloat", BYTES, WEIGHTS, f32([0.03]), SCALES, u8([121]), integers(s8, 48), floats(48)),
    case("DynamicQuantizeMatMul", X, WEIGHTS, SCALES, None, floats(48)),
    case("DynamicQuantizeMatMul", X, integers(u8, 16, 3), f32([0.1]), u8([130])),
    case("QGemm", BYTES[0], *ONE, WEIGHTS.T, SCALES, np.zeros(48, s8), integers(s32, 48), transB=1, alpha=0.5),
    case("QGemm", BYTES[0], *ONE, WEIGHTS, f32(0.002), s8(0), integers(s32, 48), *OTHER),
    case("QuantizeLinear", X, *ONE),
    case("DequantizeLinear", BYTES, *ONE),
    case("QLinearAdd", PIXELS, *ONE, PIXELS[0, 0], *OTHER, f32(0.0713), u8(50)),
    case("QLinearMul", WEIGHTS, f32(0.03), s8(0), WEIGHTS[::-1], f32(0.0171), s8(3), f32(0.0213), s8(-5)),
    case("QLinearSigmoid", PIXELS, *ONE, f32(1 / 256), u8(0)),
    case("QLinearLeakyRelu", PIXELS, *ONE, f32(0.0213), u8(40), alpha=0.2),
    case("QLinearSoftmax", PIXELS, *ONE, f32(1 / 256), u8(0), axis=1, opset=13),
    case("QLinearAveragePool", PIXELS, *ONE, f32(0.0213), u8(99), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]),
    case("QLinearGlobalAveragePool", PIXELS, *ONE, f32(0.0113), u8(99), channels_last=1),
    case("QLinearConcat", f32(0.0413), u8(60), PIXELS, *ONE, PIXELS[:, :1], *OTHER, axis=-3),
    case("QLinearWhere", PIXELS > 99, PIXELS, *ONE, PIXELS[::-1], *OTHER, f32(0.0413), u8(60)),
    case(
        "QLinearConv", PIXELS, *ONE, integers(s8, 3, 6, 3, 3), f32(0.001), s8(0), f32(0.0213), u8(99), channels_last=1
    ),
]


@pytest.mark.parametrize(("model", "inputs"), CASES)
@pytest.mark.thinned
def test_as_onnx_runtime(any_engine, model, inputs):
    inputs = {name: array.copy() for name, array in inputs.items()}
    results = dnnl_runtime.onnx.compile(model, any_engine, fallback=False)(inputs)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for (name, got), want in zip(results.items(), expected, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, what=name)


def test_every_op_has_a_schema_and_a_case():
    tested = {each.id for each in CASES} | {"DynamicQuantizeLSTM", "QLinearReduceMean"}  # Those two follow.
    tested |= {"GatherBlockQuantized", "MatMulNBits"}  # In test_narrow_weights.py.
    tested |= {"GroupQueryAttention", "RotaryEmbedding"}  # In test_decoding.py.
    for name in CONVERTERS:
        if name.startswith("com.microsoft."):
            assert microsoft_schemas.schema_of(op_type := name.rpartition(".")[2], "com.microsoft")
            assert op_type in tested


@pytest.mark.parametrize("scales", [f32([0.004, 0.005]), np.abs(floats(2, 24)) / 200])
def test_quantized_lstm(any_engine, scales):
    """ONNX Runtime rounds the state to bytes at each step, so only the first step from zeros can be the same."""
    weights, zeros = (integers(s8, 2, 16, 24), integers(s8, 2, 6, 24)), np.zeros(scales.shape, s8)
    for steps, limit in ((1, 1e-6), (5, 5e-3)):
        arrays = floats(steps, 3, 16), *weights, floats(2, 48), *[None] * 4, scales, zeros, scales, zeros
        attrs = {"hidden_size": 6, "direction": "bidirectional"}
        model, inputs = model_of("DynamicQuantizeLSTM", *arrays, outputs=("y", "h", "c"), **attrs)
        results = dnnl_runtime.onnx.compile(model, any_engine, fallback=False)(inputs)
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
        for got, want in zip(results.values(), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=limit)


def test_quantized_mean(any_engine):
    """ONNX Runtime defines the op, but has no kernel for it."""
    model, inputs = model_of("QLinearReduceMean", PIXELS, *ONE, f32(0.0113), u8(99), axes=[1, -1], keepdims=0)
    want = np.round((PIXELS - 121.0).mean((1, 3)) * 0.03 / 0.0113) + 99
    assert dnnl_runtime.onnx.compile(model, any_engine, fallback=False)(inputs)["y"].tolist() == want.tolist()


def test_packed_inputs_are_their_parts():
    packed = floats(2, 5, 2, 3, 8)
    query, key, value = (packed[:, :, :, part].reshape(2, 5, 16) for part in range(3))
    forms = (query, key, value), (query, packed[:, :, :, 1:]), (packed,)
    models = (model_of("MultiHeadAttention", *arrays, num_heads=2) for arrays in forms)
    plain, *others = (dnnl_runtime.onnx.compile(model)(inputs)["y"] for model, inputs in models)
    for result in others:
        assert_close(result, plain)


@pytest.mark.parametrize(
    ("error", "message", "op_type", "arrays", "attrs"),
    [
        (dnnl.Unimplemented, "com.microsoft.Tokenizer", "Tokenizer", [X], {}),
        (dnnl.Unimplemented, "do_rotary", "Attention", QKV, {"num_heads": 2, "do_rotary": 1}),
        (dnnl.InvalidArguments, "'num_heads' is missing", "Attention", QKV, {}),
        (dnnl.InvalidArguments, "3 heads do not divide", "Attention", QKV, {"num_heads": 3}),
        (dnnl.InvalidArguments, r"mask has dims \(2, 4\)", "Attention", [*QKV, SEEN[:, 1:]], {"num_heads": 2}),
        (dnnl.InvalidArguments, "the input B is s32", "BiasGelu", [X, IDS], {}),
        (dnnl.InvalidArguments, "lacks its parameter alpha", "FusedGemm", [X[0], X[0].T], {"activation": "Elu"}),
        (
            dnnl.InvalidArguments,
            "an index is outside its axis",
            "EmbedLayerNormalization",
            [-IDS, None, floats(9, 16), floats(7, 16), None, GAMMA, BETA],
            {},
        ),
    ],
)
def test_refusals_name_their_cause(error, message, op_type, arrays, attrs):
    model, inputs = model_of(op_type, *arrays, **attrs)
    with pytest.raises(error, match=message):
        dnnl_runtime.onnx.compile(model)(inputs)
