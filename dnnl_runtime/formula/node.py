"""The expression graph of all formulas. Nodes are interned, so common parts are shared and compare by identity."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from dnnl_runtime.locks import new_lock

N = TypeVar("N", bound="Node")
Variable: TypeAlias = Any
"""An `Index`. It cannot be named here, since it is a subclass of `Node`."""

_lock = new_lock()
_nodes: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()


class Node:
    """An immutable node of a formula. Create it with `make`, which returns the same object for equal nodes."""

    op: str
    args: tuple[Any, ...]
    """Nodes, and plain ints where an index is known."""
    data: Any
    kind: str
    bound: tuple[Variable, ...]
    """The variables that this node loops over, outermost first."""
    vars: frozenset[Variable]
    """The free variables that the node depends on. A variable depends on itself and on those in its extent."""
    depth: int
    """The length of the longest path to a leaf. Compilers recurse that deep."""

    @classmethod
    def make(cls, op: str, *args: Any, data: Any = None, kind: str = "", bound: Sequence[Variable] = ()) -> Self:
        key = (cls, op, args, repr(data), kind, tuple(bound))  # With `repr`, -0.0 differs from 0.0, and NaN equals NaN.
        with _lock:
            node = _nodes.get(key)
            if node is None:
                node = cls.__new__(cls)
                node.op, node.args, node.data, node.kind, node.bound = op, args, data, kind, tuple(bound)
                children = node.children
                node.vars = frozenset().union(*[child.vars for child in children]).difference(bound)
                node.depth = max([child.depth + 1 for child in children], default=0)
                node._settle()
                _nodes[key] = node
            return node

    def _settle(self) -> None:
        """Compute a new node's derived attributes. Subclasses override it."""

    @property
    def children(self) -> list[Node]:
        return [child for child in (*self.bound, *self.args) if isinstance(child, Node)]

    def rebuilt(self, args: Sequence[Any], bound: Sequence[Variable]) -> Any:
        return self.make(self.op, *args, data=self.data, kind=self.kind, bound=bound)

    def __reduce__(self) -> tuple[Any, ...]:
        return _made, (type(self), self.op, self.args, self.data, self.kind, self.bound)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, filter(None, (self.data, *self.bound))))})"


def _made(cls: type[Node], op: str, args: Sequence[Any], data: Any, kind: str, bound: Sequence[Variable]) -> Node:
    return cls.make(op, *args, data=data, kind=kind, bound=bound)


def walk(*roots: Any, enters: Callable[[Node], bool] = lambda node: True) -> Iterator[Node]:
    """Yield each node once, children first. The children of a node for which `enters` is false are skipped."""
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(roots) if isinstance(root, Node)]
    while pending:
        node, is_finished = pending.pop()
        if is_finished:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if enters(node):
                pending += [(child, False) for child in reversed(node.children)]


def rewrite(root: Any, change: Callable[[Node, Any], Any], enters: Callable[[Node], bool] = lambda node: True) -> Any:
    """Rebuild a graph from the leaves up. `change(old, rebuilt)` returns the replacement for each node."""
    return _rewritten([root], change, enters)[0]


def _rewritten(roots: Sequence[Any], change: Callable[[Node, Any], Any], enters: Callable[[Node], bool]) -> list[Any]:
    new: dict[Any, Any] = {}
    for node in filter(enters, walk(*roots, enters=enters)):
        args, bound = [new.get(arg, arg) for arg in node.args], [new.get(var, var) for var in node.bound]
        is_same = all(a is b for a, b in zip((*args, *bound), (*node.args, *node.bound), strict=True))
        new[node] = change(node, node if is_same else node.rebuilt(args, [v for v in bound if not isinstance(v, int)]))
    return [new.get(root, root) for root in roots]


def substitute(root: N, replacements: Mapping[Any, Any]) -> N:
    return substitute_all([root], replacements)[0]  # type: ignore[no-any-return]


def substitute_all(roots: Sequence[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    """Substitute in several roots at once, so that shared nodes are rebuilt only once."""
    return _rewritten(roots, replacements.get, lambda node: True)
