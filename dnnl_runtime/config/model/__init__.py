"""The [model] table: an ONNX file, or a network written in TOML."""

from dnnl_runtime.config.model.imported import OnnxModel
from dnnl_runtime.config.model.model import Compiled, Model
from dnnl_runtime.config.model.written import WrittenModel
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.config.schema import NUMERICS
from dnnl_runtime.config.values import ConfigValue

__all__ = ["Compiled", "Model", "read_model"]


def read_model(table: ConfigValue, runtime: RuntimeSettings, flags: ConfigValue) -> Model:
    changes = {key: flags["set"][key] for key in NUMERICS if flags["set"][key].is_given}
    table = table.holding(table.table() | changes)
    return (OnnxModel if table["onnx"].is_given else WrittenModel)(table, runtime, flags)
