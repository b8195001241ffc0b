"""The built-in backend's claims and plans."""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from dnnl_runtime.dispatch import Rank
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.backends.backend import BuiltPartition, Claim, GraphBackend, PartitionPlan, Subgraph
from dnnl_runtime.graph.backends.constants import Constants
from dnnl_runtime.graph.backends.offer import Offer
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.grouping import grouped
from dnnl_runtime.graph.grouping.narrowing import narrowing
from dnnl_runtime.graph.lowering.builder import InstructionList
from dnnl_runtime.graph.lowering.folding import Unfoldable
from dnnl_runtime.graph.lowering.groups import lowered
from dnnl_runtime.graph.lowering.kinds import LOWERINGS
from dnnl_runtime.graph.program.lowered import LoweredPartition
from dnnl_runtime.graph.program.preparation import prepared
from dnnl_runtime.graph.program.recording import PreparedPartition
from dnnl_runtime.graph.rewriting import rewritten
from dnnl_runtime.graph.sizes.symbols import Restart

# A partition's kind comes from its most important op: the first of these words that occurs in an op's kind.
_PARTITION_KINDS = {
    "Conv": "convolution",
    "Attention": "attention",
    "MatMul": "matmul",
    "Pool": "pooling",
    "Norm": "normalization",
    "Reduce": "reduction",
}


class PrimitiveBackend(GraphBackend):
    """Claims partitions that are as large as possible, since it can choose layouts and memory freely within one."""

    name = "primitives"
    rank = Rank.GENERIC
    takes_symbols = True
    interface = 5

    def claim(self, offer: Offer) -> list[Claim]:
        supported = [op for op in offer.ops if op.kind in LOWERINGS]
        regions = offer.regions(supported) if len(supported) > 1 else [tuple(supported)]
        return [Claim(ops, _kind_of(ops)) for ops in regions if ops]

    def plan(self, subgraph: Subgraph) -> PartitionPlan:
        return PrimitivePlan(subgraph)


class PrimitivePlan(PartitionPlan):
    def __init__(self, subgraph: Subgraph) -> None:
        self._program = lower(subgraph, unfolded=())
        self.outputs, self.inplace_ports = self._program.outputs, self._program.inplace_ports
        settled = [
            LogicalTensor.from_desc(t.id, self.outputs[t.id], PrimitiveBackend.name) if t.layout_type == "any" else t
            for t in subgraph.outputs
        ]
        self._subgraph = dataclasses.replace(subgraph, outputs=settled)
        self._context = contextvars.copy_context()  # Lowering again must see the same order of implementations.

    def build(self, constants: Constants) -> BuiltPartition:
        """Prepare the constants. Lower again if their values reveal a pattern, or rule out folding or narrowing."""
        program, subgraph, unfolded = self._program, self._subgraph, set[int]()
        if (scalars := constants.scalars()).keys() != subgraph.scalars.keys():
            informed = dataclasses.replace(subgraph, scalars=scalars)
            with suppress(Restart):  # The plan has promised to serve all values of its symbols.
                candidate = self._context.copy().run(lower, informed, unfolded)
                if set(self.inplace_ports) <= set(candidate.inplace_ports):
                    program, subgraph = candidate, informed
        while True:
            try:
                return PreparedPartition(program, prepared(program, constants))
            except Unfoldable as refusal:
                unfolded.add(refusal.op.id)
                program = self._context.copy().run(lower, subgraph, unfolded)


def lower(subgraph: Subgraph, unfolded: Collection[int]) -> LoweredPartition:
    """Rewrite, group and lower. `unfolded` has the ids of batch norms not to fold and of products to keep in f32."""
    dag, origins = rewritten(subgraph)
    try:
        return _program(subgraph, dag, origins, unfolded)
    except Unimplemented:
        if not origins:
            raise
    # A device that lacks a fused op may still support the original small ops.
    return _program(subgraph, subgraph.dag, {}, unfolded)


def _program(
    subgraph: Subgraph, dag: Dag, origins: Mapping[Op, tuple[Op, ...]], unfolded: Collection[int]
) -> LoweredPartition:
    builder, groups = InstructionList(subgraph), grouped(dag, {tensor.id for tensor in subgraph.outputs}, unfolded)
    values = lowered(builder, subgraph, dag, groups, narrowing(groups, subgraph, unfolded))
    for each in builder.instructions:
        each.ops = tuple(dict.fromkeys(origin for op in each.ops for origin in origins.get(op, (op,))))
    names = {tensor.id: f"{op.name}.dst" for op in subgraph.dag.ops for tensor in op.outputs}
    outputs = {tensor.id: builder.output(values[tensor.id], tensor, names[tensor.id]) for tensor in subgraph.outputs}
    return LoweredPartition(subgraph.engine, builder.instructions, outputs)


def _kind_of(ops: Sequence[Op]) -> str:
    return next((kind for word, kind in _PARTITION_KINDS.items() if any(word in op.kind for op in ops)), "misc")
