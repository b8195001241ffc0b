"""Constant weights that are unsigned or have a zero point become signed ones, with a correction that is exact."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_import.models import node_model

import dnnl_runtime.onnx

u8, s8 = np.uint8, np.int8


def integers(dtype, *dims):
    return np.random.default_rng(dims).integers(0, 256, dims).astype(dtype)


@pytest.mark.parametrize(
    ("op_type", "arrays", "attrs"),
    [
        ("ConvInteger", [integers(u8, 2, 5, 7, 6), integers(u8, 4, 5, 3, 2), u8(9), u8(255)], {"pads": [2, 0, 1, 1]}),
        ("ConvInteger", [integers(s8, 1, 5, 9, 4), integers(s8, 4, 5, 3, 1), s8(-9), integers(s8, 4)], {}),
        ("MatMulInteger", [integers(u8, 2, 3, 20), integers(u8, 20, 6), u8(200), integers(u8, 6)], {}),
        ("MatMulInteger", [integers(s8, 3, 20), integers(u8, 20, 6)], {}),
    ],
)
def test_the_products_are_exact(any_engine, op_type, arrays, attrs):
    model, inputs = node_model(op_type, *arrays, constant=[1, 3], **attrs)
    compiled = dnnl_runtime.onnx.compile(model, any_engine, fallback=False)
    np.testing.assert_array_equal(compiled(inputs)["y"], ReferenceEvaluator(model).run(None, inputs)[0], strict=True)
    products = [step for step in compiled.steps if step.kind in ("convolution", "matmul")]
    assert {step.pd.desc("weights").dtype for step in products} == {"s8"}
