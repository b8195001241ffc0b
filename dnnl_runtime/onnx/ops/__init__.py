"""The converters, a module for each family of ops. Importing one registers its ops, and all are imported here."""

import importlib
import pkgutil

from dnnl_runtime.onnx.call import CONVERTERS

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["CONVERTERS"]
