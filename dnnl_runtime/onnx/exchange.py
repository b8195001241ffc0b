"""Converts a call's inputs to the values of a model's script, and the script's results back to arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dnnl_runtime.api.memory import as_ndarray, row_major
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.running.stage_graph import Held
from dnnl_runtime.graph.sizes.variants import fits
from dnnl_runtime.onnx.definition import Input
from dnnl_runtime.onnx.staging.values import NOTHING, RunValue, Tensors, Values


def taken(ports: Mapping[str, Input], given: Mapping[str, Any]) -> Values:
    """Check and convert the inputs. A sequence is a list or tuple of arrays; an empty optional is None or omitted."""
    values: Values = {}
    for name, port in ports.items():
        value = given.get(name)
        if value is None and port.is_optional:
            values[name] = NOTHING
        elif port.is_sequence:
            expected = f"input {name!r} is a {type(value).__name__}, expected a list of arrays"
            check(isinstance(value, list | tuple), expected)
            values[name] = Tensors(port.dtype.numpy, [_tensor(name, port, each) for each in value or ()])
        else:
            values[name] = _tensor(name, port, value)
    return values


def handed_over(value: RunValue) -> Any:
    """Convert a result to arrays that share no memory with any input, constant or other result."""
    if isinstance(value, Held):
        is_new, value.is_new = value.is_new, False
        return value.array if is_new else value.array.copy()
    return list(map(handed_over, value.as_list())) if isinstance(value, Tensors) else None


def _tensor(name: str, port: Input, given: Any) -> Held:
    array, dtype, pattern = as_ndarray(given), port.dtype.numpy, port.pattern
    if array.dtype != dtype or (pattern is not None and not fits(array.shape, pattern)):
        expected = f"expected {'any shape' if pattern is None else tuple(pattern)} and {dtype}"
        raise InvalidArguments(f"input {name!r} has shape {array.shape} and type {array.dtype}, {expected}")
    return Held(row_major(array), (None,) * array.ndim if pattern is None else pattern)
