"""Stores a model's definition in a saved file, as JSON in ONNX's own terms so that later releases can read it."""

from __future__ import annotations

import base64
import importlib.util
from collections.abc import Mapping
from typing import Any

import numpy as np

from dnnl_runtime.archive import Archive, ArchiveWriter, Json
from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.layout import DataType
from dnnl_runtime.locks import cached_property
from dnnl_runtime.onnx.definition import Body, Definition, Input, OnnxNode, Parameter, StandardFunction
from dnnl_runtime.onnx.files import Signature
from dnnl_runtime.onnx.metadata import Metadata


class SavedDefinition:
    """A model's definition in a saved file. Its ports are read at once, and its nodes only if it must compile."""

    def __init__(
        self, archive: Archive, programs: Any, signatures: Mapping[str, Signature | None] | None = None
    ) -> None:
        """`programs` are the saved ones that can run here, if any. `signatures` are those of its source files."""
        self.archive, self.programs, self._source = archive, programs, archive.header["onnx"]
        self.signatures = signatures or {}
        self.inputs = {name: _input(*each) for name, each in self._source["inputs"].items()}
        self.overridable = {name: _input(*each) for name, each in self._source["overridable"].items()}
        self.metadata = Metadata.from_json(self._source["metadata"])

    @cached_property
    def definition(self) -> Definition:
        source = self.archive.json(self._source["definition"])
        body = _Decoder(self.archive, source["parameters"]).body(source["body"])
        return Definition(body, self.inputs, self.overridable, self.metadata, (), None)


def write_definition(writer: ArchiveWriter, definition: Definition) -> Json:
    """Write a definition to the archive, and return the header's "onnx" entry."""
    encoder = _Encoder(writer)
    body = encoder.body(definition.body)
    parameters = [[*each[:3], sorted(each.dtypes)] for each in encoder.parameters]
    return {
        "inputs": definition.inputs,
        "overridable": definition.overridable,
        "output_names": definition.output_names,
        "metadata": definition.metadata,
        "definition": writer.add_json({"body": body, "parameters": parameters}),
    }


class _Encoder:
    def __init__(self, writer: ArchiveWriter) -> None:
        self._writer, self.parameters = writer, dict[Parameter, int]()

    def body(self, body: Body) -> Json:
        constants = {name: self._writer.add_array(array) for name, array in body.constants.items()}
        return [body.inputs, body.outputs, constants, list(map(self._node, body.nodes)), body.declared]

    def _node(self, node: OnnxNode) -> Json:
        attrs = {name: self._value(node, value) for name, value in node.attrs.items()}
        parameters = [self.parameters.setdefault(each, len(self.parameters)) for each in node.parameters]
        function = self._value(node, node.function)
        return [node.op_type, node.name, node.inputs, node.outputs, attrs, node.version, parameters, function]

    def _value(self, node: OnnxNode, value: object) -> Json:
        match value:
            case DataType():
                return {"type": value}
            case None | int() | float() | str():
                return value
            case list():
                return [self._value(node, each) for each in value]
            case np.ndarray():
                return {"array": self._writer.add_array(value)}
            case Body():
                return {"body": self.body(value)}
            case StandardFunction():
                bodies = [[inputs, self.body(body)] for inputs, body in list(value.bodies.items())]
                return {"standard": base64.b64encode(value.node).decode(), "opsets": value.opsets, "bodies": bodies}
        raise Unimplemented(f"{node}: an attribute that is a {type(value).__name__} cannot be saved")


class _Decoder:
    def __init__(self, archive: Archive, parameters: Json) -> None:
        self._archive = archive
        self._parameters = [Parameter(a, b, c, frozenset(map(DataType.of, dtypes))) for a, b, c, dtypes in parameters]

    def body(self, stored: Json) -> Body:
        inputs, outputs, constants, nodes, declared = stored
        arrays = {name: self._archive.array(described) for name, described in constants.items()}
        return Body(
            inputs, outputs, arrays, list(map(self._node, nodes)), [each and _input(*each) for each in declared]
        )

    def _node(self, stored: Json) -> OnnxNode:
        op_type, name, inputs, outputs, attrs, version, numbers, function = stored
        attrs, parameters = (
            {key: self._value(each) for key, each in attrs.items()},
            [self._parameters[n] for n in numbers],
        )
        return OnnxNode(op_type, name, inputs, outputs, attrs, version, parameters, self._value(function))

    def _value(self, stored: Json) -> Any:
        if not isinstance(stored, Mapping):
            return list(map(self._value, stored)) if isinstance(stored, list) else stored
        if "type" in stored:
            return DataType.of(stored["type"])
        if "array" in stored:
            return self._archive.array(stored["array"])
        if "body" in stored:
            return self.body(stored["body"])
        bodies = {tuple(each and _input(*each) for each in key): self.body(body) for key, body in stored["bodies"]}
        opsets = tuple((domain, version) for domain, version in stored["opsets"])
        return StandardFunction(base64.b64decode(stored["standard"]), opsets, _expanded_by_onnx, bodies)


def _input(dtype: str, pattern: Json, is_sequence: bool, is_optional: bool) -> Input:
    return Input(DataType.of(dtype), None if pattern is None else tuple(pattern), is_sequence, is_optional)


def _expanded_by_onnx(node: bytes, opsets: tuple[tuple[str, int], ...], inputs: tuple[Input | None, ...]) -> Body:
    if importlib.util.find_spec("onnx") is None:
        raise InvalidArguments("the saved model lacks its definition for these dims, which takes the package onnx")
    from dnnl_runtime.onnx.reading import standard_body

    return standard_body(node, opsets, inputs)
