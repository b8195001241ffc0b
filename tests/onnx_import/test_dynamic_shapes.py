"""Dims that the model leaves open, and inputs whose values shape the graph."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.onnx import tracing
from dnnl_runtime.onnx.staging import stage

DECODER = """(int64[batch, length] tokens) => (float[batch, length, 8] y) {
    dims = Shape(tokens)  batch = Gather(dims, zero)  length = Gather(dims, one)
    places = Range(zero, length, one)
    words = Gather(vocabulary, tokens)  marks = Gather(table, places)  x = Add(words, marks)
    split = Concat<axis = 0>(dims, heads)  parts = Reshape(x, split)
    q = Transpose<perm = [0, 2, 1, 3]>(parts)  k = Transpose<perm = [0, 2, 3, 1]>(parts)
    side = Unsqueeze(length, first)  square = Concat<axis = 0>(side, side)
    filled = ConstantOfShape<value = float[1] {-1e9}>(square)  mask = Trilu(filled, one)
    scores = MatMul(q, k)  masked = Add(scores, mask)  weights = Softmax(masked)  mixed = MatMul(weights, q)
    merged = Transpose<perm = [0, 2, 1, 3]>(mixed)  whole = Shape(x)  joined = Reshape(merged, whole)
    count = Cast<to = 1>(length)  y = Div(joined, count)
}"""
RESHAPE = "(float[6] x, int64[2] dims) => (y) { y = Reshape(x, dims) }"
RESIZE = '(float[6] x, float[1] scales) => (y) { y = Resize(x, "", scales) }'


def test_one_compilation_serves_every_length(any_engine, traces):
    whole = {"zero": 0, "one": 1, "first": [0], "heads": [2, -1]}
    model = parse(DECODER, vocabulary=floats(11, 8), table=floats(40, 8), **whole)
    calls = [{"tokens": np.arange(n * length).reshape(n, length) % 11} for n, length in [(1, 5), (3, 1), (2, 40)]]
    compiled = assert_as_onnxruntime(model, *calls, engine=any_engine)
    assert len(traces) == 1
    assert not [step for step in compiled.steps if step.impl.startswith("reference:")]
    with pytest.raises(dnnl.InvalidArguments, match="Gather 'marks': an index is outside"):
        compiled({"tokens": np.zeros((1, 41), np.int64)})


def test_slices_follow_python_at_every_length():
    bounds = [(1, 2**63 - 1, 1), (-3, -1, 1), (2, 7, 2), (-1, -(2**63), -1), (5, 1, -3)]
    for start, end, step in bounds:
        text = "(float[n] x) => (y) { y = Slice(x, start, end, axis, step) }"
        model = dnnl.onnx.compile(parse(text, start=[start], end=[end], axis=[0], step=[step]))
        for length in (9, 1, 0, 4):
            assert model({"x": floats(length)})["y"].tolist() == floats(length)[start:end:step].tolist()


@pytest.mark.parametrize(
    "nodes",
    [
        "part = Mul(real, share)",
        "less = Sub(real, two)  ratio = Div(less, three)  down = Floor(ratio)  part = Add(down, one)",
        "less = Sub(real, two)  ratio = Div(less, three)  more = Add(ratio, one)  part = Ceil(more)",
        "half = Div(real, two)  up = Ceil(half)  part = Max(up, three)",
    ],
)
def test_sizes_worked_out_in_floats_stay_open(nodes, traces):
    text = f"""(float[n] x) => (y) {{ n = Shape(x)  real = Cast<to = 1>(n)  {nodes}
        end = Cast<to = 7>(part)  y = Slice(x, start, end) }}"""
    numbers = {name: np.float32(n) for name, n in {"share": 0.75, "one": 1, "two": 2, "three": 3}.items()}
    assert_as_onnxruntime(parse(text, start=[0], **numbers), *({"x": floats(n)} for n in range(6, 40)))
    assert len(traces) == 1


def test_floats_that_round_a_size_give_what_floats_give():
    """In f32, 41 / 41 * 41 is 41, but 1 / 41 * 41 is just below 1."""
    text = """(float[n] x) => (y) { n = Shape(x)  real = Cast<to = 1>(n)  ratio = Div(real, prime)
        part = Mul(ratio, prime)  end = Cast<to = 7>(part)  y = Slice(x, start, end) }"""
    compiled = dnnl.onnx.compile(parse(text, start=[0], prime=np.float32(41)))
    assert [len(compiled({"x": floats(n)})["y"]) for n in (1, 2, 41)] == [0, 1, 41]


def test_arithmetic_on_dims_in_floats_is_left_to_a_kernel_where_it_rounds(traces):
    text = """(float[n] x) => (y) { n = Shape(x)  real = Cast<to = 1>(n)  part = Mul(real, share)
        end = Cast<to = 7>(part)  y = Slice(x, start, end) }"""
    model = parse(text, share=np.float32(0.4), start=[0])
    compiled = assert_as_onnxruntime(model, {"x": floats(9)}, {"x": floats(12)})
    traces.clear()
    assert [len(compiled({"x": floats(n)})["y"]) for n in range(10, 40)] == [n * 2 // 5 for n in range(10, 40)]
    assert not traces


def test_an_input_that_gives_a_shape_may_change_between_calls(traces):
    model, x, dims = dnnl.onnx.compile(parse(RESHAPE)), floats(6), np.int64([2, 3])
    assert model.steps == ()
    assert model({"x": x, "dims": dims})["y"].shape == (2, 3)
    dims[:] = 3, 2
    assert model({"x": x, "dims": dims})["y"].shape == (3, 2)
    traces.clear()
    assert model({"x": -x, "dims": np.int64([2, 3])})["y"].tolist() == (-x).reshape(2, 3).tolist()
    assert not traces
    with pytest.raises(dnnl.InvalidArguments, match=r"Reshape 'y': shape \(4, 2\) does not hold"):
        model({"x": x, "dims": np.int64([4, 2])})


def test_only_the_latest_floats_keep_their_compilation(traces, monkeypatch):
    monkeypatch.setattr(stage, "MOST_GRAPHS", 2)
    model = dnnl.onnx.compile(parse(RESIZE))
    for scale in (1, 2, 3):
        model({"x": floats(6), "scales": np.float32([scale])})
    traces.clear()
    for scale, count in ((3, 0), (2, 0), (1, 1)):
        model({"x": floats(6), "scales": np.float32([scale])})
        assert len(traces) == count


def test_threads_share_a_model_that_is_compiled_by_value_and_warns_once():
    model, scales = dnnl.onnx.compile(parse(RESIZE)), [1, 2, 3, 4] * 8
    again = "compiles again for each value of 'scales', because Resize 'y' must know it"
    with pytest.warns(RuntimeWarning, match=again) as caught, ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: model({"x": floats(6) * n, "scales": np.float32([n])})["y"].tolist(), scales)
    assert list(results) == [np.repeat(floats(6) * n, n).tolist() for n in scales]
    assert len(caught) == 1


def test_an_input_that_gives_a_count_is_still_computed_by_kernels():
    text = "(float start, float limit) => (y) { y = Range(start, limit, step) }"
    inputs = {"start": np.array(1, np.float32), "limit": np.array(3, np.float32)}
    compiled = assert_as_onnxruntime(parse(text, step=np.float32(0.5)), inputs)
    assert any("Add" in step.work for step in compiled.steps)


def test_every_trace_gives_the_graph_the_same_weights(monkeypatch):
    outlines, trace = [], tracing.trace
    monkeypatch.setattr(tracing, "trace", lambda *args: outlines.append(trace(*args)) or outlines[-1])
    model = dnnl.onnx.compile(parse("(float[n, 64] x) => (y) { y = MatMul(x, w) }", w=floats(64, 64)))
    model({"x": floats(0, 64)})
    given = [array for outline in outlines for array in outline.constants.values()]
    assert len(given) == 2
    assert given[0] is given[1]
    assert not given[0].flags.writeable


def test_an_input_of_any_rank():
    model = dnnl.onnx.compile(parse("(float[] x) => (y) { y = Transpose(x) }"))
    for dims in ((2, 3), (2, 3, 4), ()):
        x = np.asarray(floats(*dims))
        assert model({"x": x})["y"].tolist() == x.T.tolist()


def test_shapes_fix_open_dims():
    model = parse("(float[n, 3] x) => (y) { y = Relu(x) }")
    assert dnnl.onnx.compile(model).outputs["y"].pattern == (None, 3)
    assert dnnl.onnx.compile(model, shapes={"x": (5, 3)}).outputs["y"].pattern == (5, 3)
    with pytest.raises(dnnl.InvalidArguments, match=r"input 'x' has shape \(5, 4\), expected \('n', 3\)"):
        dnnl.onnx.compile(model, shapes={"x": (5, 4)})


def test_a_precision_serves_open_dims():
    proto = parse("(float[n, 2] x) => (float[n, n] y) { t = Transpose(x) \n y = MatMul(x, t) }")
    model = dnnl_runtime.onnx.Backend.prepare(proto, precision="bf16").model
    for rows in (2, 3):  # In bf16, 257 is 256.
        assert model({"x": np.full((rows, 2), 257, np.float32)})["y"].tolist() == [[2 * 256**2] * rows] * rows


@pytest.mark.parametrize("length", ["3", "length"])
def test_reshapes_around_a_gemm_do_not_end_its_chain(length):
    text = f"""(float[2, {length}, 2, 4] x, float[2, {length}, 5] skip) => (y) {{
        rows = Reshape(x, merged)  product = Gemm(rows, w, b)
        dims = Shape(skip)  split = Reshape(product, dims)  y = Add(split, skip)
    }}"""
    model = parse(text, merged=[-1, 8], w=floats(8, 5), b=floats(5))
    compiled = assert_as_onnxruntime(model, {"x": floats(2, 3, 2, 4), "skip": floats(2, 3, 5)})
    assert [step.work for step in compiled.steps] == ["MatMul+Add"]


def test_a_model_binds_to_memories_unless_the_host_must_see_them(any_engine):
    x = floats(3, 4)
    inputs, y = {"x": dnnl.asmemory(x, any_engine)}, dnnl.Memory(dnnl.MemoryDesc(x.shape), any_engine)
    model = dnnl.onnx.compile(parse("(float[N, 4] x) => (float[N, 4] y) { y = Neg(x) }"), any_engine)
    dnnl.Stream(any_engine).submit(model.bind(inputs, {"y": y})).wait()
    np.testing.assert_array_equal(y.numpy(), -x)

    shaped = parse("(float[3, 4] x, int64[2] dims) => (float[A, B] y) { y = Reshape(x, dims) }")
    with pytest.raises(dnnl.Unimplemented, match="the host must see"):
        dnnl.onnx.compile(shaped, any_engine).bind(inputs, {"y": y})
