"""Which node gives each value of a model, and which nodes it takes to get from some values to others."""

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
    """Of a body and all bodies within it."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.constants: dict[str, Array] = {}
        self._nodes: list[OnnxNode] = []
        self._producers: dict[str, int] = {}
        self._captured: dict[OnnxNode, list[str]] = {}
        self._add(body)
        self._leaves = {*self.constants, *body.inputs}  # A function may have inputs that are left out.

    def producer(self, name: str) -> OnnxNode:
        return self._nodes[self._number(name)]

    def captured(self, node: OnnxNode) -> list[str]:
        """The values that its bodies take from around it."""
        return self._captured.get(node, [])

    def reads(self, node: OnnxNode) -> list[str]:
        return [*filter(None, node.inputs), *self.captured(node)]

    def nodes_for(self, outputs: Iterable[str], available: Container[str]) -> list[OnnxNode]:
        """In an order in which they can run."""
        found, pending = set[int](), list(outputs)
        while pending:
            name = pending.pop()
            if name not in available and name not in self._leaves and (number := self._number(name)) not in found:
                found.add(number)
                pending += self.reads(self._nodes[number])
        return [self._nodes[number] for number in sorted(found)]

    def inputs_for(self, outputs: Collection[str], available: Collection[str]) -> list[str]:
        """Those of the available values that the outputs are made from."""
        nodes = self.nodes_for(outputs, available := dict.fromkeys(available))
        names = {*outputs, *(name for node in nodes for name in (*self.reads(node), *parts_among(node, available)))}
        return [name for name in available if name in names]

    def sources(self, names: Iterable[str], available: Container[str]) -> list[str]:
        """The values that must be handed to a later stage, so that it has these or can make them again."""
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
        """Whether it comes from constants and dims alone. Each stage makes those again, and so knows what they hold."""
        return name in self._repeatable

    def literal(self, name: str) -> Array | None:
        """The array of an initializer or of a Constant."""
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
        """The values that the body takes from around it."""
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
    """One by which `Flow.producer` finds it. A node that is needed has an output."""
    return next(filter(None, node.outputs))


def part_name(node: OnnxNode, number: int) -> str:
    """For a tensor that the node's converter hands from one stage to the next."""
    return f"{name_of(node)}{_PART}{number}"


def parts_among(node: OnnxNode, names: Container[str]) -> Iterator[str]:
    number = 0
    while (name := part_name(node, number)) in names:
        yield name
        number += 1
