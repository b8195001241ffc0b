"""The end of enqueued work."""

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
    """Commands that run one after another, from the event `first` to the event `last`."""

    def __init__(
        self, first: cl.Event, last: cl.Event, context: cl.Context, check: Callable[[], None] | None = None
    ) -> None:
        """`check` raises if work has failed in a way that the driver does not know of."""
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
    """The work that uses one allocation: what is unfinished, and what failed without anyone being told."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events: dict[Hashable, cl.Event] = {}

    def add(self, event: cl.Event, sequence: Hashable) -> None:
        """An event stands for all earlier ones of its `sequence`, such as an in-order queue."""
        with self._lock:
            self._events[sequence] = event
            if len(self._events) % _PRUNE_ABOVE == 0:
                self._prune()

    @staticmethod
    def renew(many: Iterable[Pending], event: cl.Event, sequence: Hashable) -> None:
        """As `add` on each, for a sequence that they have had before. A model has hundreds, so it takes no locks."""
        for each in many:
            each._events[sequence] = event

    def events(self) -> list[cl.Event]:
        """Those that are unfinished."""
        with self._lock:
            self._prune()
            return [event for event in self._events.copy().values() if not is_done(event)]

    def wait(self) -> None:
        """A failure is raised once: an input has the event too, and stays as good as it was."""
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
                self._events.setdefault(sequence, latest)  # `renew` came in between.


def issue(event: cl.Event) -> None:
    """A queue may wait for another's command only once that has been sent to the device."""
    if event.command_execution_status == cl.command_execution_status.QUEUED and event.command_queue is not None:
        event.command_queue.flush()


def supersede(events: list[cl.Event], awaited: Iterable[cl.Event], last: cl.Event) -> None:
    """Put `last` in the place of those that it waits for. `Array.add_event` would block on a long list instead."""
    events.append(last)
    for event in awaited:
        if not isinstance(event, cl.NannyEvent) or is_done(event):  # Dropping a transfer's event waits for it.
            with contextlib.suppress(ValueError):
                events.remove(event)


def is_done(event: cl.Event) -> bool:
    """Failure is an end too; its status is negative."""
    return event.command_execution_status <= _COMPLETE
