"""A finished graph, in the form in which the compiler takes it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.building.state_ports import StatePorts
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import Dims, LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.graph import Graph, unused_id


class Outline(NamedTuple):
    """A snapshot of a graph for the compiler. The `Graph` itself may change afterwards."""

    dag: Dag
    """The ops that the outputs need, with an `End` for each."""
    inputs: Mapping[str, LogicalTensor]
    outputs: Mapping[str, LogicalTensor]
    constants: Mapping[int, NDArray[Any]]
    fpmath: str
    has_private_constants: bool = False
    """Whether nobody will write to the arrays of the constants, so that kernels may keep them without a copy."""
    complaints: Mapping[str, str] | None = None
    """The error message of each check, by the name of its boolean output. A call fails if that output is false."""
    overwritten: Mapping[str, str] | None = None
    """Maps each output that is updated in place to its input. The caller must pass the same memory for both."""
    state: StatePorts | None = None
    """The extra inputs and outputs whose memory belongs to a `State`."""

    def for_dims(self, dims: Mapping[str, Dims]) -> Outline:
        """Return the outline for these input dims, with all other dims inferred from them."""
        inputs = {name: LogicalTensor(t.id, t.dtype, dims[name]) for name, t in self.inputs.items()}
        dag = self.dag.for_inputs({tensor.id: tensor for tensor in (*self.dag.inputs, *inputs.values())})
        return self._replace(dag=dag, inputs=inputs, outputs={n: dag.tensors[t.id] for n, t in self.outputs.items()})


def outline_of(graph: Graph) -> Outline:
    """Take a snapshot. Unnamed ports are named by their ids. Without `End` ops, the unread tensors are the outputs."""
    dag = Dag(graph.ops).completed()
    written = [tensor for op in dag.ops for tensor in op.outputs]
    marked = [op.inputs[0] for op in dag.ops if op.kind == "End"] or [t for t in written if not dag.consumers(t)]
    outputs = _named(graph.outputs, marked)
    check(outputs, "the graph has no outputs")
    inputs = _named(graph.inputs, [tensor for tensor in dag.inputs if tensor.id not in graph.constants])
    for name, tensor in inputs.items():
        check(
            tensor.dtype and tensor.dims is not None,
            f"input {name!r} is {tensor}, but compiling takes a type and a rank",
        )
        inputs[name] = LogicalTensor(tensor.id, tensor.dtype, tensor.dims)

    ops = dag.needed_for(outputs.values())
    for op in ops:
        if op.kind == "Wildcard":
            raise Unimplemented(f"{op} is for the caller to run; take the graph's partitions one by one")
    described = {name: dag.tensors.get(tensor.id, tensor) for name, tensor in outputs.items()}
    dag, outputs = ended(ops, described, itertools.count(unused_id(graph)))
    return Outline(dag, inputs, outputs, dict(graph.constants), graph.fpmath)


def ended(
    ops: Sequence[Op], outputs: Mapping[str, LogicalTensor], new_ids: Iterator[int]
) -> tuple[Dag, dict[str, LogicalTensor]]:
    """Append an `End` for each output, and return the graph and its outputs.

    An output that is an input, a constant or a repeat of another output is first copied by a `Reorder`.
    """
    ops, outputs, unused = list(ops), dict(outputs), {tensor.id for op in ops for tensor in op.outputs}
    for name, tensor in outputs.items():
        if tensor.id not in unused:
            outputs[name] = LogicalTensor(next(new_ids), tensor.dtype, tensor.dims)
            ops.append(Op(next(new_ids), "Reorder", [tensor], [outputs[name]], name))
        unused.discard(tensor.id)
        ops.append(Op(next(new_ids), "End", [outputs[name]]))
    return Dag(ops), outputs


def _named(declared: Mapping[str, LogicalTensor], tensors: Sequence[LogicalTensor]) -> dict[str, LogicalTensor]:
    known = {tensor.id for tensor in declared.values()}
    unnamed = {str(tensor.id): tensor for tensor in tensors if tensor.id not in known}
    for name in declared.keys() & unnamed.keys():
        raise InvalidArguments(f"the name {name!r} is taken by {unnamed[name]}, which has no other")
    return {**declared, **unnamed}
