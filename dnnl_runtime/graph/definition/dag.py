"""A directed acyclic graph of ops, with topological order, producers and consumers, and shape inference."""

from __future__ import annotations

import graphlib
import heapq
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op, on_inputs
from dnnl_runtime.locks import cached_property

Node = TypeVar("Node", bound=Hashable)


class Dag:
    """A set of ops without a cycle. `ops` is in topological order, as close as possible to the order given."""

    def __init__(self, ops: Iterable[Op]) -> None:
        self.ops, is_ordered = tuple(ops), True
        self._producers: dict[int, Op] = {}
        self._consumers: dict[int, list[Op]] = defaultdict(list)
        for op in self.ops:
            for tensor in op.inputs:
                self._consumers[tensor.id].append(op)
            for tensor in op.outputs:
                if tensor.id in self._producers:
                    raise InvalidArguments(f"{self.producer(tensor)} and {op} both write {tensor}")
                self._producers[tensor.id] = op
                is_ordered &= tensor.id not in self._consumers
        try:
            self.ops = self.ops if is_ordered else tuple(topological(self.ops, self.predecessors))
        except graphlib.CycleError as error:
            raise InvalidArguments(f"the ops form a cycle: {' -> '.join(map(str, error.args[1]))}") from None

    def producer(self, tensor: LogicalTensor) -> Op | None:
        return self._producers.get(tensor.id)

    def consumers(self, tensor: LogicalTensor) -> Sequence[Op]:
        """The ops that read a tensor, once for each time they do."""
        return self._consumers.get(tensor.id, ())

    def predecessors(self, op: Op) -> list[Op]:
        return [self._producers[tensor.id] for tensor in op.inputs if tensor.id in self._producers]

    def successors(self, op: Op) -> list[Op]:
        return [consumer for tensor in op.outputs for consumer in self.consumers(tensor)]

    @cached_property
    def inputs(self) -> tuple[LogicalTensor, ...]:
        """The tensors that no op here writes, in the order of their first use."""
        written = self._producers
        return tuple({each.id: each for op in self.ops for each in op.inputs if each.id not in written}.values())

    @cached_property
    def tensors(self) -> Mapping[int, LogicalTensor]:
        return {each.id: each for op in self.ops for each in (*op.inputs, *op.outputs)}

    def constant_ops(self, constants: Iterable[int]) -> set[Op]:
        """Return the ops that depend only on the tensors with these ids."""
        known, found = set(constants), set()
        for op in self.ops:
            if op.kind != "Wildcard" and all(tensor.id in known for tensor in op.inputs):
                known.update(tensor.id for tensor in op.outputs)
                found.add(op)
        return found

    def needed_for(self, tensors: Iterable[LogicalTensor]) -> list[Op]:
        """The ops that these tensors depend on."""
        needed = {self.producer(tensor) for tensor in tensors}
        for op in reversed(self.ops):
            if op in needed:
                needed.update(self.predecessors(op))
        return [op for op in self.ops if op in needed]

    def completed(self) -> Dag:
        """Return a copy in which each tensor merges all its descriptions with its inferred shape. A conflict raises."""
        tensors: dict[int, LogicalTensor] = {}
        for op in self.ops:
            with op.named_in_errors():
                for tensor in (*op.inputs, *op.outputs):
                    tensors[tensor.id] = tensors.get(tensor.id, tensor).merge(tensor)
        for op in self.ops:
            described = op.with_tensors(tensors)
            for stated, result in zip(described.outputs, described.infer(described.inputs) or (), strict=False):
                check(stated.admits(result.dims), f"{op} gives dims {result.dims}, but its output is {stated}")
                tensors[stated.id] = stated.merge(result.replace(layout_type="undef"))
        return Dag(op.with_tensors(tensors) for op in self.ops)

    def for_inputs(self, inputs: Mapping[int, LogicalTensor]) -> Dag:
        """Return the same ops on these input tensors, with all other shapes inferred again."""
        tensors, ops = dict(inputs), []
        for op in self.ops:
            ops.append(op := on_inputs(op, [tensors[tensor.id] for tensor in op.inputs]))
            for tensor in op.outputs:
                tensors[tensor.id] = tensor
        return self if all(map(operator.is_, ops, self.ops)) else Dag(ops)


def topological(nodes: Sequence[Node], predecessors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Sort nodes topologically, or raise `graphlib.CycleError`.

    The result stays as close as possible to the given order, which tends to keep few tensors alive.
    """
    position = {node: index for index, node in enumerate(nodes)}
    sources = {node: list(predecessors(node)) for node in nodes}
    if all(position[source] < index for index, each in enumerate(sources.values()) for source in each):
        return list(nodes)
    sorter = graphlib.TopologicalSorter(sources)
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready, position[node])
        ordered.append(nodes[heapq.heappop(ready)])
        sorter.done(ordered[-1])
    return ordered
