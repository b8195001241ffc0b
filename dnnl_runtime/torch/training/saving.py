"""Changes to the joint graph that let its forward half save less for its backward half."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from dnnl_runtime.torch.aten.pooling_gradients import max_pool_backward
from dnnl_runtime.torch.nodes import added_call, arguments, base_of, example, is_item

_aten = torch.ops.aten
_MAX_POOLS: dict[Any, tuple[Any, int]] = {
    _aten.max_pool2d_with_indices_backward.default: (_aten.max_pool2d_with_indices.default, 2),
    _aten.max_pool3d_with_indices_backward.default: (_aten.max_pool3d_with_indices.default, 3),
}
_CLAMPS = (_aten.relu.default, _aten.hardtanh.default)


def save_less(graph: Graph) -> None:
    for node in list(graph.nodes):
        _as_a_known_view(node)
        if node.target in _MAX_POOLS:
            _drop_indices(node)
        elif node.target is _aten.native_batch_norm_backward.default:
            is_training = node.args[7]
            for unread in (3, 4) if is_training else (5, 6):
                node.update_arg(unread, None)
        elif node.target is _aten.convolution_backward.default:
            _pad_again(node)
    for node in list(graph.nodes):
        if node.target is _aten.hardtanh.default and _is_backward(node):
            _share_clamp(node)
    for node in list(graph.nodes):
        if node.target in _CLAMPS:
            _normalize_again(node)


def _is_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") == "is_backward"


def _as_a_known_view(node: Node) -> None:
    """Remove `detach`, and turn `transpose` into `permute`.

    The partitioner does not know these two as views, and would save their results and all that follows from them.
    """
    if node.target is _aten.detach.default and not any(user.op == "output" for user in node.users):
        node.replace_all_uses_with(node.all_input_nodes[0])
        node.graph.erase_node(node)
    elif node.target is _aten.transpose.int and example(node).ndim:
        source, first, second = arguments(node)
        order = list(range(example(node).ndim))
        order[first], order[second] = order[second], order[first]
        node.target, node.args = _aten.permute.default, (source, order)


def _drop_indices(node: Node) -> None:
    """Make max pooling's backward find the maxima again, which is cheaper than saving an s64 index for each."""
    (pool, rank), (gradient, x, *geometry, indices) = _MAX_POOLS[node.target], arguments(node)
    forward = indices.args[0] if is_item(indices) else indices
    if forward.target is pool and list(forward.args) == [x, *geometry][: len(forward.args)]:
        node.target, node.args = max_pool_backward, (gradient, x, rank, *geometry)


def _pad_again(node: Node) -> None:
    """Recompute a pad in the backward half, where it folds into the convolution.

    The pad of a graph input is left alone, since that input may be overwritten later.
    """
    source = arguments(node)[1]
    if source.target is _aten.constant_pad_nd.default and base_of(source.args[0]).op == "call_function":
        source.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE


def _share_clamp(node: Node) -> None:
    """Reuse the forward `hardtanh` for its gradient. An in-place one reaches the gradient through a clone."""
    source = node.all_input_nodes[0]
    source = source.all_input_nodes[0] if source.target is _aten.clone.default else source
    for twin in source.users:
        if twin.target is node.target and not _is_backward(twin) and arguments(twin)[1:] == arguments(node)[1:]:
            node.replace_all_uses_with(twin)


def _normalize_again(clamp: Node) -> None:
    """Recompute the ReLU after a batch norm instead of saving it. The norm's input is saved anyway."""
    norm = clamp.all_input_nodes[0]
    norm = norm.all_input_nodes[0] if is_item(norm) and norm.args[1] == 0 else clamp
    if norm.target is not _aten._native_batch_norm_legit_functional.default or "recompute" in clamp.meta:
        return
    pads = [user for user in clamp.users if user.meta.get("recompute") == CheckpointPolicy.MUST_RECOMPUTE]
    pads = [user for user in pads if user.target is _aten.constant_pad_nd.default]
    statistics = {user.args[1]: user for user in norm.users if is_item(user)}
    x, gamma, beta, *_ = arguments(norm)
    readers = [user for each in (clamp, *pads) for user in each.users if _is_backward(user)]
    if (
        not (readers and gamma and beta and {1, 2} <= statistics.keys())
        or example(statistics[1]).dtype != torch.float32
    ):
        return
    first = min(readers)

    def again(op: Any, *args: Any, **keywords: Any) -> Node:
        node = added_call(op, *args, after=first.prev, **keywords)
        node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "partitioner_tag": "is_backward"}
        return node

    def per_channel(vector: Node) -> Node:
        return again(_aten.view.default, vector, [-1, *[1] * (example(x).ndim - 2)])

    y = again(_aten.sub.Tensor, x, per_channel(statistics[1]))
    y = again(_aten.mul.Tensor, y, per_channel(again(_aten.mul.Tensor, statistics[2], gamma)))
    y = again(_aten.add.Tensor, y, per_channel(beta))
    y = again(clamp.target, again(_aten._to_copy.default, y, dtype=example(clamp).dtype), *clamp.args[1:])
    for old, new in {clamp: y, **{pad: again(pad.target, y, *pad.args[1:]) for pad in pads}}.items():
        old.replace_all_uses_with(new, readers.__contains__)
