"""DLPack exchange, including bf16 and the 8-bit floats, which pass through NumPy as unsigned integers."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.layout import DataType

# From dlpack.h: the type codes, and where `dl_tensor.dtype.code` lies in each kind of capsule.
_UNSIGNED = 1
_CODES = {DataType.bf16: 4, DataType.f8_e4m3: 10, DataType.f8_e5m2: 12, DataType.e8m0: 14}
_TYPES = {code: dtype for dtype, code in _CODES.items()}
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_MAJOR_VERSION = 1  # The first field of a versioned capsule. Other versions may have another layout.

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(tensor: Any) -> NDArray[Any]:
    """A NumPy view of a tensor in host memory."""
    if hasattr(tensor, "is_neg") and tensor.is_neg():  # PyTorch would export the values without the negation.
        raise InvalidArguments("the tensor is a negated view, which DLPack cannot describe; pass its resolve_neg()")
    producer = _AsUnsigned(tensor)
    try:
        array = np.from_dlpack(producer)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArguments(f"cannot share the {type(tensor).__name__} through DLPack: {error}") from None
    return array if producer.dtype is None else array.view(producer.dtype.numpy)


def to_dlpack(array: NDArray[Any], **options: Any) -> Any:
    """Like `array.__dlpack__`, but also for the data types that NumPy cannot export."""
    code = _CODES.get(DataType.of(array.dtype))
    if code is None:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    _type_code(capsule).value = code
    return capsule


class _AsUnsigned:
    """A DLPack producer that relabels a type unknown to NumPy as unsigned, and keeps the real type in `dtype`."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.dtype: DataType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        code = _type_code(capsule)
        self.dtype = _TYPES.get(code.value)
        if self.dtype is not None:
            code.value = _UNSIGNED
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name = _capsule_name(capsule)
    if name not in _CODE_OFFSETS:
        raise BufferError(f"its capsule is named {name!r}")
    address = _capsule_pointer(capsule, name)
    if name != b"dltensor" and (major := ctypes.c_uint32.from_address(address).value) != _MAJOR_VERSION:
        raise BufferError(f"it has version {major}, expected {_MAJOR_VERSION}")
    return ctypes.c_uint8.from_address(address + _CODE_OFFSETS[name])
