"""Scatters, scans, ArgMax and TopK are kernels: their steps and compilations do not grow with their data."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, node_model, parse, run_node

import dnnl_runtime as dnnl
from dnnl_runtime.onnx import tracing


@pytest.mark.parametrize(("length", "k"), [(128000, 500), (2000, 2000)])
def test_top_k_is_one_step(length, k):
    model, inputs = node_model("TopK", floats(1, length), np.int64([k]), constant=(1,))
    assert len(assert_as_onnxruntime(model, inputs).steps) == 1


def test_arg_max_is_one_step():
    assert len(assert_as_onnxruntime(*node_model("ArgMax", floats(3, 500), axis=1, keepdims=0)).steps) == 1


def test_an_exported_slice_assignment():
    x, corner = floats(1, 3, 40, 40, 85), (1, 3, 40, 40, 2)
    got = run_node("ScatterND", x, np.stack(np.indices(corner), -1), floats(*corner), constant=(1,), engine="cpu")
    x[..., :2] = floats(*corner)
    np.testing.assert_array_equal(got, x)


def test_a_scatter_into_a_vocabulary():
    indices = np.random.default_rng(0).integers(-128000, 128000, (1, 2000))
    assert_as_onnxruntime(*node_model("ScatterElements", floats(1, 128000), indices, floats(1, 2000), axis=1))


def test_an_open_dim_is_compiled_once(monkeypatch):
    traces, trace = [], tracing.trace
    monkeypatch.setattr(tracing, "trace", lambda *args: traces.append(1) or trace(*args))
    text = """(float[2, n] x, int64[2, m] at, float[2, m] new) => (sums, best, top, places, sorted, order, written) {
        sums = CumSum(x, one)  best = ArgMax<axis = 1>(x)  top, places = TopK(x, three)
        n = Shape<start = 1>(x)  sorted, order = TopK<largest = 0>(x, n)
        written = ScatterElements<axis = 1, reduction = "add">(x, at, new) }"""
    calls = [
        {"x": floats(2, n), "at": np.ones((2, m), np.int64), "new": floats(2, m)}
        for n, m in ((9, 4), (70, 5), (5000, 9))
    ]
    assert_as_onnxruntime(parse(text, one=np.int64(1), three=np.int64([3])), *calls)
    assert len(traces) == 1


def test_they_can_work_out_a_shape():
    text = """(float[n] x) => (y) {
        n = Shape(x)  sizes = ScatterND(start, first, n)  ends = CumSum(sizes, zero)
        top, places = TopK(ends, two)  best = ArgMax(ends)
        shape = Concat<axis = 0>(places, best, top)  y = ConstantOfShape(shape) }"""
    constants = {"start": [0, 1, 2], "first": [[0]], "zero": 0, "two": [2]}
    model = parse(text, **{name: np.int64(numbers) for name, numbers in constants.items()})
    assert_as_onnxruntime(model, {"x": floats(3)}, {"x": floats(5)})


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, np.int64])
@pytest.mark.parametrize(
    ("op", "others", "attrs"),
    [
        ("ArgMin", [], {"select_last_index": 1}),
        ("CumSum", [np.int64(1)], {"exclusive": 1, "reverse": 1}),
        ("CumProd", [np.int64(0)], {}),
        ("TopK", [np.int64([2])], {}),
        *(("ScatterElements", [np.int64([[1, -2, 0]] * 3)], {"reduction": name}) for name in ("none", "mul", "mean")),
    ],
)
def test_the_host_folds_constants_to_what_the_kernels_give(op, others, attrs, dtype):
    x = np.array([[100, -7, 100], [3, -7, 90], [3, 5, 1]], dtype)
    arrays = [x, *others, *[x.T] * (op == "ScatterElements")]
    folded, computed = (run_node(op, *arrays, opset=29, constant=fixed, **attrs) for fixed in ((0, 1, 2), (1,)))
    assert (folded.dtype, folded.tolist()) == (computed.dtype, computed.tolist())


def test_a_stray_index_fails_the_call():
    with pytest.raises(dnnl.InvalidArguments, match="an index is outside its axis, which has 3 elements"):
        run_node("ScatterElements", floats(3), np.int64([3]), floats(1))
