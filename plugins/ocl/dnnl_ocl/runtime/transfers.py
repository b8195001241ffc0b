"""The transfers of a round trip, which are enqueued with its kernels and pass through pinned memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pyopencl as cl

from dnnl_ocl.runtime import eventless
from dnnl_ocl.runtime.pinned import pinned_bytes
from dnnl_ocl.runtime.storage import Bytes, OclStorage
from dnnl_runtime.plugin import Readback, Storage

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_ROOM = 1 << 21


class Trip(NamedTuple):
    queue: cl.CommandQueue
    reads: Sequence[Readback]
    room: Bytes
    address: int

    def finish(self) -> list[Bytes]:
        results, commands, copies, used = [], [], [], 0
        for storage, nbytes, out in self.reads:
            results.append(result := np.empty(nbytes, np.uint8) if out is None else out)
            if used + nbytes <= _ROOM:
                commands.append(eventless.reading(_handle(storage), 0, self.address + used, nbytes))
                copies.append((result, used))
                used += nbytes
            else:
                commands.append(eventless.reading(_handle(storage), 0, result.ctypes.data, nbytes))
        eventless.enqueue(self.queue, [c for c, r in zip(commands, self.reads, strict=True) if r.nbytes])
        self.queue.finish()
        for result, start in copies:
            result[...] = self.room[start : start + result.size]
        return results


class Transfers:
    def __init__(self, device: OclDevice) -> None:
        self._device = device
        self._room: Bytes | None = None

    def start(self, queue: cl.CommandQueue, writes: Sequence[tuple[Storage, Bytes]], reads: Sequence[Readback]) -> Trip:
        if self._room is None:
            self._room = pinned_bytes(self._device.transfers, _ROOM)
            self._address = self._room.ctypes.data
        eventless.enqueue(queue, [eventless.writing(_handle(s), d.ctypes.data, d.size) for s, d in writes if d.size])
        return Trip(queue, reads, self._room, self._address)


def _handle(storage: Storage) -> cl.Buffer:
    return cast("cl.Buffer", cast(OclStorage, storage).allocation.handle)
