"""Weights of 2 to 16 bits give the right values, and are never widened in memory."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse
from support import assert_close

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_cpu_numba.isa import NEON, current_machine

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
def test_matmul_n_bits(any_engine, keywords):
    real = f16 if "dtype" in keywords else f32
    calls = [{"x": floats(*rows, keywords["k"]).astype(real)} for rows in ((2, 9), (1, 1), (1, 3))]
    compiled = assert_as_onnxruntime(n_bits(**keywords), *calls, engine=any_engine)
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


def large_constants(compiled, size):
    """The marks of the buffers from which steps read tensors of that many elements."""
    return {
        mark
        for step in compiled.steps
        for mark, desc in zip(step.reads, step.pd.arguments.values(), strict=False)
        if desc.size == size
    }


@pytest.mark.parametrize("name", ["f32", "f16", "u4"])
def test_tied_embeddings_are_held_once(any_engine, name):
    nodes, stored = (
        "t = Transpose(w) x = Gather(t, i) y = MatMul(x, w)",
        {"w": floats(64, 200).astype(f16 if name == "f16" else f32)},
    )
    if name == "u4":
        scales = floats(200, 2).astype(ml_dtypes.bfloat16).astype(f32)
        stored = {"w": random_bytes(200, 2, 16), "s": scales, "dims": np.int64([200, 32])}
        nodes = """t = Reshape(w, dims) x = com.microsoft.GatherBlockQuantized <block_size = 32> (t, i, s)
            y = com.microsoft.MatMulNBits <K = 64, N = 200, block_size = 32> (x, w, s)"""
    model = microsoft(f"(int64[b, t] i) => (y) {{ {nodes} }}", **stored)
    compiled = assert_as_onnxruntime(model, {"i": np.int64([[0, 199, 17], [-2, 31, 32]])}, engine=any_engine)
    assert len(compiled.steps) >= 2
    assert len(large_constants(compiled, 64 * 200)) == 1


@pytest.mark.parametrize("name", ["f32", "u4", "s8"])
def test_projections_of_one_tensor_are_one_product(any_engine, name):
    stored, nodes = {}, []
    for part, n in (("q", 128), ("k", 64), ("v", 80)):
        stored[f"{part}b"] = floats(n)
        if name == "u4":
            stored |= {f"{part}w": random_bytes(n, 3, 16), f"{part}s": floats(n, 3), f"{part}z": random_bytes(n, 2)}
            product = f"com.microsoft.MatMulNBits <K = 96, N = {n}, block_size = 32> (x, {part}w, {part}s, {part}z)"
        elif name == "s8":
            stored |= {f"{part}8": random_bytes(96, n).view(np.int8), f"{part}s": f32(n / 1000)}
            nodes.append(f"{part}w = DequantizeLinear({part}8, {part}s)")
        else:
            stored[f"{part}w"] = floats(96, n)
        nodes.append(f"{part}0 = {product if name == 'u4' else f'MatMul(x, {part}w)'} {part} = Add({part}0, {part}b)")
    model = microsoft(f"(float[b, t, 96] x) => (y) {{ {' '.join(nodes)} y = Concat <axis = -1> (v, q, k) }}", **stored)
    compiled = assert_as_onnxruntime(model, {"x": floats(2, 5, 96)}, engine=any_engine)
    assert weights_types(compiled) == [name]


@pytest.mark.parametrize(
    ("bits", "block", "zero_points"), [(4, 32, None), (4, 128, "packed"), (4, 16, None), (8, 32, None)]
)
def test_accuracy_level_4_rounds_src_by_blocks(bits, block, zero_points):
    x = floats(2, 9, 256)
    blocks = x.reshape(2, 9, -1, block)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    rounded = (np.rint(blocks * (f32(127) / peaks)) * (peaks / f32(127))).reshape(x.shape)
    exact, permitted = (dnnl_runtime.onnx.compile(n_bits(256, 40, bits, block, zero_points, level=n)) for n in (0, 4))
    if current_machine().isa == NEON:  # It has no dot products of bytes.
        rounded = x
    for rows in (np.s_[:], np.s_[:1, :1], np.s_[:1, :2]):
        assert_close(permitted({"x": x[rows]})["y"], exact({"x": rounded[rows]})["y"])
