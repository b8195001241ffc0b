"""Cooperation with the onnxruntime package, if the application has imported it."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from dnnl_runtime.errors import Error, Unimplemented

_CHANGING_WEIGHTS = {
    "SessionOptions": (
        "add_initializer",
        "add_external_initializers",
        "add_external_initializers_from_files_in_memory",
    ),
    "RunOptions": ("add_active_adapter",),
}
_calls: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()
"""The options objects on which one of those methods was called, with the method's name."""


def their(name: str) -> Any:
    """Return a class of onnxruntime, or None if that package has not been imported."""
    return getattr(sys.modules.get("onnxruntime"), name, None)


def watch_options() -> None:
    """Wrap the methods that add weights to ONNX Runtime's options, since the options do not report such calls."""
    for class_name, names in _CHANGING_WEIGHTS.items():
        options = their(class_name)
        for name in names:
            if (method := getattr(options, name, None)) and not hasattr(method, "__wrapped__"):
                setattr(options, name, _noting(name, method))


def _noting(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def noted(options: object, *arguments: Any, **keywords: Any) -> Any:
        result = method(options, *arguments, **keywords)
        _calls[options] = name
        return result

    return noted


def check_holds_no_weights(options: object) -> None:
    for watched, name in list(_calls.items()):
        if watched is options:
            raise Unimplemented(
                f"{type(options).__name__}.{name} was called, and its weights cannot be read from Python; "
                "store them in the model, or pass them as inputs"
            )


def also_as(name: str, error: Error) -> Error:
    """Return the error as an instance that is also caught as ONNX Runtime's exception `name`."""
    theirs = getattr(sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state"), name, None)
    if theirs is None or isinstance(error, theirs):
        return error
    ours: type = type(error)
    return _joined(ours, theirs)(*error.args).with_traceback(error.__traceback__)


@functools.cache
def _joined(ours: type[Error], theirs: type[Exception]) -> type[Error]:
    """Create a subclass of both. It pickles as our class, since another process could not find it by name."""
    members = {"__module__": ours.__module__, "__reduce__": lambda error: (ours, error.args)}
    return type(ours.__name__, (ours, theirs), members)
