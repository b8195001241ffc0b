"""The device behind an "ocl" engine: one OpenCL device in one context."""

from __future__ import annotations

import dataclasses
import functools
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import pyopencl as cl
import pyopencl.tools

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.step import KernelSource
from dnnl_ocl.implementation import OclPlan
from dnnl_ocl.runtime import eventless, lingering
from dnnl_ocl.runtime.alarm import Alarm
from dnnl_ocl.runtime.discovery import read_capabilities
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.events import Pending
from dnnl_ocl.runtime.group_limits import GroupTooLarge, smaller_plan
from dnnl_ocl.runtime.kernel import OclKernel, cache_blob_id
from dnnl_ocl.runtime.pinned import PinnedPool
from dnnl_ocl.runtime.pool import Pool
from dnnl_ocl.runtime.probe import probe_tensor_cores
from dnnl_ocl.runtime.programs import Compiler
from dnnl_ocl.runtime.queue import OclQueue
from dnnl_ocl.runtime.storage import Allocation, BufferStorage, OclStorage, SvmStorage
from dnnl_ocl.runtime.uploads import Uploader
from dnnl_runtime import DeviceError, InvalidArguments
from dnnl_runtime.plugin import Device, Kernel

_POOLED_SHARE_OF_MEMORY = 8
_SVM_ALIGNMENT = 0  # 0 selects the alignment of the device's largest type, which is the most that OpenCL allows.


