"""Weights of 2 to 16 bits give the right values, and are never widened in memory."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

f32, f16, u8 = np.float32, np.float16, np.uint8


def microsoft(text, **initializers):
    model = parse(text, **initializers)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def random_bytes(*dims):
    return np.random.default_rng(dims).integers(0, 256, dims, u8)


def n_bits(k, n, bits=4, block=32, zero_points=None, dtype="float", level=0, **others):
    groups, real = -(-k // block), f16 if dtype == "float16" else f32
    stored = {"w": random_bytes(n, groups, block * bits // 8), "s": (floats(n, groups) / 2**bits).astype(real)}
    if zero_points:
        packed = zero_points == "packed"
        stored["z"] = random_bytes(n, -(-groups * bits // 8)) if packed else (floats(n, groups) + 7).astype(real)
    stored |= {"bias": floats(n).astype(real), **others}
    inputs = ", ".join(name if name in stored else '""' for name in ("w", "s", "z", "g", "bias"))
    attributes = f"K = {k}, N = {n}, bits = {bits}, block_size = {block}, accuracy_level = {level}"
    node = f"y = com.microsoft.MatMulNBits <{attributes}> (x, {inputs})"
    return microsoft(f"({dtype}[b, t, {k}] x) => (y) {{ {node} }}", **stored)


def weights_types(compiled):
    return [step.pd.desc("weights").dtype for step in compiled.steps if step.kind == "matmul"]


@pytest.mark.parametrize(
    "keywords",
    [
        {"k": 96, "n": 70},
        {"k": 100, "n": 33, "block": 16, "zero_points": "packed"},
        {"k": 256, "n": 48, "block": 128, "zero_points": "floats"},
        {"k": 128, "n": 17, "bits": 8, "block": 64, "zero_points": "packed"},
        {"k": 96, "n": 40, "bits": 2, "zero_points": "packed"},
        {"k": 64, "n": 32, "dtype": "float16", "g": np.arange(64, dtype=np.int32) // 32},
    ],
    ids=str,
)
def test_matmul_n_bits(keywords):
    real = f16 if "dtype" in keywords else f32
    calls = [{"x": floats(*rows, keywords["k"]).astype(real)} for rows in ((2, 9), (1, 1), (1, 3))]
    compiled = assert_as_onnxruntime(n_bits(**keywords), *calls)
    assert weights_types(compiled) == ["u8" if keywords.get("bits") == 8 else "u4"]


@pytest.mark.parametrize(
    ("others", "error", "message"),
    [
        ({"g": np.arange(64, dtype=np.int32) % 2}, dnnl.Unimplemented, "g_idx is supported only"),
        ({"s": floats(8, 3)}, dnnl.InvalidArguments, r"scales has dims \(8, 3\)"),
        ({"bits": 3}, dnnl.InvalidArguments, "bits is 3"),
    ],
)
def test_what_it_cannot_do_is_named(others, error, message):
    with pytest.raises(error, match=message):
        dnnl_runtime.onnx.compile(n_bits(64, 8, **others))({"x": floats(1, 1, 64)})


@pytest.mark.parametrize(("bits", "has_zero_points"), [(4, False), (4, True), (8, True)])
def test_gather_block_quantized(bits, has_zero_points):
    stored = {"w": random_bytes(50, 96 * bits // 8), "s": floats(50, 3)}
    stored |= {"z": random_bytes(50, -(-3 * bits // 8))} if has_zero_points else {}
    node = f"com.microsoft.GatherBlockQuantized <bits = {bits}, block_size = 32> (w, i, s{', z' * has_zero_points})"
    model = microsoft(f"(int64[b, t] i) => (y) {{ y = {node} }}", **stored)
    compiled = assert_as_onnxruntime(model, {"i": np.int64([[0, 49, -1], [7, 7, 50]])}, {"i": np.int64([[3]])})
    assert len(compiled.steps) == 1
    assert f"u{bits}" in {desc.dtype for desc in compiled.steps[0].pd.arguments.values()}


S4, S8 = (random_bytes(96, 64) % 16 - 8.0).astype(ml_dtypes.int4), random_bytes(96, 64).view(np.int8)
WIDENED = {
    "blocked": ("v = DequantizeLinear <axis = 0, block_size = 32> (w, s, z)", S4, {"s": floats(3, 64), "z": S4[:3]}),
    "short last block": ("v = DequantizeLinear <axis = 0, block_size = 64> (w, s)", S4, {"s": floats(2, 64)}),
    "per channel": ("v = DequantizeLinear (w, s, z)", S8, {"s": floats(64), "z": S8[0]}),
    "transposed": ("u = DequantizeLinear <axis = 0> (w, s) v = Transpose(u)", S8.T, {"s": floats(64)}),
    "reshaped": (
        "t = DequantizeLinear <axis = 0> (w, s) u = Reshape(t, dims) v = Transpose(u)",
        S4.reshape(192, 32),
        {"s": floats(192), "dims": np.int64([64, 96])},
    ),
    "f16": ("v = Cast <to = 1> (w)", floats(96, 64).astype(f16), {}),
}


@pytest.mark.parametrize("name", WIDENED)
def test_products_and_lookups_read_weights_as_they_are_stored(name):
    nodes, weights, others = WIDENED[name]
    text = f"(float[t, 96] x, int64[t] i) => (y, r) {{ {nodes} y = MatMul(x, v) r = Gather <axis = 1> (v, i) }}"
    calls = [{"x": floats(rows, 96), "i": np.arange(rows) * 5 - 2} for rows in (9, 1)]
    compiled = assert_as_onnxruntime(parse(text, w=weights, **others), *calls)
    assert weights_types(compiled) == [dnnl.DataType.of(weights.dtype)]
    read = [desc for step in compiled.steps for desc in step.pd.arguments.values()]
    assert not any(desc.dtype == "f32" and desc.size == weights.size for desc in read)
