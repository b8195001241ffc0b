"""From a file or a ModelProto to a checked `Definition`."""

from __future__ import annotations

import functools
import mmap
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx import functions, microsoft_schemas, signatures
from dnnl_runtime.onnx.definition import Body, Definition, Input, OnnxNode, OwnFunction, StandardFunction
from dnnl_runtime.onnx.files import ModelFiles
from dnnl_runtime.onnx.ops import CONVERTERS
from dnnl_runtime.onnx.skimming import skimmed
from dnnl_runtime.onnx.tensors import read_tensor
from dnnl_runtime.onnx.types import dtype_of

Source: TypeAlias = str | os.PathLike[str] | ModelProto

MOST_NODES = 500_000
MOST_NESTING = 32
_MOST_FILE_BYTES = 2**31  # Protobuf's own limit.
_NAMES_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype")


def read(source: Source) -> Definition:
    if isinstance(source, ModelProto):
        return _read_model(source, None)
    check(isinstance(source, str | os.PathLike), f"expected a path or a ModelProto, got a {type(source).__name__}")
    files = ModelFiles(source)
    try:
        return _read_model(_parse(files), files)
    except InvalidArguments as error:
        raise InvalidArguments(f"{Path(source)}: {error}") from None


def read_again(files: ModelFiles) -> Definition:
    definition = read(files.path)
    is_same = definition.files and definition.files.versions == files.versions
    check(is_same, f"{files.path} or its external data has changed since the model was compiled")
    return definition


def _parse(files: ModelFiles) -> ModelProto:
    path = files.path
    try:
        check(path.is_file(), "it is not a file" if path.exists() else "there is no such file")
        size = files.size_of(path)
        check(size < _MOST_FILE_BYTES, "an ONNX file holds under 2 GiB, with the rest as external data")
        model = ModelProto()
        if size:  # An empty file cannot be mapped.
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                model.ParseFromString(skimmed(data))
        return model
    except OSError as error:
        raise InvalidArguments(f"cannot read it: {error.strerror or error}") from None
    except DecodeError:
        raise InvalidArguments("it is not an ONNX model, or is cut short") from None


def _read_model(model: ModelProto, files: ModelFiles | None) -> Definition:
    graph = model.graph
    check(graph.output, "the model has no outputs" if model.HasField("graph") else "it holds no ONNX graph")
    reader = _Reader(files, model.functions)
    body = reader.graph(graph, _Scope(_opsets(model), set(), 0))
    inputs: dict[str, Input] = {}
    outputs: dict[str, DataType | None] = {}
    for port in graph.input:
        if port.name in body.inputs:
            with reader.reading(f"input {port.name!r}"):
                inputs[_text(port.name)] = _read_input(port)
    for port in graph.output:
        with reader.reading(f"output {port.name!r}"):
            is_typed = port.type.tensor_type.elem_type or port.type.WhichOneof("value") not in (None, "tensor_type")
            outputs[_text(port.name)] = _read_input(port).dtype if is_typed else None
    return Definition(body, inputs, outputs, sorted(reader.lacking), files)


def _read_input(port: ValueInfoProto) -> Input:
    kind = port.type.WhichOneof("value")
    if kind not in (None, "tensor_type"):
        raise Unimplemented(f"the {str(kind).replace('_', ' ')}")
    tensor = port.type.tensor_type
    pattern: list[int | str | None] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _text(dim.dim_param) or None
        for dim in tensor.shape.dim
    ]
    return Input(dtype_of(tensor.elem_type), pattern if tensor.HasField("shape") else None)


