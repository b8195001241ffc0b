"""Contexts, queues, memory and events that belong to pyopencl's users."""

import itertools
import runpy
import threading
import weakref
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_ocl import interop

VALUES = np.arange(-12, 12, dtype=np.float32).reshape(4, 6)
COMPLETE = cl.command_execution_status.COMPLETE


def relu(stream, src, dst, **more):
    pd = dnnl.eltwise_forward(stream.engine, src.desc, dst.desc, algorithm="relu")
    return dnnl.Primitive(pd).execute(stream, src=src, dst=dst, **more)


@pytest.fixture
def queue(engine):
    return cl.CommandQueue(cl.Context([interop.cl_device(engine)]))


def test_the_example_runs(engine, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "custom_opencl_kernel.py"))
    assert "are right" in capsys.readouterr().out


def test_a_context_has_one_engine(engine, queue):
    foreign = interop.stream(queue).engine
    assert foreign is interop.engine(queue.context) and foreign is not engine
    assert interop.engine(interop.cl_context(engine)) is engine
    assert interop.cl_queue(interop.stream(queue)) == queue


def test_a_slice_of_an_array_is_written_where_it_lies(queue):
    array = cl.array.to_device(queue, VALUES)
    part = interop.memory(array[1:3, ::2])
    relu(interop.stream(queue), part, part)
    want = VALUES.copy()
    want[1:3, ::2] = np.maximum(want[1:3, ::2], 0)
    np.testing.assert_array_equal(array.get(), want)


def test_a_buffer_becomes_a_memory_and_back(queue):
    stream = interop.stream(queue)
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=VALUES)
    memory = dnnl.Memory(md((4, 6)), stream.engine, buffer=buffer)
    relu(stream, memory, memory)
    assert interop.cl_buffer(memory) == buffer
    np.testing.assert_array_equal((interop.cl_array(memory, stream) * 2).get(), 2 * np.maximum(VALUES, 0))


def test_an_execution_waits_for_a_user_event(engine, stream):
    src, dst = dnnl.asmemory(VALUES, engine), dnnl.asmemory(VALUES * 0, engine)
    gate = cl.UserEvent(interop.cl_context(engine))
    event = relu(stream, src, dst, wait_for=[interop.event(gate)])
    assert not event.is_done
    gate.set_status(COMPLETE)
    interop.cl_event(event).wait()
    np.testing.assert_array_equal(dst.numpy(), np.maximum(VALUES, 0))


def test_shared_virtual_memory(engine, stream):
    if not engine.capabilities["svm"]:
        pytest.skip("the device has no shared virtual memory")
    src, dst = (interop.svm_memory(md((4, 6)), engine) for _ in range(2))
    src.write(VALUES)
    relu(stream, src, dst)
    assert isinstance(interop.cl_buffer(dst), cl.SVMPointer)
    with dst.map() as data:
        np.testing.assert_array_equal(data.view(np.float32), np.maximum(VALUES, 0).ravel())


def test_a_primitive_takes_pointers_and_buffers_by_turns(engine, stream):
    if not engine.capabilities["svm"]:
        pytest.skip("the device has no shared virtual memory")
    for kinds in itertools.product([interop.svm_memory, dnnl.Memory], repeat=2):
        src, dst = (kind(md((4, 6)), engine) for kind in kinds)
        src.write(VALUES)
        relu(stream, src, dst)
        np.testing.assert_array_equal(dst.numpy(), np.maximum(VALUES, 0))


def test_a_device_without_shared_virtual_memory_says_so(engine):
    with pytest.raises(dnnl.DeviceError, match="no shared virtual memory"):
        interop.svm_memory(md((4,)), interop.masked(engine, "svm=no"))


def test_a_buffer_of_another_context_is_refused(engine, queue):
    with pytest.raises(dnnl.InvalidArguments, match="another OpenCL context"):
        dnnl.Memory(md((4,)), engine, buffer=cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 16))


def test_a_reversed_array_is_refused(queue):
    with pytest.raises(dnnl.InvalidArguments, match="run back"):
        interop.memory(cl.array.to_device(queue, VALUES)[::-1])


