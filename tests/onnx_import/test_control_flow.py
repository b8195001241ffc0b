"""If, Loop and Scan, which run as steps between the graphs of a model."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

BRANCH = """(float[n] x) => (y) { total = ReduceSum<keepdims = 0>(x)  is_high = Greater(total, zero)
    chosen = If(is_high)<
        then_branch = a () => (float[] p) { p = Neg(x) },
        else_branch = b () => (float[] q) { q = Concat<axis = 0>(x, x) }>
    y = Relu(chosen) }"""
RECURRENCE = """(int64 trips, float[n, 40] x) => (y, all) { turned = Transpose(w)
    y, all = Loop(trips, "", x)<body = b (int64 i, bool going, float[] h) => (bool still, float[] next, float[] seen) {
        still = Identity(going)  product = MatMul(h, turned)  next = Tanh(product)
        step = Cast<to = 1>(i)  seen = Add(h, step) }> }"""
HALVING = """(float[3] x) => (y, count) {
    y, count = Loop("", yes, x, zero)<body = b (int64 i, bool going, float[] v, int64 k) =>
        (bool on, float[] w, int64 m) {
        w = Mul(v, half)  top = ReduceMax<keepdims = 0>(w)  on = Greater(top, half)  m = Add(k, one) }> }"""
NUMBERS = {"yes": True, "zero": 0, "one": 1, "half": np.float32(0.5)}


def recurrence():
    return parse(RECURRENCE, w=floats(40, 40) / 8)


def trips(count, rows=2):
    return {"trips": np.array(count), "x": floats(rows, 40)}


def test_a_branch_on_data_compiles_each_side_once(any_engine, traces):
    calls = [{"x": floats(2000) + shift} for shift in (1, -1)]
    compiled = assert_as_onnxruntime(parse(BRANCH, zero=np.float32(0)), *calls, engine=any_engine)
    traces.clear()
    assert [compiled({"x": np.float32([n] * 3)})["y"].tolist() for n in (2, -2)] == [[0] * 3, [0] * 6]
    assert not traces
    assert not [step for step in compiled.steps if step.impl.startswith("reference:")]


def test_the_side_that_is_not_taken_does_not_fail():
    text = """(float[n] x, float flag) => (y) { is_set = Cast<to = 9>(flag)  y = If(is_set)<
        then_branch = a () => (p) { p = Gather(x, far) }, else_branch = b () => (q) {
            q = ReduceSum<keepdims = 0>(x) }> }"""
    compiled = dnnl.onnx.compile(parse(text, far=5))
    assert compiled({"x": np.float32([1, 2]), "flag": np.float32(0)})["y"] == 3
    with pytest.raises(dnnl.InvalidArguments, match="If 'y': Gather 'p': an index is outside"):
        compiled({"x": np.float32([1, 2]), "flag": np.float32(1)})


def test_many_flags_do_not_compile_for_each_combination(traces):
    sides = "<then_branch = a () => (p) {{ p = Add(x{0}, x{0}) }}, else_branch = b () => (q) {{ q = Neg(x{0}) }}>"
    nodes = "  ".join(f"x{n + 1} = If(f{n}){sides.format(n)}" for n in range(7))
    compiled = dnnl.onnx.compile(
        parse(f"(float x0, {', '.join(f'bool f{n}' for n in range(7))}) => (x7) {{ {nodes} }}")
    )
    for bits in range(128):
        flags = {f"f{n}": np.array(bits >> n & 1, bool) for n in range(7)}
        assert compiled({"x0": np.float32(1), **flags})["x7"] == np.prod([2 if flag else -1 for flag in flags.values()])
    assert len(traces) < 50


def test_a_loop_compiles_once_for_all_trips_and_keeps_its_weights_constant(any_engine, traces):
    compiled = assert_as_onnxruntime(recurrence(), trips(3), trips(1, 5), engine=any_engine)
    traces.clear()
    assert compiled(trips(70, 3))["all"].shape == (70, 3, 40)
    assert not traces
    assert not [step for step in compiled.steps if "Transpose" in step.work]
    assert "Loop 'y'\n  body\n    stage from" in compiled.explain()


def test_weights_that_a_loop_passes_on_are_constants():
    text = """(int64 trips, float[2, 40] x) => (y, last) { last, y = Loop(trips, "", w, x)<
        body = b (int64 i, bool on, float[] u, float[] h) => (bool still, float[] v, float[] next) {
            still = Identity(on)  v = Identity(u)  turned = Transpose(u)  next = MatMul(h, turned) }> }"""
    compiled = assert_as_onnxruntime(parse(text, w=floats(40, 40) / 8), trips(3), trips(0))
    (product,) = (step for step in compiled.steps if step.kind == "matmul")
    assert product.pd.desc("weights").inner_blocks


def test_a_loop_has_no_limit_on_its_trips():
    text = """(int64 trips) => (y) { y = Loop(trips, "", zero)<body = b (i, going, sum) => (going, more) {
        more = Add(sum, i) }> }"""
    assert dnnl.onnx.compile(parse(text, zero=0))({"trips": np.array(20_000)})["y"] == 20_000 * 19_999 // 2


@pytest.mark.parametrize("count", [7, 8, 9, 10, 25])
def test_a_long_loop_may_swap_repeat_and_pass_on_what_it_carries(count):
    text = """(int64 trips, float[2] x, float[2] z) => (a, b, c, d, e, f, olds, news, numbers) {
        a, b, c, d, e, f, olds, news, numbers = Loop(trips, "", x, z, x, z, x, z)<
            body = body (i, going, p, q, r, s, t, u) => (going, q, sum, sum, s, w, z, p, sum, i) {
                part = Sub(p, r)  more = Add(t, u)  both = Add(part, more)  sum = Add(both, q) }> }"""
    x, z, w = np.float32([1, 2]), np.float32([3, 5]), np.float32([-4, 1])
    state, seen = (x, z, x, z, x, z), []
    for i in range(count):
        p, q, r, s, t, u = state
        total = (p - r) + (t + u) + q
        state = q, total, total, s, w, z
        seen.append((p, total, i))
    got = dnnl.onnx.compile(parse(text, w=w))({"trips": np.array(count), "x": x, "z": z})
    assert [each.tolist() for each in got.values()] == [
        np.array(each).tolist() for each in (*state, *zip(*seen, strict=True))
    ]


def test_a_late_trip_still_checks_its_indices():
    text = """(int64 trips, float[20] x) => (y) { y = Loop(trips, "")<body = b (i, going) => (going, v) {
        v = Gather(x, i) }> }"""
    compiled, x = dnnl.onnx.compile(parse(text)), floats(20)
    assert compiled({"trips": np.array(20), "x": x})["y"].tolist() == x.tolist()
    with pytest.raises(dnnl.InvalidArguments, match="Loop 'y': Gather 'v': an index is outside"):
        compiled({"trips": np.array(21), "x": x})


def test_a_loop_ends_when_its_data_says_so(any_engine):
    calls = [{"x": np.float32([1, top, 0])} for top in (1, 100, 1e20)]
    assert_as_onnxruntime(parse(HALVING, **NUMBERS), *calls, engine=any_engine)


def test_a_loop_that_never_ends_can_be_interrupted_and_the_model_goes_on(tmp_path):
    """A job in the background ignores SIGINT, so the program sets the handler that a terminal would give it."""
    onnx.save(parse(HALVING, **NUMBERS), tmp_path / "model.onnx")
    program = """
