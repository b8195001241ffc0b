"""A device, its storage and its queues. A synchronous device fills in only `Device` and `Storage`."""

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
    """The core's own: it raises if a check of the work that wrote these bytes has failed."""

    @abstractmethod
    def read(self, offset: int, out: NDArray[np.uint8]) -> None:
        """Copy the bytes from `offset` on into `out`."""

    @abstractmethod
    def write(self, offset: int, data: NDArray[np.uint8]) -> None:
        """Copy `data` to the bytes from `offset` on."""

    def clear(self, offset: int, nbytes: int) -> None:
        """Set so many bytes from `offset` on to zero."""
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
        """An address space and the first byte's address in it, which tell whether two storages overlap."""
        return id(self), 0


class Completion:
    """The end of submitted work. This base class stands for work that has finished."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds

    def wait(self) -> None:
        """Block until the work has finished."""

    def is_done(self) -> bool:
        return True

    def seconds(self) -> float:
        """How long the work ran; called after `wait`, on a queue made for profiling."""
        return self._seconds


class Launch(ABC):
    """Work that is ready to run, any number of times. It keeps its storage alive."""

    is_blocking: bool = False
    """Whether `run` works from the host, so that an asynchronous queue must first finish what it waits for."""

    @property
    def batcher(self) -> Batcher | None:
        """What joins this launch with its neighbours that name an equal batcher."""
        return None

    @abstractmethod
    def run(self, queue: Queue) -> None: ...


Batcher: TypeAlias = Callable[[Sequence[Launch]], Launch]


class Readback(NamedTuple):
    """The first bytes of a storage, on their way to the host."""

    storage: Storage
    nbytes: int
    out: NDArray[np.uint8] | None = None
    """Where they go, if not into a new array."""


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
        """Fill the first bytes of some storages, run the launches, and return what is read. All are its alone.

        A device whose transfers can be enqueued may do all that with one wait.
        """
        for storage, data in writes:
            storage.write(0, data)
        self.submit(launches, ()).wait()
        results = [np.empty(nbytes, np.uint8) if out is None else out for _, nbytes, out in reads]
        for read, result in zip(reads, results, strict=True):
            read.storage.read(0, result)
        return results

    def scratchpad(self, nbytes: int) -> Storage:
        """At least `nbytes` that the caller's next submission has to itself."""
        if not self.in_order:
            return self.device.allocate(nbytes)
        storage: Storage | None = getattr(self._per_thread, "scratchpad", None)
        if storage is None or storage.nbytes < nbytes:
            storage = self._per_thread.scratchpad = self.device.allocate(nbytes)
        return storage


class Device(ABC):
    """One place where memory lives and kernels run."""

    kind: str
    """The engine kind, and the `device_kind` of the implementations that run here."""
    other_kinds: tuple[str, ...] = ()
    """Further engine kinds that find this device, such as "gpu"."""
    name: str

    @property
    def identity(self) -> str:
        """Equal for devices on which the same plans are fastest."""
        return f"{self.kind}: {self.name}"

    def capabilities(self) -> Mapping[str, Any]:
        """Facts for `dnnl devices` to show, as JSON values."""
        return {}

    @abstractmethod
    def allocate(self, nbytes: int) -> Storage:
        """New, uninitialised storage; `DeviceError` if there is no room."""

    def wrap(self, buffer: object) -> Storage:
        """Someone else's buffer as storage, without a copy."""
        raise InvalidArguments(f"buffer is a {type(buffer).__name__}, which {self.name} cannot use as memory")

    def create_queue(self, *, in_order: bool, profiling: bool) -> Queue:
        return Queue(self, in_order=in_order, profiling=profiling)
