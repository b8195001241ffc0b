"""Host memory that the device reads and writes directly, which is several times faster and does not block the host."""

from __future__ import annotations

import mmap
import os
import threading
import weakref
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from dnnl_ocl.runtime.storage import Bytes

_MOST_BLOCKS = 4
_LEAST_BYTES, _MOST_COPIED_BYTES, _MOST_BYTES = 1 << 16, 1 << 20, 1 << 29
_forks = 0


class InputPages:
    """They are shared pages, which stay in place when the host writes them after a fork."""

    def __init__(self, queue: cl.CommandQueue, nbytes: int) -> None:
        pages = np.frombuffer(mmap.mmap(-1, nbytes), np.uint8)
        self._mapped, self.address, self.nbytes = _pinned(queue, pages), pages.ctypes.data, nbytes
        self.__array_interface__ = pages.__array_interface__

    @staticmethod
    def hold(array: NDArray[Any]) -> bool:
        """Whether it is a view of some."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        return isinstance(array.base, InputPages)


class PinnedBlock:
    """Its pages are the process's own, so a forked child sees them as it sees any array."""

    def __init__(self, queue: cl.CommandQueue, nbytes: int) -> None:
        self.pages, self.nbytes = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), nbytes
        self.address, self.forks = np.frombuffer(self.pages, np.uint8).ctypes.data, _forks
        self._mapped = _pinned(queue, np.frombuffer(self.pages, np.uint8))
        self._lent: weakref.ref[Bytes] | None = None

    @property
    def is_free(self) -> bool:
        return self._lent is None or self._lent() is None

    def lend(self, nbytes: int) -> Bytes:
        """NumPy makes this array the base of all its views, so it lives as long as any of them."""
        self._lent = weakref.ref(data := np.frombuffer(self.pages, np.uint8, nbytes))
        return data


class PinnedPool:
    """A few blocks for results. Each serves again when its array has been dropped."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue, self._lock = queue, threading.Lock()
        self._blocks: list[PinnedBlock] = []
        """The longest unused first."""

    def take(self, nbytes: int) -> tuple[Bytes, int, bool] | None:
        """An array, its address, and whether it may be kept. The last block may not, so that there always is one."""
        if nbytes > _MOST_BYTES:
            return None
        with self._lock:
            # After a fork, a write by the host could move a page away from where the device writes.
            blocks = self._blocks = [each for each in self._blocks if each.forks == _forks]
            free, wanted = [each for each in blocks if each.is_free], max(nbytes, _LEAST_BYTES)
            if (lent := len(blocks) - len(free)) == _MOST_BLOCKS:
                return None
            if block := next((each for each in reversed(free) if wanted <= each.nbytes <= 2 * wanted), None):
                blocks.remove(block)
            elif lent == _MOST_BLOCKS - 1 and nbytes > _MOST_COPIED_BYTES:
                return None  # Pinning takes longer than one copy into ordinary memory.
            else:
                if len(blocks) == _MOST_BLOCKS:
                    blocks.remove(free[0])
                block = PinnedBlock(self._queue, wanted + wanted // 4)
            blocks.append(block)
            return block.lend(nbytes), block.address, nbytes >= _LEAST_BYTES and lent < _MOST_BLOCKS - 1

    def release(self) -> None:
        with self._lock:
            self._blocks = []


def _pinned(queue: cl.CommandQueue, pages: Bytes) -> object:
    """The pages stay alive, and pinned, as long as the result does."""
    buffer = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=pages)
    return cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, pages.shape, pages.dtype)[0], pages


def _note_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_note_fork)
