"""Checks that kernels evaluate on the device, and that the host reports when the caller waits for the work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from dnnl_runtime.device import Launch, Queue, Storage
from dnnl_runtime.errors import check
from dnnl_runtime.locks import new_lock


class DeviceChecks(Launch):
    """A launch that raises an error if an earlier kernel has cleared a byte of `flags` to mark a failed check.

    Reading the flags blocks, so on a device `Stream.submit` defers it until the caller waits for the event or the
    stream, or reads a result. A flag stays cleared until then, so a later run cannot hide a failure.
    """

    is_blocking = True

    def __init__(self, flags: Storage, complaints: Sequence[str], results: Iterable[Storage]) -> None:
        self._report, self._results = DeferredCheck(flags, complaints), tuple(results)

    def defer(self) -> DeferredCheck:
        self._report.is_due = True
        for storage in self._results:
            storage.before_reading = self._report
        return self._report

    def run(self, queue: Queue) -> None:
        self._report.is_due = True
        self._report()


def report_checks(storage: Storage) -> None:
    """Raise the failure of any deferred check on this storage. Call this before the host reads the storage."""
    if storage.before_reading:
        storage.before_reading()


class DeferredCheck:
    """A callable that reads the flags and raises the first failure, once.

    The results refer to this object and not to the launch. The launch keeps the results alive, so that would be a
    cycle.
    """

    def __init__(self, flags: Storage, complaints: Sequence[str]) -> None:
        self._flags, self._complaints, self._lock = flags, complaints, new_lock()
        self.is_due = False
        self._flags.write(0, np.ones(len(complaints), np.uint8))

    def __call__(self) -> None:
        with self._lock:
            if not self.is_due:
                return
            self.is_due = False
            self._flags.read(0, flags := np.empty(len(self._complaints), np.uint8))
            if not flags.all():
                self._flags.write(0, np.ones_like(flags))
        for is_met, complaint in zip(flags, self._complaints, strict=True):
            check(is_met, complaint)
