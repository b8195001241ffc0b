"""Uploading inputs through pinned memory.

The device reads pinned memory several times faster than one thread can fill it. So several threads copy a large array
there in rounds, and the device reads each round while they copy the next.
"""

from __future__ import annotations

import ctypes
import itertools
import math

import pyopencl as cl

from dnnl_ocl.runtime import eventless
from dnnl_ocl.runtime.copiers import HostCopy, hand_over
from dnnl_ocl.runtime.pinned import InputPages
from dnnl_ocl.runtime.storage import Bytes
from dnnl_runtime import get_num_threads

LEAST_BYTES = 1 << 16
"""The driver uploads a smaller array as fast by itself."""
_MOST_BYTES = 1 << 26
_LINE_BYTES = 64
_MOST_THREADS = 6
_BYTES_WORTH_A_THREAD = 1 << 20
"""Each thread takes as long to start as these take to copy, so the best count is the root of a size in this unit."""
_PIECE_BYTES = 3 << 19


class Uploader:
    """A pinned staging block for uploads, which serves one round trip at a time."""

    def __init__(self, transfers: cl.CommandQueue) -> None:
        self._transfers, self._used = transfers, 0
        self._block: InputPages | None = None

    def write(self, queue: cl.CommandQueue, buffer: cl.Buffer, data: Bytes) -> None:
        for start in range(0, data.size, _MOST_BYTES):
            part = data[start : start + _MOST_BYTES]
            _send(queue, buffer, start, part, self._room(queue, part.size + -part.size % _LINE_BYTES))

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
    source = data.__array_interface__["data"][0]
    threads = min(math.isqrt(data.size // _BYTES_WORTH_A_THREAD), _MOST_THREADS, get_num_threads())
    if threads < 2:
        ctypes.memmove(pinned, source, data.size)
        eventless.enqueue(queue, [eventless.writing_from(buffer, offset, pinned, data.size)])
        return
    count = threads * max(data.size // (threads * _PIECE_BYTES), 1)
    cuts = [data.size * number // count & -_LINE_BYTES for number in range(count)] + [data.size]
    pieces = [HostCopy(pinned + start, source + start, stop - start) for start, stop in itertools.pairwise(cuts)]
    try:
        for helper in range(1, threads):
            hand_over(helper, pieces[helper::threads])
        for first in range(0, count, threads):
            for piece in pieces[first : first + threads]:
                piece.copy()
            start, stop = cuts[first], cuts[first + threads]
            eventless.enqueue(queue, [eventless.writing_from(buffer, offset + start, pinned + start, stop - start)])
            queue.flush()
    except BaseException:  # The caller may free the array or reuse the block.
        for piece in pieces:
            piece.cancel()
        raise
