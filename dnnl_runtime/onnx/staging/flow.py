"""Data flow analysis: which node produces each value, and which nodes lead from some values to others."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator

from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.locks import cached_property
from dnnl_runtime.onnx.definition import STEP_OPS, Body, OnnxNode

_PART = "#part"
_NEVER_REPEATED = {
    *("If", *STEP_OPS, "Bernoulli", "Dropout", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}
_ON_SIZES = {
    *("Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "Div", "Equal", "Floor", "Gather", "Greater"),
    *("GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "ReduceProd"),
    *("Reshape", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Unsqueeze", "Where"),
}


class Flow:
    """The data flow of a body and of all bodies nested in it."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.constants: dict[str, Array] = {}
        self._nodes: list[OnnxNode] = []
        self._producers: dict[str, int] = {}
        self._captured: dict[OnnxNode, list[str]] = {}
        self._add(body)
        self._leaves = {*self.constants, *body.inputs}  # This covers the omitted inputs of a function.

    def producer(self, name: str) -> OnnxNode:
        return self._nodes[self._number(name)]

    def captured(self, node: OnnxNode) -> list[str]:
        """Return the values that the node's bodies read from the outer scope."""
        return self._captured.get(node, [])

    def reads(self, node: OnnxNode) -> list[str]:
        return [*filter(None, node.inputs), *self.captured(node)]

    def nodes_for(self, outputs: Iterable[str], available: Container[str]) -> list[OnnxNode]:
        """Return the nodes that compute `outputs` from the available values, in topological order."""
        found, pending = set[int](), list(outputs)
        while pending:
            name = pending.pop()
            if name not in available and name not in self._leaves and (number := self._number(name)) not in found:
                found.add(number)
                pending += self.reads(self._nodes[number])
        return [self._nodes[number] for number in sorted(found)]

    def inputs_for(self, outputs: Collection[str], available: Collection[str]) -> list[str]:
        """Return the available values on which `outputs` depend."""
        nodes = self.nodes_for(outputs, available := dict.fromkeys(available))
        names = {*outputs, *(name for node in nodes for name in (*self.reads(node), *parts_among(node, available)))}
        return [name for name in available if name in names]

    def sources(self, names: Iterable[str], available: Container[str]) -> list[str]:
        """Return the values that a later stage must receive, so that it has `names` or can recompute them."""
        seen, pending, found = set[str](), list(names), list[str]()
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                if name in available or not self.is_repeatable(name):
                    found.append(name)
                elif name not in self.constants:
                    pending += self.reads(self.producer(name))
        return found

    def is_repeatable(self, name: str) -> bool:
        """Whether a value depends only on constants and dims. Each stage recomputes those, and so can fold them."""
        return name in self._repeatable

    def literal(self, name: str) -> Array | None:
        """Return the array of an initializer or a Constant node, or None for any other value."""
        node = self.producer(name) if name in self._producers else None
        return node.attrs.get("value") if node and node.op_type == "Constant" else self.constants.get(name)

    @cached_property
    def _repeatable(self) -> set[str]:
        constant = {"", *self.constants}
        known = set(constant)
        for node in self._nodes:
            if node.op_type not in _NEVER_REPEATED and constant.issuperset(node.inputs):
                constant.update(node.outputs)
                known.update(node.outputs)
            elif node.op_type in ("Shape", "Size") or (node.op_type in _ON_SIZES and known.issuperset(node.inputs)):
                known.update(node.outputs)
        return known

    def _number(self, name: str) -> int:
        return self._producers[name if name in self._producers else name.rpartition(_PART)[0]]

    def _add(self, body: Body) -> list[str]:
        """Index a body's nodes, and return the values that it reads from the outer scope."""
        self.constants.update(body.constants)
        own, read = {"", *body.inputs, *body.constants}, list(body.outputs)
        for node in body.nodes:
            if inner := [each for each in node.attrs.values() if isinstance(each, Body)]:
                self._captured[node] = [name for each in inner for name in self._add(each)]
            self._producers.update(dict.fromkeys(node.outputs, len(self._nodes)))
            self._nodes.append(node)
            own.update(node.outputs)
            read += self.reads(node)
        return [name for name in dict.fromkeys(read) if name not in own]


def name_of(node: OnnxNode) -> str:
    """Return an output name by which `Flow.producer` finds the node. Any node that is needed has one."""
    return next(filter(None, node.outputs))


def part_name(node: OnnxNode, number: int) -> str:
    """Name an intermediate tensor that the node's converter passes from one stage to the next."""
    return f"{name_of(node)}{_PART}{number}"


def parts_among(node: OnnxNode, names: Container[str]) -> Iterator[str]:
    number = 0
    while (name := part_name(node, number)) in names:
        yield name
        number += 1
