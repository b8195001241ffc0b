"""Bound launches check their indices on the engine, and the first wait reports a failure."""

import numpy as np
import onnx
import pytest

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

LOOKUP = """
    <ir_version: 10, opset_import: ["": 21]>
    lookup (int64[n] words, int64[n] kinds) => (float[n] y) <float[3] table = {10, 20, 30}, float[2] marks = {1, 2}> {
        [by_word] a = Gather(table, words)
        [by_kind] b = Gather(marks, kinds)
        y = Add(a, b)
    }"""
WAITS = {
    "event": lambda event, stream, y: event.wait(),
    "stream": lambda event, stream, y: stream.wait(),
    "numpy": lambda event, stream, y: y.numpy(),
    "map": lambda event, stream, y: y.map().__enter__(),
    "to": lambda event, stream, y: y.to(engine="cpu"),
}


@pytest.fixture
def bound(any_engine):
    model = dnnl.onnx.compile(onnx.parser.parse_model(LOOKUP), any_engine, fallback=False)
    inputs = {name: dnnl.asmemory(np.int64([0, -1]), any_engine) for name in ("words", "kinds")}
    y = dnnl.Memory(dnnl.MemoryDesc((2,)), any_engine)
    assert list(model.outputs) == ["y"]
    return model.bind(inputs, {"y": y}), dnnl.Stream(any_engine), inputs, y


@pytest.mark.parametrize("wait", WAITS)
def test_a_bad_index_is_reported_once(bound, wait):
    launches, stream, inputs, y = bound
    inputs["kinds"].write([0, 2])
    with pytest.raises(dnnl.InvalidArguments, match="by_kind"):
        WAITS[wait](stream.submit(launches), stream, y)
    stream.wait()
    inputs["kinds"].write([0, 1])
    stream.submit(launches).wait()
    assert y.numpy().tolist() == [11, 32]


def test_a_later_run_does_not_hide_a_failure(bound):
    launches, stream, inputs, _ = bound
    inputs["words"].write([-4, 0])
    with pytest.raises(dnnl.InvalidArguments, match="by_word"), stream:
        stream.submit(launches)
        inputs["words"].write([0, 0])
        stream.submit(launches)


def test_a_device_reports_nothing_before_a_wait(bound):
    launches, stream, inputs, _ = bound
    if stream.engine.is_host:
        pytest.skip("on the CPU, submitting is waiting")
    inputs["words"].write([3, 0])
    event = stream.submit(launches)
    with pytest.raises(dnnl.InvalidArguments, match="by_word"):
        event.wait()
