"""The resident kernel's bound launches for one frame of a program."""

from __future__ import annotations

import struct
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import pyopencl as cl

from dnnl_ocl.codegen.resident_source import MOST_BUFFERS
from dnnl_ocl.runtime import eventless, lingering
from dnnl_ocl.runtime.binder import BoundKernel
from dnnl_ocl.runtime.events import is_done
from dnnl_ocl.runtime.routing import Route
from dnnl_ocl.runtime.storage import OclStorage
from dnnl_ocl.runtime.timetable import Words
from dnnl_runtime.plugin import Storage

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_FIRST_BUFFER = 5


class ResidentRuns:
    """A kernel object for each run of a route, and the device buffer that holds their table."""

    def __init__(self, device: OclDevice, route: Route) -> None:
        self.route, self.alarm, self.table = route, device.alarm(), device.allocate(route.timetable.nbytes)
        self.lock = threading.Lock()
        """Executions are enqueued one at a time and must not overlap, since the table holds their job counters."""
        self._uploads: deque[tuple[Words, cl.Event]] = deque()
        weakref.finalize(self, lingering.keep_while_used, self._uploads, self.table.allocation.pending).atexit = False
        self.kernels = [BoundKernel(cl.Kernel(program, "resident"), deque(maxlen=0)) for program in route.programs]
        for bound, run in zip(self.kernels, route.timetable.runs, strict=True):
            bound.group_size.value = device.caps.job_group_size
            bound.work_items.value = device.caps.job_group_size * device.caps.compute_units
            bound.kernel.set_arg(0, self.alarm.buffer)
            for position, number in enumerate((run.start, len(run.steps), run.words), start=2):
                bound.set_bytes(position, struct.pack("=I", number))
            bound.kernel.set_arg(1, self.table.allocation.handle)
            for position in range(len(run.buffers), MOST_BUFFERS):
                bound.set_bytes(_FIRST_BUFFER + position, struct.pack("P", 0))  # pyopencl 2025 refuses None.

    def place(self, storages: Sequence[Storage | None]) -> None:
        ours = cast("Sequence[OclStorage]", storages)
        for bound, run in zip(self.kernels, self.route.timetable.runs, strict=True):
            for position, buffer in enumerate(run.buffers, start=_FIRST_BUFFER):
                if (storage := ours[buffer]) is not bound.arguments[position]:
                    bound.kernel.set_arg(position, storage.allocation.handle)
                    bound.arguments[position] = storage

    def writing(self, words: Words) -> eventless.Command:
        return eventless.writing(self.table.allocation.handle, words)

    def unfinished(self) -> list[cl.Event]:
        """Return the last event of the latest execution, or an empty list if that execution has ended."""
        while self._uploads and is_done(self._uploads[0][1]):
            self._uploads.popleft()
        return [self._uploads[-1][1]] if self._uploads else []

    def keep_until(self, words: Words, end: cl.Event) -> None:
        self._uploads.append((words, end))
        self.table.allocation.pending.add(end, self.lock)
