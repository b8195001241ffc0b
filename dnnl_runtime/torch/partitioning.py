"""Divides an ATen graph between PyTorch and the subgraphs that this backend runs.

A subgraph never returns a view. Each side rebuilds the views that it reads from their bases, so tensors that share
memory in eager mode do so here too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from dnnl_runtime.torch.extents import expression, symbols_in
from dnnl_runtime.torch.nodes import (
    BEGINS_SUBGRAPH,
    NUMBERS,
    addresses_an_input,
    computes,
    example,
    is_item,
    is_only_scattered,
    is_view,
    mutates,
    results,
    writes_back,
)
from dnnl_runtime.torch.options import BackendOptions
from dnnl_runtime.torch.report import Fallback
from dnnl_runtime.torch.signatures import Signatures
from dnnl_runtime.torch.tensors import Form
from dnnl_runtime.torch.tidying import tidy
from dnnl_runtime.torch.translation import Region, objection


class Partitioning:
    def __init__(self, graph: Graph, weights: Collection[int], options: BackendOptions) -> None:
        """`weights` are the positions of the inputs that belong to a module."""
        tidy(graph)
        inputs = graph.find_nodes(op="placeholder")
        self._options = options
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        written = {node.args[0] for node in graph.nodes if writes_back(node)}
        self._weights = {*(inputs[at] for at in weights), *graph.find_nodes(op="get_attr")} - written
        sizes = (node for node in inputs if isinstance(example(node), torch.SymInt) and example(node).node.has_hint())
        self._sizes = {symbol: node for node in sizes if {symbol := expression(example(node))} == _symbols([node])}
        self._hints = {symbol: int(example(node).node.hint) for symbol, node in self._sizes.items()}
        self._on_demand: set[Node] = set()
        """Views and sizes. They cost nothing, so each unit that reads one computes it itself."""
        self._units: list[Node | list[Node]] = []
        """In order of execution: a node for PyTorch, or the members of a subgraph."""
        self.fallbacks: list[Fallback] = []
        self._signatures, self._objections = Signatures(), dict[Hashable, str | None]()
        """The objection for each distinct call, so that equal layers are tried only once."""
        self._divide(graph.nodes)

    def rewritten(self, runner: Callable[[Region], Callable[..., Sequence[torch.Tensor]]]) -> Graph:
        """Return the graph that PyTorch runs, in which each subgraph is replaced by a call."""
        graph, copies = Graph(), dict[Node, Node]()

        def copy_of(node: Node) -> Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy_of)
            return copies[node]

        for unit in self._with_regions():
            if isinstance(unit, Node):
                copy_of(unit)
                continue
            call = graph.call_function(runner(unit), tuple(map(copy_of, (*unit.inputs, *unit.sizes.values()))))
            copies |= {node: graph.call_function(operator.getitem, (call, at)) for at, node in enumerate(unit.outputs)}
            copies |= {value: copy_of(target) for target, value in unit.writes.items() if _can_stand_for(target, value)}
        return graph

    def _divide(self, nodes: Iterable[Node]) -> None:
        """A subgraph grows until PyTorch needs one of its results. PyTorch's own ops keep their order."""
        members: list[Node] = []
        pending: set[Node] = set()  # The members, and the views and sizes that depend on them.
        for node in nodes:
            if members and BEGINS_SUBGRAPH in node.meta:
                self._units.append(members)
                members, pending = [], set()
            waits = not pending.isdisjoint(node.all_input_nodes)
            source = node.all_input_nodes[0] if is_item(node) else node
            if is_item(node) and source not in self._on_demand and source not in self._units:
                continue  # It has joined a subgraph along with its source.
            reason = None if source in self._on_demand else self._objection(node)
            if reason is None and (is_view(node) or isinstance(example(node), NUMBERS)):
                self._on_demand.add(node)
                pending.update([node] if waits else [])
            elif reason is None:
                joining = [node, *filter(is_item, node.users)]
                members += joining
                pending.update(joining)
            else:
                if members and (waits or mutates(node) or node.op == "output"):
                    self._units.append(members)
                    members, pending = [], set()
                self._units.append(node)
                self.fallbacks += [Fallback(str(node.target), reason)] if computes(node) else []

    def _objection(self, node: Node) -> str | None:
        if node.op != "call_function":
            return "it is no op"
        if isinstance(example(node), NUMBERS) and not node.is_impure():
            return None if _symbols([node]) <= self._sizes.keys() else "it depends on data"
        if addresses_an_input(node):
            return "it depends on where an input lies in its storage"
        items = [user.args[1] for user in node.users if is_item(user)]
        call = node.args, node.kwargs, example(node), items, is_only_scattered(node)
        if (key := (node.target, self._signatures.of(call, example))) not in self._objections:
            self._objections[key] = objection(node, self._hints, self._options)
        return self._objections[key]

    def _with_regions(self) -> list[Node | Region]:
        """Turn the members of each subgraph into a `Region`. This goes backward, as later units decide the outputs."""
        own_writes = self._own_writes()
        taken = {node for nodes in own_writes.values() for node in nodes}
        wanted: set[Node] = set()
        units: list[Node | Region] = []
        for number, unit in reversed(list(enumerate(self._units))):
            if isinstance(unit, Node):
                if unit not in taken:
                    units.append(unit)
                    wanted |= self._reach(unit.all_input_nodes, through_sizes=True)
                continue
            writes = {node.all_input_nodes[0]: node.all_input_nodes[1] for node in own_writes.get(number, ())}
            in_inputs = {value for target, value in writes.items() if _can_stand_for(target, value)}
            outputs = [node for node in unit if node in wanted and node not in in_inputs]
            if outputs or writes:
                units.append(region := self._region(unit, outputs, writes))
                wanted.update(region.inputs)
        return units[::-1]

    def _own_writes(self) -> dict[int, list[Node]]:
        """Find the write-backs that each subgraph can do itself, by the subgraph's number.

        A subgraph can if it computes the input's new values, and no later unit reads the old ones.
        """
        makers, last_readers = dict[Node, int](), dict[Node, int]()
        for number, unit in enumerate(self._units):
            if not isinstance(unit, Node):
                makers |= dict.fromkeys(unit, number)
                operands = [each for node in unit for each in node.all_input_nodes]
            else:  # Returning an input, or writing to it, does not read its elements.
                operands = [] if unit.op == "output" else unit.all_input_nodes[writes_back(unit) :]
            last_readers |= dict.fromkeys(self._reach(operands, through_sizes=False), number)
        found: dict[int, list[Node]] = {}
        for node in self._units:
            if isinstance(node, Node) and writes_back(node) and len(node.all_input_nodes) == 2:
                target, source = node.all_input_nodes
                old, new = Form.of(example(target)), Form.of(example(source))
                is_alike = (old.dims, old.dtype) == (new.dims, new.dtype)
                while source in self._on_demand:
                    source = source.all_input_nodes[0]
                if is_alike and source in makers and last_readers.get(target) == makers[source]:
                    found.setdefault(makers[source], []).append(node)
        return found

    def _region(self, members: Sequence[Node], outputs: Sequence[Node], writes: Mapping[Node, Node]) -> Region:
        operands = [each for node in members for each in node.all_input_nodes]
        read = self._reach([*operands, *writes.values()], through_sizes=False)
        tensors = sorted(
            {*members, *(n for n in read if not isinstance(example(n), NUMBERS))}, key=self._places.__getitem__
        )
        own = {*members, *self._on_demand}
        inputs = [node for node in tensors if node not in own]
        symbols = _symbols([*members, *read])
        return Region(
            nodes=[node for node in tensors if node in own],
            inputs=inputs,
            sizes={symbol: node for symbol, node in self._sizes.items() if symbol in symbols},
            outputs=outputs,
            writes=writes,
            weights={node for node in inputs if node in self._weights and not _symbols([node])},
            hints=self._hints,
        )

    def _reach(self, nodes: Iterable[Node], *, through_sizes: bool) -> set[Node]:
        """Return the nodes, and recursively the inputs of those that are computed on demand."""
        found, queue = set[Node](), list(nodes)
        while queue:
            node = queue.pop()
            if node not in found and node in self._on_demand and (through_sizes or is_view(node)):
                queue += node.all_input_nodes
            found.add(node)
        return found


def _can_stand_for(target: Node, value: Node) -> bool:
    """Whether readers of an input's new value can read the input itself, once it has been written."""
    return Form.of(example(target)) == Form.of(example(value))


def _symbols(nodes: Iterable[Node]) -> set[Any]:
    return {symbol for node in nodes for value in results(node) for symbol in symbols_in(value)}
