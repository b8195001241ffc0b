"""The resident kernel: on an NVIDIA GPU as it is, and on a CPU that is told to allow it."""

import dataclasses
import threading
from unittest import mock

import numpy as np
import pytest

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from benchmarks.decoding.llama import LlamaShape, write_llama
from dnnl_ocl import interop
from dnnl_ocl.codegen import resident_source
from dnnl_ocl.runtime import eventless, timetable
from dnnl_ocl.runtime.device import OclDevice

SHAPE = LlamaShape(layers=3, width=64, mlp=96, heads=4, kv_heads=2, vocabulary=80)


def allowing(engine):
    """A new engine, whose alarm is its own."""
    caps = engine.device.caps
    if not caps.resident:
        if not caps.is_cpu:
            pytest.skip("the first OpenCL device is not known to allow a resident kernel")
        caps = dataclasses.replace(caps, type="gpu", compute_units=3, work_group_size=1, resident=True)
    return dnnl.Engine.from_device(OclDevice(engine.device.handle, caps=caps))


@pytest.fixture(scope="module")
def path(engine, tmp_path_factory):
    dtype = np.float16 if engine.device.caps.resident else np.float32
    return write_llama(tmp_path_factory.mktemp("llama"), SHAPE, is_4_bit=True, dtype=dtype)


@pytest.fixture(scope="module")
def model(engine, path):
    return dnnl_runtime.onnx.compile(path, allowing(engine), fallback=False)


def logits_of(model, tokens, batch=1):
    state, ids = model.new_state(), np.random.default_rng(0).integers(0, SHAPE.vocabulary, (batch, tokens))
    calls = ({"input_ids": ids[:, [n]], "attention_mask": np.ones((batch, n + 1), np.int64)} for n in range(tokens))
    return np.stack([model(inputs, state=state)["logits"] for inputs in calls])


def count_of_kernels(work):
    with mock.patch.object(eventless, "enqueue", wraps=eventless.enqueue) as enqueue:
        work()
    return sum(each.function == "clEnqueueNDRangeKernel" for call in enqueue.call_args_list for each in call.args[1])


@pytest.mark.parametrize("batch", [1, 3])
def test_tokens_agree_with_the_cpu_while_the_cache_grows(model, path, batch):
    got, want = (
        logits_of(model, 70, batch),
        logits_of(dnnl_runtime.onnx.compile(path, "ocl", fallback=False), 70, batch),
    )
    np.testing.assert_allclose(got, want, atol=3e-2 if got.dtype == np.float16 else 1e-4)


def test_a_token_is_one_launch_unless_the_mask_forbids_it(model, path):
    enqueued = dnnl_runtime.onnx.compile(path, interop.masked(model.engine, "resident=no"), fallback=False)
    want, got = logits_of(enqueued, 3), logits_of(model, 3)
    np.testing.assert_allclose(got, want, atol=1e-2 if got.dtype == np.float16 else 1e-5)
    counts = [count_of_kernels(lambda each=each: logits_of(each, 3)) for each in (model, enqueued)]
    assert counts[0] < counts[1] / 2 and counts[1] > 90


def test_a_program_that_outgrows_the_table_takes_several_launches(model, path, monkeypatch):
    want = logits_of(model, 4)
    monkeypatch.setattr(timetable, "MOST_BUFFERS", 9)
    np.testing.assert_array_equal(logits_of(dnnl_runtime.onnx.compile(path, model.engine), 4), want)


def test_threads_launch_it_at_once(model):
    want, results = logits_of(model, 20), []
    threads = [threading.Thread(target=lambda: results.append(logits_of(model, 20))) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    np.testing.assert_array_equal(results, [want] * 3)


def test_a_wait_that_cannot_end_raises(engine, path, monkeypatch):
    def waiting_for_itself(steps, memories):
        return [min(position + 1, len(steps) - 1) for position in range(len(steps))]

    monkeypatch.setattr(resident_source, "MOST_POLLS", 1 << 16)
    monkeypatch.setattr(timetable, "phase_starts", waiting_for_itself)
    stuck = dnnl_runtime.onnx.compile(path, allowing(engine), fallback=False)
    with pytest.raises(dnnl.DeviceError, match="waited too long"):
        logits_of(stuck, 3)
