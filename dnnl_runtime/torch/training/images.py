"""Images that pass from one subgraph to another, with their channels last.

The trace gives them eager mode's strides, while the kernels keep each pixel's channels together. So such an image is
transposed where it leaves a subgraph, and transposed back where it is read. Within a subgraph, neither moves anything.
"""

from __future__ import annotations

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Graph, Node

from dnnl_runtime.torch.nodes import BEGINS_SUBGRAPH, added_call, example, is_item, is_view

_aten = torch.ops.aten


def images_in(graph: Graph) -> set[Node]:
    """The row-major tensors that take their axes from the result of a convolution."""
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
    """A new node with the channels on the last axis."""
    return _transposed(image, (0, *range(2, example(image).ndim), 1), after=image)


def restored(pixels: Node, *, after: Node) -> Node:
    """A new node for the image of which `stored_by_pixel` made these pixels."""
    rank = example(pixels).ndim
    return _transposed(pixels, (0, rank - 1, *range(1, rank - 1)), after=after)


def unpack_input(node: Node, pixels: torch.Tensor) -> None:
    """Make an input of the graph take pixels in the place of an image."""
    node.meta["val"] = pixels
    restore_for(list(node.users), node, node)


def restore_for(readers: list[Node], image: Node, pixels: Node) -> None:
    """Each reader gets a copy of its own just before it, so that no copy has to pass between subgraphs."""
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
