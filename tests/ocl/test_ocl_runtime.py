"""Discovery, streams, the pool, caches, and faults after which the engine must go on."""

import multiprocessing
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_ocl import Grid, OclImplementation, Step, Tensor, interop
from dnnl_ocl.runtime import discovery, programs
from dnnl_runtime.plugin import Eltwise, Rank, hookimpl, registry
from dnnl_runtime.testing import check

ONES = np.ones((8, 8), np.float32)


def doubling(engine):
    return dnnl.eltwise_forward(engine, md((8, 8)), algorithm="linear", alpha=2)


def assert_usable(engine, primitive=None):
    memory = dnnl.asmemory(ONES, engine)
    (primitive or dnnl.Primitive(doubling(engine))).execute(dnnl.Stream(engine), src=memory, dst=memory)
    np.testing.assert_array_equal(memory.numpy(), 2 * ONES)


def platform(name, version, *models, kind=cl.device_type.GPU, **lacks):
    usable = {"available": True, "compiler_available": True, "opencl_c_version": "OpenCL C 1.2", "type": kind}
    usable |= {"single_fp_config": cl.device_fp_config.INF_NAN, "endian_little": 1, **lacks}
    devices = [SimpleNamespace(name=model, driver_version=version, **usable) for model in models]
    return SimpleNamespace(name=name, get_devices=lambda: devices)


def test_a_driver_listed_twice_counts_once_and_twin_cards_twice():
    cards = platform("Vendor", "580.1", "card", "card")
    old, new = (platform("PoCL", v, f"cpu-{v}", kind=cl.device_type.CPU) for v in ("3.1", "10.0"))
    found = discovery.distinct_devices([old, cards, cards, new])
    assert [device.name for device in found] == ["cpu-10.0", "card", "card"]


def test_without_a_driver_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", list)
    with pytest.raises(dnnl.DeviceError, match="pocl-opencl-icd"):
        discovery.find_handles()


@pytest.mark.parametrize(
    ("lacks", "complaint"), [("single_fp_config", "has no infinity"), ("endian_little", "has another byte order")]
)
def test_a_device_on_which_kernels_would_go_wrong_is_left_out(monkeypatch, lacks, complaint):
    monkeypatch.setattr(cl, "get_platforms", lambda: [platform("Vendor", "1", "chip", **{lacks: 0})])
    with pytest.raises(dnnl.DeviceError, match=f"; chip {complaint}"):
        discovery.find_handles()


def test_a_driver_that_does_not_know_the_cpu_is_named_as_the_cause(engine):
    with pytest.raises(dnnl.DeviceError, match=r"older than the CPU.*pocl-opencl-icd"):
        engine.device.compiler.compile("any", "#error unknown target CPU 'generic'")


def test_work_on_the_cpu_does_not_load_opencl():
    code = "import sys, numpy, dnnl_runtime as d; d.ops.eltwise(numpy.ones(2, 'f'), 'exp'); print(*sys.modules)"
    assert "pyopencl" not in subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ).split()


def test_events_order_an_out_of_order_stream(engine):
    stream, primitive = dnnl.Stream(engine, in_order=False), dnnl.Primitive(doubling(engine))
    memory, events = dnnl.asmemory(ONES, engine), []
    for _ in range(20):
        events = [primitive.execute(stream, src=memory, dst=memory, wait_for=events)]
    np.testing.assert_array_equal(memory.numpy(), 2**20 * ONES)


def test_times_need_a_profiling_stream(engine):
    memory, primitive = dnnl.asmemory(ONES, engine), dnnl.Primitive(doubling(engine))
    assert primitive.execute(dnnl.Stream(engine, profiling=True), src=memory, dst=memory).seconds > 0
    with pytest.raises(dnnl.DeviceError, match="profiling=True"):
        _ = primitive.execute(dnnl.Stream(engine), src=memory, dst=memory).seconds


def test_freed_memory_is_reused_only_when_the_device_is_done_with_it(engine):
    engine = interop.masked(engine, "")  # With a pool of its own.
    stream, gate = dnnl.Stream(engine), cl.UserEvent(interop.cl_context(engine))
    busy = dnnl.asmemory(ONES, engine)
    allocation = busy.storage.allocation
    dnnl.Primitive(doubling(engine)).execute(stream, src=busy, dst=busy, wait_for=[interop.event(gate)])
    del busy
    meanwhile = dnnl.Memory(md((8, 8)), engine)
    gate.set_status(cl.command_execution_status.COMPLETE)
    stream.wait()
    assert meanwhile.storage.allocation is not allocation
    assert dnnl.Memory(md((8, 8)), engine).storage.allocation is allocation


