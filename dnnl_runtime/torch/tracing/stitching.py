"""Joins the expansions of Dynamo's calls into one graph of ATen ops, in the form that AOTAutograd would give."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import HigherOrderOperator
from torch._subclasses import FakeTensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

from dnnl_runtime.torch.corrections import is_transformed
from dnnl_runtime.torch.extents import evaluate_expression, expression
from dnnl_runtime.torch.nodes import gives_view
from dnnl_runtime.torch.signatures import Signatures
from dnnl_runtime.torch.strides import eager_strides
from dnnl_runtime.torch.tracing.calls import (
    AtenStep,
    Expansion,
    NeedsAotAutograd,
    Numbered,
    expansion,
    is_plain,
    need,
    storage_of,
)

_OF_AUTOGRAD = ("detach_", "requires_grad_")


@dataclass(eq=False)
class _SharedMemory:
    """The storage that a tensor shares with its views, with a count of the writes to it."""

    writes: int = 0


@dataclass(eq=False)
class _Latest:
    """The node that holds a tensor's values, as of a given number of writes to its storage."""

    node: Node
    memory: _SharedMemory
    writes: int

    def current(self) -> Node:
        need(self.writes == self.memory.writes, "a tensor is read after a write through another view of its memory")
        return self.node


def traced(module: GraphModule, inputs: Sequence[Any]) -> tuple[torch.nn.Module, Graph]:
    """Return a module that holds the literals, and an ATen graph with the same inputs as Dynamo's.

    Each in-place op becomes a functional one. The graph ends by copying the new values to the mutated inputs.
    """
    need(not torch.is_grad_enabled() and not is_transformed(), "gradients may be needed")
    need(not torch._C._is_any_autocast_enabled(), "autocast is on")
    need(all(type(each) in (torch.Tensor, torch.nn.Parameter, torch.SymInt, int) for each in inputs), "a subclass")
    for node in module.graph.nodes:
        _check_node(node)
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    modes = {each.fake_mode for each in examples if isinstance(each, FakeTensor)}
    need(len(modes) == 1, "no input is a tensor")
    stitcher = _Stitcher()
    with eager_strides(mode := modes.pop()), mode, enable_python_dispatcher():
        for node in module.graph.nodes:
            stitcher.add(node)
    stitcher.graph.eliminate_dead_code()
    return stitcher.literals, stitcher.graph


def _check_node(node: Node) -> None:
    """Check a node before any is run, since a call that returns no tensor or size may change PyTorch's state."""
    if node.op == "output" or node.target in (operator.setitem, torch._C._log_api_usage_once):
        return
    need(node.op in ("placeholder", "call_function", "call_method"), f"{node.name} is part of a module")
    need(not isinstance(node.target, HigherOrderOperator), f"{node.name} is control flow")
    name = getattr(node.target, "__name__", node.target)
    need(name not in _OF_AUTOGRAD and not node.kwargs.get("requires_grad"), f"{node.name} concerns gradients")
    need(not node.meta.get("unbacked_bindings"), f"{node.name} depends on data")
    for value in tree_leaves(node.meta.get("example_value")):
        is_size = isinstance(value, int) or (isinstance(value, torch.SymInt | torch.SymBool) and value.node.has_hint())
        need(is_size or is_plain(value) or isinstance(value, torch.Size), f"{node.name} is a {type(value).__name__}")


