"""The resident kernel: on an NVIDIA GPU as it is, and on a CPU that is told to allow it."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx
import pytest

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from benchmarks.decoding.llama import LlamaShape, write_llama
from dnnl_ocl import interop
from dnnl_ocl.codegen import resident_source
from dnnl_ocl.runtime import eventless, routing, timetable, volumes
from dnnl_ocl.runtime.device import OclDevice
from dnnl_ocl.runtime.jobs import JobPointer, JobStep, phase_starts
from dnnl_runtime.graph.program import slabs
from dnnl_runtime.plugin import Lifetime

LAYERS, WIDTH = 12, 32
WEIGHTS = np.random.default_rng(0).standard_normal((LAYERS, WIDTH, WIDTH), np.float32)


def chain():
    """Each layer multiplies two rows, and meets a tensor of any length through a softmax and a maximum."""
    layers = "".join(
        f"p{n} = MatMul(x{n}, w{n}) u{n} = Unsqueeze(p{n}, one) s{n} = Add(u{n}, z) e{n} = Softmax(s{n})"
        f" x{n + 1} = ReduceMax<keepdims = 0>(e{n}, one) "
        for n in range(LAYERS)
    )
    ports = f"(float[2, {WIDTH}] x0, float[length, {WIDTH}] z) => (float[2, {WIDTH}] x{LAYERS})"
    head = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"{head} chain {ports} <int64[1] one = {{1}}> {{ {layers} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, f"w{n}") for n, each in enumerate(WEIGHTS))
    return model


def case(length):
    rng = np.random.default_rng(length)
    x, z = (rng.standard_normal((rows, WIDTH), np.float32) for rows in (2, length))
    inputs = {"x0": x, "z": z}
    for weights in WEIGHTS.astype(float):
        shares = np.exp((x @ weights)[:, None] + z)
        x = (shares / shares.sum(-1, keepdims=True)).max(1)
    return inputs, x


def check(model, length):
    inputs, want = case(length)
    np.testing.assert_allclose(model(inputs)[f"x{LAYERS}"], want, rtol=1e-3, atol=1e-6)


def count_of_kernels(model, length):
    with mock.patch.object(eventless, "enqueue", wraps=eventless.enqueue) as enqueue:
        check(model, length)
    return sum(each.function == "clEnqueueNDRangeKernel" for call in enqueue.call_args_list for each in call.args[1])


def allowing(engine):
    """A new engine, whose alarm is its own."""
    caps = engine.device.caps
    if not caps.resident:
        if not caps.is_cpu:
            pytest.skip("the first OpenCL device is not known to allow a resident kernel")
        # PoCL takes minutes over so many barriers under conditions, unless a group is one work item.
        caps = dataclasses.replace(caps, type="gpu", compute_units=8, work_group_size=1, resident=True)
    return dnnl.Engine.from_device(OclDevice(engine.device.handle, caps=caps))


@pytest.fixture(scope="module")
def model(engine):
    # A CPU polls a hundred times faster, while the thread that it waits for may have lost its core.
    polls = 1 << 31 if engine.device.caps.is_cpu else resident_source.MOST_POLLS
    with mock.patch.object(resident_source, "MOST_POLLS", polls):
        yield dnnl_runtime.onnx.compile(chain(), allowing(engine), fallback=False)


def test_small_steps_share_a_launch_and_large_ones_do_not(model):
    counts = [count_of_kernels(model, length) for length in (3, 1, 4, 70_000, 3)]
    assert counts[:3] + counts[4:] == [1] * 4
    assert counts[3] >= 3 * LAYERS


def test_a_mask_forbids_it(model):
    enqueued = dnnl_runtime.onnx.compile(chain(), interop.masked(model.engine, "resident=no"), fallback=False)
    assert count_of_kernels(enqueued, 3) >= 3 * LAYERS


def test_a_program_with_many_buffers_takes_several_launches(model, monkeypatch):
    monkeypatch.setattr(timetable, "MOST_BUFFERS", 6)
    assert count_of_kernels(dnnl_runtime.onnx.compile(chain(), model.engine), 3) == 1
    monkeypatch.setattr(slabs, "_MOST_BYTES", 0)
    assert 1 < count_of_kernels(dnnl_runtime.onnx.compile(chain(), model.engine), 3) < LAYERS


def test_a_program_with_many_distinct_kernels_takes_several_programs(model, monkeypatch):
    monkeypatch.setattr(volumes, "MOST_BODIES", 2)
    monkeypatch.setattr(routing, "_LEAST_IN_A_ROW", 1)
    assert count_of_kernels(dnnl_runtime.onnx.compile(chain(), model.engine), 5) > 1


def test_threads_launch_it_at_once(model):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: check(model, 2 + n % 4), range(30)))


def test_a_saved_model_has_it(model, tmp_path):
    check(model, 3)
    model.save(tmp_path / "model.dnnl")
    assert count_of_kernels(dnnl.load(tmp_path / "model.dnnl", engine=model.engine), 2) == 1


@pytest.mark.parametrize("in_order", [True, False])
def test_bound_launches_run_again_and_on_any_stream(model, in_order):
    (inputs, want), engine = case(3), model.engine
    memories = {name: dnnl.asmemory(array, engine) for name, array in inputs.items()}
    result = dnnl.Memory(dnnl.MemoryDesc(want.shape), engine)
    launches = model.bind(memories, {f"x{LAYERS}": result})
    for stream in (dnnl.Stream(engine, in_order=in_order) for _ in range(3)):
        stream.submit([*launches] * 2)
    np.testing.assert_allclose(result.numpy(), want, rtol=1e-3, atol=1e-6)


def test_a_wait_that_cannot_end_raises(engine, monkeypatch):
    def waiting_for_themselves(steps, memories):
        return [min(position + 1, len(steps) - 1) for position in range(len(steps))]

    monkeypatch.setattr(resident_source, "MOST_POLLS", 1 << 16)
    monkeypatch.setattr(timetable, "phase_starts", waiting_for_themselves)
    stuck = dnnl_runtime.onnx.compile(chain(), allowing(engine), fallback=False)
    with pytest.raises(dnnl.DeviceError, match="waited too long"):
        check(stuck, 3)


@pytest.mark.parametrize(
    ("first", "second", "waits"),
    [
        ((2, False, None), (2, False, None), False),
        ((2, True, None), (4, False, None), False),
        ((2, False, None), (3, True, None), True),  # Two ports in one memory.
        ((1, True, Lifetime(0, 0, 1)), (1, False, Lifetime(0, 0, 1)), True),
        ((1, True, Lifetime(0, 0, 2)), (1, True, Lifetime(1, 1, 2)), False),
        ((1, False, Lifetime(0, 0, 0)), (1, True, Lifetime(1, 1, 2)), True),  # It may take over the other's bytes.
    ],
)
def test_a_step_waits_for_one_whose_bytes_it_may_share(first, second, waits):
    steps = [JobStep(0, None, 0, 0, 0, [JobPointer(buffer, 0, 1, *rest)], ()) for buffer, *rest in (first, second)]
    assert list(phase_starts(steps, {1: 1, 2: 2, 3: 2, 4: 4})) == [0, waits]


@pytest.mark.parametrize(("dtype", "is_4_bit", "batch"), [("f2", False, 1), ("f2", True, 3), ("f4", True, 1)])
def test_a_language_model_agrees_with_its_enqueued_kernels(engine, tmp_path, dtype, is_4_bit, batch):
    if not engine.device.caps.resident:
        pytest.skip("the first OpenCL device is not known to allow a resident kernel")
    path = write_llama(tmp_path, LlamaShape(3, 64, 96, 4, 2, 80), is_4_bit=is_4_bit, dtype=dtype)
    ids = np.random.default_rng(0).integers(0, 80, (batch, 600))

    def logits(own):
        model = dnnl_runtime.onnx.compile(path, own, fallback=False)
        calls = ({"input_ids": ids[:, [n]], "attention_mask": np.ones((batch, n + 1), np.int64)} for n in range(600))
        state = model.new_state()
        return np.stack([model(inputs, state=state)["logits"] for inputs in calls])

    np.testing.assert_allclose(logits(engine), logits(interop.masked(engine, "resident=no")), atol=1e-5)


@pytest.mark.parametrize("is_4_bit", [False, True])
def test_a_prompt_takes_a_few_launches_and_agrees_with_its_enqueued_kernels(engine, tmp_path, is_4_bit):
    if not (engine.device.caps.resident and engine.capabilities["tensor_cores"] >= 90):
        pytest.skip("tiled kernels are jobs only on Hopper")
    path = write_llama(tmp_path, LlamaShape(6, 192, 352, 3, 1, 1000), is_4_bit=is_4_bit, dtype="f2")
    models = [
        dnnl_runtime.onnx.compile(path, own, fallback=False) for own in (engine, interop.masked(engine, "resident=no"))
    ]
    for length in (17, 64, 333, 700):
        ids = np.random.default_rng(length).integers(0, 1000, (1, length))
        inputs, logits, launches = {"input_ids": ids, "attention_mask": np.ones_like(ids)}, [], []
        for model in models:
            with mock.patch.object(eventless, "enqueue", wraps=eventless.enqueue) as enqueue:
                logits.append(model(inputs, state=model.new_state())["logits"])
            launches.append(sum(len(call.args[1]) for call in enqueue.call_args_list))
        np.testing.assert_allclose(*logits, atol=1e-2)
        assert 2 * launches[0] < launches[1]
