"""Uploading large inputs through pinned memory.

The device reads pinned memory several times faster than one thread can fill it. So a few threads copy an array there
piece by piece, and each piece is enqueued as soon as it is ready.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import pyopencl as cl

from dnnl_ocl.runtime import eventless
from dnnl_ocl.runtime.pinned import InputPages
from dnnl_ocl.runtime.storage import Bytes

LEAST_BYTES = 1 << 23
"""The driver uploads a smaller array by itself in less time than it takes to wake the copying threads."""
_MOST_BYTES = 1 << 26
_PIECE_BYTES = 1 << 22
_THREADS = min(os.cpu_count() or 1, 4)
_helpers = ThreadPoolExecutor(_THREADS, "dnnl-upload")


class Uploader:
    """A pinned staging block for uploads, which serves one round trip at a time."""

    def __init__(self, transfers: cl.CommandQueue) -> None:
        self._transfers, self._used = transfers, 0
        self._block: InputPages | None = None

    def write(self, queue: cl.CommandQueue, buffer: cl.Buffer, data: Bytes) -> None:
        for start in range(0, data.size, _MOST_BYTES):
            part = data[start : start + _MOST_BYTES]
            _send(queue, buffer, start, part, self._room(queue, part.size))

    def start_over(self) -> None:
        """Mark the whole block as free. All writes that were enqueued from it must have finished."""
        self._used = 0

    def _room(self, queue: cl.CommandQueue, nbytes: int) -> int:
        """Reserve `nbytes` of the block and return their address. If it is full, wait for the queue and start over."""
        if not self._block or self._used + nbytes > self._block.nbytes:
            queue.finish()
            wanted, self._used = min(1 << (self._used + nbytes - 1).bit_length(), _MOST_BYTES), 0
            if not self._block or self._block.nbytes < wanted:
                self._block = InputPages(self._transfers, wanted)
        self._used += nbytes
        return self._block.address + self._used - nbytes


def _send(queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, data: Bytes, pinned: int) -> None:
    count = _THREADS * max(data.size // (_THREADS * _PIECE_BYTES), 1)
    cuts = [data.size * number // count & -64 for number in range(count)] + [data.size]
    numbers: Iterator[int] = iter(range(count))

    def work() -> None:
        for number in numbers:
            start, nbytes = cuts[number], cuts[number + 1] - cuts[number]
            ctypes.memmove(pinned + start, data.__array_interface__["data"][0] + start, nbytes)
            eventless.enqueue(queue, [eventless.writing_from(buffer, offset + start, pinned + start, nbytes)])
            queue.flush()

    helping = []
    with contextlib.suppress(RuntimeError):  # A pool takes no work once the main thread has ended.
        for _ in range(_THREADS - 1):
            helping.append(_helpers.submit(work))
    try:
        work()
        for each in helping:
            if not each.cancel():
                each.result()
    finally:  # Even after an interrupt, no thread may go on writing to the block or enqueueing.
        wait([each for each in helping if not each.cancel()])
