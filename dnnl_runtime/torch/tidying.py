"""Rewriting what would split a subgraph for nothing."""

from __future__ import annotations

import torch
from torch.fx import Graph, Node

from dnnl_runtime.torch.nodes import example, is_empty

_ARITHMETIC = tuple(f"aten.{name}.Tensor" for name in ("add", "sub", "mul", "div"))


def tidy(graph: Graph) -> None:
    for node in list(graph.nodes):
        name = str(node.target)
        if name == "aten._assert_tensor_metadata.default":  # Tracing has checked it.
            graph.erase_node(node)
        elif name == "aten.cat.default" and not is_empty(example(node)):  # Caches begin as empty tensors.
            node.update_arg(0, [each for each in node.args[0] if not is_empty(example(each))])
        elif name in _ARITHMETIC and example(node).dtype == torch.float32:
            _narrow_numbers(node)


def _narrow_numbers(node: Node) -> None:
    """NumPy's scalars, as in `x / np.sqrt(depth)`, arrive as f64 tensors, which the op would round to f32 itself."""
    for operand in node.all_input_nodes:
        if isinstance(value := example(operand), torch.Tensor) and value.dtype == torch.float64:
            with node.graph.inserting_before(node):
                narrow = node.graph.call_function(torch.ops.aten._to_copy.default, (operand,), {"dtype": torch.float32})
            narrow.meta["val"] = value.float()
            node.replace_input_with(operand, narrow)
