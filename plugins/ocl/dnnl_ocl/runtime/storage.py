"""Memory on a device: OpenCL buffers, and pointers to shared virtual memory."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from dnnl_ocl.codegen.tensors import KernelStorage
from dnnl_ocl.runtime import lingering
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.events import Pending

if TYPE_CHECKING:
    from pyopencl.array import Array

    from dnnl_ocl.runtime.device import OclDevice

Bytes: TypeAlias = NDArray[np.uint8]


@dataclass(eq=False)
class Allocation:
    """A buffer or SVM pointer, with its pending work. In a pool, it outlives the storage that used it."""

    handle: Any
    pending: Pending = field(default_factory=Pending)
    is_shared: bool = False
    """Whether the user holds the handle too, and may enqueue work of which `pending` knows nothing."""

    def __post_init__(self) -> None:
        lingering.release_unused()
        weakref.finalize(self, lingering.keep_while_used, self.handle, self.pending).atexit = False


class OclStorage(KernelStorage):
    array: Array | None = None
    """The pyopencl array that shares these bytes, if any. Executions wait for its events and add their own."""
    is_own_buffer = False
    """Whether the storage is a whole buffer that is shared with no other storage and was not supplied by the user."""

    def __init__(self, device: OclDevice, allocation: Allocation, nbytes: int) -> None:
        self.device, self.allocation, self.nbytes = device, allocation, nbytes

    @contextmanager
    def map(self) -> Iterator[Bytes]:
        with self._mapped(writes=not self.readonly) as data:
            yield data

    @contextmanager
    def _mapped(self, *, writes: bool) -> Iterator[Bytes]:
        if not self.nbytes:
            yield np.empty(0, np.uint8)
            return
        self._settle()
        with reporting("map memory"):
            data, mapping = self._map(cl.map_flags.READ | (cl.map_flags.WRITE if writes else 0))
        if not writes:
            data.flags.writeable = False
        try:
            yield data
        finally:
            with reporting("unmap memory"):
                mapping.release(self.device.transfers).wait()

    @abstractmethod
    def _map(self, flags: Any) -> tuple[Bytes, Any]:
        """Map the storage, and return its bytes with the object whose `release` unmaps them."""

    def _settle(self) -> None:
        """Wait for all work that may use these bytes."""
        with reporting("finish the work that uses a memory"):
            if self.allocation.is_shared:
                self.device.finish()
            self.allocation.pending.wait()
            for event in list(self.array.events) if self.array is not None else ():
                event.wait()
        self.device.check_alarm()


class BufferStorage(OclStorage):
    def __init__(self, device: OclDevice, allocation: Allocation, nbytes: int) -> None:
        super().__init__(device, allocation, nbytes)
        buffer = allocation.handle
        whole, flags = buffer.associated_memobject or buffer, buffer.flags
        self.readonly = bool(flags & cl.mem_flags.READ_ONLY)
        self.is_own_buffer = not allocation.is_shared
        self._location = (("buffer", whole.int_ptr), buffer.offset)
        if whole.flags & cl.mem_flags.USE_HOST_PTR:
            self.host_address = whole.get_host_array((1,), np.uint8).ctypes.data

    def read(self, offset: int, out: Bytes) -> None:
        if out.size:
            self._settle()
            with reporting("read memory"):
                cl.enqueue_copy(self.device.transfers, out, self.allocation.handle, src_offset=offset)

    def write(self, offset: int, data: Bytes) -> None:
        if data.size:
            self._settle()
            with reporting("write memory"):
                # A blocking write promises only that `data` may be reused, not that other queues see it.
                cl.enqueue_copy(self.device.transfers, self.allocation.handle, data, dst_offset=offset).wait()

    def clear(self, offset: int, nbytes: int) -> None:
        """Enqueue a fill with zeros. The next submit or read waits for it, so that many fills need only one wait.

        If the user holds the buffer too, this method waits at once.
        """
        if nbytes:
            self._settle()
            with reporting("clear memory"):
                fill = cl.enqueue_fill_buffer(self.device.transfers, self.allocation.handle, b"\0", offset, nbytes)
                self.allocation.pending.add(fill, self.device.transfers)
                self.device.fills.add(fill, self.device.transfers)
                if self.allocation.is_shared:
                    fill.wait()

    @property
    def location(self) -> tuple[Hashable, int]:
        return self._location

    def _map(self, flags: Any) -> tuple[Bytes, Any]:
        queue, buffer = self.device.transfers, self.allocation.handle
        data: Any = cl.enqueue_map_buffer(queue, buffer, flags, 0, (self.nbytes,), np.dtype(np.uint8))[0]
        return data, data.base


class SvmStorage(OclStorage):
    def read(self, offset: int, out: Bytes) -> None:
        with self._mapped(writes=False) as mapped:
            out[...] = mapped[offset : offset + out.size]

    def write(self, offset: int, data: Bytes) -> None:
        with self._mapped(writes=True) as mapped:
            mapped[offset : offset + data.size] = data

    @property
    def location(self) -> tuple[Hashable, int]:
        return "host", self.allocation.handle.svm_ptr

    def _map(self, flags: Any) -> tuple[Bytes, Any]:
        pointer = self.allocation.handle
        mapping = cl.SVMPointer.map(pointer, self.device.transfers, flags=flags)
        return np.asarray(pointer.buf)[: self.nbytes], mapping
