"""A graph's partitions, compiled and joined into one program."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dnnl_runtime.api import Engine
from dnnl_runtime.graph.backends.backend import BuiltPartition
from dnnl_runtime.graph.backends.constants import Constants, Derived
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.partitions.assembly import Assembly
from dnnl_runtime.graph.partitions.partition import Partition, partition_of
from dnnl_runtime.graph.partitions.partitioning import divided
from dnnl_runtime.graph.sizes.layouts import Dims, Layout


class Settings(NamedTuple):
    engine: Engine
    fallback: bool = True
    policy: str = "fusion"
    blocked_layouts: bool = True
    numerics: Numerics = Numerics()
    magnitudes: Mapping[str, float] | None = None
    """For a `precision`, the largest magnitude to expect in some f32 inputs, as is known of constants."""


class Piece(NamedTuple):
    """A partition of the compiled graph."""

    partition: Partition
    built: BuiltPartition
    ports: Mapping[int, Layout]
    """The variable inputs and the outputs."""


class Executable:
    def __init__(self, outline: Outline, dims: Mapping[str, Dims], settings: Settings, derived: Derived) -> None:
        self.inputs = {name: LogicalTensor(t.id, t.dtype, dims[name]) for name, t in outline.inputs.items()}
        constants = {tensor.id: tensor for tensor in outline.dag.inputs if tensor.id in outline.constants}
        dag = outline.dag.for_inputs(constants | {tensor.id: tensor for tensor in self.inputs.values()})
        self.outputs = {name: dag.tensors[tensor.id] for name, tensor in outline.outputs.items()}
        self.complaints = outline.complaints or {}
        self.results = {name: tensor for name, tensor in self.outputs.items() if name not in self.complaints}
        self.pieces = list(_pieces(dag, outline, settings, derived))
        ports = {tensor.id: tensor.layout for tensor in (*self.inputs.values(), *self.outputs.values())}
        partitions = [(piece.built, piece.ports) for piece in self.pieces]
        self.assembly = Assembly(settings.engine, partitions, ports, [*self.inputs, *self.outputs])


def _pieces(dag: Dag, outline: Outline, settings: Settings, derived: Derived) -> Iterator[Piece]:
    engine, numerics = settings.engine, settings.numerics
    fpmath = numerics.fpmath or outline.fpmath
    assignments = [each for each in divided(dag, engine.kind, fpmath, settings.policy) if each.dag.ops[0].kind != "End"]
    backend_of = {op: each.supporter().name for each in assignments for op in each.dag.ops}
    tensors = {tensor.id: tensor for tensor in dag.inputs}
    expected = {outline.inputs[name].id: size for name, size in (settings.magnitudes or {}).items()}
    for each in assignments:
        inputs = [tensors[port.id] for port in each.dag.inputs]
        # A backend chooses the layout of what only it will read.
        outputs = [
            port.replace(layout_type="any" if readers == {each.supporter().name} else "strided")
            for port in each.outputs
            for readers in [{backend_of.get(reader) for reader in dag.consumers(port)}]
        ]
        arrays = {tensor.id: outline.constants[tensor.id] for tensor in inputs if tensor.is_constant}
        constants = Constants(arrays, engine, derived, are_private=outline.has_private_constants)
        plan, results = each.plan(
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
        yield Piece(partition_of(each), plan.build(constants), ports)
