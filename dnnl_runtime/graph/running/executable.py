"""A graph's partitions, compiled and joined, with a plan for the memory between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from dnnl_runtime.api import Engine, Memory
from dnnl_runtime.device import Launch, batch
from dnnl_runtime.graph.backends.backend import PartitionKernel
from dnnl_runtime.graph.backends.constants import Constants, Derived
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.partitions.partition import Partition, partition
from dnnl_runtime.graph.program.arena import Arena
from dnnl_runtime.graph.sizes.layouts import Dims, Layout, concrete
from dnnl_runtime.graph.sizes.symbols import Sizes
from dnnl_runtime.layout import MemoryDesc

Binder: TypeAlias = Callable[[Mapping[int, Memory]], list[Launch]]
"""From the inputs and the outputs, by tensor id."""


class Settings(NamedTuple):
    engine: Engine
    fallback: bool = True
    policy: str = "fusion"
    blocked_layouts: bool = True
    numerics: Numerics = Numerics()
    most_staged_bytes: int = 1 << 20
    """Of all inputs and outputs on the CPU. Copying as much takes less time than binding the caller's arrays."""
    weights: frozenset[str] = frozenset()
    """The inputs that seldom move. The CPU reads them where they are, however small."""
    magnitudes: Mapping[str, float] | None = None
    """For a `precision`, the largest magnitude to expect in some f32 inputs, as is known of constants."""


class Stage(NamedTuple):
    partition: Partition
    kernel: PartitionKernel
    ports: Mapping[int, Layout]
    """The variable inputs and the outputs."""


class Executable:
    def __init__(self, outline: Outline, dims: Mapping[str, Dims], settings: Settings, derived: Derived) -> None:
        self.inputs = {name: LogicalTensor(t.id, t.dtype, dims[name]) for name, t in outline.inputs.items()}
        constants = {id: LogicalTensor(id, a.dtype, a.shape, None, "constant") for id, a in outline.constants.items()}
        dag = outline.dag.for_inputs(constants | {tensor.id: tensor for tensor in self.inputs.values()})
        self.outputs = {name: dag.tensors[tensor.id] for name, tensor in outline.outputs.items()}
        self.complaints = outline.complaints or {}
        self.results = {name: tensor for name, tensor in self.outputs.items() if name not in self.complaints}
        self.stages = list(_stages(dag, outline, settings, derived))
        self._ports = {tensor.id: tensor.layout for tensor in (*self.inputs.values(), *self.outputs.values())}

    def sized(self, sizes: Sizes) -> SizedExecutable:
        return SizedExecutable(self.stages, self._ports, sizes)


class SizedExecutable:
    def __init__(self, stages: Sequence[Stage], ports: Mapping[int, Layout], sizes: Sizes) -> None:
        self.ports = {id: concrete(layout, sizes) for id, layout in ports.items()}
        self._kernels = [stage.kernel.sized(sizes) for stage in stages]
        self._inner = [{id: concrete(each, sizes) for id, each in s.ports.items() if id not in ports} for s in stages]
        self._placement = Arena[int | PartitionKernel](
            {**{id: desc.nbytes for id, desc in inner.items()}, kernel: kernel.scratchpad}
            for kernel, inner in zip(self._kernels, self._inner, strict=True)
        ).placed(sizes)
        self.nbytes = self._placement.nbytes

    def binder(self, room: Memory) -> Binder:
        """`room` is a u8 memory of `nbytes` or more."""
        place, parts = self._placement.place, []
        for kernel, inner in zip(self._kernels, self._inner, strict=True):
            bind = kernel.binder(place(kernel, MemoryDesc((kernel.scratchpad,), "u8"), room))
            parts.append((bind, {id: place(id, desc, room) for id, desc in inner.items()}))
        return lambda ports: batch(launch for bind, inner in parts for launch in bind({**ports, **inner}))


def _stages(dag: Dag, outline: Outline, settings: Settings, derived: Derived) -> Iterator[Stage]:
    engine, numerics = settings.engine, settings.numerics
    fpmath = numerics.fpmath or outline.fpmath
    partitions = [each for each in partition(dag, engine.kind, fpmath, settings.policy) if each.ops[0].kind != "End"]
    backend_of = {op: each.backend for each in partitions for op in each.ops}
    tensors = {tensor.id: tensor for tensor in dag.inputs}
    expected = {outline.inputs[name].id: size for name, size in (settings.magnitudes or {}).items()}
    for each in partitions:
        inputs = [tensors[port.id] for port in each.input_ports]
        # A backend chooses the layout of what only it will read.
        outputs = [
            port.replace(layout_type="any" if readers == {each.backend} else "strided")
            for port in each.output_ports
            for readers in [{backend_of.get(reader) for reader in dag.consumers(port)}]
        ]
        arrays = {tensor.id: outline.constants[tensor.id] for tensor in inputs if tensor.is_constant}
        constants = Constants(arrays, engine, derived, are_private=outline.has_private_constants)
        plan, results = each._plan(
            inputs,
            outputs,
            engine,
            fallback=settings.fallback,
            blocked_layouts=settings.blocked_layouts,
            scalars=constants.scalars(),
            deterministic=numerics.deterministic,
            precision=numerics.precision,
            magnitudes=expected | constants.magnitudes() if numerics.precision else {},
        )
        tensors |= {id: tensor.replace(property_type="variable") for id, tensor in results.items()}
        ports = {tensor.id: tensor.layout for tensor in (*inputs, *results.values()) if tensor.id not in constants}
        yield Stage(each, plan.build(constants), ports)
