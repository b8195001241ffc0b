"""Graphs with other people's plugins: a backend of its own, and a device that can do little."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from graph.oracle import Twin, work
from support import assert_close

import dnnl_runtime as dnnl
from dnnl_reference.elementwise import ReferenceBinary, ReferenceEltwise, ReferenceReorder
from dnnl_reference.matmul import ReferenceMatmul
from dnnl_reference.normalization import ReferenceNormalization
from dnnl_runtime import plugin


@contextmanager
def installed(**provided):
    hooks = {hook: plugin.hookimpl(returning(items)) for hook, items in provided.items()}
    plugin.registry.register("guest", type("Guest", (), hooks)())
    try:
        yield
    finally:
        plugin.registry.unregister("guest")


def returning(items):
    return lambda self: items


class TanhBackend(plugin.GraphBackend):
    name, rank, device_kind = "numpy_tanh", plugin.Rank.TUNED, "cpu"

    def claim(self, offer):
        return [plugin.Claim([op], "tanh") for op in offer.ops if op.kind == "Tanh"]

    def plan(self, subgraph):
        return TanhPlan(subgraph)


class TanhPlan(plugin.PartitionPlan, plugin.PartitionKernel):
    def __init__(self, subgraph):
        (self.src,), (self.dst,), ops = subgraph.inputs, subgraph.outputs, subgraph.dag.ops
        self.outputs = {self.dst.id: self.dst.desc.resolve("abx")}
        self.inplace_ports = [(self.src.id, self.dst.id)]
        self.steps = [plugin.Step(name=ops[0].name, kind="tanh", ops=ops, impl="guest:tanh", engine=subgraph.engine)]

    def build(self, constants):
        return self

    def bind(self, memories, scratchpad):
        src, dst = memories[self.src.id], memories[self.dst.id]
        return [plugin.CallLaunch(lambda: dst.write(np.tanh(src.numpy())))]


def diamond():
    twin = Twin()
    top = twin.conv(twin.input((1, 8, 4, 4)))
    return twin, twin.op("Add", twin.op("Tanh", top), twin.conv(top))


def test_a_higher_rank_claims_first(any_engine):
    twin, y = diamond()
    with installed(dnnl_graph_backends=[TanhBackend()]):
        model = twin.check(any_engine, y)
    on_cpu = ["primitives", "numpy_tanh", "primitives"]
    assert [each.backend for each in model.partitions] == (on_cpu if any_engine.is_host else ["primitives"])
    assert ("guest:tanh" in model.explain()) == any_engine.is_host


def test_in_place_ports_may_be_one_memory():
    src, dst = (dnnl.graph.LogicalTensor(id, "f32", (2,)) for id in (0, 1))
    with installed(dnnl_graph_backends=[TanhBackend()]):
        compiled = dnnl.graph.Partition(dnnl.graph.Op(0, "Tanh", [src], [dst])).compile([src], [dst])
    data = np.float32([0, np.inf])
    compiled.execute(dnnl.Stream(), [dnnl.graph.Tensor(src, "cpu", data)], [dnnl.graph.Tensor(dst, "cpu", data)])
    assert compiled.inplace_ports == ((0, 1),) and data.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("claims", "message"),
    [([[0, 2, 3]], "wait for each other"), ([[1, 2]], "not connected"), ([[0, 1], [1]], "in two claims")],
)
def test_a_faulty_claim_is_refused(claims, message):
    def claim(offer):
        return [plugin.Claim([offer.ops[index] for index in each]) for each in claims]

    twin, _ = diamond()
    backend = SimpleNamespace(name="faulty", rank=1000, device_kind=None, claim=claim)
    with installed(dnnl_graph_backends=[backend]), pytest.raises(dnnl.Error, match=f"'faulty' claimed .*{message}"):
        dnnl.graph.compile(twin.graph)


class SimpleDevice(plugin.Device):
    kind = name = "simple"

    def allocate(self, nbytes):
        return dnnl.Engine("cpu").device.allocate(nbytes)


def simple(reference):
    """With no post-ops, and but for the reorder, row-major tensors only."""

    class Simple(reference):
        device_kind, features = "simple", ()

        def plan(self, problem, device):
            for desc in problem.arguments.values() if problem.kind != "reorder" else ():
                plugin.require(desc.is_any or desc == dnnl.MemoryDesc(desc.dims, desc.dtype), "not row-major")
            return super().plan(problem, device)

    implementation = Simple()
    implementation.name = f"guest:{reference.family.kind}"
    return implementation


@pytest.fixture
def simple_engine():
    families = (ReferenceBinary, ReferenceEltwise, ReferenceMatmul, ReferenceReorder)
    with installed(dnnl_devices=[SimpleDevice()], dnnl_implementations=list(map(simple, families))):
        yield dnnl.Engine("simple")


def test_a_device_without_post_ops_or_views_gets_plain_steps(simple_engine):
    twin = Twin()
    y = twin.op("MatMul", twin.input((4, 3)), twin.constant((4, 5)), transpose_a=True)
    model = twin.check(simple_engine, twin.op("ReLU", twin.op("Add", twin.input((5,)), y)))
    assert [step.impl for step in model.steps] == ["guest:reorder", "guest:matmul", "guest:binary", "guest:eltwise"]
    first = model(twin.feeds)["y0"]
    assert not np.shares_memory(first, model(twin.feeds)["y0"])


def softmax_between(twin):
    middle = twin.op("SoftMax", twin.op("Abs", twin.input((3, 4))), name="middle")
    return middle, twin.op("MatMul", middle, twin.op("SoftMax", twin.constant((4, 2)), name="weights"))


def test_a_fallback_is_announced_and_shown(simple_engine):
    twin = Twin()
    with pytest.warns(RuntimeWarning, match="no implementation for weights, middle, which will run on the CPU"):
        model = twin.check(simple_engine, *softmax_between(twin), fallback=True)
    assert [(step.kind, step.engine.kind) for step in model.steps][:4] == [
        ("eltwise", "simple"),
        ("transfer", "cpu"),
        ("softmax", "cpu"),
        ("transfer", "cpu"),
    ]


def test_a_fallback_can_be_forbidden(simple_engine):
    twin = Twin()
    with pytest.raises(dnnl.Unimplemented, match="SoftMax 'middle': no implementation for 'simple'"):
        twin.check(simple_engine, *softmax_between(twin), fallback=False)


def test_real_devices_fall_back_too(any_engine):
    if any_engine.is_host:
        pytest.skip("the CPU has nothing to fall back on")
    own = [impl for impl in plugin.registry.implementations() if impl.device_kind == any_engine.kind]
    twin = Twin()
    with dnnl.implementations(skip=[impl.name for impl in own if impl.family.kind in ("softmax", "fused")]):
        with pytest.warns(RuntimeWarning, match="middle"):
            model = twin.check(any_engine, *softmax_between(twin), fallback=True)
        assert work(model) == ["Abs", "SoftMax", "MatMul"]


def rms_norm(twin, declared=None):
    x = twin.input((2, 4), declared=declared)
    spread = twin.op("ReduceMean", twin.op("Square", x), axes=(1,), keep_dims=True)
    return twin.op("Divide", x, twin.op("Sqrt", twin.op("Add", spread, twin.constant(values=0.5))))


def norms_left(*kept):
    """The reference for all but the norm, which only `kept` may serve."""
    own = [impl.name for impl in plugin.registry.implementations() if impl.family is plugin.LayerNormalization]
    return dnnl.implementations(order=["reference:*"], skip=[name for name in own if name not in kept])


def by_hand(twin, y):
    twin.graph.finalize()
    (partition,) = twin.graph.get_partitions()
    compiled = partition.compile(partition.input_ports, partition.output_ports)
    arrays = zip(partition.input_ports, [*twin.feeds.values(), *twin.graph.constants.values()], strict=True)
    inputs = [dnnl.graph.Tensor(port.replace(dims=array.shape), "cpu", array) for port, array in arrays]
    output = dnnl.graph.Tensor(y.replace(dims=twin.value(y).shape))
    compiled.execute(dnnl.Stream(), inputs, [output]).wait()
    assert_close(output.numpy(), twin.value(y))


@pytest.mark.parametrize("run", [by_hand, lambda twin, y: twin.check("cpu", y)], ids=["partition", "whole"])
def test_a_pattern_that_the_device_lacks_stays_in_small_ops(run):
    twin = Twin()
    with norms_left():
        run(twin, rms_norm(twin))


def test_a_pattern_that_needs_known_dims_stays_in_small_ops_once_a_partition_is_compiled():
    class Sized(ReferenceNormalization):
        def plan(self, problem, device):
            plugin.require(not problem.src.is_runtime, "runtime dims")
            return super().plan(problem, device)

    twin, sized = Twin(), Sized(plugin.LayerNormalization)
    sized.name = "guest:sized"
    with installed(dnnl_implementations=[sized]), norms_left(sized.name):
        by_hand(twin, rms_norm(twin, (None, 4)))
