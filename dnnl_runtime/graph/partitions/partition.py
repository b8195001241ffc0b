"""Partitions: the parts of a graph that are each compiled as a unit."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence

from dnnl_runtime.api import Engine, EngineLike
from dnnl_runtime.dispatch import default_fpmath
from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, logical_tensors
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.partitions.assignment import Assignment
from dnnl_runtime.graph.partitions.compiled_partition import CompiledPartition
from dnnl_runtime.graph.partitions.partitioning import divided

_ids = itertools.count()


class Partition:
    """A group of ops that one backend runs together.

    `Graph.get_partitions` returns these. The constructor makes a partition of a single op.
    """

    id: int
    kind: str
    """The backend's name for the matched pattern."""
    engine_kind: str
    fpmath: str
    input_ports: tuple[LogicalTensor, ...]
    output_ports: tuple[LogicalTensor, ...]
    """The tensors that are read outside the partition, or not read at all."""
    _assignment: Assignment

    def __init__(self, op: Op, engine_kind: EngineLike = "cpu") -> None:
        check(isinstance(op, Op), f"expected an Op, got a {type(op).__name__}")
        (only,) = divided(Dag([op]).completed(), Engine.of(engine_kind).kind, default_fpmath(), "fusion")
        self._take(only)

    def _take(self, assignment: Assignment) -> None:
        self.id, self._assignment = next(_ids), assignment
        self.kind, self.engine_kind, self.fpmath = assignment.kind, assignment.engine_kind, assignment.fpmath
        self.input_ports, self.output_ports = assignment.dag.inputs, assignment.outputs

    @property
    def ops(self) -> tuple[Op, ...]:
        return self._assignment.dag.ops

    @property
    def op_ids(self) -> tuple[int, ...]:
        return tuple(op.id for op in self.ops)

    @property
    def backend(self) -> str | None:
        """The name of the backend that claimed the partition, or None if it is unsupported."""
        return self._assignment.backend.name if self._assignment.backend else None

    def is_supported(self) -> bool:
        """Whether a backend claimed the partition. If not, it holds a single op, which the caller must run."""
        return self._assignment.backend is not None

    def clone(self) -> Partition:
        """Return a partition with the same ops and backend, and a new id."""
        twin = copy.copy(self)
        twin.id = next(_ids)
        return twin

    def infer_shapes(self, inputs: Sequence[LogicalTensor]) -> tuple[LogicalTensor, ...]:
        """Return the output ports, row-major, with the dims that these inputs give them."""
        sources = self._match("input", self.input_ports, logical_tensors("inputs", inputs))
        results = self._assignment.dag.for_inputs(sources).tensors
        return tuple(results[port.id] for port in self.output_ports)

    def compile(
        self,
        inputs: Sequence[LogicalTensor],
        outputs: Sequence[LogicalTensor],
        engine: EngineLike | None = None,
        *,
        blocked_layouts: bool = True,
    ) -> CompiledPartition:
        """Compile the partition for these logical tensors, which are matched to its ports by id, in any order.

        Inputs need a rank and a layout; outputs may leave both to the partition. The dims may differ from those that
        the graph was built with, and an unknown dim may take any value at execution. With `blocked_layouts=False`, an
        output of layout "any" is always strided, never opaque. No work falls back to another engine.
        """
        inputs, outputs = logical_tensors("inputs", inputs), logical_tensors("outputs", outputs)
        engine = Engine.of(engine or self.engine_kind)
        kind = self._assignment.supporter().device_kind
        check(kind in (None, engine.kind), f"{self} is for {kind!r} engines, not for {engine}")
        sources = self._match("input", self.input_ports, inputs)
        for tensor in sources.values():
            is_described = tensor.dtype and tensor.dims is not None and tensor.layout_type in ("strided", "opaque")
            check(is_described, f"input {tensor!r} needs a dtype, a rank, and a strided or opaque layout")
        results = self.infer_shapes(inputs)
        targets = self._match("output", results, outputs)
        for result in results:
            asked = targets[result.id]
            check(asked.admits(result.dims), f"output {asked} is asked for, but the inputs give {result}")
            targets[result.id] = asked.merge(result.replace(layout_type="undef", property_type=asked.property_type))
        ports = [sources[tensor.id] for tensor in inputs], [targets[tensor.id] for tensor in outputs]
        return CompiledPartition(self._assignment, *ports, engine, blocked_layouts=blocked_layouts)

    def _match(
        self, side: str, ports: Sequence[LogicalTensor], given: Sequence[LogicalTensor]
    ) -> dict[int, LogicalTensor]:
        """Match the caller's tensors to the ports by id, check them, and fill in each port's type."""
        expected, matched = {port.id: port for port in ports}, dict[int, LogicalTensor]()
        listing = f"the {side} ports of {self} have the ids {list(expected)}"
        for tensor in given:
            check(tensor.id in expected, f"{tensor} is no {side}: {listing}")
            dtype = expected[tensor.id].dtype or tensor.dtype
            check(tensor.dtype in (None, dtype), f"{side} {tensor} is {dtype} in the graph")
            owner = tensor.layout_owner
            check(owner in (None, self.backend), f"{tensor} has an opaque layout of {owner!r}, unknown to {self}")
            typed = tensor.replace(dtype=dtype)
            check(matched.setdefault(tensor.id, typed) == typed, f"{side} {tensor} is given twice, in two ways")
        missing = [id for id in expected if id not in matched]
        check(not missing, f"the {side}s lack the ids {missing}: {listing}")
        return matched

    def __str__(self) -> str:
        return f"partition {self.id} of {self.backend or 'no backend'}"

    def __repr__(self) -> str:
        return f"<{self}: {', '.join(op.kind for op in self.ops)}>"


def partition_of(assignment: Assignment) -> Partition:
    made = Partition.__new__(Partition)
    made._take(assignment)
    return made


def partition(dag: Dag, engine_kind: str, fpmath: str, policy: str) -> list[Partition]:
    """Divide the ops into partitions, and return those in an order in which they can run."""
    return list(map(partition_of, divided(dag, engine_kind, fpmath, policy)))
