"""Rewrites nodes that would needlessly split a subgraph."""

from __future__ import annotations

from typing import cast

import torch
from torch.fx import Graph, Node

from dnnl_runtime.torch.nodes import added_call, example, is_empty, is_item, writes_back

_ARITHMETIC = tuple(f"aten.{name}.Tensor" for name in ("add", "sub", "mul", "div"))
_NARROWER_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def tidy(graph: Graph) -> None:
    for node in list(graph.nodes):
        name = str(node.target)
        if name == "aten._assert_tensor_metadata.default":  # Tracing has checked it.
            graph.erase_node(node)
        elif is_item(node) and "val" in node.meta and example(node) is None:  # An unneeded gradient.
            node.replace_all_uses_with(None)
            graph.erase_node(node)
        elif writes_back(node):
            node.replace_all_uses_with(node.all_input_nodes[0])
        elif name == "aten.cat.default" and not is_empty(example(node)):
            _drop_empty_parts(node)
        elif name in _ARITHMETIC and example(node).dtype in _NARROWER_FLOATS:
            _narrow_numbers(node)


def _drop_empty_parts(node: Node) -> None:
    """Drop empty parts of a `cat`, such as a new cache. Their types still take part in type promotion."""
    parts, dtype = cast(list[Node], node.args[0]), example(node).dtype
    kept = [each for each in parts if not is_empty(example(each))]
    if all(example(each).dtype != dtype for each in kept) and len(kept) < len(parts):
        kept = [_converted(each, dtype, before=node) for each in kept]
    node.update_arg(0, kept)


def _narrow_numbers(node: Node) -> None:
    """Convert f64 scalars to f32, as the op would. NumPy's scalars, as in `x / np.sqrt(depth)`, arrive as those."""
    for operand in node.all_input_nodes:
        if isinstance(value := example(operand), torch.Tensor) and value.dtype == torch.float64:
            node.replace_input_with(operand, _converted(operand, torch.float32, before=node))


def _converted(operand: Node, dtype: torch.dtype, *, before: Node) -> Node:
    return added_call(torch.ops.aten._to_copy.default, operand, after=before.prev, dtype=dtype)
