"""Streams, on which primitives run, and the events that mark their end."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self

from dnnl_runtime.api.checks import DeferredCheck, DeviceChecks
from dnnl_runtime.api.engine import Engine, EngineLike
from dnnl_runtime.device import Completion, Launch, Queue
from dnnl_runtime.errors import InvalidArguments


class Event:
    """Marks the completion of one execution. An execution on any engine can wait for it through `wait_for`."""

    def __init__(self, completion: Completion) -> None:
        self.completion = completion
        self._reports: Sequence[DeferredCheck] = ()

    def wait(self) -> None:
        """Block until the execution has finished, and raise if one of its checks has failed."""
        self.completion.wait()
        for report in self._reports:
            report()

    @property
    def is_done(self) -> bool:
        return self.completion.is_done()

    @property
    def seconds(self) -> float:
        """The execution's duration by the device's clock.

        Reading it waits for the execution. Some devices need `Stream(profiling=True)`.
        """
        self.wait()
        return self.completion.seconds()


class Stream:
    """A queue of executions on an engine. On "cpu", each has finished when `execute` returns.

    With `in_order=False`, executions are ordered only by their `wait_for` events.
    """

    def __init__(self, engine: EngineLike = "cpu", *, in_order: bool = True, profiling: bool = False) -> None:
        self.engine = Engine.of(engine)
        self.queue = self.engine.device.create_queue(in_order=in_order, profiling=profiling)
        self._reports: list[DeferredCheck] = []

    @classmethod
    def from_queue(cls, queue: Queue) -> Self:
        """Wrap a plugin's queue object in a stream."""
        stream = cls.__new__(cls)
        stream.engine, stream.queue, stream._reports = Engine.from_device(queue.device), queue, []
        return stream

    def submit(self, launches: Sequence[Launch], wait_for: Iterable[Event] = ()) -> Event:
        """Run launches from `Primitive.bind` one after another, once the events in `wait_for` are done."""
        events = list(wait_for) if isinstance(wait_for, Iterable) else [wait_for]
        for event in events:
            if not isinstance(event, Event):
                raise InvalidArguments(f"wait_for holds {event!r}, expected the Event of an execution")
        completions = [event.completion for event in events]
        checks = [launch for launch in launches if isinstance(launch, DeviceChecks)]
        if not checks or self.engine.is_host:
            return Event(self.queue.submit(launches, completions))
        event = Event(self.queue.submit([each for each in launches if each not in checks], completions))
        event._reports = reports = [each.defer() for each in checks]
        self._reports = [*(each for each in self._reports if each.is_due and each not in reports), *reports]
        return event

    def wait(self) -> None:
        """Block until every execution on this stream has finished, and raise if one of their checks has failed."""
        self.queue.wait()
        for report in self._reports:
            report()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.wait()


def check_stream(stream: object, engine: Engine) -> None:
    if not isinstance(stream, Stream):
        raise InvalidArguments(f"stream is {stream!r}, expected a Stream")
    if stream.engine is not engine:
        raise InvalidArguments(f"the stream belongs to {stream.engine}, but this runs on {engine}")
