"""Calling libdnnl."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_void_p

import dnnl_runtime as dnnl

library = ctypes.CDLL("libdnnl.so.3")
library.dnnl_primitive_desc_query_md.restype = c_void_p
library.dnnl_version.restype = ctypes.POINTER(c_int * 3)
VERSION = ".".join(map(str, library.dnnl_version().contents))

_CPU = _IN_ORDER = _TAG_ANY = 1
_INVALID_ARGUMENTS, _UNIMPLEMENTED = 2, 3
_CONSTANT_RANGES = {"alg_kind": 0x40010, "dt": 0x20, "prop_kind": 0x100, "rnn_direction": 0x10}


class Refused(Exception):
    """oneDNN has no implementation of a problem, or calls it invalid."""


def call(function: str, *arguments: object) -> None:
    converted = (ctypes.c_float(each) if isinstance(each, float) else each for each in arguments)
    if status := getattr(library, f"dnnl_{function}")(*converted):
        error = Refused if status in (_INVALID_ARGUMENTS, _UNIMPLEMENTED) else RuntimeError
        raise error(f"dnnl_{function} returned status {status}")


def create(function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(function, byref(handle), *arguments)
    return handle


ENGINE = create("engine_create", _CPU, c_size_t(0))
STREAM = create("stream_create", ENGINE, _IN_ORDER)


@functools.cache
def constants(enum: str) -> dict[str, int]:
    """By name, as the library itself spells them."""
    spell = getattr(library, f"dnnl_{enum}2str")
    spell.restype = ctypes.c_char_p
    return {spell(value).decode(): value for value in range(_CONSTANT_RANGES[enum])}


def data_type(dtype: str | None) -> int:
    return constants("dt")[dtype] if dtype else 0


def dims(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * 12)(*values)


def desc(ours: dnnl.MemoryDesc | dnnl.SparseDesc | None) -> c_void_p | None:
    if ours is None:
        return None
    shape = (ours.ndims, dims(ours.dims), data_type(ours.dtype))
    if isinstance(ours, dnnl.SparseDesc):
        index_types = [data_type("s32")] * (2 if ours.encoding == "csr" else 1)
        return create(
            f"memory_desc_create_with_{ours.encoding}_encoding", *shape, ctypes.c_int64(ours.nnz), *index_types
        )
    if ours.is_any:
        return create("memory_desc_create_with_tag", *shape, _TAG_ANY)
    return create("memory_desc_create_with_strides", *shape, None if ours.inner_blocks else dims(ours.strides))
