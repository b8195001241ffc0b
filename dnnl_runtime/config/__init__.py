"""The TOML language: problems to check and time, and models to run. `docs/config.md` describes it."""

from dnnl_runtime.config.cases import Case
from dnnl_runtime.config.document import Config, load, load_batch
from dnnl_runtime.config.files import HubError
from dnnl_runtime.config.model import Compiled, Model
from dnnl_runtime.config.values import Value, flags

__all__ = ["Case", "Compiled", "Config", "HubError", "Model", "Value", "flags", "load", "load_batch"]
