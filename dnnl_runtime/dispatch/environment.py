"""oneDNN's environment variables."""

from __future__ import annotations

import functools
import os

from dnnl_runtime.errors import choose
from dnnl_runtime.layout.dtypes import FPMATH_MODES


def onednn_variable(name: str, default: str) -> tuple[str, str]:
    """Return the name and value of a variable, where ONEDNN_<name> takes precedence over DNNL_<name>."""
    variable = next((each for each in (f"ONEDNN_{name}", f"DNNL_{name}") if os.environ.get(each)), f"ONEDNN_{name}")
    return variable, os.environ.get(variable, "").strip() or default


@functools.cache
def default_fpmath() -> str:
    return choose(*onednn_variable("DEFAULT_FPMATH_MODE", "strict"), FPMATH_MODES)