@pytest.mark.parametrize("kind", ["host array", "pointer"])
def test_memory_that_its_owner_drops_lasts_until_the_device_is_done(engine, stream, kind):
    context, host = interop.cl_context(engine), VALUES.copy()
    if kind == "host array":
        buffer = cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    elif engine.capabilities["svm"]:
        host = cl.csvm_empty_like(context, VALUES)
        buffer = cl.SVM(host)
    else:
        pytest.skip("the device has no shared virtual memory")
    src, dst = dnnl.Memory(md((4, 6)), engine, buffer=buffer), dnnl.Memory(md((4, 6)), engine)
    src.write(VALUES)
    gate, remaining = cl.UserEvent(context), weakref.ref(host)
    relu(stream, src, dst, wait_for=[interop.event(gate)])
    del src, buffer, host
    was_kept = remaining() is not None
    gate.set_status(COMPLETE)
    stream.wait()
    assert was_kept and remaining() is None
    np.testing.assert_array_equal(dst.numpy(), np.maximum(VALUES, 0))


@pytest.mark.parametrize("start", [0, 3])
def test_a_buffer_is_no_better_aligned_than_the_host_array_under_it(engine, start):
    stream, room = dnnl.Stream(interop.masked(engine, "type=gpu")), np.zeros(64, np.float32)
    host = room[(1 - room.ctypes.data // 4) % 4 :]  # It starts 4 bytes past a vector.
    host[start : start + 24] = VALUES.ravel()
    buffer = cl.Buffer(interop.cl_context(stream.engine), cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    memory = dnnl.Memory(md((4, 6)).at_offset(start), stream.engine, buffer=buffer)
    relu(stream, memory, memory)
    np.testing.assert_array_equal(memory.numpy(), np.maximum(VALUES, 0))


def test_the_result_of_a_failed_execution_is_not_read(engine):
    if not engine.device.caps.is_cpu:
        pytest.skip("a GPU's context need not outlive a failed command")
    stream = dnnl.Stream(interop.masked(engine, ""))
    src, dst = (dnnl.asmemory(VALUES, stream.engine) for _ in range(2))
    gate, allocation = cl.UserEvent(interop.cl_context(stream.engine)), src.storage.allocation
    relu(stream, src, dst, wait_for=[interop.event(gate)])
    gate.set_status(-1)
    with pytest.raises(dnnl.DeviceError, match="cannot finish the work that uses a memory"):
        dst.numpy()
    del src
    reused = dnnl.asmemory(VALUES, stream.engine)
    assert reused.storage.allocation is allocation
    relu(stream, reused, dst)
    np.testing.assert_array_equal(dst.numpy(), np.maximum(VALUES, 0))


def test_executions_on_an_array_return_at_once_however_many_are_waiting(engine, stream):
    array = cl.array.to_device(cl.CommandQueue(interop.cl_context(engine)), VALUES)
    memory, gate = interop.memory(array), cl.UserEvent(array.context)
    array.add_event(gate)
    rescue = threading.Timer(30, gate.set_status, [COMPLETE])
    rescue.start()
    events = [relu(stream, memory, memory) for _ in range(20)]
    rescue.cancel()
    assert not events[0].is_done
    gate.set_status(COMPLETE)
    assert array.events == [interop.cl_event(events[-1])]
    np.testing.assert_array_equal(array.get(), np.maximum(VALUES, 0))


def test_an_execution_issues_the_work_on_an_array_that_it_waits_for(engine, stream, monkeypatch):
    array = cl.array.to_device(cl.CommandQueue(interop.cl_context(engine)), VALUES)
    gate, flushed, flush = cl.UserEvent(array.context), [], cl.CommandQueue.flush
    array.add_event(cl.enqueue_copy(array.queue, array.data, -VALUES, wait_for=[gate], is_blocking=False))
    is_queued = array.events[-1].command_execution_status == cl.command_execution_status.QUEUED
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda queue: (flushed.append(queue), flush(queue)))
    memory = interop.memory(array)
    relu(stream, memory, memory)
    gate.set_status(COMPLETE)
    assert array.queue in flushed or not is_queued
    np.testing.assert_array_equal(array.get(), np.maximum(-VALUES, 0))
