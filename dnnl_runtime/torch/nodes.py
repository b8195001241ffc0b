"""Queries on the nodes of an ATen graph. None of them adds a Dynamo guard."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.fx import Node, map_arg

NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
BEGINS_SUBGRAPH = "dnnl_begins_subgraph"
"""A `meta` key for a node that must not share a subgraph with the nodes before it."""
IS_PRIVATE = "dnnl_is_private"
"""A `meta` key for a tensor that only the backward pass reads."""
DRAWS_KEYS = "dnnl_draws_keys"
"""A `meta` key for the node that draws dropout's keys from PyTorch's generator."""
_UNDECLARED_VIEWS = ("aten._unsafe_view.default", "aten.unsafe_split.Tensor")


def example(node: Node) -> Any:
    """Return the node's value during tracing: a fake tensor, several of them, or a number."""
    return node.meta.get("val")


def results(node: Node) -> list[Any]:
    value = example(node)
    return list(value) if isinstance(value, tuple | list) else [value]


def is_item(node: Node) -> bool:
    """Whether it picks one of the results of another node."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.all_input_nodes[0])
    return isinstance(node.target, OpOverload) and gives_view(node.target)


def base_of(node: Node) -> Node:
    """Follow views back to the node that owns the memory."""
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def gives_view(op: OpOverload) -> bool:
    return op.is_view or str(op) in _UNDECLARED_VIEWS


def is_only_scattered(node: Node) -> bool:
    """Whether the node is used only as the new content of a mutated view. Nothing then depends on its strides."""
    scatters = ("aten.slice_scatter.default", "aten.select_scatter.default")
    return all(str(user.target) in scatters and user.args[0] is not node for user in node.users)


def addresses_an_input(node: Node) -> bool:
    """Whether the node uses an absolute offset into an input's storage. Dynamo does not guard storage offsets."""
    is_strided = str(node.target) in ("aten.as_strided.default", "aten.as_strided_scatter.default")
    return is_strided and arguments(node)[-1] is not None and base_of(node.all_input_nodes[0]).op != "call_function"


def is_literal(node: Node) -> bool:
    """Whether the node is a `torch.tensor(...)` literal in the model's code, which nothing else can modify."""
    return node.op == "get_attr" and all(str(user.target) == "aten.lift_fresh_copy.default" for user in node.users)


def mutates(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def writes_back(node: Node) -> bool:
    """Whether the node is one of the final `copy_` ops, which write the new values of mutated inputs."""
    return node.target is torch.ops.aten.copy_.default and node.all_input_nodes[0].op == "placeholder"


def is_empty(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and any(type(dim) is int and not dim for dim in value.shape)


def is_float_arithmetic(node: Node) -> bool:
    """Whether the node computes on Python floats, which with dynamic shapes Dynamo turns into f64 scalar tensors."""
    operands = [value for value in map(example, node.all_input_nodes) if isinstance(value, torch.Tensor)]
    value = example(node)
    if node.op != "call_function" or not isinstance(value, torch.Tensor) or value.ndim:
        return False
    return all(each.dtype == torch.float64 and not each.ndim for each in operands or [value])


def computes(node: Node) -> bool:
    """Whether the node computes on tensor elements, unlike views, sizes and other bookkeeping."""
    if node.op != "call_function" or is_item(node) or is_view(node) or is_float_arithmetic(node) or writes_back(node):
        return False
    return DRAWS_KEYS not in node.meta and any(
        isinstance(value, torch.Tensor) and not is_empty(value) for value in results(node)
    )


def arguments(node: Node) -> list[Any]:
    """Return every argument of the op's schema, in order, with the defaults filled in."""
    assert isinstance(node.target, OpOverload)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def added_call(op: OpOverload, *args: Any, after: Node, **keywords: Any) -> Node:
    """Insert a call after a node, and compute its example value."""
    with after.graph.inserting_after(after):
        node = after.graph.call_function(op, args, keywords)
    with enable_python_dispatcher():
        node.meta["val"] = op(*map_arg(args, example), **keywords)
    return node


def traced_bytes(node: Node) -> int:
    """Return the size of the node's tensor in the traced call. A dim that depends on data counts as 1."""
    if not isinstance(value := example(node), torch.Tensor):
        return 0
    dims = ((dim.node.hint or 1) if isinstance(dim, torch.SymInt) else dim for dim in value.shape)
    return math.prod(dims) * value.element_size()
