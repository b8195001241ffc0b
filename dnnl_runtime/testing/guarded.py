"""Tensors amid poison, so that any stray access shows."""

from __future__ import annotations

import zlib

import numpy as np

from dnnl_runtime.api import Engine, EngineLike, Memory
from dnnl_runtime.layout import MemoryDesc, read_array, write_array
from dnnl_runtime.testing.data import Array

POISON = 0xFF  # NaN in the float types, so a stray read spoils the result.
GUARD_BYTES = 256


class Guarded:
    """Poison fills guards on both sides and all gaps. Without values, the tensor is poison itself."""

    def __init__(self, desc: MemoryDesc, engine: EngineLike, values: Array | None = None) -> None:
        self.desc = desc.at_offset(desc.offset0 + GUARD_BYTES * 8 // desc.dtype.bits)
        data = np.full(desc.dtype.nbytes(self.desc.offset0) + desc.nbytes + GUARD_BYTES, POISON, np.uint8)
        if values is not None:
            write_array(data, self.desc, np.asarray(values).astype(desc.dtype.numpy, copy=False))
        self._checksum = zlib.crc32(data.data)
        self._buffer = Memory(MemoryDesc(data.shape, "u8"), Engine.of(engine))
        self._buffer.write(data)
        self.memory = Memory(self.desc, engine, buffer=self._buffer)

    def faults_as_input(self) -> list[str]:
        return [] if zlib.crc32(self._buffer.numpy().data) == self._checksum else ["it is an input, but was written"]

    def faults_as_output(self) -> list[str]:
        data, desc, faults = self._buffer.numpy(), self.desc, []
        foreign = np.full_like(data, POISON)
        write_array(foreign, desc, np.zeros(desc.dims, f"u{desc.dtype.numpy.itemsize}").view(desc.dtype.numpy))
        if (stray := np.flatnonzero(data & foreign != foreign) - GUARD_BYTES).size:
            faults.append(f"bytes outside the tensor were written, at {stray[:4].tolist()} from the buffer's start")
        if desc.is_padded:
            padding = read_array(data, desc, padded=True).view(f"u{desc.dtype.numpy.itemsize}") != 0
            padding[tuple(map(slice, desc.dims))] = False
            if count := np.count_nonzero(padding):
                faults.append(f"{count} elements of the padding are not zero")
        return faults
