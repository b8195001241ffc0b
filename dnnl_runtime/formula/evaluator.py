"""The base of all formula compilers: it emits each subexpression once, in the outermost loop that allows it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from dnnl_runtime.formula.index import Index
from dnnl_runtime.formula.node import Node
from dnnl_runtime.formula.stage import deciding_extents, invariants

Binding = TypeVar("Binding", bound=Hashable)


class Evaluator(ABC, Generic[Binding]):
    """Emits the nodes of a formula, and caches their values.

    A spot maps each loop variable to its value in the generated code. Several spots may be active at once, for example
    one for each row of a register tile.
    """

    def __init__(self) -> None:
        self.spots: list[Mapping[Index, Binding]] = [{}]
        self._known: ChainMap[Hashable, Any] = ChainMap()

    @abstractmethod
    def compute(self, node: Node, spot: Mapping[Index, Binding]) -> Any:
        """Emit one node other than a reduction, taking its arguments from `get`."""

    @abstractmethod
    def reduce(self, node: Node, spots: Sequence[Mapping[Index, Binding]]) -> Sequence[Any]:
        """Emit a reduction for several spots in one loop."""

    def get(self, node: Any, spot: Mapping[Index, Binding]) -> Any:
        if isinstance(node, int):
            return node
        key = self._key(node, spot)
        if key not in self._known:
            if node.op == "reduce":
                # Spots can share a loop only if it has the same length for all.
                in_extents = node.vars & deciding_extents(node)
                alike = (each for each in self.spots if all(each[name] == spot[name] for name in in_extents))
                distinct = {self._key(node, each): each for each in alike}
                own = [{name: each[name] for name in each if name in node.vars} for each in distinct.values()]
                self._known.update(zip(distinct, self.reduce(node, own), strict=True))
            else:
                self._known[key] = self.compute(node, spot)
        return self._known[key]

    def knows(self, node: Node, spot: Mapping[Index, Binding]) -> bool:
        return self._key(node, spot) in self._known

    def remember(self, node: Node, spot: Mapping[Index, Binding], value: Any) -> None:
        """Cache a value that was computed as a by-product of another."""
        self._known[self._key(node, spot)] = value

    def hoist(self, roots: Sequence[Node]) -> None:
        """Emit the parts of the roots that depend only on the current variables. Call it before opening a loop."""
        for node in invariants(roots, frozenset(self.spots[0])):
            for spot in self.spots:
                self.get(node, spot)

    @contextmanager
    def at(self, spots: Sequence[Mapping[Index, Binding]], *, forgets: bool = True) -> Iterator[None]:
        """Make other spots active in a block. By default its values are forgotten after it, as a loop's must be."""
        before = self.spots, self._known
        self.spots = list(spots)
        self._known = self._known.new_child() if forgets else self._known
        yield
        self.spots, self._known = before

    def _key(self, node: Node, spot: Mapping[Index, Binding]) -> Hashable:
        return node, frozenset((name, spot[name]) for name in node.vars)
