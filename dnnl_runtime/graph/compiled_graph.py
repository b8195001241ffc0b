"""A whole graph as one callable."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api import Engine, EngineLike, Memory, Stream, asmemory
from dnnl_runtime.api.binding import check_names, match_memory, overlap
from dnnl_runtime.api.memory import as_ndarray
from dnnl_runtime.device import HostStorage, Launch, batch
from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.arena import Arena
from dnnl_runtime.graph.backend import PartitionKernel, Step
from dnnl_runtime.graph.dag import Dag
from dnnl_runtime.graph.graph import Graph
from dnnl_runtime.graph.logical_tensor import LogicalTensor
from dnnl_runtime.graph.op import Op
from dnnl_runtime.graph.partition import Partition
from dnnl_runtime.graph.partitioning import partition
from dnnl_runtime.layout import MemoryDesc


def compile(
    graph: Graph, engine: EngineLike | None = None, *, fallback: bool = True, policy: str = "fusion"
) -> CompiledGraph:
    """All partitions of a graph as one callable, with its constants prepared. The graph is left as it is.

    Work that the engine cannot do runs on the CPU, with a warning; with `fallback=False` it is `Unimplemented`.
    """
    check(isinstance(graph, Graph), f"expected a Graph, got a {type(graph).__name__}")
    compiled = CompiledGraph(graph, Engine.of(engine or graph.engine_kind), fallback=fallback, policy=policy)
    steps = (*compiled.preparation, *compiled.steps)
    if moved := [step.name for step in steps if step.pd and step.engine is not compiled.engine]:
        message = f"{compiled.engine} has no implementation for {', '.join(moved)}, which will run on the CPU"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return compiled


class _Stage(NamedTuple):
    partition: Partition
    kernel: PartitionKernel
    ports: Mapping[int, MemoryDesc]
    """The variable inputs and the outputs."""


class _Workspace(NamedTuple):
    """All that one call needs to itself."""

    stream: Stream
    inputs: Mapping[str, Memory]
    outputs: Mapping[str, Memory]
    launches: Sequence[Launch]


class CompiledGraph:
    """What `compile` returns: call it with arrays by name. Threads may share it."""

    def __init__(self, graph: Graph, engine: Engine, *, fallback: bool, policy: str) -> None:
        dag, inputs, outputs = _with_named_ports(graph)
        self.engine = engine
        self.inputs: Mapping[str, LogicalTensor] = MappingProxyType(inputs)
        self.outputs: Mapping[str, LogicalTensor] = MappingProxyType(outputs)
        partitions = [each for each in partition(dag, engine.kind, graph.fpmath, policy) if each.ops[0].kind != "End"]
        self._stages = list(self._compile(dag, partitions, graph.constants, fallback))
        ports = {tensor.id for tensor in (*inputs.values(), *outputs.values())}
        self._arena = Arena[int | Partition](
            {id: desc.nbytes for id, desc in stage.ports.items() if id not in ports}
            | {stage.partition: stage.kernel.scratchpad}
            for stage in self._stages
        )
        self._idle: list[_Workspace] = []

    def _compile(
        self, dag: Dag, partitions: Sequence[Partition], constants: Mapping[int, NDArray[Any]], fallback: bool
    ) -> Iterator[_Stage]:
        backend_of = {op: each.backend for each in partitions for op in each.ops}
        tensors = {tensor.id: tensor for tensor in dag.inputs}
        for each in partitions:
            inputs = [tensors[port.id] for port in each.input_ports]
            # A backend chooses the layout of what only it will read.
            outputs = [
                port.replace(layout_type="any" if readers == {each.backend} else "strided")
                for port in each.output_ports
                for readers in [{backend_of.get(reader) for reader in dag.consumers(port)}]
            ]
            plan = each._plan(inputs, outputs, self.engine, fallback=fallback)
            tensors |= {id: LogicalTensor.from_desc(id, desc, str(each.backend)) for id, desc in plan.outputs.items()}
            values = {t.id: np.require(constants[t.id], requirements=["C", "A"]) for t in inputs if t.is_constant}
            kernel = plan.build({id: asmemory(array, self.engine) for id, array in values.items()})
            yield _Stage(each, kernel, {t.id: t.desc for t in inputs if not t.is_constant} | dict(plan.outputs))

    @property
    def partitions(self) -> tuple[Partition, ...]:
        return tuple(stage.partition for stage in self._stages)

    @property
    def steps(self) -> tuple[Step, ...]:
        """What each call does, in order."""
        return tuple(step for stage in self._stages for step in stage.kernel.steps)

    @property
    def preparation(self) -> tuple[Step, ...]:
        """What was done once, to the constants."""
        return tuple(step for stage in self._stages for step in stage.kernel.preparation)

    @property
    def scratchpad_size(self) -> int:
        """Bytes that hold all intermediate tensors and the kernels' own scratch."""
        return self._arena.nbytes

    def explain(self) -> str:
        """The partitions, each with its one-time steps and those of every call."""
        lines = [f"graph on {self.engine}: {len(self.steps)} steps, {self.scratchpad_size:,} bytes of scratchpad"]
        for number, (each, kernel, _) in enumerate(self._stages):
            lines.append(f"partition {number} of {each.backend}: {len(each.ops)} ops")
            lines += [f"  once  {step}" for step in kernel.preparation]
            lines += [f"  run   {step}" for step in kernel.steps]
        return "\n".join(lines)

    def __call__(self, inputs: Mapping[str, Any] = MappingProxyType({})) -> dict[str, NDArray[Any]]:
        """The outputs, as new arrays. The inputs are NumPy arrays or DLPack tensors of the declared dims and types."""
        arrays = self._checked(inputs)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        for name, array in arrays.items():
            workspace.inputs[name].write(array)
        workspace.stream.submit(workspace.launches).wait()
        results = {name: _new_array(memory) for name, memory in workspace.outputs.items()}
        self._idle.append(workspace)
        return results

    def bind(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> list[Launch]:
        """Launches for `Stream.submit` that work on the caller's row-major memories, with no copy and no wait."""
        check_names("graph", self.inputs, inputs)
        check_names("graph", self.outputs, outputs)
        sides = (("input", self.inputs, inputs), ("output", self.outputs, outputs))
        named = {
            port.id: (f"{side} {n!r}", port, given[n]) for side, ports, given in sides for n, port in ports.items()
        }
        args = {id: match_memory(what, port.desc, memory, self.engine) for id, (what, port, memory) in named.items()}
        for name, port in self.outputs.items():
            check(not args[port.id].storage.readonly, f"output {name!r} is read-only")
            for id, other in args.items():
                check(id == port.id or not overlap(args[port.id], other), f"output {name!r} overlaps {named[id][0]}")
        ports = {id: memory for id, (_, _, memory) in named.items()}
        buffer = Memory(MemoryDesc((self._arena.nbytes,), "u8"), self.engine)
        launches: list[Launch] = []
        for each, kernel, descs in self._stages:
            memories = {id: ports.get(id) or self._arena.place(id, desc, buffer) for id, desc in descs.items()}
            launches += kernel.bind(memories, self._arena.place(each, MemoryDesc((kernel.scratchpad,), "u8"), buffer))
        return batch(launches)

    def _new_workspace(self) -> _Workspace:
        inputs = {name: Memory(port.desc, self.engine) for name, port in self.inputs.items()}
        outputs = {name: Memory(port.desc, self.engine) for name, port in self.outputs.items()}
        return _Workspace(Stream(self.engine), inputs, outputs, self.bind(inputs, outputs))

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        if not isinstance(inputs, Mapping):
            raise InvalidArguments(f"expected a dict of arrays by name, got a {type(inputs).__name__}")
        check_names("graph", self.inputs, inputs)
        arrays = {name: as_ndarray(value) for name, value in inputs.items()}
        for name, array in arrays.items():
            port = self.inputs[name]
            if array.shape != port.dims or port.dtype is None or array.dtype != port.dtype.numpy:
                expected = f"expected {port.dims} and {port.desc.dtype.numpy}"
                raise InvalidArguments(f"input {name!r} has shape {array.shape} and type {array.dtype}, {expected}")
        return arrays


def _new_array(memory: Memory) -> NDArray[Any]:
    return memory.numpy().copy() if isinstance(memory.storage, HostStorage) else memory.numpy()


def _with_named_ports(graph: Graph) -> tuple[Dag, dict[str, LogicalTensor], dict[str, LogicalTensor]]:
    """The ops that the outputs need, on row-major tensors; then the inputs and the outputs by name.

    A tensor with no name goes by its id. A graph without `End` gives what nothing reads.
    """
    dag = Dag(graph.ops).completed()
    written = [tensor for op in dag.ops for tensor in op.outputs]
    marked = [op.inputs[0] for op in dag.ops if op.kind == "End"] or [t for t in written if not dag.consumers(t)]
    outputs = _named(graph.outputs, marked)
    check(outputs, "the graph has no outputs")
    inputs = _named(graph.inputs, [tensor for tensor in dag.inputs if tensor.id not in graph.constants])
    for name, tensor in inputs.items():
        check(tensor.dtype and tensor.has_shape, f"input {name!r} is {tensor}, but compiling takes a type and all dims")
        inputs[name] = LogicalTensor(tensor.id, tensor.dtype, tensor.dims)

    ops = dag.needed_for(outputs.values())
    new_ids = itertools.count(graph._next_id)
    unused = {tensor.id for tensor in written}
    for name, tensor in outputs.items():
        if tensor.id not in unused:  # An input, a constant or a repeat: it gets a buffer of its own.
            outputs[name] = LogicalTensor(next(new_ids))
            ops.append(Op(next(new_ids), "Reorder", [tensor], [outputs[name]], name))
        unused.discard(tensor.id)
        ops.append(Op(next(new_ids), "End", [outputs[name]]))

    for op in ops:
        if op.kind == "Wildcard":
            raise Unimplemented(f"{op} is for the caller to run; take the graph's partitions one by one")
    sources = {tensor.id: tensor for tensor in (*dag.inputs, *inputs.values())}
    dag = Dag(ops).for_inputs(sources)
    results = {tensor.id: tensor for op in dag.ops for tensor in op.outputs}
    return dag, inputs, {name: results[tensor.id] for name, tensor in outputs.items()}


def _named(declared: Mapping[str, LogicalTensor], tensors: Sequence[LogicalTensor]) -> dict[str, LogicalTensor]:
    known = {tensor.id for tensor in declared.values()}
    unnamed = {str(tensor.id): tensor for tensor in tensors if tensor.id not in known}
    for name in declared.keys() & unnamed.keys():
        raise InvalidArguments(f"the name {name!r} is taken by {unnamed[name]}, which has no other")
    return {**declared, **unnamed}
