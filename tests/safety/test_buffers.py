"""Kernels stay inside their tensors, and an awkward array gives the right result or `InvalidArguments`."""

import gc
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safety.tails import TAILS
from support import assert_close, md, random_array
from support.processes import finish, start

import dnnl_runtime as dnnl
from dnnl_runtime.testing import Guarded, check


@pytest.mark.parametrize("cap", ["AVX2", "ALL"])
@pytest.mark.parametrize("name", TAILS)
def test_a_tail_against_protected_pages(monkeypatch, name, cap):
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", cap)
    pd = TAILS[name](17)("cpu", order="cpu_numba:*", strict=True)
    assert not check(pd, fence="start").faults and not check(pd, fence="end").faults


def test_a_slice_of_the_sweep():
    command = [sys.executable, Path(__file__).with_name("sweep.py"), "--problems=48", "--tails", "--jobs=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("fence", "offset"), [("start", -1), ("end", 12)])
def test_a_read_of_one_byte_beyond_a_fence_is_fatal(fence, offset):
    script = f"""
        import ctypes, resource
        from dnnl_runtime.testing import Guarded
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        array = Guarded(dnnl.MemoryDesc((3,)), "cpu", np.ones(3), fence={fence!r}).memory.numpy()
        print(array.sum(), flush=True)
        ctypes.string_at(array.ctypes.data + {offset}, 1)
    """
    assert finish(start(script), -signal.SIGBUS if sys.platform == "darwin" else -signal.SIGSEGV) == "3.0\n"


def misaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def in_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


AWKWARD = {
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
    "misaligned": misaligned,
    "in packed records": in_records,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "reversed": lambda array: array[::-1, ::-1],
    "overlapping itself": lambda array: np.lib.stride_tricks.as_strided(array, strides=(4, 4)),
    "broadcast": lambda array: np.broadcast_to(array[0], array.shape),
}


def by_primitive(array, engine):
    src, dst = dnnl.asmemory(array, engine), dnnl.Memory(md(array.shape), engine)
    pd = dnnl.eltwise_forward(engine, src.desc, dst.desc, algorithm="abs")
    dnnl.Primitive(pd).execute(dnnl.Stream(engine), src=src, dst=dst)
    return dst.numpy()


def by_graph(array, engine, is_constant=False):
    graph = dnnl.graph.Graph()
    graph.output("y", graph.op("Abs", graph.constant(array) if is_constant else graph.input("x", array.shape)))
    return dnnl.graph.compile(graph, engine)({} if is_constant else {"x": array})["y"]


WAYS = {
    "primitive": by_primitive,
    "function": lambda array, engine: dnnl.ops.eltwise(array, "abs", engine=engine),
    "graph": by_graph,
    "constant": lambda array, engine: by_graph(array, engine, is_constant=True),
}
UNSHAREABLE = ("misaligned", "in packed records", "reversed", "overlapping itself")


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("way", WAYS)
def test_an_awkward_input(any_engine, way, kind):
    array = AWKWARD[kind](random_array((400, 401)))  # Too large for a graph to copy it anyway.
    try:
        result = WAYS[way](array, any_engine)
    except dnnl.InvalidArguments:
        assert kind == "byte-swapped" or (kind in UNSHAREABLE and way == "primitive" and any_engine.is_host)
    else:
        assert np.array_equal(result, abs(array))


@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_output_is_refused(kind):
    src, array = dnnl.asmemory(np.ones((4, 5), np.float32)), AWKWARD[kind](random_array((4, 5)))
    before = array.copy()
    with pytest.raises(dnnl.InvalidArguments):
        dst = dnnl.asmemory(array)
        dnnl.Primitive(dnnl.reorder("cpu", src.desc, dst.desc)).execute(dnnl.Stream(), src=src, dst=dst)
    assert np.array_equal(array, before)


def test_arrays_may_be_dropped_while_a_stream_uses_them(any_engine):
    ones, stream = np.ones((256, 256), np.float32), dnnl.Stream(any_engine)
    primitive = dnnl.Primitive(dnnl.matmul(any_engine, *[md(ones.shape)] * 3))
    results = [dnnl.Memory(md(ones.shape), any_engine) for _ in range(8)]
    launches = []
    for number, dst in enumerate(results):
        src, weights = (dnnl.asmemory(ones * factor, any_engine) for factor in (number, 2))
        launches.append(primitive.bind({"src": src, "weights": weights, "dst": dst}))
    del src, weights, primitive
    dnnl.primitive_cache.clear()
    gc.collect()
    while launches:
        stream.submit(launches.pop())
        dnnl.asmemory(ones * np.nan, any_engine)  # It would get the bytes of whatever was freed too soon.
    for number, dst in enumerate(results):
        assert_close(dst.numpy(), ones * 512 * number, exact=True)


WILD = np.int32([-(2**31), -7, 0, 5, 2**31 - 1])


@pytest.mark.parametrize("fence", ["start", "end"])
@pytest.mark.parametrize(
    "describe",
    [
        lambda **options: dnnl.gather("cpu", md((5, 9)), md((5,), dtype="s32"), **options),
        lambda **options: dnnl.scatter(
            "cpu", md((5, 9)), md((5, 1), dtype="s32"), md((5, 9)), algorithm="sum", **options
        ),
        lambda **options: dnnl.matmul("cpu", dnnl.SparseDesc((4, 5), nnz=5), md((5, 9)), **options),
        lambda **options: dnnl.matmul("cpu", md((9, 4)), dnnl.SparseDesc((4, 5), nnz=5), **options),
        lambda **options: dnnl.matmul("cpu", dnnl.SparseDesc((4, 5), "f32", "coo", nnz=5), md((5, 9)), **options),
        lambda **options: dnnl.reorder("cpu", dnnl.SparseDesc((4, 5), nnz=5), md((4, 5)), **options),
    ],
    ids=["gather", "scatter", "csr src", "csr weights", "coo src", "csr reorder"],
)
def test_wild_indices_stay_inside_the_tensors(describe, fence):
    pd = describe(order="cpu_numba:*", strict=True)
    tensors = {
        name: Guarded(desc, "cpu", WILD.reshape(desc.dims) if desc.dtype == "s32" else np.ones(desc.dims), fence=fence)
        for name, desc in pd.arguments.items()
    }
    dnnl.Stream().submit(dnnl.Primitive(pd).bind({name: tensor.memory for name, tensor in tensors.items()}))
    assert not tensors["dst"].faults_as_output() and not np.isnan(tensors["dst"].memory.numpy()).any()
