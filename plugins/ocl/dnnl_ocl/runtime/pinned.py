"""Host memory that the device reads and writes directly, so that a transfer is fast and does not block the host."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray


def pinned_bytes(queue: cl.CommandQueue, nbytes: int) -> NDArray[np.uint8]:
    """They stay mapped, and allocated, for as long as the array lives."""
    buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
    flags: Any = cl.map_flags.READ | cl.map_flags.WRITE
    data: NDArray[np.uint8] = cl.enqueue_map_buffer(queue, buffer, flags, 0, (nbytes,), np.dtype(np.uint8))[0]
    return data
