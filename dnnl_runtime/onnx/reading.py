"""Reads and validates a model from a file, bytes or a ModelProto, and gives a `Definition`."""

from __future__ import annotations

import functools
import mmap
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx import functions, microsoft_schemas, signatures
from dnnl_runtime.onnx.definition import STEP_OPS, Body, Definition, Input, OnnxNode, StandardFunction
from dnnl_runtime.onnx.files import ModelFiles
from dnnl_runtime.onnx.invariants import without_invariants
from dnnl_runtime.onnx.ops import CONVERTERS
from dnnl_runtime.onnx.ports import declared, input_of, metadata_of, text
from dnnl_runtime.onnx.skimming import skimmed
from dnnl_runtime.onnx.tensors import read_tensor
from dnnl_runtime.onnx.types import dtype_of

Source: TypeAlias = str | os.PathLike[str] | bytes | ModelProto

MOST_NODES = 500_000
MOST_NESTING = 32
_MOST_FILE_BYTES = 2**31  # Protobuf's own limit.
_NAMES_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype")
WITHOUT_CONVERTERS = {"Identity", "If", *STEP_OPS}


def read(source: Source) -> Definition:
    if isinstance(source, ModelProto):
        return _read_model(source, None)
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_model(_parsed(bytes(source)), None)
    expected = f"expected a path, bytes or a ModelProto, got a {type(source).__name__}"
    check(isinstance(source, str | os.PathLike), expected)
    files = ModelFiles(source)
    try:
        return _read_model(_parsed(_content(files)), files)
    except InvalidArguments as error:
        raise InvalidArguments(f"{Path(source)}: {error}") from None


def read_again(files: ModelFiles) -> Definition:
    definition = read(files.path)
    is_same = definition.files and definition.files.versions == files.versions
    check(is_same, f"{files.path} or its external data has changed since the model was compiled")
    return definition


def _content(files: ModelFiles) -> bytes:
    path = files.path
    try:
        check(path.is_file(), "it is not a file" if path.exists() else "there is no such file")
        size = files.size_of(path)
        check(size < _MOST_FILE_BYTES, "an ONNX file holds under 2 GiB, with the rest as external data")
        if not size:  # An empty file cannot be mapped.
            return b""
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return skimmed(data)
    except OSError as error:
        raise InvalidArguments(f"cannot read it: {error.strerror or error}") from None


def _parsed(content: bytes) -> ModelProto:
    model = ModelProto()
    try:
        model.ParseFromString(content)
        return model
    except DecodeError:
        raise InvalidArguments("it is not an ONNX model, or is cut short") from None


def _read_model(model: ModelProto, files: ModelFiles | None) -> Definition:
    graph = model.graph
    check(graph.output, "the model has no outputs" if model.HasField("graph") else "it holds no ONNX graph")
    reader = _Reader(files, model.functions)
    body = reader.graph(graph, _Scope(_opsets(model), {}, 0))
    inputs: dict[str, Input] = {}
    overridable: dict[str, Input] = {}
    for port in graph.input:
        with reader.reading(f"input {port.name!r}"):
            if port.name in body.inputs:
                inputs[text(port.name)] = input_of(port.type)
            elif (array := body.constants.get(port.name)) is not None:
                overridable[port.name] = declared(port.type) or Input(DataType.of(array.dtype), array.shape)
    return Definition(body, inputs, overridable, metadata_of(model, overridable), sorted(reader.lacking), files)


