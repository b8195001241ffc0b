"""Sizes that kernels work out, and the ops whose results are as long as the data says."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, node_model, parse

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

DURATIONS = """(float[n] x, float speed) => (y) { sizes = Abs(x)  scaled = Div(sizes, speed)  up = Ceil(scaled)
    counts = Cast<to = 7>(up)  ends = CumSum(counts, zero)  total = Gather(ends, last)  frames = Range(zero, total, one)
    column = Unsqueeze(frames, axes)  is_past = GreaterOrEqual(column, ends)  past = Cast<to = 7>(is_past)
    owners = ReduceSum<keepdims = 0>(past, axes)  y = Gather(x, owners) }"""
FILLED = """(int64[n] counts) => (y) { total = ReduceSum(counts)  dims = Concat<axis = 0>(total, total)
        y = ConstantOfShape(dims) }"""


def test_predicted_durations_give_a_length_with_no_compilation(any_engine, traces):
    model = parse(DURATIONS, zero=0, one=1, last=-1, axes=[1])
    compiled = assert_as_onnxruntime(model, {"x": floats(9), "speed": np.array(0.3, np.float32)}, engine=any_engine)
    traces.clear()
    for n in range(5, 25):
        x, speed = floats(n), np.float32(n / 50)
        assert (
            compiled({"x": x, "speed": speed})["y"].tolist()
            == np.repeat(x, np.ceil(abs(x) / speed).astype(int)).tolist()
        )
    assert not traces


@pytest.mark.parametrize(
    ("text", "make"),
    [
        (
            "(float[40] x, int64[1] a, int64[1] b) => (y) { y = Slice(x, a, b) }",
            lambda n: {"a": [n // 2], "b": [n + 3]},
        ),
        ("(float[40] x, int64[1] a) => (y) { y = Tile(x, a) }", lambda n: {"a": [n]}),
        ("(float[40] x, int64[2] a) => (y) { y = Pad(x, a) }", lambda n: {"a": [n, 2 * n + 1]}),
        ("(float[40] x, int64 a) => (y) { b = Cast<to = 1>(a)  y = Pad(x, pads, b) }", lambda n: {"a": n}),
        ("(float[40] x, int64[1] a) => (y, at) { y, at = TopK(x, a) }", lambda n: {"a": [n]}),
        ("(float[40] x, int64 a, int64 b) => (y) { y = Range(a, b, two) }", lambda n: {"a": -n, "b": 3 * n + 1}),
        ("(float[40] x, int64 a) => (y) { b = Cast<to = 1>(a)  y = Range(half, b, half) }", lambda n: {"a": n}),
    ],
)
def test_the_values_of_an_input_give_sizes_with_no_compilation(text, make, traces):
    model = parse(text, two=2, pads=[1, 2], half=np.float32(0.5))
    calls = [{"x": floats(40)} | {name: np.array(each) for name, each in make(n).items()} for n in range(4, 30)]
    assert_as_onnxruntime(model, *calls)
    assert len(traces) < 8


def test_a_range_of_floats_up_to_a_dim_needs_no_cut(traces):
    text = """(float[h, w] x) => (y) { width = Shape<start = 1>(x)  one = Squeeze(width)  real = Cast<to = 1>(one)
        places = Range(start, real, step)  y = Add(x, places) }"""
    assert_as_onnxruntime(parse(text, start=np.float32(0), step=np.float32(1)), *({"x": floats(3, n)} for n in (4, 9)))
    assert len(traces) == 1


def test_independent_sizes_share_one_cut():
    nodes = "  ".join(f"m{n} = Greater(x, t{n})  y{n} = NonZero(m{n})" for n in range(5))
    model = parse(
        f"(float[n] x) => (y0, y1, y2, y3, y4) {{ {nodes} }}", **{f"t{n}": np.float32(n / 4) for n in range(5)}
    )
    assert assert_as_onnxruntime(model, {"x": floats(50)}).explain().count("stage from") == 2


@pytest.mark.parametrize("count", [10**6, 2**31 - 1, 2**40])
def test_a_size_beyond_memory_gets_a_clear_error(count):
    compiled = dnnl.onnx.compile(parse(FILLED))
    assert compiled({"counts": np.ones(2000, np.int64)})["y"].shape == (2000, 2000)
    with pytest.raises(dnnl.Error, match=r"cannot allocate|overflow|too large"):
        compiled({"counts": np.int64([count, 0])})
    assert compiled({"counts": np.int64([1, 2])})["y"].shape == (3, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
@pytest.mark.parametrize("given", ["", "int64 limit"])
def test_a_range_beyond_the_address_space_gets_a_clear_error(tmp_path, given):
    numbers = {"zero": 0, "one": 1} | ({} if given else {"limit": 10**9})
    onnx.save(parse(f"({given}) => (y) {{ y = Range(zero, limit, one) }}", **numbers), tmp_path / "model.onnx")
    program = f"""
