"""Lazy imports: a package imports each name at its first use, so running a saved model loads no compiler."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import time
from collections.abc import Callable

IMPORTED_AT_NS = time.time_ns()
"""When the core was imported. A source file changed since then may differ from the code that is running."""


def lazy_names(package: str, *sources: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return the `__getattr__` and `__dir__` functions for a package that imports its names lazily.

    A name of its `__all__` comes from the first of the source modules that has it, so list the quickest to import
    first. Any other name is a submodule. For type checkers, the package imports its names under `TYPE_CHECKING`.
    """
    namespace = vars(sys.modules[package])

    def find(name: str) -> object:
        if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        for source in sources if name in namespace["__all__"] else ():
            module = importlib.import_module(source)
            if name in getattr(module, "__all__", vars(module)):
                return namespace.setdefault(name, getattr(module, name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name, obj=sys.modules[package])

    return find, lambda: sorted({*namespace, *namespace["__all__"]})
