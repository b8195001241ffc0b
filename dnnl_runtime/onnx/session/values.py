"""`OrtValue`, `NodeArg`, and the conversion of a session's inputs and results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api.memory import as_ndarray
from dnnl_runtime.device.host import address_of
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.session.companion import their
from dnnl_runtime.onnx.types import DTYPES

_TYPE_NAMES = {dtype: f"tensor({name})" for name, dtype in DTYPES.items()}
_NUMPY_TYPES = {name: dtype.numpy for dtype, name in _TYPE_NAMES.items()}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output of a model."""

    name: str
    type: str
    shape: list[int | str | None]


class OrtValue:
    """A result in host memory, used if onnxruntime is not imported or its own class cannot hold the value."""

    def __init__(self, content: Any) -> None:
        self._content = content

    def numpy(self) -> Any:
        """Return an array, a list of arrays for a sequence, or None for an empty optional."""
        return self._content

    def shape(self) -> list[int]:
        return list(self._content.shape)

    def data_type(self) -> str:
        return type_name(DataType.of(self._content.dtype))

    def data_ptr(self) -> int:
        return address_of(self._content)

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def update_inplace(self, array: NDArray[Any]) -> None:
        check_fits("the value", array, self._content)
        self._content[...] = array


def type_name(dtype: DataType) -> str:
    return _TYPE_NAMES[dtype]


def is_ort_value(value: object) -> bool:
    return hasattr(value, "is_tensor_sequence")


def as_ort_value(result: Any) -> Any:
    """Wrap a result in an OrtValue that shares its memory."""
    theirs = their("OrtValue")
    is_plain = isinstance(result, np.ndarray) and result.dtype.isbuiltin == 1
    return theirs.ortvalue_from_numpy(result) if theirs and is_plain else OrtValue(result)


def check_fits(what: str, array: NDArray[Any], room: NDArray[Any]) -> None:
    fits = (array.shape, array.dtype) == (room.shape, room.dtype)
    check(
        fits, f"{what} has room for {room.dtype} of shape {room.shape}, but gets {array.dtype} of shape {array.shape}"
    )


def fed(name: str, value: Any, declared: str, is_scalar: bool) -> Any:
    """Convert an input for the model. Python lists and numbers get the declared type; arrays must already have it."""
    if is_ort_value(value):
        value = value.numpy()
    if declared.startswith("optional("):
        return value if value is None else fed(name, value, declared[len("optional(") : -1], is_scalar)
    if declared.startswith("seq("):
        check(isinstance(value, list | tuple), f"input {name!r} is a {type(value).__name__}, expected a list of arrays")
        return [fed(name, each, declared[len("seq(") : -1], False) for each in value]
    try:
        is_python = type(value) in (int, float, bool) or isinstance(value, list | tuple)
        array = np.array(value, _NUMPY_TYPES[declared]) if is_python else as_ndarray(value)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArguments(f"input {name!r} is no {declared}: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return array.reshape(()) if is_scalar and array.size == 1 else array
