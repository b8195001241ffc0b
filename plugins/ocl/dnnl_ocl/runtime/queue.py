"""Streams as OpenCL command queues, and launches as lists of commands to enqueue."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import pyopencl as cl

from dnnl_ocl.runtime import eventless, lingering, transfers
from dnnl_ocl.runtime.binder import BoundKernel
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.events import OclCompletion, Pending, issue, supersede
from dnnl_ocl.runtime.resident import ResidentRuns
from dnnl_ocl.runtime.storage import Bytes, OclStorage
from dnnl_ocl.runtime.timetable import Words
from dnnl_runtime import InvalidArguments
from dnnl_runtime.plugin import Batcher, Completion, Launch, Queue, Readback, Storage, batch

if TYPE_CHECKING:
    from pyopencl.array import Array

    from dnnl_ocl.runtime.device import OclDevice

_PROPERTIES = cl.command_queue_properties
_ARRAY = operator.attrgetter("array")


class OclLaunch(Launch):
    runs: ResidentRuns | None = None
    """Set if the launch includes the resident kernel."""
    table: Words
    _known_sequence: tuple[Hashable, list[Pending]] | None = None

    def __init__(self, device: OclDevice, calls: Iterable[BoundKernel], storages: Iterable[OclStorage]) -> None:
        self.device, self.calls, self.storages = device, tuple(calls), frozenset(storages)
        self.arrays: list[Array] = [each for each in map(_ARRAY, self.storages) if each is not None]

    @property
    def batcher(self) -> Batcher | None:
        return None if self.runs else _join

    @functools.cached_property
    def commands(self) -> list[eventless.Command]:
        kernels = [call.command for call in self.calls]
        return [self.runs.writing(self.table), *kernels, self.runs.alarm.reading] if self.runs else kernels

    def note_use(self, event: cl.Event, sequence: Hashable) -> None:
        """Record the event as pending work on each storage of the launch."""
        if (known := self._known_sequence) and known[0] is sequence:
            Pending.renew(known[1], event, sequence)
            return
        self._known_sequence = known = sequence, [storage.allocation.pending for storage in self.storages]
        for pending in known[1]:
            pending.add(event, sequence)

    def run(self, queue: Queue) -> None:
        completion = queue.submit([self], ())
        if not queue.in_order:  # The caller gets no event with which to order its later work.
            completion.wait()


def _join(launches: Sequence[Launch]) -> Launch:
    ours = cast("Sequence[OclLaunch]", launches)
    if any(launch.device is not ours[0].device for launch in ours):
        raise InvalidArguments("launches that were bound on different engines went to one stream")
    calls = (call for launch in ours for call in launch.calls)
    return OclLaunch(ours[0].device, calls, (storage for launch in ours for storage in launch.storages))


class OclQueue(Queue):
    device: OclDevice

    def __init__(self, device: OclDevice, handle: cl.CommandQueue) -> None:
        in_order = not handle.properties & _PROPERTIES.OUT_OF_ORDER_EXEC_MODE_ENABLE
        super().__init__(device, in_order=in_order, profiling=bool(handle.properties & _PROPERTIES.PROFILING_ENABLE))
        self.handle = handle
        self._lock = threading.Lock()
        self._sequence, self._running = object(), f"run on {device.name}"

    @staticmethod
    def create(device: OclDevice, *, in_order: bool, profiling: bool) -> OclQueue:
        """Create a queue. A device without out-of-order queues gets an in-order one, which is always correct."""
        properties: Any = _PROPERTIES.PROFILING_ENABLE if profiling else 0
        if not in_order and device.caps.out_of_order:
            properties |= _PROPERTIES.OUT_OF_ORDER_EXEC_MODE_ENABLE
        with reporting(f"create a queue on {device.name}"):
            return OclQueue(device, cl.CommandQueue(device.context, device.handle, properties))

    def submit(self, launches: Sequence[Launch], wait_for: Sequence[Completion]) -> Completion:
        events: list[cl.Event] = []
        with reporting(self._running):
            self.device.fills.wait()
            after = self._own_events(wait_for)
            for launch in batch(launches) if len(launches) > 1 else launches:
                is_ours = isinstance(launch, OclLaunch)
                events += self._enqueue(cast(OclLaunch, launch), after) if is_ours else self._run_on_host(launch, after)
                after = events[-1:] or after
            events = events or [cl.enqueue_marker(self.handle, after)]
            self.handle.flush()
        return OclCompletion(events[0], events[-1], self.device.context, self.device.check_alarm)

    def wait(self) -> None:
        with reporting(f"finish the work on {self.device.name}"):
            self.handle.finish()
            lingering.release_unused()
        self.device.check_alarm()

    def round_trip(
        self, writes: Sequence[tuple[Storage, Bytes]], launches: Sequence[Launch], reads: Sequence[Readback]
    ) -> list[Bytes]:
        """Enqueue the writes, the launches and the reads together, and wait once.

        No other work uses these storages or launches, and this method waits for them, so it records no events.
        """
        ours = [each for each in launches if isinstance(each, OclLaunch) and each.device is self.device]
        are_plain = len(ours) == len(launches) and not any(each.arrays for each in ours)
        if not (are_plain and self.in_order and eventless.IS_AVAILABLE):
            return super().round_trip(writes, launches, reads)
        with reporting(self._running):
            self.device.fills.wait()
            uploader = self.device.take_uploader()
            try:
                transfers.send(self.handle, writes, uploader)
                for launch in ours:
                    eventless.enqueue(self.handle, launch.commands)
                self.handle.flush()
                arrivals = transfers.Arrivals(reads, self.device.pinned)
                eventless.enqueue(self.handle, arrivals.commands)
            finally:  # The device must finish with the host's arrays, even after an error.
                self.handle.finish()
        if uploader:
            uploader.start_over()
            self.device.idle_uploaders.append(uploader)
        self.device.check_alarm()
        return arrivals.results()

    def _own_events(self, completions: Sequence[Completion]) -> list[cl.Event]:
        """Return the events of this context, and wait on the host for the others, which the queue cannot wait for."""
        events = []
        for completion in completions:
            if isinstance(completion, OclCompletion) and completion.context == self.device.context:
                events.append(completion.last)
            else:
                completion.wait()
        return events

    def _enqueue(self, launch: OclLaunch, after: list[cl.Event]) -> list[cl.Event]:
        if launch.device is not self.device:
            raise InvalidArguments(f"a launch bound on one engine ({launch.device.name}) went to another's stream")
        awaited = [event for array in launch.arrays for event in array.events]
        for event in awaited:
            issue(event)
        with self._lock:  # The lock ensures that the last event recorded for a storage is the last one enqueued.
            try:
                events = self._enqueue_launch(launch, after + awaited)
            except BaseException:
                self.handle.finish()  # No event was recorded for the commands that are already enqueued.
                raise
            for event in events[-1:]:
                launch.note_use(event, self._sequence if self.in_order else event)
                for array in launch.arrays:
                    supersede(array.events, awaited, event)
        return events

    def _enqueue_launch(self, launch: OclLaunch, after: list[cl.Event]) -> list[cl.Event]:
        """Enqueue a launch, and return events that begin with its first command's and end with its last command's."""
        if not (runs := launch.runs):
            return list(self._enqueue_calls(launch.calls, after))
        with runs.lock:
            for event in (earlier := runs.unfinished()):
                issue(event)
            events = list(self._enqueue_commands(launch.commands, after + earlier))
            runs.keep_until(launch.table, events[-1])
        self.handle.flush()  # The device works while the host notes which storages are in use.
        return events

    def _enqueue_commands(self, commands: Sequence[eventless.Command], after: list[cl.Event]) -> Iterator[cl.Event]:
        if self.in_order:
            yield eventless.enqueue_with_event(self.handle, commands[0], after)
            eventless.enqueue(self.handle, commands[1:-1])
            commands, after = commands[-1:], []
        for command in commands:
            after = [eventless.enqueue_with_event(self.handle, command, after)]
            yield after[0]

    def _enqueue_calls(self, calls: Sequence[BoundKernel], after: list[cl.Event]) -> Iterator[cl.Event]:
        if len(calls) > 2 and self.in_order and eventless.IS_AVAILABLE:
            yield from self._enqueue_commands([call.command for call in calls], after)
            return
        for call in calls:
            sizes = (call.work_items.value,), (call.group_size.value,)
            event = cl.enqueue_nd_range_kernel(self.handle, call.kernel, *sizes, None, after)
            after = [] if self.in_order else [event]
            yield event

    def _run_on_host(self, launch: Launch, after: list[cl.Event]) -> list[cl.Event]:
        """Run a transfer or another plugin's launch from the host, after waiting for the work that precedes it."""
        if after:
            cl.wait_for_events(after)
        start = cl.enqueue_marker(self.handle, after)
        if self.in_order:
            start.wait()
        launch.run(self)
        return [start, cl.enqueue_marker(self.handle, [start] if launch.is_blocking else None)]
