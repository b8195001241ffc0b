"""ONNX models on any engine. `docs/onnx.md` is the manual."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ModuleNotFoundError("dnnl_runtime.onnx needs the package onnx; install the extra `onnx`", name="onnx")

from dnnl_runtime.onnx.backend import Backend
from dnnl_runtime.onnx.compiled_model import CompiledModel, compile

__all__ = ["Backend", "CompiledModel", "compile"]
