"""The [model] table: a network written in TOML."""

from dnnl_runtime.config.model.model import Model

__all__ = ["Model"]
