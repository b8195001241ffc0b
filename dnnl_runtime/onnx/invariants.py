"""Removes carried variables that a Loop or Scan passes on unchanged. Some exporters pass all weights that way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from dnnl_runtime.onnx.definition import Body, OnnxNode

T = TypeVar("T")


def without_invariants(node: OnnxNode) -> tuple[OnnxNode, dict[str, str]]:
    """Make the body read unchanged variables from the outer scope instead of carrying them.

    Return the new node, and a map from each removed output to the input that it equals.
    """
    if node.op_type not in ("Loop", "Scan") or len((body := node.attrs["body"]).inputs) != len(node.inputs):
        return node, {}
    first_input, first_result = (2, 1) if node.op_type == "Loop" else (0, 0)
    inputs = node.inputs[first_input : len(node.inputs) - max(node.attrs.get("num_scan_inputs", 0), 0)]
    variables = enumerate(zip(inputs, body.inputs[first_input:], body.outputs[first_result:], strict=False))
    kept = {number: given for number, (given, own, result) in variables if given and own == result}
    if not kept:
        return node, {}

    def others(items: Sequence[T], first: int) -> list[T]:
        return [each for position, each in enumerate(items) if position - first not in kept]

    body = _renamed(body, {body.inputs[first_input + number]: given for number, given in kept.items()})
    results, declared = others(body.outputs, first_result), others(body.declared, first_result)
    body = replace(body, inputs=others(body.inputs, first_input), outputs=results, declared=declared)
    aliases = {name: kept[number] for number, name in enumerate(node.outputs) if number in kept}
    inputs, parameters = others(node.inputs, first_input), others(node.parameters, first_input)
    attrs = {**node.attrs, "body": body}
    return replace(node, inputs=inputs, outputs=others(node.outputs, 0), attrs=attrs, parameters=parameters), aliases


def _renamed(body: Body, names: Mapping[str, str]) -> Body:
    """Copy a body, with each use of a value renamed according to `names`."""

    def node_of(node: OnnxNode) -> OnnxNode:
        attrs = {key: _renamed(each, names) if isinstance(each, Body) else each for key, each in node.attrs.items()}
        return replace(node, inputs=[names.get(name, name) for name in node.inputs], attrs=attrs)

    return replace(body, outputs=[names.get(name, name) for name in body.outputs], nodes=list(map(node_of, body.nodes)))
