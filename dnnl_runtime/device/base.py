"""Devices, storage and queues. A synchronous device needs to implement only `Device` and `Storage`."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.errors import InvalidArguments


class Storage(ABC):
    """A run of bytes on a device. Reading, writing and mapping first wait for submitted work that uses it."""

    nbytes: int
    readonly: bool = False
    before_reading: Callable[[], None] | None = None
    """A hook for the core's own use. It raises if a run-time check of the work that wrote these bytes has failed."""
    joints: Sequence[int] = ()
    """For the core's own use. In a storage of several constants, the offsets where each starts and ends."""

    @abstractmethod
    def read(self, offset: int, out: NDArray[np.uint8]) -> None:
        """Copy the bytes from `offset` on into `out`."""

    @abstractmethod
    def write(self, offset: int, data: NDArray[np.uint8]) -> None:
        """Copy `data` to the bytes from `offset` on."""

    def clear(self, offset: int, nbytes: int) -> None:
        """Set `nbytes` bytes from `offset` on to zero."""
        self.write(offset, np.zeros(nbytes, np.uint8))

    @contextmanager
    def map(self) -> Iterator[NDArray[np.uint8]]:
        """All the bytes as a host array; changes reach the device when the block ends."""
        mirror = np.empty(self.nbytes, np.uint8)
        self.read(0, mirror)
        yield mirror
        if not self.readonly:
            self.write(0, mirror)

    @property
    def location(self) -> tuple[Hashable, int]:
        """An address space and the first byte's address in it. The core uses these to detect overlapping storages."""
        return id(self), 0


class Completion:
    """A handle for waiting on submitted work. This base class represents work that has already finished."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds

    def wait(self) -> None:
        """Block until the work has finished."""

    def is_done(self) -> bool:
        return True

    def seconds(self) -> float:
        """Return how long the work ran. It is called only after `wait`, for a queue made with `profiling`."""
        return self._seconds


class Launch(ABC):
    """Work that is ready to run, any number of times. It keeps its storage alive."""

    is_blocking: bool = False
    """Whether `run` does its work on the host, so that an asynchronous queue must finish earlier work first."""

    @property
    def batcher(self) -> Batcher | None:
        """A function that joins consecutive launches with an equal batcher into one launch, or None."""
        return None

    @abstractmethod
    def run(self, queue: Queue) -> None: ...


Batcher: TypeAlias = Callable[[Sequence[Launch]], Launch]


class Readback(NamedTuple):
    """A request to copy the first `nbytes` of a storage to the host."""

    storage: Storage
    nbytes: int
    out: NDArray[np.uint8] | None = None
    """The array to copy into, or None for a new one."""


class Queue:
    """Runs launches. This base class runs them at once, on the calling thread."""

    def __init__(self, device: Device, *, in_order: bool = True, profiling: bool = False) -> None:
        self.device, self.in_order, self.profiling = device, in_order, profiling
        self._per_thread = threading.local()

    def submit(self, launches: Sequence[Launch], wait_for: Sequence[Completion]) -> Completion:
        """Run the launches one after another, once all of `wait_for`, from any device, has finished."""
        for completion in wait_for:
            completion.wait()
        start = time.perf_counter()
        for launch in launches:
            launch.run(self)
        return Completion(time.perf_counter() - start)

    def wait(self) -> None:
        """Block until everything submitted has finished."""

    def round_trip(
        self, writes: Sequence[tuple[Storage, NDArray[np.uint8]]], launches: Sequence[Launch], reads: Sequence[Readback]
    ) -> list[NDArray[np.uint8]]:
        """Write data to the start of some storages, run the launches, and return the results of the reads.

        No other work uses these storages meanwhile. A device that can enqueue transfers may do it all with one wait.
        """
        for storage, data in writes:
            storage.write(0, data)
        self.submit(launches, ()).wait()
        results = [np.empty(nbytes, np.uint8) if out is None else out for _, nbytes, out in reads]
        for read, result in zip(reads, results, strict=True):
            read.storage.read(0, result)
        return results

    def scratchpad(self, nbytes: int) -> Storage:
        """Return storage of at least `nbytes` for the exclusive use of the caller's next submission."""
        if not self.in_order:
            return self.device.allocate(nbytes)
        storage: Storage | None = getattr(self._per_thread, "scratchpad", None)
        if storage is None or storage.nbytes < nbytes:
            storage = self._per_thread.scratchpad = self.device.allocate(nbytes)
        return storage


class Device(ABC):
    """A device on which memory is allocated and kernels run."""

    kind: str
    """The engine kind, and the `device_kind` of the implementations that run here."""
    other_kinds: tuple[str, ...] = ()
    """Further engine kinds that find this device, such as "gpu"."""
    name: str

    @property
    def identity(self) -> str:
        """A key for tuned plans and saved programs. It is equal for devices on which the same plans are fastest."""
        return f"{self.kind}: {self.name}"

    def capabilities(self) -> Mapping[str, Any]:
        """Facts for `dnnl devices` to show, as JSON values."""
        return {}

    @abstractmethod
    def allocate(self, nbytes: int) -> Storage:
        """Return new, uninitialised storage, or raise `DeviceError` if there is no room."""

    def wrap(self, buffer: object) -> Storage:
        """Wrap an existing buffer as storage, without a copy."""
        raise InvalidArguments(f"buffer is a {type(buffer).__name__}, which {self.name} cannot use as memory")

    def create_queue(self, *, in_order: bool, profiling: bool) -> Queue:
        return Queue(self, in_order=in_order, profiling=profiling)
