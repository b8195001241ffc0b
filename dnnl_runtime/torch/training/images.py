"""Keeps images channels-last when they pass from one subgraph to another.

The trace gives images eager mode's strides, while the kernels keep each pixel's channels together. So an image is
transposed where it leaves a subgraph, and transposed back where it is read. Inside a subgraph, neither moves any data.
"""

from __future__ import annotations

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Graph, Node

from dnnl_runtime.torch.nodes import BEGINS_SUBGRAPH, added_call, example, is_item, is_view

_aten = torch.ops.aten


def images_in(graph: Graph) -> set[Node]:
    """Return the row-major tensors that derive from a convolution's result and keep its axes."""
    derived: set[Node] = set()
    for node in graph.nodes:
        if node.target is _aten.convolution.default or not derived.isdisjoint(node.all_input_nodes):
            keeps_axes = not is_view(node) or node.target in (_aten.detach.default, _aten.alias.default)
            value = example(node)
            if keeps_axes and (not isinstance(value, torch.Tensor) or value.ndim > 2):
                derived.add(node)
    tensors = (node for node in derived if isinstance(example(node), torch.Tensor) and not is_view(node))
    return {node for node in tensors if is_contiguous_or_false(example(node)) and not _is_weights_gradient(node)}


def stored_by_pixel(image: Node) -> Node:
    """Add a node that copies an image to [batch, spatial..., channels]."""
    return _transposed(image, (0, *range(2, example(image).ndim), 1), after=image)


def restored(pixels: Node, *, after: Node) -> Node:
    """Add a node that undoes `stored_by_pixel`."""
    rank = example(pixels).ndim
    return _transposed(pixels, (0, rank - 1, *range(1, rank - 1)), after=after)


def unpack_input(node: Node, pixels: torch.Tensor) -> None:
    """Make a graph input take the channels-last form of its image."""
    node.meta["val"] = pixels
    restore_for(list(node.users), node, node)


def restore_for(readers: list[Node], image: Node, pixels: Node) -> None:
    """Restore the image just before each of its readers, so that no restored copy passes between subgraphs."""
    for reader in readers:
        reader.replace_input_with(image, copy := restored(pixels, after=reader.prev))
        if reader.meta.pop(BEGINS_SUBGRAPH, False):
            copy.meta[BEGINS_SUBGRAPH] = True


def _transposed(node: Node, order: tuple[int, ...], *, after: Node) -> Node:
    view = added_call(_aten.permute.default, node, order, after=after)
    return added_call(_aten.clone.default, view, after=view, memory_format=torch.contiguous_format)


def _is_weights_gradient(node: Node) -> bool:
    is_gradient = is_item(node) and node.all_input_nodes[0].target is _aten.convolution_backward.default
    return is_gradient and node.args[1] in (1, 2)
