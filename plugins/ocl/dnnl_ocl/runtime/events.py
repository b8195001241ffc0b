"""Tracking enqueued work through its OpenCL events."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterable

import pyopencl as cl

from dnnl_ocl.runtime.errors import reporting
from dnnl_runtime import DeviceError
from dnnl_runtime.plugin import Completion

_PRUNE_ABOVE = 32
_COMPLETE = cl.command_execution_status.COMPLETE


class OclCompletion(Completion):
    """The completion of a sequence of commands, whose first and last events are `first` and `last`."""

    def __init__(
        self, first: cl.Event, last: cl.Event, context: cl.Context, check: Callable[[], None] | None = None
    ) -> None:
        """`check` is called after each wait, and raises for failures that the driver cannot see."""
        self.first, self.last, self.context, self._check = first, last, context, check

    def wait(self) -> None:
        with reporting("finish an execution"):
            self.last.wait()
        if self._check:
            self._check()

    def is_done(self) -> bool:
        with reporting("ask after an execution"):
            return is_done(self.last)

    def seconds(self) -> float:
        try:
            return (self.last.profile.end - self.first.profile.start) * 1e-9
        except cl.Error as error:
            raise DeviceError(f"the execution has no times; that takes Stream(profiling=True) ({error})") from None


def _is_complete(event: cl.Event) -> bool:
    return event.command_execution_status == _COMPLETE


class Pending:
    """The events of the work on one allocation that is unfinished, or has failed and not yet been reported."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events: dict[Hashable, cl.Event] = {}

    def add(self, event: cl.Event, sequence: Hashable) -> None:
        """Record an event. It replaces the earlier event of its `sequence`, such as an in-order queue."""
        with self._lock:
            self._events[sequence] = event
            if len(self._events) % _PRUNE_ABOVE == 0:
                self._prune()

    @staticmethod
    def renew(many: Iterable[Pending], event: cl.Event, sequence: Hashable) -> None:
        """Do `add` on each of `many`, all of which have seen this sequence before.

        A model has hundreds of allocations, so this takes no locks.
        """
        for each in many:
            each._events[sequence] = event

    def events(self) -> list[cl.Event]:
        """Return the events of the unfinished work."""
        with self._lock:
            self._prune()
            return [event for event in self._events.copy().values() if not is_done(event)]

    def wait(self) -> None:
        """Wait for all recorded work. A failure is raised only once, since the failed work's inputs are still valid."""
        with self._lock:
            self._prune()
            events = self._events.copy().values()
        try:
            for event in events:
                event.wait()
        except cl.Error:
            self.forget_ended()
            raise

    def forget_ended(self) -> None:
        with self._lock:
            self._prune(is_done)

    def _prune(self, is_over: Callable[[cl.Event], bool] = _is_complete) -> None:
        for sequence, event in self._events.copy().items():
            if is_over(event) and (latest := self._events.pop(sequence)) is not event:
                self._events.setdefault(sequence, latest)  # Another thread has called `renew` meanwhile.


def issue(event: cl.Event) -> None:
    """Flush the event's queue if needed. Another queue may wait for a command only once it has been submitted."""
    if event.command_execution_status == cl.command_execution_status.QUEUED and event.command_queue is not None:
        event.command_queue.flush()


def supersede(events: list[cl.Event], awaited: Iterable[cl.Event], last: cl.Event) -> None:
    """Replace the awaited events in a pyopencl array's list by `last`, which completes after them.

    `Array.add_event` is avoided because it blocks when the list is long.
    """
    events.append(last)
    for event in awaited:
        if not isinstance(event, cl.NannyEvent) or is_done(event):  # Dropping a transfer's event waits for it.
            with contextlib.suppress(ValueError):
                events.remove(event)


def is_done(event: cl.Event) -> bool:
    """Return whether the command has completed or failed. A failure has a negative status."""
    return event.command_execution_status <= _COMPLETE
