"""The classes that a device plugin implements, and their implementation for the host."""

from dnnl_runtime.device.base import Batcher, Completion, Device, Launch, Queue, Readback, Storage
from dnnl_runtime.device.host import (
    HOST,
    HostDevice,
    HostStorage,
    LentStorage,
    address_of,
    bytes_at,
    get_num_threads,
    set_num_threads,
)
from dnnl_runtime.device.launch import Argument, Arguments, CallLaunch, Kernel, batch
from dnnl_runtime.device.resources import check_room

__all__ = [
    "HOST",
    "Argument",
    "Arguments",
    "Batcher",
    "CallLaunch",
    "Completion",
    "Device",
    "HostDevice",
    "HostStorage",
    "Kernel",
    "Launch",
    "LentStorage",
    "Queue",
    "Readback",
    "Storage",
    "address_of",
    "batch",
    "bytes_at",
    "check_room",
    "get_num_threads",
    "set_num_threads",
]
