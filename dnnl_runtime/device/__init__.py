"""What a device plugin fills in, and the host's own version of it."""

from dnnl_runtime.device.base import Completion, Device, Queue, Storage
from dnnl_runtime.device.host import HOST, HostDevice, HostStorage, get_num_threads, set_num_threads
from dnnl_runtime.device.launch import Argument, Arguments, Batcher, CallLaunch, Kernel, Launch, batch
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
    "Queue",
    "Storage",
    "batch",
    "check_room",
    "get_num_threads",
    "set_num_threads",
]
