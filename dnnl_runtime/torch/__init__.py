"""The backend behind `torch.compile(module, backend="dnnl")`, and `recording`, which reports what ran where."""

from dnnl_runtime.torch.compiler import backend
from dnnl_runtime.torch.report import Fallback, Report, recording

__all__ = ["Fallback", "Report", "backend", "recording"]
