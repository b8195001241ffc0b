"""Reads the declared types of a model's inputs and outputs, and its other metadata, from the protobuf."""

from __future__ import annotations

from collections.abc import Collection

from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto

from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.onnx.definition import Input
from dnnl_runtime.onnx.metadata import Metadata, PortInfo
from dnnl_runtime.onnx.types import dtype_of


def text(name: str | bytes) -> str:
    """Refuse a name that is not UTF-8, for which protobuf returns bytes."""
    if isinstance(name, bytes):
        raise InvalidArguments(f"the name {name!r} is not UTF-8")
    return name


def input_of(proto: TypeProto) -> Input:
    if is_optional := proto.HasField("optional_type"):
        proto = proto.optional_type.elem_type
    if is_sequence := proto.HasField("sequence_type"):
        proto = proto.sequence_type.elem_type
    if (kind := proto.WhichOneof("value")) not in (None, "tensor_type"):
        raise Unimplemented(f"the {str(kind).replace('_', ' ')}{' in a sequence' if is_sequence else ''}")
    return Input(dtype_of(proto.tensor_type.elem_type), _pattern(proto), is_sequence, is_optional)


def declared(proto: TypeProto) -> Input | None:
    """Like `input_of`, but return None if no type is declared."""
    return input_of(proto) if _spelled(proto) else None


def metadata_of(model: ModelProto, overridable: Collection[str]) -> Metadata:
    graph = model.graph
    prose = (model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string)
    producer, name, domain, description, graph_description = map(_prose, prose)
    return Metadata(
        tuple(_info(port) for port in graph.input if port.name not in overridable),
        tuple(map(_info, graph.output)),
        tuple(_info(port) for port in graph.input if port.name in overridable and model.ir_version >= 4),
        *(producer, name, domain, description, graph_description),
        model.model_version if model.HasField("model_version") else None,
        {_prose(each.key): _prose(each.value) for each in model.metadata_props},
    )


def _prose(words: str | bytes) -> str:
    return words.decode(errors="replace") if isinstance(words, bytes) else words


def _info(port: ValueInfoProto) -> PortInfo:
    is_optional = port.type.HasField("optional_type")
    pattern = _pattern(port.type.optional_type.elem_type if is_optional else port.type)
    return PortInfo(text(port.name), _spelled(port.type), pattern)


def _pattern(proto: TypeProto) -> tuple[int | str | None, ...] | None:
    if not proto.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text(dim.dim_param) or None
        for dim in proto.tensor_type.shape.dim
    )


def _spelled(proto: TypeProto) -> str:
    """Spell a type as ONNX Runtime does, such as "tensor(float)". It is empty if the element type is missing."""
    match proto.WhichOneof("value"):
        case "optional_type":
            return (inner := _spelled(proto.optional_type.elem_type)) and f"optional({inner})"
        case "sequence_type":
            return (inner := _spelled(proto.sequence_type.elem_type)) and f"seq({inner})"
        case "tensor_type" | None:
            code = proto.tensor_type.elem_type
            name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
            return f"tensor({name})" if code else ""
        case other:
            return str(other)