import resource, numpy, dnnl_runtime as dnnl, dnnl_runtime.onnx
resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
try:
    dnnl.onnx.compile("model.onnx")({{"limit": numpy.array(10**9)}} if {bool(given)} else {{}})
except dnnl.Error as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "cannot allocate 8,000,000,000 bytes" in done.stdout


def test_non_zero(any_engine, traces):
    model = parse("(float[a, b, 3] x) => (y) { y = NonZero(x) }")
    special = np.float32([[[0, -0.0, np.nan]], [[np.inf, 1e-30, 0]]])
    calls = [{"x": x} for x in (floats(4, 5, 3).round(), special, floats(2, 2, 3) * 0, floats(0, 2, 3))]
    compiled = assert_as_onnxruntime(model, *calls, engine=any_engine)
    traces.clear()
    for n in range(2, 9):
        x = floats(n, 300, 3).round()
        assert compiled({"x": x})["y"].tolist() == np.array(np.nonzero(x)).tolist()
    assert not traces


@pytest.mark.parametrize(("axis", "length"), [(None, 12), (None, 5), (0, 3), (-1, 2), (1, 9)])
def test_compress(any_engine, axis, length):
    model, inputs = node_model("Compress", floats(3, 4), np.zeros(length, bool), axis=axis)
    calls = [inputs | {"input1": np.arange(length) % step == 1} for step in (1, 2, 3)]
    assert_as_onnxruntime(model, *calls, engine=any_engine)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize(("dims", "axis"), [((60,), None), ((1,), None), ((40, 3), 0), ((2, 50, 2), -2), ((9, 1), 0)])
@pytest.mark.thinned
def test_unique(any_engine, is_sorted, dims, axis):
    model = parse(f"""(float[{", ".join("?" * len(dims))}] x) => (y, firsts, inverse, counts) {{
        y, firsts, inverse, counts = Unique<sorted = {is_sorted}{"" if axis is None else f", axis = {axis}"}>(x) }}""")
    assert_as_onnxruntime(model, {"x": floats(*dims).round() + 0}, {"x": floats(*dims) * 0 + 1}, engine=any_engine)


def test_unique_takes_both_zeros_for_one_value_and_so_all_nans():
    model, inputs = node_model("Unique", np.float32([np.nan, 0, 2, -0.0, -np.nan, -np.inf]), outputs=3)
    values, firsts, inverse = dnnl.onnx.compile(model)(inputs).values()
    np.testing.assert_array_equal(values, [-np.inf, 0, 2, np.nan])
    assert (firsts.tolist(), inverse.tolist()) == ([5, 1, 2, 0], [3, 1, 2, 1, 3, 0])


def test_an_input_that_has_an_initializer_may_be_given(any_engine, tmp_path):
    onnx.save(parse("(float[2] x, float[n] w) => (y) { y = Mul(x, w) }", w=np.float32([3])), tmp_path / "model.onnx")
    compiled, x = dnnl.onnx.compile(tmp_path / "model.onnx", any_engine), np.float32([1, 2])
    compiled.save(tmp_path / "model.dnnl")
    for model in (compiled, dnnl.load(tmp_path / "model.dnnl")):
        assert list(model.inputs) == ["x"]
        assert model({"x": x, "w": np.float32([5, 7])})["y"].tolist() == [5, 14]
        assert model({"x": x})["y"].tolist() == [3, 6]
        with pytest.raises(dnnl.InvalidArguments, match=r"input 'w' has shape \(1,\) and type float64"):
            model({"x": x, "w": np.float64([5])})
