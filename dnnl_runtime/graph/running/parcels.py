"""Transfers of ports between host and device. Small ports share one parcel, since each transfer has a fixed cost."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api.memory import row_major
from dnnl_runtime.device import Device, Readback, Storage
from dnnl_runtime.layout import DataType, MemoryDesc, read_array, write_array

Bytes: TypeAlias = NDArray[np.uint8]
Staging: TypeAlias = WeakValueDictionary[tuple[int, int], Storage]
"""The device storages that callers copy through, keyed by size and by index among those of that size."""

_ALIGNMENT = 256
_MOST_SHARED_INPUT, _MOST_SHARED_OUTPUTS = 1 << 16, 1 << 20
"""Limits in bytes. Sharing costs an input an extra copy, and outputs that share keep each other's memory alive."""


class PortForm(NamedTuple):
    """A row-major port at the sizes of a call."""

    dims: tuple[int, ...]
    dtype: DataType
    nbytes: int
    room: int

    @staticmethod
    @functools.lru_cache(maxsize=64)
    def of(dims: tuple[int, ...], dtype: DataType, is_static: bool) -> PortForm:
        """Round the room for a symbolic size up coarsely, so that the kernels' pointers seldom need setting again."""
        nbytes = dtype.nbytes(math.prod(dims))
        step = _ALIGNMENT if is_static else max(1 << nbytes.bit_length() >> 3, _ALIGNMENT)
        return PortForm(dims, dtype, nbytes, max(-(-nbytes // step), 1) * step)

    def packed(self, array: NDArray[Any]) -> Bytes:
        if self.dtype.bits >= 8:
            return row_major(array).reshape(-1).view(np.uint8)
        write_array(data := np.zeros(self.nbytes, np.uint8), MemoryDesc(self.dims, self.dtype), array)
        return data

    def unpacked(self, data: Bytes) -> NDArray[Any]:
        if self.dtype.bits >= 8:
            return np.ndarray(self.dims, self.dtype.numpy, data)
        return read_array(data, MemoryDesc(self.dims, self.dtype))


class Parcel(NamedTuple):
    """A device storage that holds one or more ports, which are transferred together."""

    storage: Storage
    offsets: dict[int, int]
    """The byte offset of each port, in rising order."""

    def filled(self, inputs: Sequence[Bytes]) -> Bytes:
        last = next(reversed(self.offsets))
        if len(self.offsets) == 1:
            return inputs[last]
        data = np.zeros(self.offsets[last] + inputs[last].size, np.uint8)
        for port, offset in self.offsets.items():
            data[offset : offset + inputs[port].size] = inputs[port]
        return data

    def readback(self, forms: Sequence[PortForm], targets: Mapping[int, Bytes]) -> Readback:
        last = next(reversed(self.offsets))
        out = targets.get(last) if len(self.offsets) == 1 else None
        return Readback(self.storage, self.offsets[last] + forms[last].nbytes, out)


def parcels(rooms: Sequence[int], inputs: int, device: Device, staging: Staging) -> tuple[list[Parcel], list[Parcel]]:
    """Group the ports into parcels, and return those for the inputs (the first ports) and those for the outputs.

    Storages are shared through `staging`. Otherwise weights passed as inputs would take device memory once per graph.
    """
    taken = Counter[int]()

    def parcel(ports: Sequence[int]) -> Parcel:
        offsets, nbytes = {}, 0
        for port in ports:
            offsets[port], nbytes = nbytes, nbytes + rooms[port]
        taken[nbytes] += 1
        key = nbytes, taken[nbytes]
        storage = staging[key] = staging.get(key) or device.allocate(nbytes)
        return Parcel(storage, offsets)

    def side(ports: range, shared: Sequence[int]) -> list[Parcel]:
        alone = [[port] for port in sorted(set(ports).difference(shared))]
        return [parcel(each) for each in (shared, *alone) if each]

    inward, outward, small, nbytes = range(inputs), range(inputs, len(rooms)), [], 0
    for port in sorted(outward, key=rooms.__getitem__):
        nbytes += rooms[port]
        small += [port] * (nbytes <= _MOST_SHARED_OUTPUTS)
    return side(inward, [port for port in inward if rooms[port] <= _MOST_SHARED_INPUT]), side(outward, small)
