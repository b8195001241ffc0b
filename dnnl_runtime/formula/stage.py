"""Stages: the loops and stores that make up one kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from dnnl_runtime.formula.index import Index, Point, Size
from dnnl_runtime.formula.node import Node, walk
from dnnl_runtime.formula.value import Buffer


class Store(Node):
    """Writes `args[2]` to the `Buffer` in `data` at `args[0]`, where the mask `args[1]` holds."""


class Stage(Node):
    """A loop nest over `bound`, whose points may run in any order or in parallel. For each op, `args` holds:

    - "stage": sweeps. At each point, all that does not depend on a sweep's variables is computed before any store.
    - "sweep": stores, whose values are all computed before the first is stored. If `data` is true, points go in order,
      and see what earlier ones stored.
    - "block": stages and serials, which run one after another and share, for one point of the block, the f32 buffers
      whose (name, count) pairs are in `data`.
    - "serial": stages, which run one after another at each point in order.
    """

    @staticmethod
    def of(over: Point, stores: Sequence[Store], *, inside: Point = (), in_order: Point = ()) -> Stage:
        """Make a stage that runs the stores at every point of `over`.

        Each store sweeps its remaining variables, except those of the enclosing loops, which `inside` lists. With
        `in_order`, all stores form one ordered sweep over those variables.
        """
        bound = _variables(over)
        if in_order:
            sweep = Stage.make("sweep", *stores, data=True, bound=_variables(in_order))
            return Stage.make("stage", *[] if sweep.is_empty else [sweep], bound=bound)
        sweeps: dict[frozenset[Index], list[Store]] = {}
        for store in stores:
            sweeps.setdefault(store.vars.difference(bound, inside), []).append(store)
        made = []
        for own, members in sweeps.items():
            swept = [node for node in walk(*members) if node in own]
            if all(each.extent != 0 for each in _variables(swept)):
                made.append(Stage.make("sweep", *members, bound=_variables(swept)))
        return Stage.make("stage", *made, bound=bound)

    @staticmethod
    def serial(over: Point, *parts: Stage) -> Stage:
        return Stage.make("serial", *parts, bound=_variables(over))

    @staticmethod
    def block(over: Point, local: Mapping[str, int], *parts: Stage) -> Stage:
        return Stage.make("block", *parts, data=tuple(local.items()), bound=_variables(over))

    @property
    def is_empty(self) -> bool:
        return not self.args or any(each.extent == 0 for each in self.bound)

    @property
    def local(self) -> dict[str, int]:
        return dict(self.data) if self.op == "block" else {}

    @property
    def buffers(self) -> list[Buffer]:
        """The buffers that the stage accesses in arguments, leaving out its local ones."""
        return list(dict.fromkeys(each.data for each in accesses(self) if each.data.argument not in self.local))

    @property
    def sizes(self) -> list[Size]:
        return [node.data for node in walk(self) if node.op == "size"]


def accesses(root: Node) -> Iterator[Node]:
    """Yield the loads and stores under a node."""
    return (node for node in walk(root) if node.op in ("load", "store"))


def top_loops(stage: Stage) -> list[Node]:
    """Return the reductions and sweeps that run once per point of a stage, each after those that it needs."""
    outer = stage.vars.union(stage.bound)
    return [node for node in walk(*stage.args) if node.bound and node.vars <= outer]


def deciding_extents(loop: Node) -> frozenset[Index]:
    """Return the variables on which the extent of any loop under the node depends."""
    return frozenset().union(*(node.vars - {node} for node in walk(loop) if node.op == "var"))


def invariants(roots: Sequence[Node], known: frozenset[Index]) -> list[Node]:
    """Return the largest parts of the roots that depend only on known variables and have no side effects.

    Nothing inside an ordered sweep is invariant, since the sweep may change what it loads.
    """

    def is_invariant(node: Node) -> bool:
        return node.vars <= known and not isinstance(node, Stage | Store)

    def enters(node: Node) -> bool:
        return not is_invariant(node) and not (node.op == "sweep" and node.data)

    return [node for node in walk(*roots, enters=enters) if is_invariant(node)]


def _variables(over: Sequence[object]) -> list[Index]:
    return [each for each in over if isinstance(each, Index)]
