"""Element types, under oneDNN's names."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from dnnl_runtime.errors import InvalidArguments, choose

FPMATH_MODES = ("strict", "bf16", "f16", "tf32", "any")
"""The values of `fpmath`, which names the narrower type in which a primitive may compute on f32 data."""
WIDE_INTEGERS = ("s32", "u32", "s64", "u64")
"""The integer types whose values f32 cannot all hold exactly."""


class DataType(StrEnum):
    """An element type. Members are strings, so `md.dtype == "f32"` holds."""

    f64 = "f64"
    f32 = "f32"
    f16 = "f16"
    bf16 = "bf16"
    f8_e5m2 = "f8_e5m2"
    f8_e4m3 = "f8_e4m3"
    f4_e2m1 = "f4_e2m1"
    e8m0 = "e8m0"
    s64 = "s64"
    s32 = "s32"
    s8 = "s8"
    u8 = "u8"
    s4 = "s4"
    u4 = "u4"
    boolean = "boolean"
    s16 = "s16"
    u16 = "u16"
    u32 = "u32"
    u64 = "u64"

    @classmethod
    def of(cls, value: DataTypeLike) -> DataType:
        """Return the `DataType` for a NumPy type or for a name, which may be in upper or lower case."""
        if isinstance(value, DataType):
            return value
        if isinstance(value, np.dtype | type):
            dtype = np.dtype(value)
            if dtype not in _FROM_NUMPY:
                fault = "has a foreign byte order" if not dtype.isnative else "has no counterpart here"
                raise InvalidArguments(f"NumPy type {dtype} {fault}; convert the array with astype()")
            return _FROM_NUMPY[dtype]
        name = str(value).strip().lower()
        return _BY_NUMPY_NAME.get(name) or cls(choose("dtype", value, cls.__members__))

    @property
    def numpy(self) -> np.dtype[Any]:
        """The matching NumPy type. NumPy stores each 4-bit element in a whole byte."""
        return _TO_NUMPY[self]

    @property
    def bits(self) -> int:
        return _BITS[self]

    @property
    def is_float(self) -> bool:
        return self not in _INTEGERS

    @property
    def bounds(self) -> tuple[int, int]:
        """The smallest and largest value of an integer or boolean type."""
        low = -(1 << self.bits - 1) if self.startswith("s") else 0
        return low, 1 if self == "boolean" else low + (1 << self.bits) - 1

    def nbytes(self, elements: int) -> int:
        """Return the number of bytes that this many elements take, rounded up."""
        return (elements * _BITS[self] + 7) // 8

    def __repr__(self) -> str:
        return repr(self.value)


DataTypeLike: TypeAlias = DataType | str | np.dtype[Any] | type

_TO_NUMPY: dict[DataType, np.dtype[Any]] = {
    DataType.f64: np.dtype(np.float64),
    DataType.f32: np.dtype(np.float32),
    DataType.f16: np.dtype(np.float16),
    DataType.bf16: np.dtype(ml_dtypes.bfloat16),
    DataType.f8_e5m2: np.dtype(ml_dtypes.float8_e5m2),
    DataType.f8_e4m3: np.dtype(ml_dtypes.float8_e4m3fn),
    DataType.f4_e2m1: np.dtype(ml_dtypes.float4_e2m1fn),
    DataType.e8m0: np.dtype(ml_dtypes.float8_e8m0fnu),
    DataType.s64: np.dtype(np.int64),
    DataType.s32: np.dtype(np.int32),
    DataType.s8: np.dtype(np.int8),
    DataType.u8: np.dtype(np.uint8),
    DataType.s4: np.dtype(ml_dtypes.int4),
    DataType.u4: np.dtype(ml_dtypes.uint4),
    DataType.boolean: np.dtype(np.bool_),
    DataType.s16: np.dtype(np.int16),
    DataType.u16: np.dtype(np.uint16),
    DataType.u32: np.dtype(np.uint32),
    DataType.u64: np.dtype(np.uint64),
}
_INTEGERS = frozenset(dtype for dtype in DataType if dtype.startswith(("s", "u")) or dtype == "boolean")
_FROM_NUMPY = {numpy: dtype for dtype, numpy in _TO_NUMPY.items()}
_BY_NUMPY_NAME = {numpy.name: dtype for dtype, numpy in _TO_NUMPY.items()}
_BITS = {dtype: 4 if dtype in ("f4_e2m1", "s4", "u4") else numpy.itemsize * 8 for dtype, numpy in _TO_NUMPY.items()}