import signal, threading, numpy as np, dnnl_runtime.onnx
signal.signal(signal.SIGINT, signal.default_int_handler)
model = dnnl_runtime.onnx.compile("model.onnx")
print(model({"x": np.float32([8, 0, 0])})["count"])
try:
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    model({"x": np.float32([np.inf, 0, 0])})
except KeyboardInterrupt:
    print(model({"x": np.float32([16, 0, 0])})["count"])
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, timeout=120).split() == [b"4", b"5"]


def test_what_a_loop_carries_may_grow_and_its_counter_may_give_a_size(any_engine, traces):
    text = """(int64 trips, float[n] x) => (y) { y = Loop(trips, "", empty)<
        body = b (int64 i, bool going, float[] kept) => (bool still, float[] more) { still = Identity(going)
            end = Unsqueeze(i, first)  part = Slice(x, first, end)  more = Concat<axis = 0>(kept, part) }> }"""
    model = parse(text, empty=floats(0), first=[0])
    compiled = assert_as_onnxruntime(model, *[{"trips": np.array(6), "x": floats(40)}] * 2, engine=any_engine)
    traces.clear()
    assert compiled({"trips": np.array(30), "x": floats(40)})["y"].shape == (435,)
    assert not traces


@pytest.mark.parametrize(("declared", "dims"), [("float[2] seen", (0, 2)), ("seen", (0, 2)), ("float[k] seen", (0, 2))])
@pytest.mark.parametrize(("count", "going"), [(0, True), (-1, True), (3, False)])
def test_a_loop_without_trips_gathers_nothing_in_the_right_shape(declared, dims, count, going):
    text = f"""(int64 trips, bool go, float[2] x) => (y, all) {{
        y, all = Loop(trips, go, x)<body = b (i, going, v) => (going, w, {declared}) {{ w = Neg(v)
            seen = Abs(v) }}> }}"""
    x = floats(2)
    results = dnnl.onnx.compile(parse(text))({"trips": np.array(count), "go": np.array(going), "x": x})
    assert (results["all"].shape, results["all"].dtype) == (dims, np.float32)
    assert results["y"].tolist() == x.tolist()
    assert not np.shares_memory(results["y"], x)


