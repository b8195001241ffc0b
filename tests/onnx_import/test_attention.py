"""ONNX's Attention op stores no scores, whatever its attributes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_import.models import floats, node_model
from support import assert_close

import dnnl_runtime as dnnl
from dnnl_runtime.api.primitive_desc import problem_of

QKV = floats(2, 4, 70, 8), floats(2, 2, 70, 8), floats(2, 2, 70, 6)
PAST = floats(2, 2, 110, 8), floats(2, 2, 110, 6)
CASES = {
    "soft cap and bias": ([floats(4, 70, 70)], {"softcap": 1.5, "is_causal": 1}, None),
    "window": ([None, *PAST], {"softcap": 1.5, "is_causal": 1, "left_window_size": 20}, 21),
    "band": ([floats(70, 70) > 0], {"left_window_size": 1, "right_window_size": 2}, None),
    "lengths": ([None, None, None, np.int64([40, 70])], {"is_causal": 1, "left_window_size": 2**40}, None),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_one_step_that_reads_shared_heads(any_engine, name):
    others, attrs, window = CASES[name]
    model, inputs = node_model("Attention", *QKV, *others, opset=25, outputs=3 if window else 1, **attrs)
    compiled = dnnl.onnx.compile(model, any_engine, fallback=False)
    assert_close(compiled(inputs)["y"], ReferenceEvaluator(model).run(["y"], inputs)[0])
    (step,) = (step for step in compiled.steps if step.kind in ("attention", "matmul", "softmax"))
    problem = problem_of(step.pd)
    assert (problem.key.dims[1], problem.window) == (2, window)
    assert all(desc.size <= 2 for desc in problem.score_operands) or name == "band"


def test_a_window_over_a_growing_past_compiles_once():
    model, _ = node_model("Attention", *QKV, None, *PAST, opset=25, outputs=3, is_causal=1, left_window_size=20)
    for each in model.graph.input:
        each.type.tensor_type.shape.dim[2].dim_param = "past" if each.name in ("input4", "input5") else "new"
    compiled, descriptors = dnnl.onnx.compile(model, fallback=False), set()
    for past, new in ((110, 70), (30, 2), (5, 9)):
        arrays = [*(each[:, :, :new] for each in QKV), *(each[:, :, :past] for each in PAST)]
        inputs = {each.name: array.copy() for each, array in zip(model.graph.input, arrays, strict=True)}
        assert_close(compiled(inputs)["y"], ReferenceEvaluator(model).run(["y"], inputs)[0])
        descriptors |= {step.pd for step in compiled.steps if step.kind == "attention"}
    assert [problem_of(pd).window for pd in descriptors] == [21]
