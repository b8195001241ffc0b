"""The least that a device plugin can be: storage that reads and writes, and one implementation."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import plugin


class ToyStorage(plugin.Storage):
    def __init__(self, nbytes):
        self.nbytes, self._bytes = nbytes, bytearray(nbytes)

    def read(self, offset, out):
        out[...] = np.frombuffer(self._bytes, np.uint8, out.size, offset)

    def write(self, offset, data):
        self._bytes[offset : offset + data.size] = data.tobytes()


class ToyDevice(plugin.Device):
    kind, other_kinds, name = "toy", ("gpu",), "a toy"

    def allocate(self, nbytes):
        return ToyStorage(nbytes)


class AbsKernel(plugin.Kernel):
    def bind(self, args):
        def run():
            with args["src"].storage.map() as data:
                values = np.abs(plugin.read_array(data, args["src"].desc))
            with args["dst"].storage.map() as data:
                plugin.write_array(data, args["dst"].desc, values)

        return plugin.CallLaunch(run)


@dataclasses.dataclass(frozen=True)
class AbsPlan(plugin.Plan):
    def build(self):
        return AbsKernel()


class Abs(plugin.Implementation):
    name, device_kind, family, rank = "toy:abs", "toy", plugin.Eltwise, plugin.Rank.GENERIC

    def plan(self, problem, device):
        plugin.require(problem.function.algorithm == "abs", "computes only abs")
        return AbsPlan(problem.resolve())


@pytest.fixture
def toy(installed):
    hooks = SimpleNamespace(
        dnnl_devices=plugin.hookimpl(lambda: [ToyDevice()]), dnnl_implementations=plugin.hookimpl(lambda: [Abs()])
    )
    installed("reference").register("toy", hooks)
    return dnnl.Engine("toy")


def test_either_kind_finds_the_same_engine(toy):
    assert dnnl.Engine("gpu") is toy and toy.kind == "toy"


def test_its_implementations_run_on_it_and_no_others(toy):
    assert dnnl.ops.eltwise(np.float32([[-1, 2], [3, -4]]).T, "abs", engine="toy").tolist() == [[1, 3], [2, 4]]
    with pytest.raises(dnnl.Unimplemented, match="toy:abs: declines: computes only abs"):
        dnnl.ops.eltwise(np.float32([1]), "exp", engine=toy)


def test_writing_a_view_leaves_the_rest(toy):
    memory = dnnl.asmemory(np.zeros((2, 3), np.float32), toy)
    memory.view((2, 1), (0, 1)).write([[1], [2]])
    assert memory.numpy().tolist() == [[0, 1, 0], [0, 2, 0]]


def test_a_memory_or_stream_of_another_engine_is_refused(toy):
    primitive = dnnl.Primitive(dnnl.eltwise_forward(toy, md((2,)), algorithm="abs"))
    here, there = dnnl.Memory(md((2,)), toy), dnnl.Memory(md((2,)), "cpu")
    with pytest.raises(dnnl.InvalidArguments, match="src is on cpu, expected on toy"):
        primitive.execute(dnnl.Stream(toy), src=there, dst=here)
    with pytest.raises(dnnl.InvalidArguments, match="the stream belongs to cpu"):
        primitive.execute(dnnl.Stream("cpu"), src=here, dst=here)
