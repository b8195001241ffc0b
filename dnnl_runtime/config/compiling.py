"""Compiling a model in order to save it. Unlike the other commands, this keeps an ONNX file's dynamic dims open."""

from __future__ import annotations

from pathlib import Path

from dnnl_runtime.config import document, inline
from dnnl_runtime.config.files import needing_extra
from dnnl_runtime.config.model.ports import read_shapes
from dnnl_runtime.config.model.saved import SUFFIX, refuse_changes
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.config.schema import NUMERICS, RUNTIME
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.device import set_num_threads
from dnnl_runtime.graph import CompiledGraph
from dnnl_runtime.loading import load
from dnnl_runtime.onnx import CompiledModel, compile


def compile_file(path: Path, flags: ConfigValue) -> CompiledModel | CompiledGraph:
    """Compile an .onnx model or a config with a [model], or load a saved model."""
    suffix = path.suffix.lower()
    if suffix != ".onnx" and flags["shape"].is_given:
        raise flags["shape"].error("applies to an .onnx model")
    if suffix not in (".onnx", SUFFIX):
        return _compile_config(path, flags)
    runtime, changes = RuntimeSettings.read(flags), inline.read_keys(flags["set"].raw or (), "--set")
    set_num_threads(RUNTIME["threads"].get(flags["threads"]))
    if flags["weights"].is_given:
        raise flags["weights"].error(f"{path} holds its own weights")
    with runtime.steering():
        if suffix == SUFFIX:
            refuse_changes(changes)
            return load(path, runtime.engine if flags["engine"].is_given else None)
        changes.table(NUMERICS)
        numerics = {name: key.get(changes[name]) for name, key in NUMERICS.items()}
        shapes = {name: dims for name, dims, _ in read_shapes(flags)}
        with needing_extra(ConfigValue(str(path), "model"), "onnx"):
            return compile(path, runtime.engine, fallback=not runtime.overrides.strict, shapes=shapes, **numerics)


def _compile_config(path: Path, flags: ConfigValue) -> CompiledModel | CompiledGraph:
    config = document.load(path, flags)
    if config.model is None:
        raise ConfigValue(None, file=path).error("nothing to compile: expected a [model]")
    set_num_threads(config.threads)
    compiled = config.model.compile()
    assert isinstance(compiled, CompiledModel | CompiledGraph)
    return compiled
