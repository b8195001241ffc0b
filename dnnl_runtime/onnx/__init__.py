"""Compile and run ONNX models on any engine. See `docs/onnx.md` for the manual."""

from typing import TYPE_CHECKING

from dnnl_runtime.importing import lazy_names

if TYPE_CHECKING:
    from dnnl_runtime.onnx.backend import Backend
    from dnnl_runtime.onnx.compiled_model import CompiledModel, compile
    from dnnl_runtime.onnx.session.inference import InferenceSession
    from dnnl_runtime.onnx.session.options import SessionOptions
else:
    __getattr__, __dir__ = lazy_names(
        __name__, "dnnl_runtime.onnx.compiled_model", "dnnl_runtime.onnx.session.inference", "dnnl_runtime.onnx.backend"
    )

__all__ = ["Backend", "CompiledModel", "InferenceSession", "SessionOptions", "compile"]
