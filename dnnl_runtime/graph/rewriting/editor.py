"""Matching patterns among the ops of a partition, and writing the ops that replace them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from dnnl_runtime.graph.backends.backend import Subgraph
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.functions import COMMUTATIVE, FUSED_TYPES
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op, inferred_op
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import identity, same
from dnnl_runtime.layout import DataTypeLike

Pattern: TypeAlias = str | float | tuple[Any, ...] | list[Any]
"""A string names a tensor, a number matches a constant, (kind, inputs...) an op, and a list any of its items."""

_SAME_CONSTANT = 1e-6  # A relative tolerance. Exporters round constants such as sqrt(2) to seven digits or more.


class Match(NamedTuple):
    tensors: Mapping[str, LogicalTensor]
    ops: tuple[Op, ...]

    def of_kind(self, *kinds: str) -> list[Op]:
        return [op for op in self.ops if op.kind in kinds]

    def keeps(self, x: LogicalTensor) -> bool:
        """Whether every matched op has the type of x, which is f32, f16 or bf16, and the last one has its dims."""
        is_uniform = x.dtype in FUSED_TYPES and all(op.outputs[0].dtype == x.dtype for op in self.ops)
        return is_uniform and same(self.ops[-1].outputs[0].dims, x.dims)


class Editor:
    """Matches patterns in a graph, and builds a new graph from the ops that are kept, added or replaced."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._scalars, self._outputs = subgraph.scalars, {tensor.id: tensor for tensor in subgraph.outputs}
        self._ids = itertools.count(max(*subgraph.dag.tensors, *(op.id for op in subgraph.dag.ops)) + 1)
        self._ops: list[Op] = []
        self._added: dict[Hashable, LogicalTensor] = {}
        self.origins: dict[Op, tuple[Op, ...]] = {}
        has_counts = any(op.kind == "GenIndex" for op in subgraph.dag.ops)
        self.dag = Dag(map(self._detached, subgraph.dag.ops)) if has_counts else subgraph.dag
        self._position = {op: position for position, op in enumerate(self.dag.ops)}

    def _detached(self, op: Op) -> Op:
        """Give a `GenIndex` a dummy input. It reads only the dims, and should not keep the real input alive."""
        if op.kind != "GenIndex":
            return op
        (src,) = op.inputs
        return op.with_tensors({src.id: self.placeholder(src.dtype, src.dims)})

    # Reading

    def scalar(self, tensor: LogicalTensor) -> float | None:
        op = self.dag.producer(tensor)
        return (
            self.scalar(op.inputs[0])
            if op and op.kind == "StaticReshape" and op.inputs[0].dtype == tensor.dtype
            else self._scalars.get(tensor.id)
        )

    def constants(self) -> set[int]:
        """Return the ids of the tensors that depend only on constants."""
        given = {tensor.id for tensor in self.dag.inputs if tensor.is_constant}
        return given | {tensor.id for op in self.dag.constant_ops(given) for tensor in op.outputs}

    def is_output(self, tensor: LogicalTensor) -> bool:
        return tensor.id in self._outputs

    def in_order(self, ops: Iterable[Op]) -> list[Op]:
        """Return the ops in execution order, without repeats."""
        return sorted(set(ops), key=self._position.__getitem__)

    def sole_source(self, tensor: LogicalTensor) -> Op | None:
        """Return the tensor's producer if the tensor is its only output, has one reader and is no partition output."""
        op, is_output = self.dag.producer(tensor), self.is_output(tensor)
        return op if op and len(op.outputs) == len(self.dag.consumers(tensor)) == 1 and not is_output else None

    def matches(self, pattern: Pattern, tensor: LogicalTensor, so_far: Match | None = None) -> Iterator[Match]:
        tensors, ops = so_far = so_far or Match({}, ())
        if isinstance(pattern, str):
            if tensors.get(pattern, tensor).id == tensor.id:
                yield Match({**tensors, pattern: tensor}, ops)
        elif isinstance(pattern, list):
            for option in pattern:
                yield from self.matches(option, tensor, so_far)
        elif not isinstance(pattern, tuple):
            if (value := self.scalar(tensor)) is not None and math.isclose(value, pattern, rel_tol=_SAME_CONSTANT):
                yield so_far
        elif (op := self.dag.producer(tensor)) and op.kind == pattern[0] and len(op.inputs) == len(pattern) - 1:
            for inputs in (op.inputs, op.inputs[::-1]) if op.kind in COMMUTATIVE else (op.inputs,):
                for match in self._match_each(pattern[1:], inputs, so_far):
                    yield Match(match.tensors, (*match.ops, op))

    def _match_each(
        self, patterns: tuple[Pattern, ...], tensors: tuple[LogicalTensor, ...], so_far: Match
    ) -> Iterator[Match]:
        if not patterns:
            yield so_far
            return
        for match in self.matches(patterns[0], tensors[0], so_far):
            yield from self._match_each(patterns[1:], tensors[1:], match)

    # Writing

    def placeholder(self, dtype: DataTypeLike | None, dims: Dims | None) -> LogicalTensor:
        """Return a tensor without values, for an op that reads only its dims."""
        return LogicalTensor(next(self._ids), dtype, dims, None, "constant")

    def keep(self, op: Op) -> None:
        self._ops.append(op)

    def add(
        self, origins: Iterable[Op], kind: str, *inputs: LogicalTensor, dtype: DataTypeLike | None = None, **attrs: Any
    ) -> LogicalTensor:
        """Add an op and return its result. If an equal op was added before, return that op's result instead."""
        key = (kind, tuple(tensor.id for tensor in inputs), dtype, identity(tuple(attrs.items())))
        if key not in self._added:
            self._added[key] = self._write(origins, kind, inputs, LogicalTensor(next(self._ids), dtype), attrs)
        return self._added[key]

    def add_unchecked(
        self,
        origins: Iterable[Op],
        kind: str,
        inputs: Sequence[LogicalTensor],
        dims: Dims,
        dtype: DataTypeLike,
        attrs: Any,
    ) -> LogicalTensor:
        """Add an op with inputs or attributes that its lowering knows but its public schema lacks."""
        return self._write_unchecked(origins, kind, inputs, LogicalTensor(next(self._ids), dtype, dims), attrs)

    def replace_unchecked(
        self, root: Op, origins: Iterable[Op], kind: str, inputs: Sequence[LogicalTensor], attrs: Any
    ) -> bool:
        """Like `replace`, without checking the op against its schema."""
        self._write_unchecked(origins, kind, inputs, root.outputs[0], attrs)
        return True

    def replace(self, root: Op, origins: Iterable[Op], kind: str, *inputs: LogicalTensor, **attrs: Any) -> bool:
        """Add an op that writes the result of `root`. Returns True, so that a rule can return it as its outcome."""
        self._write(origins, kind, inputs, root.outputs[0], attrs)
        return True

    def start_over(self) -> None:
        """Start another pass, which matches patterns among the ops written so far."""
        self.dag, self._ops, self._added = self.result(), [], {}
        self._position = {op: position for position, op in enumerate(self.dag.ops)}

    def result(self) -> Dag:
        dag = Dag(self._ops) if self.origins else self.dag
        needed = dag.needed_for(self._outputs.values())
        return dag if len(needed) == len(dag.ops) else Dag(needed)

    def _originals(self, ops: Iterable[Op]) -> tuple[Op, ...]:
        return tuple(dict.fromkeys(each for op in self.in_order(ops) for each in self.origins.get(op, (op,))))

    def _write_unchecked(
        self, origins: Iterable[Op], kind: str, inputs: Sequence[LogicalTensor], output: LogicalTensor, attrs: Any
    ) -> LogicalTensor:
        origins = self._originals(origins)
        self._ops.append(inferred_op(next(self._ids), kind, inputs, [output], origins[-1].name, attrs))
        self.origins[self._ops[-1]] = origins
        return output

    def _write(
        self, origins: Iterable[Op], kind: str, inputs: tuple[LogicalTensor, ...], output: LogicalTensor, attrs: Any
    ) -> LogicalTensor:
        origins = self._originals(origins)
        op = Op(next(self._ids), kind, inputs, [output], origins[-1].name, **attrs)
        (output,) = op.infer(inputs) or ()
        op = op.with_tensors({output.id: output})
        self._ops.append(op)
        self.origins[op] = origins
        return output
