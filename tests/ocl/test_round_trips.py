"""The transfers around a call: inputs and results in pinned memory, and fills that nobody waits for at once."""

import numpy as np
import onnx
import pytest

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_ocl import interop
from dnnl_ocl.runtime import transfers, uploads
from dnnl_ocl.runtime.device import OclDevice
from dnnl_ocl.runtime.pinned import PinnedPool

TWO_RESULTS = """
    <ir_version: 10, opset_import: ["": 21]>
    both (float[n] x, float[1] y) => (float[n] sum, float[1] negated) { sum = Add(x, y) negated = Neg(y) }
"""
TWO_LARGE_INPUTS = """
    <ir_version: 10, opset_import: ["": 21]>
    subtract (float[n] x, float[n] y) => (float[n] difference) { difference = Sub(x, y) }
"""


def test_results_that_are_kept_are_never_overwritten(engine):
    device = OclDevice(engine.device.handle)
    device.pinned = PinnedPool(device.transfers)
    model = dnnl_runtime.onnx.compile(onnx.parser.parse_model(TWO_RESULTS), dnnl.Engine.from_device(device))
    kept = []
    for number, count in enumerate([5, 40_000, 40_000, 300_000, 40_000, 0, 41_000, 300_000, 40_000, 40_000]):
        results = model({"x": np.zeros(count, np.float32), "y": np.float32([number])})
        assert results["sum"].tolist() == [number] * count and results["negated"] == -number
        if number != 2:
            kept.append((number, results["sum"][-3:].view(np.int32).view(np.float32)))
    assert all((view == number).all() for number, view in kept)


def test_a_pinned_block_serves_again_when_its_last_view_is_gone(engine):
    pool = PinnedPool(engine.device.transfers)
    data, address, _ = pool.take(100_000)
    view = np.ndarray((5,), np.float32, data[256:])
    del data
    assert pool.take(100_000)[1] != address
    held = pool.take(100_000)
    del view
    assert pool.take(100_000)[1] == address != held[1]


def test_a_kernel_sees_the_bytes_that_were_cleared(engine, stream):
    memory = dnnl.asmemory(np.ones(1 << 20, np.float32), engine)
    negation = dnnl.Primitive(dnnl.eltwise_forward(engine, memory.desc, algorithm="linear", alpha=-1.0))
    result = dnnl.Memory(memory.desc, engine)
    memory.storage.clear(12, memory.desc.nbytes - 16)
    negation.execute(stream, src=memory, dst=result)
    assert np.flatnonzero(result.numpy()).tolist() == [0, 1, 2, (1 << 20) - 1]


def test_inputs_of_any_size_pass_through_pinned_pieces(engine, monkeypatch):
    for name, value in {"_MOST_BYTES": 1 << 19, "_BYTES_WORTH_A_THREAD": 1 << 15, "_PIECE_BYTES": 1 << 15}.items():
        monkeypatch.setattr(uploads, name, value)
    monkeypatch.setattr(uploads, "get_num_threads", lambda: 3)
    device = OclDevice(engine.device.handle)
    device.pinned = PinnedPool(device.transfers)
    model = dnnl_runtime.onnx.compile(onnx.parser.parse_model(TWO_LARGE_INPUTS), dnnl.Engine.from_device(device))
    for count in (20_001, 70_003, 300_007, 5, 50_000):
        x, y = np.random.default_rng(count).standard_normal((2, count), np.float32)
        assert np.array_equal(model({"x": x, "y": y})["difference"], x - y)
    assert len(device.idle_uploaders) == 1


def test_a_pinned_array_goes_to_the_device_without_a_copy_on_the_host(engine, monkeypatch):
    monkeypatch.setattr(transfers, "LEAST_BYTES", 1)
    monkeypatch.delattr(uploads.Uploader, "write")
    device = OclDevice(engine.device.handle)
    device.pinned, engine = PinnedPool(device.transfers), dnnl.Engine.from_device(device)
    model = dnnl_runtime.onnx.compile(onnx.parser.parse_model(TWO_LARGE_INPUTS), engine)
    x, y = interop.pinned_array(engine, (2, 50_000), "f32")
    for number in range(2):
        x[:], y[:] = np.arange(50_000), number
        assert np.array_equal(model({"x": x, "y": y})["difference"], x - y)
    assert interop.pinned_array(engine, (3, 0), np.float16).shape == (3, 0)


def test_an_upload_is_whole_when_no_helper_comes(engine, monkeypatch):
    monkeypatch.setattr(uploads, "hand_over", lambda helper, pieces: None)
    monkeypatch.setattr(uploads, "get_num_threads", lambda: 4)
    device, data = engine.device, np.random.default_rng(0).integers(0, 256, 13_000_001, np.uint8)
    storage, uploader = device.allocate(data.size), uploads.Uploader(device.transfers)
    uploader.write(device.transfers, storage.allocation.handle, data)
    storage.read(0, arrived := np.zeros_like(data))
    assert np.array_equal(arrived, data)


def test_no_helper_copies_after_an_interrupted_upload(engine, monkeypatch):
    def interrupt(helper, pieces):
        handed.extend(pieces)
        raise KeyboardInterrupt

    handed = []
    monkeypatch.setattr(uploads, "hand_over", interrupt)
    monkeypatch.setattr(uploads, "get_num_threads", lambda: 2)
    device, data = engine.device, np.ones(5_000_000, np.uint8)
    storage, uploader = device.allocate(data.size), uploads.Uploader(device.transfers)
    with pytest.raises(KeyboardInterrupt):
        uploader.write(device.transfers, storage.allocation.handle, data)
    for piece in handed:
        piece.copy()
    assert handed and not np.asarray(uploader._block).any()
