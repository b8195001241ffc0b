"""Reporting to the host that the resident kernel timed out while waiting for earlier jobs."""

from __future__ import annotations

import pyopencl as cl

from dnnl_ocl.runtime import eventless
from dnnl_ocl.runtime.pinned import PinnedBlock
from dnnl_runtime import DeviceError

_BYTES = 4


class Alarm:
    """A flag on the device, and its copy on the host. It is never cleared, since any later result may be wrong."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytearray(_BYTES))
        # The host never writes its copy. After a fork, a write would move it off the page that the device writes to.
        self._block = PinnedBlock(queue, _BYTES)
        self.reading = eventless.reading(self.buffer, 0, self._block.address, _BYTES)
        self._copy = self._block.lend(_BYTES).data
        eventless.enqueue_with_event(queue, self.reading, ()).wait()

    def check(self) -> None:
        if any(self._copy):
            raise DeviceError(
                "a step of the resident kernel waited too long for the steps before it, so this engine's results are"
                " void; start the process again with DNNL_OCL_MASK=resident=no to enqueue each step on its own"
            )
