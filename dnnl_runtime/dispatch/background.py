"""Compiling a model's kernels on all cores, while the calling thread goes on planning."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from dnnl_runtime.device import get_num_threads
from dnnl_runtime.locks import new_lock

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

Reporter: TypeAlias = Callable[[int, int], None]
"""A progress callback. It gets the number of finished pieces of work and the number known so far."""

_SECONDS_BETWEEN_REPORTS = 0.05
_SWITCH_SECONDS = 2**-12


class _Job(Generic[T]):
    """Work done by the first thread that wants it, so none waits behind a queue or for a thread lost in a fork."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self._lock = new_lock()

    @property
    def is_done(self) -> bool:
        return self._work is None

    def result(self) -> T:
        with self._lock:
            if self._work:
                self._result, self._work = self._work(), None
        return self._result


class _Workshop:
    def __init__(self, threads: int) -> None:
        self.threads, self.jobs = threads, list[_Job[Any]]()
        self.steps = self.steps_done = 0
        self.pool: ThreadPoolExecutor | None = None
        self.is_open, self._next_report = True, 0.0
        self.exits = contextlib.ExitStack()

    def start(self, job: _Job[Any]) -> None:
        # Imported late, since a model that compiles nothing does not need it.
        from concurrent.futures import ThreadPoolExecutor

        self.jobs.append(job)
        if self.pool is None:
            self.pool = ThreadPoolExecutor(self.threads, "dnnl-compiler")
            self.exits.enter_context(_switching_quickly())
        with contextlib.suppress(RuntimeError):  # If no thread can start, the calling thread does the work later.
            self.pool.submit(job.result)

    def report(self) -> None:
        if (reporter := _reporter.get()) and time.monotonic() >= self._next_report:
            reporter(self.steps_done + sum(job.is_done for job in self.jobs), self.steps + len(self.jobs))
            self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS


_workshop: ContextVar[_Workshop | None] = ContextVar("dnnl_workshop", default=None)
_reporter: ContextVar[Reporter | None] = ContextVar("dnnl_reporter", default=None)


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Let a `Plan.build` leave its slow part to another thread. Returns a function that gives the result of `work`.

    Outside a model's compilation, the work is done at once; inside one, it is done before the compilation ends. It runs
    in parallel only while it releases the GIL. If it raises on the other thread, it runs again on the thread that asks
    for its result.
    """
    job, workshop = _Job(work), _workshop.get()
    if workshop and workshop.is_open and workshop.threads > 1:
        workshop.start(job)
    else:
        job.result()
    return job.result


@contextlib.contextmanager
def compiling_on_all_cores() -> Iterator[None]:
    workshop = _Workshop(get_num_threads())
    token = _workshop.set(workshop)
    try:
        yield
        for job in workshop.jobs:
            workshop.report()
            job.result()
    finally:
        workshop.is_open = False  # A copy of this context may outlive the block.
        workshop.jobs.clear()
        _workshop.reset(token)
        if workshop.pool:
            with workshop.exits:
                workshop.pool.shutdown(cancel_futures=True)
            _return_freed_memory()


@contextlib.contextmanager
def _switching_quickly() -> Iterator[None]:
    """Shorten the GIL's switch interval, which a compiling thread would otherwise wait for dozens of times."""
    usual = sys.getswitchinterval()
    if usual <= _SWITCH_SECONDS:  # Another compilation has lowered it, and will restore it.
        yield
        return
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual + 1e-7)  # Python rounds it down to microseconds.


def _return_freed_memory() -> None:
    """Ask glibc to return the memory that threads have freed, which is tens of megabytes after compiling."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def counted(steps: Sequence[T]) -> Iterator[T]:
    """Yield the steps that are about to be compiled, counting each towards the reported progress."""
    workshop = _workshop.get() or _Workshop(1)
    workshop.steps += len(steps)
    for step in steps:
        workshop.report()
        yield step
        workshop.steps_done += 1
    workshop.report()


@contextlib.contextmanager
def reporting_progress(reporter: Reporter) -> Iterator[None]:
    """Within the block, compiling a model calls `reporter`, on the thread that asked for the compilation."""
    token = _reporter.set(reporter)
    try:
        yield
    finally:
        _reporter.reset(token)
