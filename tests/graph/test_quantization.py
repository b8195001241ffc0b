"""Quantize and dequantize, and the integer products that they become."""

import numpy as np
import pytest
from graph.oracle import NCX, OIX, Twin, work

import dnnl_runtime as dnnl


def integers(dims, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max, dims, dtype, endpoint=True)


def product_types(model):
    (pd,) = (step.pd for step in model.steps if step.kind in ("matmul", "convolution"))
    return [pd.desc(name).dtype for name in ("src", "weights", "dst")]


def test_quantize_rounds_to_even_and_saturates(any_engine):
    twin = Twin()
    x = twin.input(values=[[0.25, 0.75, -99], [1, 3, 999]])
    static = twin.op("Quantize", x, scales=(0.5, 2), zps=(1, 4), qtype="per_channel", axis=0, dtype="u8")
    dynamic = twin.op("DynamicQuantize", x, twin.input(values=[0.5]), twin.input(values=np.uint8([2])), dtype="u8")
    twin.check(any_engine, static, dynamic)


def test_dequantize_by_groups(any_engine):
    twin = Twin()
    parameters = twin.input((2, 3)), twin.input(values=integers((2, 3), np.int8))
    x = twin.input(values=integers((8, 3), np.int8))
    twin.check(any_engine, twin.op("DynamicDequantize", x, *parameters, qtype="per_group", group_shape=(4, 1)))


@pytest.mark.parametrize(
    ("kind", "src", "weights", "attrs"),
    [
        ("MatMul", (2, 3, 8), (4, 8), {"transpose_b": True}),
        ("Convolution", (1, 4, 5, 5), (4, 2, 3, 3), {"groups": 2, "pads_begin": 1, **OIX}),
    ],
)
def test_a_product_between_dequantize_and_quantize_is_int8(any_engine, kind, src, weights, attrs):
    twin = Twin()
    x = twin.op("Dequantize", twin.input(values=integers(src, np.uint8)), scales=(1 / 64,), zps=(120,))
    scales = {"scales": (1 / 32, 1 / 64, 1 / 16, 1 / 32), "qtype": "per_channel", "axis": 0}
    w = twin.op("Dequantize", twin.constant(values=integers(weights, np.int8)), **scales)
    y = twin.op("ReLU", twin.op(kind, x, w, twin.constant(values=[1, 2, 3, 4]), **attrs))
    model = twin.check(any_engine, twin.op("Quantize", y, scales=(0.125,), zps=(3,), dtype="u8"))
    assert work(model) == [f"Dequantize+Dequantize+{kind}+ReLU+Quantize"]
    assert product_types(model) == ["u8", "s8", "u8"]


def test_scales_along_the_sum_are_applied_first(any_engine):
    twin = Twin()
    x = twin.op("Dequantize", twin.input(values=integers((3, 2), np.uint8)), scales=(0.5,))
    w = twin.op(
        "Dequantize", twin.constant(values=integers((2, 2), np.int8)), scales=(1, 2), qtype="per_channel", axis=0
    )
    assert product_types(twin.check(any_engine, twin.op("MatMul", x, w))) == ["f32"] * 3


def test_a_dequantized_tensor_may_have_other_readers(any_engine):
    twin = Twin()
    x = twin.op("Dequantize", twin.input(values=integers((3, 3), np.int8)), scales=(0.5,))
    assert product_types(twin.check(any_engine, twin.op("Add", twin.op("MatMul", x, x), x)))[:2] == ["s8", "s8"]


def test_integer_products_take_zero_points_and_a_scaling(any_engine):
    twin = Twin()
    x, x0 = (twin.input(values=integers(dims, np.uint8)) for dims in ((1, 3, 6), ()))
    w, w0 = (twin.constant(values=integers(dims, np.int8)) for dims in ((6, 4), (4,)))
    scaled = twin.op(
        "Multiply", twin.op("TypeCast", twin.op("IntegerMatMul", x, w, x0, w0), dtype="f32"), twin.input(())
    )
    w, w0 = (twin.constant(values=integers(dims, np.int8)) for dims in ((2, 3, 4), (4,)))
    model = twin.check(any_engine, scaled, twin.op("IntegerConvolution", x, w, x0, w0, pads_end=1, **NCX))
    assert work(model) == ["IntegerMatMul+TypeCast+Multiply", "IntegerConvolution"]


def test_the_zero_points_of_an_integer_product_may_be_left_out(any_engine):
    twin = Twin()
    x, w, x0 = (twin.input(values=integers(dims, np.int8)) for dims in ((1, 3, 3), (3, 3, 3), ()))
    kinds = ("IntegerMatMul", "IntegerConvolution")
    twin.check(any_engine, twin.op("IntegerMatMul", x, w), *(twin.op(kind, x, w, x0) for kind in kinds))


@pytest.mark.parametrize("kind", ["SquaredDifference", "ReLU", "Floor"])
def test_the_type_that_a_chain_ends_in_leaves_its_head_alone(any_engine, kind):
    twin = Twin()
    if kind == "SquaredDifference":
        y = twin.op(kind, twin.input(values=[0.5, 1.5, -1]), twin.input(values=[0, 0, 1.5]))
    else:
        y = twin.op(kind, twin.input(values=np.int32([-2, 1, 3])), dtype="f32")
    twin.check(any_engine, twin.op("Quantize", y, scales=[0.25], zps=[9], dtype="u8"))


def test_a_squared_difference_is_rounded_last():
    graph = dnnl.graph.Graph()
    graph.output("y", graph.op("SquaredDifference", graph.input("a", (1,)), graph.input("b", (1,)), dtype="s32"))
    assert dnnl.graph.compile(graph)({"a": np.float32([2.5]), "b": np.float32([0])})["y"].tolist() == [6]
