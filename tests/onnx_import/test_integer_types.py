"""The 16-bit and the unsigned integers, and the ops on bits, beside NumPy."""

import numpy as np
import onnx
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, node_model, parse, run_node

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

TYPES = ["int16", "uint16", "uint32", "uint64"]


def edges(dtype):
    """Around the ends, the middle and the largest whole f32 and f64."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [low, low + 1, -3, -1, 0, 1, 2, 7, 255, 2**24 + 1, 2**53 + 1, high // 3, high // 2, high // 2 + 1]
    numbers += [high // 2 + 2**39 + 2, high - 1, high]  # The first is just above a tie of f32.
    return np.array([number for number in numbers if low <= number <= high], dtype)


def outputs(text, inputs, engine, opset=28, *, constant=False):
    """Of the nodes in the text. With `constant`, the inputs are initializers, so that the host works them out."""
    names = [name.strip() for line in text.strip().splitlines() for name in line.split("=")[0].split(",")]
    model = parse(f"() => ({', '.join(names)}) {{ {text} }}", opset, **inputs if constant else {})
    for name, array in () if constant else inputs.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, array.shape))
    with dnnl.implementations(**{"order": ["reference:*"]} if engine is None else {"skip": ["reference:*"]}):
        return dnnl_runtime.onnx.compile(model, engine or "cpu", fallback=False)({} if constant else inputs)


def assert_everywhere(text, inputs, wanted, engine):
    runs = [(engine, False), (None, False), (engine, True)] if engine.is_host else [(engine, False)]
    for where, constant in runs:
        got = outputs(text, inputs, where, constant=constant)
        for name, want in wanted.items():
            np.testing.assert_array_equal(got[name], want, f"{name} on {where}", strict=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_arithmetic(dtype, any_engine):
    a, b = edges(dtype)[:, None], edges(dtype)
    d = np.where(b, b, 3)
    text = """
        sum = Add(a, b)
        gap = Sub(a, b)
        product = Mul(a, b)
        quotient = Div(a, d)
        rest = Mod(a, d)
        least = Min(a, b)
        most = Max(a, b)
        below = Less(a, b)
        reaches = GreaterOrEqual(a, b)
        sign = Sign(a)
        chosen = Where(below, a, b)
    """
    with np.errstate(over="ignore"):
        wanted = {"sum": a + b, "gap": a - b, "product": a * b, "quotient": (a - np.fmod(a, d)) // d, "rest": a % d}
    wanted |= {"least": np.minimum(a, b), "most": np.maximum(a, b), "below": a < b, "reaches": a >= b}
    wanted |= {"sign": np.sign(a), "chosen": np.minimum(a, b)}
    assert_everywhere(text, {"a": a, "b": b, "d": d}, wanted, any_engine)


@pytest.mark.parametrize("dtype", TYPES)
def test_casts(dtype, any_engine):
    x, others = edges(dtype), ["float32", "float64", "int8", "int32", "int64", "bool", *TYPES]
    codes = {name: onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in others}
    reals = np.array([0.9, -0.9, 300.7, np.iinfo(dtype).max * 0.75], np.float32)
    text = "\n".join(f"as_{name} = Cast<to = {code}>(x)" for name, code in codes.items())
    text += f"\ncut = Cast<to = {codes[dtype]}>(reals)\nwrapped = Cast<to = {codes[dtype]}>(signed)"
    wanted = {f"as_{name}": x.astype(name) for name in others}
    wanted |= {"cut": np.trunc(reals).astype(dtype), "wrapped": edges("int64").astype(dtype)}
    assert_everywhere(text, {"x": x, "reals": reals, "signed": edges("int64")}, wanted, any_engine)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_reductions_and_products(dtype, any_engine):
    x = np.random.default_rng(0).choice(edges(dtype), (5, 5))
    text = """
        sum = ReduceSum(x)
        most = ReduceMax(x)
        least = ReduceMin(x)
        mean = ReduceMean(x)
        product = MatMul(x, x)
        affine = Gemm(x, x, x)
        running = CumSum(x, one)
    """
    sums = {"sum": x.sum(dtype=dtype), "most": x.max(), "least": x.min(), "mean": x.astype(object).sum() // x.size}
    wanted = {name: np.array([[number]], dtype) for name, number in sums.items()}
    wanted |= {"product": x @ x, "affine": x @ x + x, "running": x.cumsum(1, dtype)}
    assert_everywhere("one = Constant<value_int = 1>()" + text, {"x": x}, wanted, any_engine)


@pytest.mark.parametrize("dtype", TYPES)
def test_sorting_and_movement(dtype, any_engine):
    x, top = np.random.default_rng(1).permutation(edges(dtype)), np.iinfo(dtype).max - 1
    name = f"{dtype} {{{top}}}"
    text = f"""
        k = Constant<value_ints = [4]>()
        pads = Constant<value_ints = [1, 2]>()
        filler = Constant<value = {name}>()
        best, places = TopK(x, k)
        first = ArgMax(x)
        picked = Gather(x, pads)
        padded = Pad(x, pads, filler)
        scattered = ScatterElements<reduction = "max">(x, pads, picked)
        joined = Concat<axis = 0>(x, best)
    """
    best, filler = np.sort(x)[::-1][:4], np.array([top], dtype)
    wanted = {"best": best, "first": x.argmax(keepdims=True), "picked": x[1:3], "scattered": x}
    wanted |= {"padded": np.concatenate([filler, x, filler, filler]), "joined": np.concatenate([x, best])}
    assert_everywhere(text, {"x": x}, wanted, any_engine)


def test_ops_that_work_in_wider_integers_keep_the_top_of_u64():
    x, top = np.uint64([2**64 - 1, 2**63 + 1, 1]), 2**64 - 1
    assert run_node("Shrink", x, lambd=1.0, bias=2.0).tolist() == [top - 2, 2**63 - 1, 0]
    assert run_node("Pow", np.int64([-1, 3, 5]), x).tolist() == [-1, pow(3, 2**63 + 1, 2**64), 5]
    assert run_node("Pow", np.float32([-1, -1, 2]), x).tolist() == [-1, -1, 2]
    mean = run_node("ScatterElements", x, np.int64([0]), np.uint64([top - 2]), reduction="mean", opset=29)
    assert mean.tolist() == [top - 1, 2**63 + 1, 1]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", *TYPES])
def test_bit_ops(dtype, any_engine):
    a, b, bits = edges(dtype)[:, None], edges(dtype), np.iinfo(dtype).bits
    counts = np.array([0, 1, 3, bits - 1, bits, bits + 1, 64, 100, -1]).astype(dtype)
    text = """
        both = BitwiseAnd(a, b)
        either = BitwiseOr(a, b)
        one = BitwiseXor(a, b)
        flipped = BitwiseNot(a)
        left = BitShift<direction = "LEFT">(a, counts)
        right = BitShift<direction = "RIGHT">(a, counts)
    """
    wanted = {"both": a & b, "either": a | b, "one": a ^ b, "flipped": ~a, "left": a << counts, "right": a >> counts}
    assert_everywhere(text, {"a": a, "b": b, "counts": counts}, wanted, any_engine)


@pytest.mark.parametrize(("real", "whole"), [("float32", "uint32"), ("float16", "int16"), ("float64", "int64")])
def test_bit_casts_keep_every_bit(real, whole, any_engine):
    bits = np.stack([edges(whole)] * 2)  # Among them are NaNs with payloads.
    codes = [onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in (real, whole)]
    text = """
        x = BitCast<to = {}>(bits)
        turned = Transpose(x)
        back = BitCast<to = {}>(turned)
        flipped = BitwiseNot(back)
    """
    got = outputs(text.format(*codes), {"bits": bits}, any_engine)
    assert (got["x"].dtype, got["x"].tobytes()) == (real, bits.tobytes())
    np.testing.assert_array_equal(got["flipped"], ~bits.T, strict=True)


def test_a_bit_cast_with_open_dims(any_engine):
    model = parse("(float[n, 3] x) => (y) { size = Abs(x)  y = BitCast<to = 6>(size) }", 26)
    assert_as_onnxruntime(model, {"x": floats(2, 3)}, {"x": floats(7, 3)}, engine=any_engine)


def test_a_bit_cast_needs_equal_widths():
    with pytest.raises(dnnl.InvalidArguments, match="f32, of 32 bits, and s64 has 64"):
        run_node("BitCast", floats(2), to=onnx.TensorProto.INT64, opset=26)


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_quantization_to_16_bits(dtype, any_engine):
    x, scales = floats(40, 3) * 100, np.float32([0.001, 0.01, 0.5])
    zero_points = edges(dtype)[[0, 6, -2]]
    model, inputs = node_model("QuantizeLinear", x, scales, zero_points, constant=(1, 2))
    steps = assert_as_onnxruntime(model, inputs, engine=any_engine)(inputs)["y"]
    model, inputs = node_model("DequantizeLinear", steps, scales, zero_points)
    assert_as_onnxruntime(model, inputs, engine=any_engine)
