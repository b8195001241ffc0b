"""The uploads and downloads of `Queue.round_trip`, as commands that are enqueued together with its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from dnnl_ocl.runtime import eventless
from dnnl_ocl.runtime.pinned import InputPages, PinnedPool
from dnnl_ocl.runtime.storage import Bytes, OclStorage
from dnnl_ocl.runtime.uploads import LEAST_BYTES, Uploader
from dnnl_runtime.plugin import Readback, Storage


def send(queue: cl.CommandQueue, writes: Sequence[tuple[Storage, Bytes]], uploader: Uploader | None) -> None:
    for storage, data in writes:
        if uploader and data.size >= LEAST_BYTES and not InputPages.hold(data):
            uploader.write(queue, _buffer(storage), data)
        elif data.size:
            eventless.enqueue(queue, [eventless.writing(_buffer(storage), data)])


class Arrivals:
    """The read commands of a round trip, and the host arrays that receive their data."""

    def __init__(self, reads: Sequence[Readback], pool: PinnedPool | None) -> None:
        self.commands: list[eventless.Command] = []
        self._landed: list[Bytes] = []
        self._copies: list[tuple[Bytes, Bytes]] = []
        for storage, nbytes, out in reads:
            if pinned := pool and nbytes and pool.take(nbytes):
                data, address, may_be_kept = pinned
                if out is not None or not may_be_kept:
                    self._copies.append((target := np.empty(nbytes, np.uint8) if out is None else out, data))
                    data = target
            else:
                data = np.empty(nbytes, np.uint8) if out is None else out
                address = data.ctypes.data
            self._landed.append(data)
            if nbytes:
                self.commands.append(eventless.reading(_buffer(storage), 0, address, nbytes))

    def results(self) -> list[Bytes]:
        """Return the arrays, copying from pinned memory where needed. The commands must have finished."""
        for target, data in self._copies:
            target[...] = data
        return self._landed


def _buffer(storage: Storage) -> cl.Buffer:
    return cast("cl.Buffer", cast(OclStorage, storage).allocation.handle)