def _opsets(holder: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in holder.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if isinstance(name, bytes):
        raise InvalidArguments(f"the name {name!r} is not UTF-8")
    return name


class _Scope(NamedTuple):
    opsets: Mapping[str, int]
    names: set[str]
    """The values that exist so far."""
    depth: int

    def inner(self, names: Iterable[str], opsets: Mapping[str, int] | None = None) -> _Scope:
        check(self.depth < MOST_NESTING, f"functions and subgraphs are nested more than {MOST_NESTING} deep")
        return _Scope({**self.opsets, **(opsets or {})}, {"", *names}, self.depth + 1)


class _Reader:
    def __init__(self, files: ModelFiles | None = None, own_functions: Iterable[FunctionProto] = ()) -> None:
        self._files, self._count = files, 0
        self._functions = {(each.domain, each.name, each.overload): each for each in own_functions}
        self.lacking: set[str] = set()

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """What is unsupported is noted and passed over, so that one refusal can list it all."""
        try:
            yield
        except Unimplemented as refusal:
            self.lacking.add(str(refusal))
        except InvalidArguments as error:
            raise InvalidArguments(f"{what}: {error}") from None

    def graph(self, graph: GraphProto, outer: _Scope) -> Body:
        constants: dict[str, Array] = {}
        for tensor in graph.initializer:
            with self.reading("initializers"):
                constants[tensor.name] = read_tensor(tensor, self._files)
        if graph.sparse_initializer:
            self.lacking.add("sparse tensors")
        stored = {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
        inputs = [port.name for port in graph.input if port.name not in stored]
        check("" not in inputs and len(set(inputs)) == len(inputs), f"the inputs need names of their own: {inputs}")
        outputs, scope = [port.name for port in graph.output], outer.inner([*outer.names, *stored, *inputs])
        nodes = self._nodes(graph.node, scope)
        for name in outputs:
            check(name and name in scope.names, f"no node gives the output {name!r}")
        return Body(inputs, outputs, constants, nodes)

    def function(self, function: FunctionProto, attributes: Iterable[AttributeProto], outer: _Scope) -> Body:
        function = functions.instantiated(function, attributes)
        nodes = self._nodes(function.node, outer.inner(function.input, _opsets(function)))
        return Body(list(function.input), list(function.output), {}, nodes)

    def _nodes(self, protos: Sequence[NodeProto], scope: _Scope) -> list[OnnxNode]:
        self._count += len(protos)
        check(self._count <= MOST_NODES, f"the model has more than {MOST_NODES:,} nodes")
        nodes = []
        for proto in protos:
            name = _text(proto.name or next(filter(None, proto.output), ""))
            with self.reading(f"{proto.op_type} {name!r}"):
                for source in proto.input:
                    check(source in scope.names, f"it reads {source!r}, which nothing before it gives")
                nodes.append(self._node(proto, name, scope))
            scope.names.update(proto.output)
        return nodes

    def _node(self, proto: NodeProto, name: str, scope: _Scope) -> OnnxNode:
        op_type, domain, ports = _text(proto.op_type), _domain(proto.domain), (list(proto.input), list(proto.output))
        if own := self._functions.get((proto.domain, op_type, proto.overload)):
            fits = len(proto.input) <= len(own.input) and len(proto.output) <= len(own.output)
            check(fits, f"the function has only {len(own.input)} inputs and {len(own.output)} outputs")
            body = self.function(own, proto.attribute, scope)
            return OnnxNode(op_type, name, *ports, {}, function=OwnFunction(body))

        check(domain or domain in scope.opsets, "the model names no opset")
        opset = scope.opsets.get(domain, 1)
        check(0 < opset < 2**31, f"the opset is {opset}")
        schema = signatures.find_schema(op_type, domain, opset)
        is_defined = op_type in functions.BY_DEFINITION and domain != microsoft_schemas.DOMAIN
        op_type = f"{domain}.{op_type}" if domain and not is_defined else op_type
        if not is_defined and op_type not in CONVERTERS:
            raise Unimplemented(op_type)
        attrs = {each.name: self._attribute(each, scope) for each in signatures.attributes_of(proto, schema)}
        function = None
        if is_defined:
            function = StandardFunction(proto.SerializeToString(), tuple(scope.opsets.items()), standard_body)
        return OnnxNode(
            op_type, name, *ports, attrs, schema.since_version, signatures.parameters_of(proto, schema), function
        )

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
            case AttributeProto.SPARSE_TENSOR:
                raise Unimplemented("sparse tensors")
            case AttributeProto.INT if attribute.name in _NAMES_A_TYPE:
                return dtype_of(attribute.i) if attribute.i or attribute.name == "to" else None
        return helper.get_attribute_value(attribute)


@functools.lru_cache(maxsize=1024)
def standard_body(serialized: bytes, opsets: tuple[tuple[str, int], ...], inputs: tuple[Input | None, ...]) -> Body:
    """Of a node whose op ONNX defines by others."""
    node, reader, scope = NodeProto.FromString(serialized), _Reader(), _Scope(dict(opsets), set(), 0)
    opset = scope.opsets.get(_domain(node.domain), 1)
    schema = signatures.find_schema(node.op_type, _domain(node.domain), opset)
    function = functions.standard_function(node, schema, opset, inputs)
    body = reader.function(function, signatures.attributes_of(node, schema), scope)
    if reader.lacking:
        raise Unimplemented(f"its definition needs {', '.join(sorted(reader.lacking))}")
    return body
