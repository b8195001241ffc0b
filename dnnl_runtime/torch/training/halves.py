"""Dividing AOTAutograd's joint graph into its forward and its backward half."""

from __future__ import annotations

from typing import Any

import torch
from torch._functorch import config
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from dnnl_runtime.torch.dropout import draw_masks_from_keys
from dnnl_runtime.torch.nodes import IS_PRIVATE, added_call, base_of, example, writes_back
from dnnl_runtime.torch.training.images import images_in, stored_by_pixel, unpack_input
from dnnl_runtime.torch.training.saving import save_less
from dnnl_runtime.torch.training.stretches import cut_into_stretches

_aten = torch.ops.aten


def forward_and_backward(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **others: Any
) -> tuple[GraphModule, GraphModule]:
    """Split the joint graph. PyTorch's min-cut partitioner decides which tensors are saved or recomputed."""
    draw_masks_from_keys(joint.graph)
    save_less(joint.graph)
    images = {node.name for node in images_in(joint.graph)}
    with config.patch(recompute_views=True):  # A saved slice would have gaps, and so be copied.
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **others
        )
    cut_into_stretches(backward.graph, images)
    _save_old_values(forward.graph, backward.graph, num_fwd_outputs)
    _arrange_saved_tensors(forward.graph, backward.graph, images, num_fwd_outputs)
    forward.recompile()
    backward.recompile()
    return forward, backward


def _save_old_values(forward: Graph, backward: Graph, results: int) -> None:
    """Save a copy of each input that the forward half overwrites. The partitioner assumes that it keeps its values."""
    output, inputs = forward.output_node(), forward.find_nodes(op="placeholder")
    written_later = [each.mutated_input for each in output.meta["desc"] if isinstance(each, InputMutationAOTOutput)]
    written = {node.name for node in inputs if node.meta.get("desc") in written_later} | _written_within(forward)
    written -= _written_within(backward)  # Such a write must reach the input itself.
    values: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    for at, node in enumerate(values[results:], results):
        if base_of(node).name in written:
            values[at] = added_call(_aten.clone.default, node, after=inputs[-1] if node in inputs else node)
    output.args = (tuple(values),)


def _written_within(graph: Graph) -> set[str]:
    return {node.all_input_nodes[0].name for node in graph.nodes if writes_back(node)}


def _arrange_saved_tensors(forward: Graph, backward: Graph, images: set[str], results: int) -> None:
    """Mark the saved tensors that users never see as private, and store the images among them channels-last."""
    output, private = forward.output_node(), _mark_private_tensors(backward)
    values: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    visible = {base_of(each) for each in values[:results] if isinstance(each, Node)}
    inputs = {node.name: node for node in backward.find_nodes(op="placeholder")}
    for at, node in enumerate(values[results:], results):
        if node.name in private and base_of(node) not in visible:
            if node.name in images:
                values[at] = stored_by_pixel(node)
                unpack_input(inputs[node.name], example(values[at]))
            values[at].meta[IS_PRIVATE] = True
    output.args = (tuple(values),)


def _mark_private_tensors(backward: Graph) -> set[str]:
    """Mark as private all tensors that the backward graph does not return. Return the names of its private inputs."""
    returned = {base_of(each) for each in backward.output_node().all_input_nodes}
    private = [node for node in backward.nodes if node not in returned]
    for node in private:
        node.meta = node.meta | {IS_PRIVATE: True}
    return {node.name for node in private if node.op == "placeholder"}