def test_a_new_buffer_is_handed_out_only_after_its_migration(engine):
    device = engine.device
    device.release_pooled()
    gate, complete = cl.UserEvent(device.context), cl.command_execution_status.COMPLETE
    cl.enqueue_barrier(device.transfers, [gate])
    threading.Timer(0.1, gate.set_status, [complete]).start()
    dnnl.Memory(md((8, 8)), engine)
    assert gate.command_execution_status == complete


def test_programs_come_from_the_disk_cache(engine, monkeypatch):
    assert_usable(interop.masked(engine, ""))
    monkeypatch.delattr(programs.Compiler, "compile")
    assert_usable(interop.masked(engine, ""))


def test_a_cache_blob_rebuilds_a_primitive_without_compiling(engine, monkeypatch):
    pd, elsewhere = doubling(engine), doubling(interop.masked(engine, ""))
    blob = dnnl.Primitive(pd).cache_blob()
    monkeypatch.delattr(programs.Compiler, "build")
    assert elsewhere.cache_blob_id == pd.cache_blob_id
    assert_usable(elsewhere.engine, dnnl.Primitive(elsewhere, cache_blob=blob))


def test_a_wrong_cache_blob_never_reaches_the_driver(engine):
    blob, fresh = dnnl.Primitive(doubling(engine)).cache_blob(), interop.masked(engine, "")
    other = dnnl.eltwise_forward(fresh, md((8, 8)), algorithm="exp")
    faults = {"damaged": blob[:-1], "not a cache blob": b"x" * 100, "format 2": blob[:8] + b"\2" + blob[9:]}
    for message, bad in {**faults, "another primitive": blob}.items():
        with pytest.raises(dnnl.InvalidArguments, match=message):
            dnnl.Primitive(other, cache_blob=bad)


def test_a_failed_build_gives_the_log(engine, tmp_path):
    source = tmp_path / "broken.cl"
    source.write_text("kernel void broken(PARAMETERS) { no_such_name; }")

    class Broken(OclImplementation):
        name, family, rank = "trial:broken", Eltwise, Rank.SPECIALIZED

        def steps(self, problem, caps):
            tensors = Tensor.all_of(problem.arguments)
            yield Step(source, tensors, Grid.over(tensors, caps))

    registry.register("trial", SimpleNamespace(dnnl_implementations=hookimpl(lambda: [Broken()])))
    try:
        with pytest.raises(dnnl.DeviceError, match=r"(?s)cannot build the kernel broken.*no_such_name"):
            dnnl.Primitive(doubling(engine))
    finally:
        registry.unregister("trial")
    assert_usable(engine)


def test_an_allocation_beyond_the_limit_is_refused(engine):
    with pytest.raises(dnnl.DeviceError, match="limit for one allocation"):
        dnnl.Memory(md((engine.capabilities["max_allocation"] + 1,), dtype="u8"), engine)
    assert_usable(engine)


def test_a_memory_of_another_engine_is_refused(engine, stream):
    for other in ("cpu", interop.masked(engine, "")):
        memory = dnnl.asmemory(ONES, other)
        with pytest.raises(dnnl.InvalidArguments, match="src is on"):
            dnnl.Primitive(doubling(engine)).execute(stream, src=memory, dst=memory)
    assert_usable(engine)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_that_drivers_do_not_survive(engine):
    def child(sender):
        try:
            dnnl.ops.eltwise(np.ones(3, np.float32), "relu", engine=engine)
        except dnnl.DeviceError as error:
            sender.send(str(error))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    context.Process(target=child, args=(sender,), daemon=True).start()
    assert receiver.poll(60)
    assert "do not survive a fork" in receiver.recv()


def test_an_integer_average_over_padded_windows_ends(engine):
    """Its formula has NaN for the mean of no elements."""
    src, window = md((2, 8, 14, 14), "nhwc", "s32"), {"kernel": 3, "strides": 2, "padding": [(1, 2)] * 2}
    pd = dnnl.pooling_forward(engine, src, algorithm="avg_exclude_padding", **window)
    assert check(pd).faults == ()
