"""Sequences, which callers see as lists, and optionals, which are None when they are empty."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse

import dnnl_runtime as dnnl
import dnnl_runtime.onnx


def test_a_loop_fills_a_sequence_that_is_then_joined(any_engine):
    text = """(float[n, 3] x) => (y) { parts = SplitToSequence(x, two)  count = SequenceLength(parts)
        none = SequenceEmpty()
        all = Loop(count, "", none)<body = b (int64 i, bool going, seq(float[]) kept) => (bool on, seq(float[]) more) {
            on = Identity(going)  part = SequenceAt(parts, i)  changed = Exp(part)
                more = SequenceInsert(kept, changed, zero) }>
        joined = ConcatFromSequence<axis = 0>(all)  y = Neg(joined) }"""
    assert_as_onnxruntime(parse(text, two=2, zero=0), {"x": floats(7, 3)}, {"x": floats(2, 3)}, engine=any_engine)


def test_a_sequence_never_changes_and_results_share_no_memory():
    text = """(seq(float[]) s, float[1] a, float[1] b) => (s, with_a, with_b, again) { with_a = SequenceInsert(s, a)
        with_b = SequenceInsert(s, b)  less = SequenceErase(with_a)  again = SequenceInsert(less, b) }"""
    given, a, b = [np.float32([1])], np.float32([2]), np.float32([3])
    results = dnnl.onnx.compile(parse(text))({"s": given, "a": a, "b": b})
    assert [np.concatenate(each).tolist() for each in results.values()] == [[1], [1, 2], [1, 3], [1, 3]]
    arrays = [*given, a, b, *(array for each in results.values() for array in each)]
    assert len({array.ctypes.data for array in arrays}) == len(arrays) == 10


def test_an_optional_input_may_be_none_or_left_out(any_engine):
    text = """(float[2] x, optional(float[2]) bias) => (y) { has = OptionalHasElement(bias)  y = If(has)<
        then_branch = a () => (p) { b = OptionalGetElement(bias)  p = Add(x, b) }, else_branch = e () => (q) {
            q = Neg(x) }> }"""
    compiled, x = dnnl.onnx.compile(parse(text), any_engine), np.float32([1, 2])
    results = [compiled({"x": x, **more})["y"].tolist() for more in ({"bias": x}, {"bias": None}, {}, {"bias": -x})]
    assert results == [[2, 4], [-1, -2], [-1, -2], [0, 0]]


def test_a_branch_may_choose_between_sequences():
    text = """(seq(float[]) a, seq(float[]) b, bool first) => (y) { y = If(first)<
        then_branch = t () => (p) { p = Identity(a) }, else_branch = e () => (q) { q = Identity(b) }> }"""
    compiled, lists = dnnl.onnx.compile(parse(text)), {"a": [floats(2)], "b": []}
    assert [len(compiled(lists | {"first": np.array(first)})["y"]) for first in (True, False)] == [1, 0]


@pytest.mark.parametrize(
    ("nodes", "given", "complaint"),
    [
        ("y = SequenceAt(s, two)", [floats(1)], "SequenceAt 'y': the position is 2, but the sequence has 1"),
        ("y = SequenceInsert(s, two)", [], "the tensor is int64, but the sequence holds float32"),
        ("y = ConcatFromSequence<axis = 0>(s)", [floats(1, 2), floats(1, 3)], "cannot join tensors with dims"),
        ("y = ConcatFromSequence<axis = 0>(s)", [], "the sequence is empty"),
        ("y = Neg(s)", [floats(1)], "Neg 'y': 's' is a sequence or an empty optional, expected a tensor"),
        ("y = SequenceLength(two)", [], "the input is a tensor, expected a sequence"),
        ("y = SequenceLength(s)", floats(2, 2), "input 's' is a ndarray, expected a list of arrays"),
        ("y = SequenceLength(s)", [np.int64([1])], r"input 's' has shape \(1,\) and type int64"),
    ],
)
def test_mistakes_are_named(nodes, given, complaint):
    with pytest.raises(dnnl.InvalidArguments, match=complaint):
        dnnl.onnx.compile(parse(f"(seq(float[]) s) => (y) {{ {nodes} }}", two=2))({"s": given})


def test_a_sequence_that_nothing_reads():
    compiled = dnnl.onnx.compile(parse("(seq(float[]) s, float x) => (y) { y = Neg(x) }"))
    assert compiled({"s": [floats(2)], "x": np.float32(2)})["y"] == -2


def test_a_run_of_ops_on_a_sequence_takes_one_cut(traces):
    nodes = "  ".join(f"x{n + 1} = Neg(x{n})  s{n + 1} = SequenceInsert(s{n}, x{n + 1})" for n in range(50))
    compiled = dnnl.onnx.compile(parse(f"(seq(float[]) s0, float x0) => (s50) {{ {nodes} }}"))
    assert compiled({"s0": [], "x0": np.float32(1)})["s50"] == [-1, 1] * 25
    assert len(traces) == 2


def test_a_model_of_hundreds_of_stages_is_saved(tmp_path):
    link = "y{0} = Neg(x{0})  s{0} = Optional(y{0})  x{1} = OptionalGetElement(s{0})"
    nodes = "  ".join(link.format(n, n + 1) for n in range(251))
    (compiled := dnnl.onnx.compile(parse(f"(float x0) => (x251) {{ {nodes} }}"))).prepare({"x0": np.float32(1)})
    compiled.save(tmp_path / "model.dnnl")
    assert dnnl.load(tmp_path / "model.dnnl")({"x0": np.float32(3)})["x251"] == -3
