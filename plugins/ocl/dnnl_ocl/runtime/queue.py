"""Streams as command queues, and launches as lists of enqueues."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import pyopencl as cl

from dnnl_ocl.runtime import eventless, lingering
from dnnl_ocl.runtime.binder import BoundKernel
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.events import OclCompletion, issue, supersede
from dnnl_ocl.runtime.storage import OclStorage
from dnnl_runtime import InvalidArguments
from dnnl_runtime.plugin import Batcher, Completion, Launch, Queue, batch

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_PROPERTIES = cl.command_queue_properties


class OclLaunch(Launch):
    def __init__(self, device: OclDevice, calls: Iterable[BoundKernel], storages: Iterable[OclStorage]) -> None:
        self.device, self.calls, self.storages = device, tuple(calls), frozenset(storages)

    @property
    def batcher(self) -> Batcher:
        return _join

    def run(self, queue: Queue) -> None:
        completion = queue.submit([self], ())
        if not queue.in_order:  # The caller has no event by which to order what it runs next.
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
        """A device without out-of-order queues gets one in order, which is one of the orders allowed."""
        properties: Any = _PROPERTIES.PROFILING_ENABLE if profiling else 0
        if not in_order and device.caps.out_of_order:
            properties |= _PROPERTIES.OUT_OF_ORDER_EXEC_MODE_ENABLE
        with reporting(f"create a queue on {device.name}"):
            return OclQueue(device, cl.CommandQueue(device.context, device.handle, properties))

    def submit(self, launches: Sequence[Launch], wait_for: Sequence[Completion]) -> Completion:
        events: list[cl.Event] = []
        with reporting(self._running):
            after = self._own_events(wait_for)
            for launch in batch(launches) if len(launches) > 1 else launches:
                is_ours = isinstance(launch, OclLaunch)
                events += self._enqueue(cast(OclLaunch, launch), after) if is_ours else self._run_on_host(launch, after)
                after = events[-1:] or after
            events = events or [cl.enqueue_marker(self.handle, after)]
            self.handle.flush()
        return OclCompletion(events[0], events[-1], self.device.context)

    def wait(self) -> None:
        with reporting(f"finish the work on {self.device.name}"):
            self.handle.finish()
            lingering.release_unused()

    def _own_events(self, completions: Sequence[Completion]) -> list[cl.Event]:
        """A queue can wait only for events of its context; the host waits for the others."""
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
        arrays = [storage.array for storage in launch.storages if storage.array is not None]
        awaited = [event for array in arrays for event in array.events]
        for event in awaited:
            issue(event)
        with self._lock:  # So that the last event recorded for a storage is the last enqueued.
            try:
                events = list(self._enqueue_calls(launch.calls, after + awaited))
            except BaseException:
                self.handle.finish()  # No event stands for what has been enqueued.
                raise
            for event in events[-1:]:
                for storage in launch.storages:
                    storage.allocation.pending.add(event, self._sequence if self.in_order else event)
                for array in arrays:
                    supersede(array.events, awaited, event)
        return events

    def _enqueue_calls(self, calls: Sequence[BoundKernel], after: list[cl.Event]) -> Iterator[cl.Event]:
        """The events of the first and the last, and perhaps of others."""
        if len(calls) > 2 and self.in_order and eventless.IS_AVAILABLE:
            yield from self._enqueue_calls(calls[:1], after)
            eventless.enqueue(self.handle, [call.without_event for call in calls[1:-1]])
            calls, after = calls[-1:], []
        for call in calls:
            sizes = (call.work_items.value,), (call.group_size.value,)
            event = cl.enqueue_nd_range_kernel(self.handle, call.kernel, *sizes, None, after)
            after = [] if self.in_order else [event]
            yield event

    def _run_on_host(self, launch: Launch, after: list[cl.Event]) -> list[cl.Event]:
        """A transfer, or another plugin's own kind of launch: it starts when its turn has come."""
        if after:
            cl.wait_for_events(after)
        start = cl.enqueue_marker(self.handle, after)
        if self.in_order:
            start.wait()
        launch.run(self)
        return [start, cl.enqueue_marker(self.handle, [start] if launch.is_blocking else None)]
