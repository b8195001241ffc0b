"""Dividing a graph among the backends, highest rank first."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

from dnnl_runtime.dispatch import registry
from dnnl_runtime.errors import Error, choose
from dnnl_runtime.graph.backends.backend import Claim, GraphBackend
from dnnl_runtime.graph.backends.offer import Group, Offer, connected_groups, execution_order
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.lowering.backend import PrimitiveBackend
from dnnl_runtime.graph.partitions.assignment import Assignment
from dnnl_runtime.problems.base import TYPES_OF_INTERFACE_4

POLICIES = ("fusion", "debug")


def backends(engine_kind: str) -> list[GraphBackend]:
    installed: list[GraphBackend] = [*registry.collect("dnnl_graph_backends"), PrimitiveBackend()]
    serving = (backend for backend in installed if backend.device_kind in (None, engine_kind))
    return sorted(serving, key=lambda backend: (-backend.rank, backend.name))


def divided(dag: Dag, engine_kind: str, fpmath: str, policy: str) -> list[Assignment]:
    """Put every op in exactly one assignment, and return those in an order in which they can run."""
    one_by_one = choose("policy", policy, POLICIES) == "debug"
    claimed: list[Group] = []
    owners: dict[Op, tuple[GraphBackend, str]] = {}
    for backend in backends(engine_kind):
        known = getattr(backend, "interface", GraphBackend.interface)  # A backend need not derive from the class.
        free = [op for op in dag.ops if op not in owners and op.kind != "End" and _interface(op) <= known]
        for ops in [[op] for op in free] if one_by_one else [free]:
            offer = Offer(dag, ops, engine_kind, tuple(claimed))
            claims = list(backend.claim(offer))
            if not isinstance(backend, PrimitiveBackend) and (fault := _fault(offer, claims)):
                raise Error(f"the graph backend {backend.name!r} claimed {fault}")
            claimed += [tuple(claim.ops) for claim in claims]
            owners |= {op: (backend, claim.kind) for claim in claims for op in claim.ops}
    assignments = []
    for group in execution_order(dag, claimed):
        own, (owner, kind) = Dag(group), owners.get(group[0], (None, "unsupported"))
        outputs = (t for op in group for t in op.outputs if not 0 < len(own.consumers(t)) == len(dag.consumers(t)))
        assignments.append(Assignment(own, tuple(outputs), owner, kind, engine_kind, fpmath))
    return assignments


def _interface(op: Op) -> int:
    """Return the first interface version that knows the op. An older backend would misread its types or attributes."""
    if op.kind == "Unpack":
        return 5
    if any(tensor.dtype in TYPES_OF_INTERFACE_4 for tensor in (*op.inputs, *op.outputs)):
        return 4
    wraps = op.attrs.get("wrap") and not ((dtype := op.outputs[0].dtype) and dtype.is_float)
    return 3 if wraps or op.attrs.get("softmax", "none") != "none" else 2


def _fault(offer: Offer, claims: Sequence[Claim]) -> str | None:
    free = set(offer.ops)
    for claim in claims:
        for op in claim.ops:
            if op not in free:
                return f"{op}, which was not on offer or is in two claims"
            free.remove(op)
        if len(connected_groups(offer.dag, claim.ops)) != 1:
            return f"ops that are not connected: {', '.join(map(str, claim.ops)) or 'none'}"
    if any(len(claim.ops) > 1 for claim in claims):
        try:
            execution_order(offer.dag, [*offer.claimed, *(tuple(claim.ops) for claim in claims)])
        except graphlib.CycleError as error:
            return f"partitions that wait for each other: those of {' -> '.join(map(str, error.args[1]))}"
    return None
