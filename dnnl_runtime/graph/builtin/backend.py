"""The built-in backend's claims and plans."""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Mapping

from dnnl_runtime.api import Memory
from dnnl_runtime.dispatch import Rank
from dnnl_runtime.graph.backend import Claim, GraphBackend, PartitionKernel, PartitionPlan, Subgraph
from dnnl_runtime.graph.builtin.folding import Unfoldable
from dnnl_runtime.graph.builtin.lowering import LOWERINGS, lower
from dnnl_runtime.graph.logical_tensor import LogicalTensor
from dnnl_runtime.graph.offer import Offer
from dnnl_runtime.graph.op import Op


class PrimitiveBackend(GraphBackend):
    """Takes as much as it can in one partition, within which layouts and memory are its own to choose."""

    name = "primitives"
    rank = Rank.GENERIC

    def claim(self, offer: Offer) -> list[Claim]:
        supported = [op for op in offer.ops if op.kind in LOWERINGS]
        return [Claim(ops) for ops in (offer.regions(supported) if len(supported) > 1 else [supported]) if ops]

    def plan(self, subgraph: Subgraph) -> PartitionPlan:
        return PrimitivePlan(subgraph)


class PrimitivePlan(PartitionPlan):
    def __init__(self, subgraph: Subgraph) -> None:
        self._program = lower(subgraph, unfolded=())
        self.outputs = self._program.outputs
        settled = [LogicalTensor.from_desc(id, desc, PrimitiveBackend.name) for id, desc in self.outputs.items()]
        self._subgraph = dataclasses.replace(subgraph, outputs=settled)
        self._context = contextvars.copy_context()  # It holds the order of implementations.

    def build(self, constants: Mapping[int, Memory]) -> PartitionKernel:
        """Only the values show that a batch norm must not be folded. It then gets a step of its own."""
        program, unfolded = self._program, set[Op]()
        while True:
            try:
                return program.prepare(constants)
            except Unfoldable as refusal:
                unfolded.add(refusal.norm)
                program = self._context.copy().run(lower, self._subgraph, unfolded)