def _opsets(holder: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in holder.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


class _Scope(NamedTuple):
    opsets: Mapping[str, int]
    values: dict[str, str]
    """Maps the name in the file to the unique name, for each value that is defined so far."""
    depth: int
    prefix: str = ""
    """The prefix for the names of a function's nodes, which is the name of the calling node."""

    def inner(self, values: Mapping[str, str], opsets: Mapping[str, int] | None = None, prefix: str = "") -> _Scope:
        check(self.depth < MOST_NESTING, f"functions and subgraphs are nested more than {MOST_NESTING} deep")
        return _Scope({**self.opsets, **(opsets or {})}, {**values, "": ""}, self.depth + 1, prefix or self.prefix)


class _Reader:
    def __init__(self, files: ModelFiles | None = None, own_functions: Iterable[FunctionProto] = ()) -> None:
        self._files, self._count = files, 0
        self._functions = {(each.domain, each.name, each.overload): each for each in own_functions}
        self._uses = Counter[str]()
        self.lacking: set[str] = set()

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Prefix errors with `what`. Unsupported features are recorded and skipped, so one error can list all."""
        try:
            yield
        except Unimplemented as refusal:
            self.lacking.add(str(refusal))
        except InvalidArguments as error:
            raise InvalidArguments(f"{what}: {error}") from None

    def graph(self, graph: GraphProto, outer: _Scope) -> Body:
        scope = outer.inner(outer.values)
        stored = {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
        inputs = [port.name for port in graph.input if port.name not in stored]
        check("" not in inputs and len(set(inputs)) == len(inputs), f"the inputs need names of their own: {inputs}")
        inputs = self._defined(inputs, scope)
        self._defined(stored, scope)
        constants: dict[str, Array] = {}
        for tensor in graph.initializer:
            with self.reading("initializers"):
                constants[scope.values[tensor.name]] = read_tensor(tensor, self._files)
        if graph.sparse_initializer:
            self.lacking.add("sparse tensors")
        nodes, types = self._nodes(graph.node, scope), list[Input | None]()
        for port in graph.output:
            check(scope.values.get(port.name), f"no node gives the output {port.name!r}")
            with self.reading(f"output {port.name!r}"):
                types.append(declared(port.type))
        return Body(inputs, [scope.values[port.name] for port in graph.output], constants, nodes, types)

    def function(self, function: FunctionProto, attributes: Iterable[AttributeProto], outer: _Scope) -> Body:
        scope = outer.inner({}, _opsets(function))
        inputs = self._defined(function.input, scope)
        nodes = self._nodes(functions.instantiated(function, attributes).node, scope)
        return Body(inputs, [scope.values.get(name, "") for name in function.output], {}, nodes)

    def _defined(self, names: Iterable[str], scope: _Scope) -> list[str]:
        """Define values, and return their unique names. A name's first use keeps it, so model inputs do too."""
        found = []
        for name in names:
            unique = text(name)
            while name and self._uses[unique]:
                self._uses[name] += 1
                unique = f"{name}#{self._uses[name]}"
            self._uses[unique] += 1
            scope.values[name] = unique
            found.append(unique)
        return found

    def _nodes(self, protos: Sequence[NodeProto], scope: _Scope) -> list[OnnxNode]:
        """Read a list of nodes. The model's own functions are inlined, and Identity becomes an alias."""
        self._count += len(protos)
        check(self._count <= MOST_NODES, f"the model has more than {MOST_NODES:,} nodes")
        nodes = []
        for proto in protos:
            name, is_read = text(proto.name or next(filter(None, proto.output), "")), False
            with self.reading(f"{proto.op_type} {name!r}"):
                for source in proto.input:
                    check(source in scope.values, f"it reads {source!r}, which nothing before it gives")
                if own := self._functions.get((proto.domain, proto.op_type, proto.overload)):
                    nodes += self._inlined(own, proto, scope.prefix + name, scope)
                elif (node := self._node(proto, scope.prefix + name, scope)).op_type == "Identity":
                    check(node.inputs[0], "its input is missing")
                    scope.values.update(dict.fromkeys(filter(None, proto.output), node.inputs[0]))
                else:
                    node, aliases = without_invariants(node)
                    for output in filter(None, proto.output):
                        scope.values[output] = aliases.get(scope.values[output], scope.values[output])
                    nodes.append(node)
                is_read = True
            if not is_read:
                self._defined(proto.output, scope)
        return nodes

    def _inlined(self, function: FunctionProto, call: NodeProto, name: str, outer: _Scope) -> list[OnnxNode]:
        fits = len(call.input) <= len(function.input) and len(call.output) <= len(function.output)
        check(fits, f"the function has only {len(function.input)} inputs and {len(function.output)} outputs")
        given = zip_longest(function.input, map(outer.values.__getitem__, call.input), fillvalue="")
        scope = outer.inner(dict(given), _opsets(function), f"{name}/")
        nodes = self._nodes(functions.instantiated(function, call.attribute).node, scope)
        for output, own in zip(call.output, function.output, strict=False):
            if output:
                check(scope.values.get(own), f"no node of the function gives its output {own!r}")
                outer.values[output] = scope.values[own]
        return nodes

    def _node(self, proto: NodeProto, name: str, scope: _Scope) -> OnnxNode:
        op_type, domain = text(proto.op_type), _domain(proto.domain)
        check(domain or domain in scope.opsets, "the model names no opset")
        opset = scope.opsets.get(domain, 1)
        check(0 < opset < 2**31, f"the opset is {opset}")
        schema = signatures.find_schema(op_type, domain, opset)
        is_defined = op_type in functions.BY_DEFINITION and domain != microsoft_schemas.DOMAIN
        op_type = f"{domain}.{op_type}" if domain and not is_defined else op_type
        if not is_defined and op_type not in CONVERTERS and op_type not in WITHOUT_CONVERTERS:
            raise Unimplemented(op_type)
        attrs = {each.name: self._attribute(each, scope) for each in signatures.attributes_of(proto, schema)}
        function = None
        if is_defined:
            function = StandardFunction(proto.SerializeToString(), tuple(scope.opsets.items()), standard_body)
        inputs, parameters = [scope.values[each] for each in proto.input], signatures.parameters_of(proto, schema)
        outputs = self._defined(proto.output, scope)
        return OnnxNode(op_type, name, inputs, outputs, attrs, schema.since_version, parameters, function)

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        check(not attribute.ref_attr_name, f"the attribute {attribute.name!r} refers to another, outside a function")
        match attribute.type:
            case AttributeProto.TENSOR:
                return read_tensor(attribute.t, self._files)
            case AttributeProto.GRAPH:
                return self.graph(attribute.g, scope)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [each.decode(errors="replace") for each in attribute.strings]
            case AttributeProto.TYPE_PROTO:
                return input_of(attribute.tp).dtype
            case AttributeProto.SPARSE_TENSOR:
                raise Unimplemented("sparse tensors")
            case AttributeProto.INT if attribute.name in _NAMES_A_TYPE:
                return dtype_of(attribute.i) if attribute.i or attribute.name == "to" else None
        return helper.get_attribute_value(attribute)


@functools.lru_cache(maxsize=1024)
def standard_body(serialized: bytes, opsets: tuple[tuple[str, int], ...], inputs: tuple[Input | None, ...]) -> Body:
    """Expand a serialized node to the body by which ONNX defines its op."""
    node, reader, scope = NodeProto.FromString(serialized), _Reader(), _Scope(dict(opsets), {}, 0)
    opset = scope.opsets.get(_domain(node.domain), 1)
    schema = signatures.find_schema(node.op_type, _domain(node.domain), opset)
    function = functions.standard_function(node, schema, opset, inputs)
    body = reader.function(function, signatures.attributes_of(node, schema), scope)
    if reader.lacking:
        raise Unimplemented(f"its definition needs {', '.join(sorted(reader.lacking))}")
    return body
