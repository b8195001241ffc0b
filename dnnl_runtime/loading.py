"""Opening a saved model."""

from __future__ import annotations

import os
from typing import NamedTuple

from dnnl_runtime.api import Engine, EngineLike
from dnnl_runtime.archive import Archive
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.running.compiled_graph import CompiledGraph, loaded_graph
from dnnl_runtime.graph.running.saving import stored_overrides
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.compiled_model import CompiledModel, loaded_model
from dnnl_runtime.onnx.definition import Input
from dnnl_runtime.onnx.files import ModelFiles

__all__ = ["load", "summary_of"]


class Summary(NamedTuple):
    inputs: dict[str, Input]
    output_names: list[str]
    has_programs: bool


def load(path: str | os.PathLike[str], engine: EngineLike | None = None) -> CompiledModel | CompiledGraph:
    """Load a model or graph that `save` wrote. `engine` defaults to the one that it was compiled for.

    On another processor, device or release, it is compiled again from the source in the file. The file contains
    executable code, so load only files from sources that you trust.
    """
    archive, files = _opened(path)
    engine = Engine.of(archive.header["engine"] if engine is None else engine)
    with stored_overrides(archive.header, engine).as_defaults():
        return loaded_model(archive, engine, files) if "onnx" in archive.header else loaded_graph(archive, engine)


def summary_of(path: str | os.PathLike[str]) -> Summary:
    """Read the inputs and output names of a saved model, without loading any of its code."""
    header = _opened(path)[0].header
    source = header.get("onnx") or header["graph"]
    inputs = {name: Input(DataType.of(dtype), pattern) for name, (dtype, pattern, *_) in source["inputs"].items()}
    return Summary(inputs, source["output_names"], header["programs"] is not None)


def _opened(path: str | os.PathLike[str]) -> tuple[Archive, ModelFiles]:
    check(isinstance(path, str | os.PathLike), f"expected the path of a saved model, got a {type(path).__name__}")
    files = ModelFiles(path)
    try:
        check(files.path.is_file(), "it is not a file" if files.path.exists() else "there is no such file")
        files.size_of(files.path)
        with files.path.open("rb") as file:
            return Archive(file), files
    except OSError as error:
        raise InvalidArguments(f"{os.fspath(path)}: cannot read it: {error.strerror or error}") from None
    except InvalidArguments as error:
        raise InvalidArguments(f"{os.fspath(path)}: {error}") from None
