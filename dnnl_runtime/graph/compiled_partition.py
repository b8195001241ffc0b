"""A partition compiled for given shapes and layouts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from dnnl_runtime.api import Engine, Event, Memory, Stream
from dnnl_runtime.api.binding import match_memory, overlap
from dnnl_runtime.api.stream import check_stream
from dnnl_runtime.device import Argument, Launch, Storage, batch
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.backend import PartitionKernel, PartitionPlan
from dnnl_runtime.graph.logical_tensor import LogicalTensor
from dnnl_runtime.graph.tensor import Tensor
from dnnl_runtime.layout import MemoryDesc

if TYPE_CHECKING:
    from dnnl_runtime.graph.partition import Partition


class _Prepared(NamedTuple):
    constants: Mapping[int, Tensor]
    kernel: PartitionKernel


class _Binding(NamedTuple):
    tensors: tuple[tuple[Tensor, ...], tuple[Tensor, ...]]
    storage: Storage
    nbytes: int
    """The scratchpad, which belongs to one stream and thread, and how much of it is used."""
    launches: Sequence[Launch]


class CompiledPartition:
    """What `Partition.compile` returns. Threads may share it."""

    def __init__(
        self,
        partition: Partition,
        plan: PartitionPlan,
        inputs: Sequence[LogicalTensor],
        outputs: Sequence[LogicalTensor],
        engine: Engine,
    ) -> None:
        types = {port.id: port.dtype for port in partition.input_ports}
        self.engine, self._plan = engine, plan
        self.inputs = tuple(tensor.replace(dtype=tensor.dtype or types[tensor.id]) for tensor in inputs)
        self.outputs = tuple(LogicalTensor.from_desc(t.id, plan.outputs[t.id], str(partition.backend)) for t in outputs)
        self._prepared: _Prepared | None = None
        self._binding: _Binding | None = None

    def query_logical_tensor(self, id: int) -> LogicalTensor | None:
        """A port with its dims and layout as compiled; None for any other id."""
        return next((tensor for tensor in (*self.inputs, *self.outputs) if tensor.id == id), None)

    @property
    def inplace_ports(self) -> tuple[tuple[int, int], ...]:
        """Pairs of an input's id and an output's id that may be the very same memory."""
        return tuple(self._plan.inplace_ports)

    def execute(
        self, stream: Stream, inputs: Sequence[Tensor], outputs: Sequence[Tensor], *, wait_for: Iterable[Event] = ()
    ) -> Event:
        """Run on tensors in the order given to `compile`.

        What follows from constant inputs is worked out when a `Tensor` first comes, and kept while the same ones do.
        """
        check_stream(stream, self.engine)
        tensors = _listed("inputs", inputs, self.inputs), _listed("outputs", outputs, self.outputs)
        binding = self._binding
        if binding and binding.tensors == tensors and binding.storage is stream.queue.scratchpad(binding.nbytes):
            return stream.submit(binding.launches, wait_for)
        memories = self._checked_memories(*tensors)
        constants = {port.id: tensor for port, tensor in zip(self.inputs, tensors[0], strict=True) if port.is_constant}
        prepared = self._prepared
        if prepared is None or prepared.constants != constants:
            stream.submit([], wait_for).wait()  # Earlier work may still be writing the constants.
            prepared = self._prepared = _Prepared(constants, self._plan.build({id: memories[id] for id in constants}))
        kernel = prepared.kernel
        storage = stream.queue.scratchpad(kernel.scratchpad)
        scratchpad = Memory.from_storage(MemoryDesc((kernel.scratchpad,), "u8"), self.engine, storage)
        launches = batch(kernel.bind({id: memories[id] for id in memories if id not in constants}, scratchpad))
        self._binding = _Binding(tensors, storage, kernel.scratchpad, launches)
        return stream.submit(launches, wait_for)

    def _checked_memories(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> dict[int, Memory]:
        args: dict[int, Argument] = {}
        for port, tensor in zip((*self.inputs, *self.outputs), (*inputs, *outputs), strict=True):
            check(tensor.logical_tensor.id == port.id, f"{tensor.logical_tensor} stands where `compile` had {port}")
            arg = match_memory(str(port), port.desc, tensor.memory, self.engine)
            check(args.setdefault(port.id, arg) == arg, f"{port} is given twice, with different data")
        for output in self.outputs:
            written = args[output.id]
            check(not written.storage.readonly, f"output {output} is read-only")
            for id, other in args.items():
                in_place = (id, output.id) in self.inplace_ports and _place(other) == _place(written)
                if id != output.id and not in_place and overlap(written, other):
                    raise InvalidArguments(f"output {output} overlaps tensor {id}; see `inplace_ports`")
        return {id: Memory.from_storage(arg.desc, self.engine, arg.storage) for id, arg in args.items()}


def _listed(side: str, given: Sequence[Tensor], ports: Sequence[LogicalTensor]) -> tuple[Tensor, ...]:
    tensors = tuple(given) if isinstance(given, Iterable) else ()
    if len(tensors) != len(ports) or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise InvalidArguments(f"{side} must be a list of Tensors, one for each of the ids {[p.id for p in ports]}")
    return tensors


def _place(arg: Argument) -> tuple[object, ...]:
    return arg.storage.location, arg.desc
