"""Keeping dropped memory alive until the device has finished using it.

The driver does this for memory that it allocates for a buffer. It does not for shared virtual memory, for a host array
that backs a buffer, or for a buffer that returns to one of pyopencl's pools.
"""

from __future__ import annotations

import contextlib
from collections import deque

from dnnl_ocl.runtime.events import Pending

_kept: deque[tuple[object, Pending]] = deque()


def keep_while_used(handle: object, pending: Pending) -> None:
    if pending.events():
        _kept.append((handle, pending))


def release_unused() -> None:
    with contextlib.suppress(IndexError):  # Another thread took the rest.
        for _ in range(len(_kept)):
            keep_while_used(*_kept.popleft())
