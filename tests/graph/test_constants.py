"""A constant keeps the value that it had when it was compiled, wherever its memory came from."""

import pickle
import tracemalloc

import numpy as np
import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.graph import Graph, LogicalTensor, Op, Tensor
from dnnl_runtime.graph.building.outline import outline_of
from dnnl_runtime.graph.running.compiled_graph import Port
from dnnl_runtime.graph.running.executable import Settings

DIMS = (1, 1, 1)
NCX = {"data_format": "NCX", "weights_format": "OIX"}


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def of_a_bytearray(path):
    data = bytearray(np.float32(2).tobytes())
    return np.frombuffer(memoryview(data).toreadonly(), np.float32).reshape(DIMS), np.frombuffer(data, np.float32)


def of_a_file(path):
    writer = np.memmap(path / "constant", np.float32, "w+", shape=DIMS)
    writer[...] = 2
    return np.memmap(path / "constant", np.float32, "r", shape=DIMS), writer


def of_an_array(view):
    return lambda path: (view(base := np.full(DIMS, 2, np.float32)), base)


SOURCES = {
    "array": of_an_array(np.asarray),
    "broadcast": of_an_array(lambda base: np.broadcast_to(base[0, 0], DIMS)),
    "read-only view": of_an_array(read_only),
    "memory": of_an_array(dnnl.asmemory),
    "read-only memory": of_an_array(lambda base: dnnl.asmemory(read_only(base))),
    "tensor": of_an_array(lambda base: pytest.importorskip("torch").from_numpy(base)),
    "bytearray": of_a_bytearray,
    "mapped file": of_a_file,
}
"""Each gives a constant that holds 2, and a writable array over the same bytes."""


@pytest.mark.parametrize("widths", [[3], [3, 4]], ids=["known dims", "open dims"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_later_write_does_not_reach_a_compiled_graph(any_engine, tmp_path, source, widths):
    array, writer = SOURCES[source](tmp_path)
    graph = Graph()
    x, constant = graph.input("x", (1, 1, None if widths[1:] else 3)), graph.constant(array)
    graph.output("y", graph.op("Add", graph.op("Convolution", x, constant, **NCX), constant))
    graph.output("constant", constant)
    model = dnnl.graph.compile(graph, any_engine)
    for width in widths:  # A convolution compiles again for each.
        writer += 1
        results = model({"x": np.full((1, 1, width), 5, np.float32)})
        assert results["y"].tolist() == [[[12] * width]]
        assert results["constant"].item() == 2


def test_a_broadcast_constant_survives_a_write_and_a_pickle(any_engine):
    base, graph = np.float32([1, 2, 3]), Graph()
    graph.output("y", graph.op("Add", graph.input("x", (None, 2, 3)), graph.constant(np.broadcast_to(base, (2, 3)))))
    model = dnnl.graph.compile(graph, any_engine)
    base[:] = 0
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each({"x": np.zeros((1, 2, 3), np.float32)})["y"].tolist() == [[[1, 2, 3]] * 2]


@pytest.mark.parametrize("widths", [[3, 3], [3, 4, 3]], ids=["known dims", "open dims"])
@pytest.mark.parametrize("view", [np.asarray, read_only])
def test_a_partition_keeps_the_values_that_a_constant_first_had(any_engine, view, widths):
    x = LogicalTensor(0, "f32", (1, 1, None if 4 in widths else 3))
    constant, inner, y = LogicalTensor(1, "f32", DIMS, property_type="constant"), LogicalTensor(2), LogicalTensor(3)
    graph = Graph(any_engine)
    graph.add_op(Op(0, "Convolution", [x, constant], [inner], **NCX))
    graph.add_op(Op(1, "Add", [inner, constant], [y]))
    graph.finalize()
    (partition,) = graph.get_partitions()
    compiled = partition.compile([x, constant], [LogicalTensor(3, "f32")], any_engine)
    base = np.full(DIMS, 2, np.float32)
    given = Tensor(constant, any_engine, view(base))
    for width in widths:
        src, dst = (
            Tensor(LogicalTensor(id, "f32", (1, 1, width)), any_engine, np.full((1, 1, width), 5, np.float32))
            for id in (0, 3)
        )
        compiled.execute(dnnl.Stream(any_engine), [src, given], [dst]).wait()
        assert dst.numpy().tolist() == [[[12] * width]]
        base += 1
        if not given.memory.storage.readonly:
            given.memory.write(base)


def test_the_constants_of_an_importer_are_not_copied():
    table = np.ones((1 << 12, 1 << 10), np.float32)

    def trace(dims):
        graph = Graph()
        graph.output("y", graph.op("Gather", graph.constant(table), graph.input("rows", dims["rows"], "s32"), axis=0))
        return outline_of(graph)._replace(has_private_constants=True)

    def compiled():
        return dnnl.graph.CompiledGraph({"rows": Port(dnnl.DataType.s32, [1])}, trace, Settings(dnnl.Engine("cpu")))

    compiled()  # Compiling the kernel allocates too.
    tracemalloc.start()
    try:
        model, peak = compiled(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < table.nbytes / 4
    assert model({"rows": np.int32([7])})["y"].sum() == table.shape[1]


def test_array_functions_read_their_weights_on_every_call(any_engine):
    base, x = np.ones((2, 2), np.float32), np.ones((1, 2), np.float32)
    weights = read_only(base)
    for value in (1, 2):
        base[...] = value
        assert dnnl.ops.matmul(x, weights, engine=any_engine).tolist() == [[2 * value] * 2]
