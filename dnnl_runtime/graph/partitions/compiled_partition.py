"""Compiled partitions, whose layouts are fixed and whose dims may still be partly unknown."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_runtime.api import Engine, Event, Memory, Stream
from dnnl_runtime.api.binding import match_memory, overlap
from dnnl_runtime.api.stream import check_stream
from dnnl_runtime.device import Argument, Launch, Storage
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.backends.backend import BuiltPartition, PartitionPlan, Step
from dnnl_runtime.graph.backends.constants import Constants, Derived, copy_of
from dnnl_runtime.graph.backends.profile import observers
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.partitions.assembly import Assembly
from dnnl_runtime.graph.partitions.assignment import Assignment
from dnnl_runtime.graph.partitions.tensor import Tensor
from dnnl_runtime.graph.sizes.layouts import Dims, concrete
from dnnl_runtime.graph.sizes.symbols import Sizes
from dnnl_runtime.graph.sizes.variants import Variants


class _Prepared(NamedTuple):
    constants: Mapping[int, Tensor]
    built: BuiltPartition
    assembly: Assembly


@dataclass
class _Planned:
    plan: PartitionPlan
    ports: Mapping[int, LogicalTensor]
    prepared: _Prepared | None = None


class _BoundPorts(NamedTuple):
    tensors: tuple[tuple[Tensor, ...], tuple[Tensor, ...]]
    arena: Storage
    """The scratchpad of one stream and thread."""
    observers: object
    built: BuiltPartition
    launches: Sequence[Launch]


class CompiledPartition:
    """A partition that is ready to execute, as returned by `Partition.compile`. Threads may share it."""

    def __init__(
        self,
        assignment: Assignment,
        inputs: Sequence[LogicalTensor],
        outputs: Sequence[LogicalTensor],
        engine: Engine,
        *,
        blocked_layouts: bool,
    ) -> None:
        is_static = all(port.has_shape for port in inputs)
        if not is_static:  # The caller needs the output layouts now, and they must hold for every size.
            outputs = [port.replace(layout_type="strided") if port.layout_type == "any" else port for port in outputs]

        def plan(dims: Mapping[int, Dims]) -> _Planned:
            sources = {port.id: port.replace(dims=dims[port.id]) for port in inputs}
            options = {"fallback": False, "blocked_layouts": blocked_layouts}
            planned, targets = assignment.plan([*sources.values()], outputs, engine, scalars={}, **options)
            return _Planned(planned, sources | targets)

        self._variants = Variants({port.id: port.pattern for port in inputs}, plan)
        self.engine, self.inputs, self.outputs = engine, tuple(inputs), tuple(outputs)
        self.inplace_ports: tuple[tuple[int, int], ...] = ()
        """Pairs of an input's id and an output's id for which the caller may pass the same memory."""
        if is_static and self._variants.latest:
            planned = self._variants.latest.compiled
            self.outputs = tuple(planned.ports[port.id] for port in outputs)
            self.inplace_ports = tuple(planned.plan.inplace_ports)
        self._derived: Derived = weakref.WeakValueDictionary()
        self._binding: _BoundPorts | None = None
        self._is_static = is_static
        self._copies: dict[Tensor, Memory] = {}
        """With unknown dims, copies of the constants as first passed, since a new size may compile again."""

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps of the latest execution, in order. It is empty until the first one supplies the constants."""
        return tuple(self._binding.built.steps) if self._binding else ()

    def query_logical_tensor(self, id: int) -> LogicalTensor | None:
        """Return the input or output with this id, with its compiled dims and layout, or None if there is none."""
        return next((tensor for tensor in (*self.inputs, *self.outputs) if tensor.id == id), None)

    def execute(
        self, stream: Stream, inputs: Sequence[Tensor], outputs: Sequence[Tensor], *, wait_for: Iterable[Event] = ()
    ) -> Event:
        """Submit the partition to a stream, and return an event for its completion.

        The tensors must be in the order given to `compile`, and their dims fill in any that were unknown. Work on
        constant inputs, such as packing weights, is done when their `Tensor` objects are first passed, and reused as
        long as the same objects are passed.
        """
        check_stream(stream, self.engine)
        tensors = _listed("inputs", inputs, self.inputs), _listed("outputs", outputs, self.outputs)
        binding, observing = self._binding, observers()
        if (
            binding
            and binding.tensors == tensors
            and binding.observers == observing
            and binding.arena is stream.queue.scratchpad(0)
        ):
            return stream.submit(binding.launches, wait_for)
        planned, sizes = self._variants.serving({each.logical_tensor.id: each.memory.desc.dims for each in tensors[0]})
        args = self._checked_arguments(planned, sizes, [*tensors[0], *tensors[1]])
        constants = {port.id: tensor for port, tensor in zip(self.inputs, tensors[0], strict=True) if port.is_constant}
        prepared = planned.prepared
        if prepared is None or prepared.constants != constants:
            stream.submit([], wait_for).wait()  # Earlier work may still be writing the constants.
            built = planned.plan.build(self._values(constants, args))
            ports = {id: port.layout for id, port in planned.ports.items() if id not in constants}
            assembly = Assembly(self.engine, [(built, ports)], ports, [f"tensor{id}" for id in ports])
            prepared = planned.prepared = _Prepared(constants, built, assembly)
        launches, arena = prepared.assembly.bound(sizes, args, stream.queue.scratchpad)
        self._binding = _BoundPorts(tensors, arena, observing, prepared.built, launches)
        return stream.submit(launches, wait_for)

    def _values(self, constants: Mapping[int, Tensor], args: Mapping[int, Argument]) -> Constants:
        memories = {id: Memory.from_storage(args[id].desc, self.engine, args[id].storage) for id in constants}
        if self._is_static:
            return Constants(memories, self.engine, self._derived, owners=constants)
        copies = {tensor: self._copies.get(tensor) or copy_of(memories[id]) for id, tensor in constants.items()}
        self._copies, sources = copies, {id: copies[tensor] for id, tensor in constants.items()}
        return Constants(sources, self.engine, self._derived, are_private=True)

    def _checked_arguments(self, planned: _Planned, sizes: Sizes, tensors: Sequence[Tensor]) -> dict[int, Argument]:
        args: dict[int, Argument] = {}
        for port, tensor in zip((*self.inputs, *self.outputs), tensors, strict=True):
            arg = match_memory(str(port), concrete(planned.ports[port.id].layout, sizes), tensor.memory, self.engine)
            check(args.setdefault(port.id, arg) == arg, f"{port} is given twice, with different data")
        for output in self.outputs:
            written = args[output.id]
            check(not written.storage.readonly, f"output {output} is read-only")
            for id, other in args.items():
                in_place = (id, output.id) in self.inplace_ports and _place(other) == _place(written)
                if id != output.id and not in_place and overlap(written, other):
                    raise InvalidArguments(f"output {output} overlaps tensor {id}; see `inplace_ports`")
        return args


def _listed(side: str, given: Sequence[Tensor], ports: Sequence[LogicalTensor]) -> tuple[Tensor, ...]:
    tensors = tuple(given) if isinstance(given, Iterable) else ()
    if len(tensors) != len(ports) or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise InvalidArguments(f"{side} must be a list of Tensors, one for each of the ids {[p.id for p in ports]}")
    for port, tensor in zip(ports, tensors, strict=True):
        if tensor.logical_tensor.id != port.id:
            raise InvalidArguments(f"{tensor.logical_tensor} stands where `compile` had {port}")
        if not port.admits(tensor.memory.desc.dims):
            raise InvalidArguments(f"{port} is {tensor.memory.desc} here, which has other dims")
    return tensors


def _place(arg: Argument) -> tuple[object, ...]:
    return arg.storage.location, arg.desc
