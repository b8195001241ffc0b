"""The TOML language: problems to check and time, and models to run. `docs/config.md` describes it."""

from dnnl_runtime.config.cases import ProblemCase
from dnnl_runtime.config.document import Config, load, load_batch
from dnnl_runtime.config.files import HubError
from dnnl_runtime.config.model import Compiled, Model
from dnnl_runtime.config.values import ConfigValue, flags

__all__ = ["Compiled", "Config", "ConfigValue", "HubError", "Model", "ProblemCase", "flags", "load", "load_batch"]