def test_loops_nest_and_their_names_may_shadow_those_around_them():
    text = """(int64[rows] counts, float x) => (y) { rows = Size(counts)  t = Neg(x)
        y = Loop(rows, "", x)<body = a (i, going, x) => (going, sum) { count = Gather(counts, i)
            inner = Loop(count, "", x)<body = b (i, going, x) => (going, t) { t = Add(x, x) }>
            sum = Add(inner, t) }> }"""
    assert dnnl.onnx.compile(parse(text))({"counts": np.int64([2, 0, 3]), "x": np.float32(1)})["y"] == 15


@pytest.mark.parametrize(
    "attrs",
    [
        "",
        ", scan_input_directions = [1], scan_output_axes = [-1]",
        ", scan_input_axes = [1], scan_output_directions = [1]",
    ],
)
def test_scan(any_engine, attrs, traces):
    text = f"""(float[a, 3] h, float[a, a, 3] x) => (y, all) {{ y, all = Scan(h, x)<num_scan_inputs = 1{attrs},
        body = b (float[a, 3] state, float[a, 3] row) => (float[a, 3] next, float[a, 3] seen) {{
            next = Add(state, row)  seen = Mul(next, row) }}> }}"""
    calls = [{"h": floats(n, 3), "x": floats(n, n, 3)} for n in (4, 17)]
    compiled = assert_as_onnxruntime(parse(text), *calls, engine=any_engine)
    traces.clear()
    assert compiled({"h": floats(30, 3), "x": floats(30, 30, 3)})["all"].size == 2700
    assert not traces


def test_a_scan_of_no_steps():
    text = """(float[3] h, float[n, 3] x) => (y, all) { y, all = Scan(h, x)<num_scan_inputs = 1, scan_output_axes = [1],
        body = b (state, row) => (next, seen) { next = Add(state, row)  seen = Cast<to = 7>(row) }> }"""
    results = dnnl.onnx.compile(parse(text))({"h": floats(3), "x": floats(0, 3)})
    assert (results["all"].shape, results["all"].dtype, results["y"].tolist()) == ((3, 0), np.int64, floats(3).tolist())


def test_what_a_loop_gathers_must_keep_its_dims():
    text = """(float[1] x) => (y, all) { y, all = Loop(two, "", x)<
        body = b (i, going, v) => (going, w, w) { w = Concat<axis = 0>(v, v) }> }"""
    with pytest.raises(dnnl.InvalidArguments, match=r"Loop 'y': it cannot stack tensors with dims \(2,\) and \(4,\)"):
        dnnl.onnx.compile(parse(text, two=2))({"x": floats(1)})


def test_a_model_of_stages_is_saved_with_its_programs(any_engine, tmp_path, traces):
    compiled = dnnl.onnx.compile(recurrence(), any_engine)
    compiled.prepare(trips(2))
    compiled.save(tmp_path / "model.dnnl")
    want = compiled(trips(5, 3))["all"].tolist()
    traces.clear()
    loaded = dnnl.load(tmp_path / "model.dnnl")
    assert loaded(trips(5, 3))["all"].tolist() == want
    assert loaded.is_restored
    assert not traces
    assert loaded(trips(0))["all"].shape == (0, 2, 40)
    assert pickle.loads(pickle.dumps(loaded))(trips(5, 3))["all"].tolist() == want


def test_threads_share_a_model_while_it_is_cut():
    compiled, alone = (dnnl.onnx.compile(parse(BRANCH, zero=np.float32(0))) for _ in range(2))
    calls = [{"x": floats(n)} for n in range(1, 41)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, calls))
    assert [each["y"].tolist() for each in results] == [alone(each)["y"].tolist() for each in calls]


def test_a_model_of_stages_binds_to_memories(any_engine):
    compiled, x = dnnl.onnx.compile(parse(HALVING, **NUMBERS), any_engine), dnnl.asmemory(floats(3), any_engine)
    outputs = {"y": dnnl.Memory(x.desc, any_engine), "count": dnnl.Memory(dnnl.MemoryDesc((), "s64"), any_engine)}
    launches, stream = compiled.bind({"x": x}, outputs), dnnl.Stream(any_engine)
    for top, count in ((8, 4), (32, 6)):
        x.write(np.float32([top, 0, 0]))
        stream.submit(launches).wait()
        assert (outputs["y"].numpy().tolist(), outputs["count"].numpy()) == ([0.5, 0, 0], count)
    with pytest.raises(dnnl.InvalidArguments, match="output 'count' has"):
        stream.submit(compiled.bind({"x": x}, outputs | {"count": dnnl.Memory(x.desc, any_engine)})).wait()