class _Stitcher:
    def __init__(self) -> None:
        self.graph, self.literals = Graph(), torch.nn.Module()
        self._values: dict[Node, Any] = {}
        """The value of each of Dynamo's nodes, with a `_Latest` for each tensor."""
        self._inputs: dict[Node, _Latest] = {}
        self._memories: dict[int, _SharedMemory] = {}
        self._sizes: dict[Any, Node] = {}
        """The node that computes each SymPy expression."""
        self._signatures, self._expansions = Signatures(), dict[Hashable, Expansion]()

    def add(self, node: Node) -> None:
        if node.op == "placeholder":
            self._values[node] = self._input(node)
            return
        arguments = _each((node.args, node.kwargs), Node, self._values.__getitem__)
        if node.op == "output":
            self._finish(arguments[0][0])
            return
        operands: dict[Node, _Latest] = {}
        on_nodes = _each(arguments, _Latest, lambda each: operands.setdefault(each.current(), each).node)
        key = node.op, node.target, self._signatures.of(on_nodes, lambda each: each.meta["val"])
        if key not in self._expansions:
            self._expansions[key] = _expanded(node, on_nodes, list(operands))
        steps, result = self._expansions[key]
        slots = list(operands.values())
        for step in steps:
            self._add_step(step, slots)
        self._values[node] = _each(result, Numbered, lambda slot: slots[slot.number])

    def _input(self, source: Node) -> Any:
        node, value = self.graph.placeholder(f"arg{len(self._values)}"), source.meta["example_value"]
        node.meta["val"] = value
        if not isinstance(value, torch.Tensor):
            self._sizes.setdefault(expression(value), node)
            return value
        self._inputs[node] = _Latest(node, self._memories.setdefault(storage_of(value), _SharedMemory()), 0)
        return self._inputs[node]

    def _add_step(self, step: AtenStep, slots: list[_Latest]) -> None:
        operands: list[_Latest] = []

        def argument(value: Any) -> Any:
            if isinstance(value, Numbered):
                operands.append(slots[value.number])
                return operands[-1].current()
            return self._literal(value, step.result) if isinstance(value, torch.Tensor) else self._number(value)

        node = self.graph.call_function(step.op, *map_aggregate((step.args, step.kwargs), argument))
        node.meta["val"] = step.result
        if step.replaces_operand:
            target = operands[0]
            need(all(each.memory is not target.memory for each in operands[1:]), "an op reads what it writes")
            target.memory.writes += 1
            target.node, target.writes = node, target.memory.writes
            return
        for result in [node] if isinstance(step.result, torch.Tensor) else self._items(node):
            memory = operands[0].memory if gives_view(step.op) else _SharedMemory()
            slots.append(_Latest(result, memory, memory.writes))

    def _items(self, node: Node) -> list[Node]:
        items = [self.graph.call_function(operator.getitem, (node, at)) for at in range(len(node.meta["val"]))]
        for item, value in zip(items, node.meta["val"], strict=True):
            need(isinstance(value, torch.Tensor), f"{node.name} gives lists of tensors")
            item.meta["val"] = value
        return items

    def _literal(self, tensor: torch.Tensor, example: torch.Tensor) -> Node:
        setattr(self.literals, name := f"literal{id(tensor)}", tensor)
        node = self.graph.create_node("get_attr", name, name="literal")
        node.meta["val"] = example
        return node

    def _number(self, value: Any) -> Any:
        """Return a number, or for a symbolic one a node that computes it from the inputs."""
        if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return value
        if isinstance(expr := expression(value), int):
            return expr
        if expr not in self._sizes:
            symbols = sorted(expr.free_symbols, key=str)
            need(all(each in self._sizes for each in symbols), f"no input gives {expr}")

            def size(*values: int) -> Any:
                return evaluate_expression(expr, dict(zip(symbols, values, strict=True)))

            self._sizes[expr] = self.graph.call_function(size, tuple(map(self._sizes.__getitem__, symbols)))
            self._sizes[expr].meta["val"] = value
        return self._sizes[expr]

    def _finish(self, results: Sequence[Any]) -> None:
        written = {binding: node for node, binding in self._inputs.items() if binding.memory.writes}
        memories = {binding.memory for binding in written}

        def returned(value: Any) -> Any:
            if not isinstance(value, _Latest):
                return self._number(value)
            need(value in written or value.memory not in memories, "it returns a view of an input that it changes")
            return written.get(value) or value.current()

        outputs = map_aggregate(tuple(results), returned)
        for binding, node in written.items():
            self.graph.call_function(torch.ops.aten.copy_.default, (node, binding.current()))
        self.graph.output(outputs)


def _expanded(node: Node, arguments: Any, operands: Sequence[Node]) -> Expansion:
    """Expand one call. Equal layers share fake tensors, so an operand that repeats an earlier one gets an alias."""
    examples: dict[Node, torch.Tensor] = {}
    for each in operands:
        value = each.meta["val"]
        examples[each] = value.detach() if any(value is other for other in examples.values()) else value
    args, kwargs = _each(arguments, Node, examples.__getitem__)

    def call() -> Any:
        if isinstance(node.target, str):
            return getattr(args[0], node.target)(*args[1:], **kwargs)
        return node.target(*args, **kwargs)

    try:
        return expansion(call, list(examples.values()))
    except (RuntimeError, IndexError) as error:  # The call ran for Dynamo, so the recording may be at fault.
        raise NeedsAotAutograd(f"{node.name} fails: {error}") from None


def _each(tree: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Map over the leaves of type `kind`. Unlike FX's mapping, this keeps `torch.Size` and named tuples."""
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, dict):
        return {name: _each(each, kind, change) for name, each in tree.items()}
    if isinstance(tree, slice):
        return slice(*_each((tree.start, tree.stop, tree.step), kind, change))
    if not isinstance(tree, list | tuple):
        return tree
    items = [_each(each, kind, change) for each in tree]
    return items if isinstance(tree, list) else getattr(tree, "_make", type(tree))(items)
