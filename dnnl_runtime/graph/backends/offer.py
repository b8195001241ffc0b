"""The ops that a backend may claim, and the rules that its partitions must follow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from dnnl_runtime.graph.definition.dag import Dag, topological
from dnnl_runtime.graph.definition.op import Op

Group: TypeAlias = tuple[Op, ...]


@dataclass(frozen=True)
class Offer:
    """The ops of a graph that no higher-ranked backend has claimed."""

    dag: Dag
    """The whole graph."""
    ops: Sequence[Op]
    engine_kind: str
    claimed: Sequence[Group]

    def regions(self, ops: Iterable[Op]) -> list[Group]:
        """Split these ops into large groups, each of which is valid to claim as a partition.

        An op's level is the largest number of other ops on a path to it. A path that leaves a level through another op
        never returns to it, so the connected ops of one level cannot be part of a cycle.
        """
        own, level = set(ops), dict[Op, int]()
        if all(op in own or op.kind == "End" for op in self.dag.ops):
            return connected_groups(self.dag, [op for op in self.dag.ops if op in own])
        for group in execution_order(self.dag, self.claimed):
            sources = [source for op in group for source in self.dag.predecessors(op) if source in level]
            level |= dict.fromkeys(group, max((level[each] + (each not in own) for each in sources), default=0))
        # An op on constants joins the group of its first reader, where it is computed only once.
        constant = own & self.dag.constant_ops(tensor.id for tensor in self.dag.inputs if tensor.is_constant)
        for op in reversed(self.dag.ops):
            if op in constant:
                level[op] = min((level[reader] for reader in self.dag.successors(op)), default=level[op])
        by_level = defaultdict(list)
        for op in self.dag.ops:
            if op in own:
                by_level[level[op]].append(op)
        return [group for peers in by_level.values() for group in connected_groups(self.dag, peers)]


def connected_groups(dag: Dag, ops: Sequence[Op]) -> list[Group]:
    """Split the ops into connected components, keeping the given order within each."""
    unseen, first_of = set(ops), dict[Op, Op]()
    groups = defaultdict(list)
    for op in ops:
        frontier = [op]
        while frontier:
            if (member := frontier.pop()) in unseen:
                unseen.remove(member)
                first_of[member] = op
                frontier += dag.predecessors(member) + dag.successors(member)
        groups[first_of[op]].append(op)
    return [tuple(group) for group in groups.values()]


def execution_order(dag: Dag, claimed: Sequence[Group]) -> list[Group]:
    """Sort the claimed groups topologically, with each other op as a group of one, or raise `graphlib.CycleError`."""
    leader = {op: op for op in dag.ops} | {op: group[0] for group in claimed for op in group}
    members = defaultdict(list)
    for op in dag.ops:
        members[leader[op]].append(op)

    def sources(first: Op) -> set[Op]:
        return {leader[source] for op in members[first] for source in dag.predecessors(op)} - {first}

    return [tuple(members[first]) for first in topological(list(members), sources)]
