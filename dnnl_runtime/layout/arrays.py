"""Conversion between a buffer's bytes and a NumPy array in logical order."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.errors import check
from dnnl_runtime.layout.desc import MemoryDesc
from dnnl_runtime.layout.dtypes import DataType

Bytes = NDArray[np.uint8]


@functools.lru_cache(maxsize=1024)
def describe_array(shape: tuple[int, ...], byte_strides: tuple[int, ...], numpy_type: np.dtype[Any]) -> MemoryDesc:
    """Return the descriptor of a NumPy array's own layout, starting at its first element."""
    dtype, itemsize = DataType.of(numpy_type), numpy_type.itemsize
    check(dtype.bits >= 8, f"NumPy gives each {dtype} a byte, so it cannot be shared; use Memory.write")
    row_major = MemoryDesc(shape, dtype)
    if not row_major.size:
        return row_major
    strides = [stride if extent > 1 else 0 for extent, stride in zip(shape, byte_strides, strict=True)]
    check(
        all(stride >= 0 and stride % itemsize == 0 for stride in strides),
        f"the array's byte strides {byte_strides} are negative or split elements; pass array.copy()",
    )
    desc = MemoryDesc.of_slice(shape, dtype, [stride // itemsize for stride in strides])
    return row_major if desc == row_major else desc


def strided_view(buffer: Bytes, desc: MemoryDesc) -> NDArray[Any] | None:
    """Return the tensor as a view of `buffer`, or None for blocked layouts and 4-bit types, which NumPy lacks."""
    return None if desc.inner_blocks or desc.dtype.bits < 8 else _digits(buffer, desc)


def read_array(buffer: Bytes, desc: MemoryDesc, *, padded: bool = False) -> NDArray[Any]:
    """Return the tensor in logical order. It is a view if `strided_view` can make one, and may otherwise be a copy."""
    digits = _digits(_split_nibbles(buffer) if desc.dtype.bits < 8 else buffer, desc)
    if not desc.inner_blocks:
        return digits
    extents = desc.padded_dims if padded else desc.dims
    return digits.reshape(_covered_dims(desc))[tuple(map(slice, extents))]


def write_array(buffer: Bytes, desc: MemoryDesc, array: NDArray[Any]) -> None:
    """Store an array of the descriptor's dims and type, zero the padding, and leave the gaps alone."""
    elements = _split_nibbles(buffer) if desc.dtype.bits < 8 else buffer
    digits = _digits(elements, desc)
    if desc.inner_blocks:
        whole = np.zeros(_covered_dims(desc), desc.dtype.numpy)
        whole[tuple(map(slice, desc.dims))] = array
        if whole.shape == desc.padded_dims:
            digits[...] = whole.reshape(digits.shape)
        else:  # This view ends inside a block, and the rest of the block belongs to its parent.
            owned = np.zeros(whole.shape, bool)
            owned[tuple(map(slice, desc.padded_dims))] = True
            np.copyto(digits, whole.reshape(digits.shape), where=owned.reshape(digits.shape))
    else:
        digits[...] = array
    if elements is not buffer:
        buffer[...] = elements[0::2] & 0xF | elements[1::2] << 4


def _digit_layout(desc: MemoryDesc) -> list[tuple[int, int, int]]:
    """Return (axis, extent, stride) of each `SubAxis`, ordered so that a reshape merges those of one axis."""
    return [
        (axis, min(extent, -(-desc.padded_dims[axis] // step)), stride)
        for axis, step, extent, stride in sorted(desc.sub_axes, key=lambda digit: (digit.axis, -digit.step))
    ]


def _covered_dims(desc: MemoryDesc) -> tuple[int, ...]:
    digits = _digit_layout(desc)
    return tuple(math.prod(extent for of, extent, _ in digits if of == axis) for axis in range(desc.ndims))


def _digits(buffer: Bytes, desc: MemoryDesc) -> NDArray[Any]:
    shape, dtype, strides = _array_geometry(desc)
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, buffer, desc.offset0 * dtype.itemsize, strides)


@functools.lru_cache(maxsize=1024)
def _array_geometry(desc: MemoryDesc) -> tuple[tuple[int, ...], np.dtype[Any], tuple[int, ...]]:
    """Return the shape, type and byte strides of an array that has one axis for each `SubAxis`."""
    dtype, digits = desc.dtype.numpy, _digit_layout(desc)
    return tuple(extent for _, extent, _ in digits), dtype, tuple(stride * dtype.itemsize for _, _, stride in digits)


def _split_nibbles(buffer: Bytes) -> Bytes:
    return np.stack([buffer & 0xF, buffer >> 4], axis=-1).reshape(-1)
