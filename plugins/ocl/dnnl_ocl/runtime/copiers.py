"""Copying host memory on several threads.

A copy takes a few hundred microseconds. A `ThreadPoolExecutor` would hold the GIL for a good part of that time,
so these threads run as little Python as they can.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Sequence
from queue import SimpleQueue


class HostCopy:
    """A copy between two addresses. The first thread that wants it makes it, so a late helper delays nobody."""

    __slots__ = ("_arguments", "_lock")

    def __init__(self, target: int, source: int, nbytes: int) -> None:
        self._arguments: tuple[int, int, int] | None = target, source, nbytes
        self._lock = threading.Lock()

    def copy(self) -> None:
        with self._lock:
            if self._arguments:
                ctypes.memmove(*self._arguments)
                self._arguments = None

    def cancel(self) -> None:
        """Once this returns, no thread touches the piece's memory."""
        with self._lock:
            self._arguments = None


def hand_over(helper: int, pieces: Sequence[HostCopy]) -> None:
    """Let the thread with this number copy the pieces in order. The caller must still copy or cancel each of them."""
    with contextlib.suppress(RuntimeError):  # No thread can start while Python exits.
        _inbox(helper).put(pieces)


@functools.cache
def _inbox(helper: int) -> SimpleQueue[Sequence[HostCopy]]:
    """Each thread has its own queue, since the threads of a shared one wake one after the other."""
    inbox: SimpleQueue[Sequence[HostCopy]] = SimpleQueue()
    threading.Thread(target=_serve, args=(inbox,), name=f"dnnl-upload-{helper}", daemon=True).start()
    return inbox


def _serve(inbox: SimpleQueue[Sequence[HostCopy]]) -> None:
    while True:
        for piece in inbox.get():
            piece.copy()