class OclDevice(Device):
    kind = "ocl"

    def __init__(self, handle: cl.Device, context: cl.Context | None = None, caps: Capabilities | None = None) -> None:
        self.handle, self.name = handle, handle.name.strip()
        self._caps, self._reported = caps, caps or read_capabilities(handle)
        self.other_kinds = ("gpu",) if handle.type & cl.device_type.GPU else ()
        self.understates_groups = "cl_nv_device_attribute_query" in handle.extensions.split()
        """NVIDIA's driver reports a work-group limit of 256 for kernels that run well with more."""
        self.compiler = Compiler(self, self._reported)
        self._lock = threading.RLock()
        self._context = context
        self._transfers: cl.CommandQueue | None = None
        self.idle_uploaders: deque[Uploader] = deque(maxlen=2)
        self.fills = Pending()
        """The latest fill enqueued by `Storage.clear`, which streams wait for before they submit work."""
        self._alarm: Alarm | None = None
        self._queues: weakref.WeakSet[OclQueue] = weakref.WeakSet()
        capacity = self._reported.global_memory // _POOLED_SHARE_OF_MEMORY
        limits = {"largest": self._reported.max_allocation, "capacity": capacity}
        self._buffers, self._pointers = Pool(self._new_buffer, **limits), Pool(self._new_pointer, **limits)

    @property
    def caps(self) -> Capabilities:
        """The device's capabilities. The first access runs a trial matmul, if the device claims tensor cores."""
        if self._caps is None:
            with self._lock:
                self._caps = self._caps or probe_tensor_cores(self, self._reported)
        return self._caps

    @property
    def context(self) -> cl.Context:
        """The OpenCL context. It is created at first use, so that listing the devices does not initialize them."""
        if self._context is None:
            with self._lock, reporting(f"create a context on {self.name}"):
                self._context = self._context or cl.Context([self.handle])
        return self._context

    def owns(self, context: cl.Context) -> bool:
        return self._context is not None and self._context == context

    @property
    def transfers(self) -> cl.CommandQueue:
        """The queue for reads, writes and maps. Its commands wait for no events, so a stream can never block it."""
        with self._lock:
            self._transfers = self._transfers or OclQueue.create(self, in_order=True, profiling=False).handle
            return self._transfers

    def capabilities(self) -> Mapping[str, Any]:
        handle, caps = self.handle, dataclasses.asdict(self.caps)
        driver = {
            "platform": handle.platform.name,
            "driver": handle.driver_version,
            "language": handle.opencl_c_version,
        }
        shown = {name: value for name, value in caps.items() if value or not name.startswith("tensor_core_")}
        return {**driver, **shown, "extensions": list(self.caps.extensions)}

    # Memory

    def allocate(self, nbytes: int) -> OclStorage:
        return self._pooled(BufferStorage, self._buffers, nbytes)

    def allocate_svm(self, nbytes: int) -> OclStorage:
        self._require_svm()
        return self._pooled(SvmStorage, self._pointers, nbytes)

    def wrap(self, buffer: object) -> OclStorage:
        if isinstance(buffer, cl.SVMPointer):
            self._require_svm()
            if buffer.size is None:
                raise InvalidArguments("buffer is an SVM pointer of unknown size")
            storage: OclStorage = SvmStorage(self, Allocation(buffer, is_shared=True), buffer.size)
        elif isinstance(buffer, cl.MemoryObjectHolder) and buffer.type == cl.mem_object_type.BUFFER:
            if buffer.context != self.context:
                raise InvalidArguments("buffer belongs to another OpenCL context; see dnnl_ocl.interop.engine()")
            storage = BufferStorage(self, Allocation(buffer, is_shared=True), buffer.size)
        else:
            raise InvalidArguments(
                f"buffer is a {type(buffer).__name__}, expected a pyopencl Buffer or SVM pointer;"
                " dnnl_ocl.interop.memory() takes pyopencl arrays, and asmemory() copies host arrays"
            )
        if not self.caps.int64 and storage.nbytes > self.caps.max_allocation:
            raise InvalidArguments(f"buffer has {storage.nbytes:,} bytes, more than {self.name} can address")
        return storage

    @functools.cached_property
    def pinned(self) -> PinnedPool | None:
        """The pool of pinned blocks for results, or None.

        Only NVIDIA's driver is known to pin a buffer's host memory.
        """
        return PinnedPool(self.transfers) if "cl_nv_create_buffer" in self.caps.extensions else None

    def take_uploader(self) -> Uploader | None:
        """Return an uploader, or None without pinned memory. The caller adds it to `idle_uploaders` afterwards."""
        try:
            return self.idle_uploaders.pop()
        except IndexError:
            return Uploader(self.transfers) if self.pinned else None

    def release_pooled(self) -> None:
        self.idle_uploaders.clear()
        if self.pinned:
            self.pinned.release()
        self._buffers.release()
        self._pointers.release()
        lingering.release_unused()

    def _pooled(self, kind: type[OclStorage], pool: Pool, nbytes: int) -> OclStorage:
        action = f"allocate {nbytes:,} bytes on {self.name}"
        if nbytes > self.caps.max_allocation:
            raise DeviceError(f"cannot {action}: its limit for one allocation is {self.caps.max_allocation:,}")
        with reporting(action):
            storage = kind(self, pool.take(nbytes), nbytes)
        weakref.finalize(storage, pool.give_back, nbytes, storage.allocation)
        return storage

    def _new_buffer(self, nbytes: int) -> object:
        # Drivers defer an allocation until its first use. This allocator forces it, so that a failure is raised here.
        buffer = pyopencl.tools.ImmediateAllocator(self.transfers)(nbytes)
        # The allocator enqueues a migration that discards the contents, so that must finish before a stream writes
        # them.
        self.transfers.finish()
        return buffer

    def _new_pointer(self, nbytes: int) -> object:
        return cl.SVMAllocation(self.context, nbytes, _SVM_ALIGNMENT, cl.svm_mem_flags.READ_WRITE)

    def _require_svm(self) -> None:
        if not self.caps.svm:
            raise DeviceError(f"{self.name} has no shared virtual memory; use buffers")

    # Queues

    def create_queue(self, *, in_order: bool, profiling: bool) -> OclQueue:
        return self.enrol(OclQueue.create(self, in_order=in_order, profiling=profiling))

    def enrol(self, queue: OclQueue) -> OclQueue:
        with self._lock:
            self._queues.add(queue)
        return queue

    def finish(self) -> None:
        """Wait for every stream, including any commands that the user has enqueued on its queue."""
        with self._lock:
            queues = list(self._queues)
        for queue in queues:
            queue.wait()

    # Kernels

    def build(self, plan: OclPlan[Any]) -> Kernel:
        try:
            return self.kernel(plan.steps)
        except GroupTooLarge as error:
            smaller = smaller_plan(plan, error)
        return smaller.build()

    def kernel(self, steps: Sequence[KernelSource], cache_blob: bytes | None = None) -> Kernel:
        return OclKernel(self, steps, cache_blob)

    def cache_blob_id(self, steps: Sequence[KernelSource]) -> bytes:
        return cache_blob_id(self, steps)

    # The resident kernel

    @property
    def has_resident_kernel(self) -> bool:
        return self.caps.resident and self.caps.int64 and eventless.IS_AVAILABLE

    def alarm(self) -> Alarm:
        with self._lock:
            self._alarm = self._alarm or Alarm(self.transfers)
            return self._alarm

    def check_alarm(self) -> None:
        if self._alarm:
            self._alarm.check()
