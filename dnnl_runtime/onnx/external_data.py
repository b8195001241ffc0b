"""Lists the files that hold a model's external data, for callers that must fetch them before reading the model."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from dnnl_runtime.onnx.files import OWN_FILE, is_relative_name
from dnnl_runtime.onnx.skimming import skimmed


def external_files(path: Path) -> list[str]:
    """Return the names relative to the model's folder. A bad model or name is skipped, for the reader to report."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            model = ModelProto.FromString(skimmed(data))
    except (OSError, ValueError, DecodeError):
        return []
    tensors = [*_of_graph(model.graph), *_of_nodes(node for function in model.functions for node in function.node)]
    fields = (field for each in tensors if each.data_location == TensorProto.EXTERNAL for field in each.external_data)
    names = {field.value for field in fields if field.key == "location"} - {OWN_FILE}
    return sorted(filter(is_relative_name, names))


def _of_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    yield from _of_nodes(graph.node)


def _of_nodes(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for attribute in (each for node in nodes for each in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _of_graph(attribute.g)
