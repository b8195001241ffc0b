"""Tensors surrounded by poison bytes or protected pages, so that any stray access is detected."""

from __future__ import annotations

import ctypes
import mmap
import sys
import zlib
from typing import Literal, TypeAlias

import numpy as np

from dnnl_runtime.api import Engine, EngineLike, Memory
from dnnl_runtime.errors import DeviceError
from dnnl_runtime.layout import MemoryDesc, read_array, write_array
from dnnl_runtime.testing.data import Array

POISON = 0xFF  # NaN in the float types, so a stray read spoils the result.
GUARD_BYTES = 256
_PROTECTED_BYTES = 1 << 20  # Far enough for a stray row, not just a stray element.

Fence: TypeAlias = Literal["start", "end"]


class Guarded:
    """A tensor with poison bytes in its gaps and in guard zones on both sides. Without `values`, it is all poison.

    On the host, a `fence` replaces the guard at the "start" or the "end" by protected pages, so that even a stray read
    there crashes the process.
    """

    def __init__(
        self, desc: MemoryDesc, engine: EngineLike, values: Array | None = None, *, fence: Fence | None = None
    ) -> None:
        fence = fence if Engine.of(engine).is_host else None
        self._lead = 0 if fence == "start" else GUARD_BYTES
        self.desc = desc.at_offset(0 if fence == "start" else desc.offset0 + GUARD_BYTES * 8 // desc.dtype.bits)
        nbytes = desc.dtype.nbytes(self.desc.offset0 + desc.span)
        if fence != "end":
            nbytes = desc.dtype.nbytes(self.desc.offset0) + desc.nbytes + GUARD_BYTES
        data = np.full(nbytes, POISON, np.uint8)
        if values is not None:
            write_array(data, self.desc, np.asarray(values).astype(desc.dtype.numpy, copy=False))
        self._checksum = zlib.crc32(data.data)
        self._buffer = Memory(MemoryDesc(data.shape, "u8"), engine, buffer=fence and _fenced(nbytes, fence))
        self._buffer.write(data)
        self.memory = Memory(self.desc, engine, buffer=self._buffer)

    def faults_as_input(self) -> list[str]:
        return [] if zlib.crc32(self._buffer.numpy().data) == self._checksum else ["it is an input, but was written"]

    def faults_as_output(self) -> list[str]:
        data, desc, faults = self._buffer.numpy(), self.desc, []
        foreign = np.full_like(data, POISON)
        write_array(foreign, desc, np.zeros(desc.dims, f"u{desc.dtype.numpy.itemsize}").view(desc.dtype.numpy))
        if (stray := np.flatnonzero(data & foreign != foreign) - self._lead).size:
            faults.append(f"bytes outside the tensor were written, at {stray[:4].tolist()} from the buffer's start")
        if desc.is_padded:
            padding = read_array(data, desc, padded=True).view(f"u{desc.dtype.numpy.itemsize}") != 0
            padding[tuple(map(slice, desc.dims))] = False
            if count := np.count_nonzero(padding):
                faults.append(f"{count} elements of the padding are not zero")
        return faults


def _fenced(nbytes: int, fence: Fence) -> Array:
    """Allocate bytes between protected pages. They touch the pages at the end that `fence` names."""
    usable = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + 2 * _PROTECTED_BYTES), np.uint8)
    for start in (0, _PROTECTED_BYTES + usable):
        if not _forbid(ctypes.c_void_p(pages.ctypes.data + start), ctypes.c_size_t(_PROTECTED_BYTES)):
            raise DeviceError("the system refused to protect the pages around a tensor")
    return pages[_PROTECTED_BYTES + (usable - nbytes if fence == "end" else 0) :][:nbytes]


def _forbid(address: ctypes.c_void_p, nbytes: ctypes.c_size_t) -> bool:
    """Make these pages inaccessible, and return whether that succeeded."""
    if sys.platform == "win32":
        no_access, earlier = 1, ctypes.c_uint32()
        return bool(ctypes.CDLL("kernel32").VirtualProtect(address, nbytes, no_access, ctypes.byref(earlier)))
    return not ctypes.CDLL(None).mprotect(address, nbytes, 0)
