"""Cuts a backward graph into several subgraphs, so that saved tensors are freed while gradients are computed."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from torch.fx import Graph, Node

from dnnl_runtime.torch.nodes import BEGINS_SUBGRAPH, base_of, computes, traced_bytes
from dnnl_runtime.torch.training.images import restore_for, stored_by_pixel

_STRETCHES = 16
_LEAST_BYTES = 16 << 20


def cut_into_stretches(graph: Graph, images: Collection[str]) -> None:
    """Mark the cuts. Each stretch frees one or two shares of the inputs, and ends where the fewest bytes are live."""
    nodes = [node for node in graph.nodes if node.op != "output"]
    places = {node: place for place, node in enumerate(nodes)}
    last_reads = {base_of(each): places[node] for node in nodes for each in node.all_input_nodes}
    freed, carried = [0] * (len(nodes) + 1), [0] * (len(nodes) + 1)
    for node, last in last_reads.items():
        if node.op == "placeholder":
            freed[last + 1] += traced_bytes(node)
        else:
            carried[places[node] + 1] += traced_bytes(node)
            carried[last + 1] -= traced_bytes(node)
    freed, carried = list(itertools.accumulate(freed)), list(itertools.accumulate(carried))
    share, start = max(freed[-1] // _STRETCHES, _LEAST_BYTES), 0
    candidates = [place for place, node in enumerate(nodes) if computes(node)]
    while candidates := [
        place for place in candidates if share <= freed[place] - freed[start] and freed[place] < freed[-1]
    ]:
        near = [place for place in candidates if freed[place] - freed[candidates[0]] <= share]
        start = min(near, key=carried.__getitem__)
        nodes[start].meta[BEGINS_SUBGRAPH] = True
        for node, last in last_reads.items():
            if node.name in images and node.op != "placeholder" and places[node] < start <= last:
                _hand_on_by_pixel(node, nodes[start:])


def _hand_on_by_pixel(image: Node, later: Collection[Node]) -> None:
    if readers := [user for user in image.users if user in later]:
        restore_for(readers, image, stored_by_pixel(image))
