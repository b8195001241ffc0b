"""Dividing an ATen graph between PyTorch and subgraphs that run here.

No view ever leaves a subgraph. Each side works out the views that it reads from their bases, so whatever shares memory
in eager mode does here too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from dnnl_runtime.torch.extents import expression, symbols_in
from dnnl_runtime.torch.nodes import NUMBERS, computes, example, is_item, is_view, mutates, results
from dnnl_runtime.torch.options import BackendOptions
from dnnl_runtime.torch.report import Fallback
from dnnl_runtime.torch.tidying import tidy
from dnnl_runtime.torch.translation import Region, objection


class Partitioning:
    def __init__(self, graph: Graph, weights: Collection[int], options: BackendOptions) -> None:
        """`weights` are the positions of the inputs that belong to a module, and that the graph does not write."""
        tidy(graph)
        inputs = graph.find_nodes(op="placeholder")
        self._options = options
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        self._weights = {inputs[at] for at in weights} | set(graph.find_nodes(op="get_attr"))
        sizes = (node for node in inputs if isinstance(example(node), torch.SymInt) and example(node).node.has_hint())
        self._sizes = {symbol: node for node in sizes if {symbol := expression(example(node))} == _symbols([node])}
        self._hints = {symbol: int(example(node).node.hint) for symbol, node in self._sizes.items()}
        self._on_demand: set[Node] = set()
        """Views and sizes, which cost nothing and so belong to whoever reads them."""
        self._units: list[Node | list[Node]] = []
        """In order of execution: a node for PyTorch, or the members of a subgraph."""
        self.fallbacks: list[Fallback] = []
        self._divide(graph.nodes)

    def rewritten(self, runner: Callable[[Region], Callable[..., Sequence[torch.Tensor]]]) -> Graph:
        """PyTorch's part, with a call in the place of each subgraph."""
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
        return graph

    def _divide(self, nodes: Iterable[Node]) -> None:
        """A subgraph grows until PyTorch needs one of its results. PyTorch's own ops keep their order."""
        members: list[Node] = []
        pending: set[Node] = set()  # All that has to wait for the members.
        for node in nodes:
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
        return objection(node, self._hints, self._options)

    def _with_regions(self) -> list[Node | Region]:
        """From the end, since what a subgraph gives out is what later units read."""
        wanted: set[Node] = set()
        units: list[Node | Region] = []
        for unit in reversed(self._units):
            if isinstance(unit, Node):
                units.append(unit)
                wanted |= self._reach(unit.all_input_nodes, through_sizes=True)
            elif outputs := [node for node in unit if node in wanted]:
                units.append(region := self._region(unit, outputs))
                wanted.update(region.inputs)
        return units[::-1]

    def _region(self, members: Sequence[Node], outputs: Sequence[Node]) -> Region:
        read = self._reach([each for node in members for each in node.all_input_nodes], through_sizes=False)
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
            weights={node for node in inputs if node in self._weights and not _symbols([node])},
            hints=self._hints,
        )

    def _reach(self, nodes: Iterable[Node], *, through_sizes: bool) -> set[Node]:
        """The nodes, and all that those among them which are made on demand come from."""
        found, queue = set[Node](), list(nodes)
        while queue:
            node = queue.pop()
            if node not in found and node in self._on_demand and (through_sizes or is_view(node)):
                queue += node.all_input_nodes
            found.add(node)
        return found


def _symbols(nodes: Iterable[Node]) -> set[Any]:
    return {symbol for node in nodes for value in results(node) for symbol in symbols_in(value)}
