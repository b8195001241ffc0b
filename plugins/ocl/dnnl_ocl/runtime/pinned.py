"""Pinned host memory, whose transfers are several times faster than ordinary ones and do not block the host."""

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
    """Pinned memory for inputs. It is a shared mapping, so its pages do not move when the host writes after a fork."""

    def __init__(self, queue: cl.CommandQueue, nbytes: int) -> None:
        pages = np.frombuffer(mmap.mmap(-1, nbytes), np.uint8)
        self._mapped, self.address, self.nbytes = _pinned(queue, pages), pages.ctypes.data, nbytes
        self.__array_interface__ = pages.__array_interface__

    @staticmethod
    def hold(array: NDArray[Any]) -> bool:
        """Return whether the array is a view of an `InputPages`."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        return isinstance(array.base, InputPages)


class PinnedBlock:
    """Pinned memory for results. It is a private mapping, so a forked child gets its own copy, as of any array."""

    def __init__(self, queue: cl.CommandQueue, nbytes: int) -> None:
        self.pages, self.nbytes = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), nbytes
        self.address, self.forks = np.frombuffer(self.pages, np.uint8).ctypes.data, _forks
        self._mapped = _pinned(queue, np.frombuffer(self.pages, np.uint8))
        self._lent: weakref.ref[Bytes] | None = None

    @property
    def is_free(self) -> bool:
        return self._lent is None or self._lent() is None

    def lend(self, nbytes: int) -> Bytes:
        """Return an array over the block. The block is in use until that array and all views of it are dropped."""
        self._lent = weakref.ref(data := np.frombuffer(self.pages, np.uint8, nbytes))
        return data


class PinnedPool:
    """A few pinned blocks for results. A block is reused once its array has been dropped."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue, self._lock = queue, threading.Lock()
        self._blocks: list[PinnedBlock] = []
        """The blocks, with the least recently used first."""

    def take(self, nbytes: int) -> tuple[Bytes, int, bool] | None:
        """Return a pinned array, its address and whether the user may keep it, or None if no block is available.

        A result that is small or takes the last free block must be copied out, so that one block always remains.
        """
        if nbytes > _MOST_BYTES:
            return None
        with self._lock:
            # After a fork, copy-on-write could move a block's pages away from where the device writes.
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
    """Pin the pages, and return an object that keeps them alive and pinned for as long as it exists."""
    buffer = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=pages)
    return cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, pages.shape, pages.dtype)[0], pages


def _note_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_note_fork)
