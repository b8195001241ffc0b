"""Conversions between pyopencl's objects and this library's, without copying data.

`engine`, `stream`, `memory` and `event` wrap pyopencl objects, and the `cl_` functions return them. To wrap a buffer or
an SVM pointer, use `dnnl.Memory(desc, engine, buffer=)`.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from dnnl_ocl.runtime.device import OclDevice
from dnnl_ocl.runtime.discovery import shortcoming
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.events import OclCompletion, issue
from dnnl_ocl.runtime.pinned import InputPages
from dnnl_ocl.runtime.queue import OclQueue
from dnnl_ocl.runtime.storage import OclStorage
from dnnl_runtime import DataType, DeviceError, Engine, Event, InvalidArguments, Memory, MemoryDesc, Stream
from dnnl_runtime.plugin import registry

__all__ = [
    "cl_array",
    "cl_buffer",
    "cl_context",
    "cl_device",
    "cl_event",
    "cl_queue",
    "engine",
    "event",
    "masked",
    "memory",
    "pinned_array",
    "release_pooled_memory",
    "stream",
    "svm_memory",
]

T = TypeVar("T")

_lock = threading.Lock()
_foreign_devices: weakref.WeakSet[OclDevice] = weakref.WeakSet()


def engine(context: cl.Context, device: cl.Device | None = None) -> Engine:
    """Return the engine for a device in a context. `device` may be left out if the context has only one."""
    members = list(_expect("context", context, cl.Context).devices)
    if device is None and len(members) > 1:
        raise InvalidArguments(f"the context has {len(members)} devices; say which with device=")
    handle = members[0] if device is None else device
    if handle not in members:
        raise InvalidArguments(f"device is {handle!r}, which is not in the context")
    if complaint := shortcoming(handle):
        raise DeviceError(f"{handle.name} {complaint}")
    with _lock:
        for known in (*_foreign_devices, *registry.devices()):
            if isinstance(known, OclDevice) and known.handle == handle and known.owns(context):
                return Engine.from_device(known)
        created = OclDevice(handle, context)
        _foreign_devices.add(created)
    return Engine.from_device(created)


def stream(queue: cl.CommandQueue) -> Stream:
    """Return a stream that enqueues its work on the given queue."""
    device = _device(engine(_expect("queue", queue, cl.CommandQueue).context, queue.device))
    return Stream.from_queue(device.enrol(OclQueue(device, queue)))


def memory(array: Array) -> Memory:
    """Return a memory that shares a pyopencl array's data, with the same offset and strides.

    Executions that use the memory wait for `array.events`, and add their own event to that list.
    """
    dtype = DataType.of(_expect("array", array, Array).dtype)
    if array.context is None:
        raise InvalidArguments("the array has no context; give it a queue")
    owner, size = engine(array.context, None if array.queue is None else array.queue.device), array.dtype.itemsize
    if dtype.bits < 8:
        raise InvalidArguments(f"the array gives each {dtype} a byte, so it cannot be shared")
    if not array.size:
        return Memory(MemoryDesc(array.shape, dtype), owner)
    strides = [stride if extent > 1 else 0 for extent, stride in zip(array.shape, array.strides, strict=True)]
    if any(distance < 0 or distance % size for distance in (array.offset, *strides)):
        raise InvalidArguments(
            f"the array's offset {array.offset} or strides {array.strides} run back or split elements"
        )
    desc = MemoryDesc.of_slice(array.shape, dtype, [stride // size for stride in strides])
    storage = _device(owner).wrap(array.base_data)
    storage.array = array
    return Memory.from_storage(desc.at_offset(array.offset // size), owner, storage)


def event(event: cl.Event) -> Event:
    """Wrap a pyopencl event, which may be a user event, for use in `wait_for=`."""
    with reporting("use an event"):
        issue(_expect("event", event, cl.Event))
        return Event(OclCompletion(event, event, event.context))  # type: ignore[attr-defined]


def svm_memory(desc: MemoryDesc, engine: Engine | str = "ocl") -> Memory:
    """Allocate a memory in shared virtual memory (SVM). Raises `DeviceError` if the device has no SVM."""
    owner = Engine.of(engine)
    if _expect("desc", desc, MemoryDesc).is_any or desc.is_runtime:
        raise InvalidArguments(f"{desc} cannot back a memory: it needs a layout and dims; see pd.desc()")
    return Memory.from_storage(desc, owner, _device(owner).allocate_svm(desc.dtype.nbytes(desc.offset0) + desc.nbytes))


def pinned_array(engine: Engine | str, shape: Sequence[int], dtype: DataType | str | np.dtype[Any]) -> NDArray[Any]:
    """Return a zeroed NumPy array in pinned memory, from which a model's input is uploaded at full speed.

    Pinning takes milliseconds, so reuse the array for every call. A forked process shares it with its parent. With
    drivers other than NVIDIA's, the result is an ordinary array.
    """
    device, desc = _device(engine), MemoryDesc(shape, dtype)
    if desc.is_runtime:
        raise InvalidArguments(f"an array needs known dims, not those of {desc}")
    nbytes = desc.size * desc.dtype.numpy.itemsize
    if not (device.pinned and nbytes):
        return np.zeros(desc.dims, desc.dtype.numpy)
    with reporting(f"pin {nbytes:,} bytes for {device.name}"):
        return np.asarray(InputPages(device.transfers, nbytes)).view(desc.dtype.numpy).reshape(desc.dims)


def masked(engine: Engine | str, mask: str) -> Engine:
    """Return a new engine on the same device, with its capabilities restricted by a mask as in `DNNL_OCL_MASK`."""
    device = _device(engine)
    caps = device.caps.masked(_expect("mask", mask, str))
    return Engine.from_device(OclDevice(device.handle, device.context, caps))  # A GPU has room for few contexts.


def release_pooled_memory(engine: Engine | str = "ocl") -> None:
    """Return to the driver the freed memory that the engine keeps for reuse."""
    _device(engine).release_pooled()


def cl_context(engine: Engine | str) -> cl.Context:
    return _device(engine).context


def cl_device(engine: Engine | str) -> cl.Device:
    return _device(engine).handle


def cl_queue(stream: Stream) -> cl.CommandQueue:
    _device(_expect("stream", stream, Stream).engine)
    return _expect("the stream's queue", stream.queue, OclQueue).handle


def cl_buffer(memory: Memory) -> Any:
    """Return the memory's buffer or SVM pointer.

    The allocation may be larger than the tensor, which starts at element `memory.desc.offset0`.
    """
    allocation = _storage(memory).allocation
    allocation.is_shared = True
    return allocation.handle


def cl_array(memory: Memory, stream: Stream) -> Array:
    """Return a pyopencl array on the stream's queue that shares the memory's data.

    The layout must not be blocked. The array's `events` are those of the unfinished work that uses the memory.
    """
    pending, desc = _storage(memory).allocation.pending, memory.desc
    queue = cl_queue(stream)
    if stream.engine is not memory.engine:
        raise InvalidArguments(f"the stream belongs to {stream.engine}, but the memory to {memory.engine}")
    if desc.inner_blocks or desc.dtype.bits < 8:
        raise InvalidArguments(f"an array cannot express {desc}; see Memory.to() and cl_buffer()")
    size = desc.dtype.numpy.itemsize
    place: dict[str, Any] = {"offset": desc.offset0 * size, "strides": tuple(stride * size for stride in desc.strides)}
    return Array(queue, desc.dims, desc.dtype.numpy, data=cl_buffer(memory), events=pending.events(), **place)


def cl_event(event: Event) -> cl.Event:
    """Return the pyopencl event of an execution's last command."""
    completion = _expect("event", event, Event).completion
    if not isinstance(completion, OclCompletion):
        raise InvalidArguments("the event is not of an OpenCL stream")
    return completion.last


def _device(engine: Engine | str) -> OclDevice:
    owner = Engine.of(engine)
    if not isinstance(owner.device, OclDevice):
        raise InvalidArguments(f"the engine is {owner}, expected an OpenCL engine")
    return owner.device


def _storage(memory: Memory) -> OclStorage:
    _device(_expect("memory", memory, Memory).engine)
    return _expect("the memory's storage", memory.storage, OclStorage)  # type: ignore[type-abstract]


def _expect(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise InvalidArguments(f"{name} is a {type(value).__name__}, expected a {kind.__name__}")
    return value
