"""Partitions: the parts of a graph that compile as one."""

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
    """Ops that one backend runs together, from `Graph.get_partitions`; or made here, of a single op."""

    id: int
    kind: str
    """The backend's word for the pattern."""
    engine_kind: str
    fpmath: str
    input_ports: tuple[LogicalTensor, ...]
    output_ports: tuple[LogicalTensor, ...]
    """What is read outside the partition, or by nothing at all."""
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
        return self._assignment.backend.name if self._assignment.backend else None

    def is_supported(self) -> bool:
        """Whether a backend claimed it. If not, it is one op, for the caller to run."""
        return self._assignment.backend is not None

    def clone(self) -> Partition:
        """The same ops and backend under a new id."""
        twin = copy.copy(self)
        twin.id = next(_ids)
        return twin

    def infer_shapes(self, inputs: Sequence[LogicalTensor]) -> tuple[LogicalTensor, ...]:
        """The output ports, row-major, as they are for these inputs."""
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
        """Ports match by id, in any order. Inputs need ranks and layouts; outputs may leave both to the partition.

        The dims need not be those that the graph was made with, and an unknown one takes any value at execution.
        Without `blocked_layouts`, "any" never turns opaque. Nothing runs on another engine than this one.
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
        """By id, the caller's description of each port, with the port's type."""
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
    """Every op in exactly one partition, in an order in which they can run."""
    return list(map(partition_of, divided(dag, engine_kind, fpmath, policy)))
