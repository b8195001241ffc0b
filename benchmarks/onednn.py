"""oneDNN itself, through its C API, as the peer. `libdnnl.so.3` must be on the library path."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_void_p

import numpy as np

_library = ctypes.CDLL("libdnnl.so.3")
_library.dnnl_primitive_desc_query_md.restype = c_void_p
_library.dnnl_version.restype = ctypes.POINTER(c_int * 3)

# From dnnl_types.h.
_CPU, _IN_ORDER, _F32, _TAG_ANY, _FORWARD_INFERENCE, _CONVOLUTION_AUTO, _QUERY_IMPL = 1, 1, 3, 1, 96, 3, 8
_ALLOCATE = c_void_p(-1)
_ARGUMENTS = {"src": 1, "dst": 17, "weights": 33, "bias": 41}
_QUERIES = {"src": (129, 0), "dst": (133, 0), "weights": (131, 0), "bias": (131, 1)}

VERSION = ".".join(map(str, _library.dnnl_version().contents))


class _Argument(ctypes.Structure):
    _fields_ = (("number", c_int), ("memory", c_void_p))


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library, f"dnnl_{function}")(*arguments):
        raise RuntimeError(f"dnnl_{function} returned status {status}")


def _create(function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    _call(function, byref(handle), *arguments)
    return handle


_engine = _create("engine_create", _CPU, c_size_t(0))
_stream = _create("stream_create", _engine, _IN_ORDER)


def _dims(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * 12)(*values)


def _desc(shape: Sequence[int], *, row_major: bool) -> c_void_p:
    if row_major:
        return _create("memory_desc_create_with_strides", len(shape), _dims(shape), _F32, None)
    return _create("memory_desc_create_with_tag", len(shape), _dims(shape), _F32, _TAG_ANY)


def _packed(memories: dict[str, c_void_p]) -> tuple[int, ctypes.Array[_Argument]]:
    entries = [_Argument(_ARGUMENTS[name], memory) for name, memory in memories.items()]
    return len(entries), (_Argument * len(entries))(*entries)


class Peer:
    """A primitive with its inputs in the layouts that it chose, put there once."""

    def __init__(self, pd: c_void_p, inputs: dict[str, np.ndarray], dst_shape: Sequence[int]) -> None:
        name = ctypes.c_char_p()
        _call("primitive_desc_query", pd, _QUERY_IMPL, 0, byref(name))
        self.impl, self._dst_shape = (name.value or b"").decode(), dst_shape
        self._descs = {n: c_void_p(_library.dnnl_primitive_desc_query_md(pd, *_QUERIES[n])) for n in (*inputs, "dst")}
        self._memories = {n: _create("memory_create", desc, _engine, _ALLOCATE) for n, desc in self._descs.items()}
        for argument, array in inputs.items():
            self._reorder(argument, array, outward=False)
        self._primitive = _create("primitive_create", pd)
        self._call = (self._primitive, _stream, *_packed(self._memories))

    def run(self) -> None:
        _library.dnnl_primitive_execute(*self._call)

    def result(self) -> np.ndarray:
        _call("primitive_execute", *self._call)
        dst = np.empty(self._dst_shape, np.float32)
        self._reorder("dst", dst, outward=True)
        return dst

    def close(self) -> None:
        for memory in self._memories.values():
            _call("memory_destroy", memory)
        _call("primitive_destroy", self._primitive)

    def _reorder(self, argument: str, array: np.ndarray, *, outward: bool) -> None:
        desc = _desc(array.shape, row_major=True)
        ends = [(desc, _create("memory_create", desc, _engine, c_void_p(array.ctypes.data)))]
        ends.insert(0 if outward else 1, (self._descs[argument], self._memories[argument]))
        (src_desc, src), (dst_desc, dst) = ends
        pd = _create("reorder_primitive_desc_create", src_desc, _engine, dst_desc, _engine, None)
        _call("primitive_execute", _create("primitive_create", pd), _stream, *_packed({"src": src, "dst": dst}))
        _call("stream_wait", _stream)


def convolution(inputs: dict[str, np.ndarray], dst_shape: Sequence[int], stride: int, padding: int) -> Peer:
    descs = (
        _desc(shape, row_major=False) for shape in (*(inputs[n].shape for n in ("src", "weights", "bias")), dst_shape)
    )
    window = (_dims([value] * 2) for value in (stride, 0, padding, padding))
    function = "convolution_forward_primitive_desc_create"
    return Peer(
        _create(function, _engine, _FORWARD_INFERENCE, _CONVOLUTION_AUTO, *descs, *window, None), inputs, dst_shape
    )


def matmul(inputs: dict[str, np.ndarray], dst_shape: Sequence[int], *, row_major_weights: bool) -> Peer:
    src, dst = _desc(inputs["src"].shape, row_major=False), _desc(dst_shape, row_major=False)
    weights = _desc(inputs["weights"].shape, row_major=row_major_weights)
    return Peer(_create("matmul_primitive_desc_create", _engine, src, weights, None, dst, None), inputs, dst_shape)
