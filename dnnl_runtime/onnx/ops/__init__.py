"""The op converters, with one module for each family. Importing this package registers all of them."""

import importlib
import pkgutil

from dnnl_runtime.onnx.call import CONVERTERS

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["CONVERTERS"]
