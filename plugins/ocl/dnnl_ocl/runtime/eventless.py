"""Enqueueing a kernel with no event. pyopencl always asks for one, which can cost as much as a small kernel takes."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable

import pyopencl as cl

from dnnl_runtime import DeviceError

_NAME = "clEnqueueNDRangeKernel"

IS_AVAILABLE = os.name == "posix"
"""Only there does a library lead to the functions of those that it links."""


def prepared(kernel: cl.Kernel, work_items: ctypes.c_size_t, group_size: ctypes.c_size_t) -> tuple[object, ...]:
    """The arguments after the queue. They follow later changes of the two sizes."""
    sizes = ctypes.byref(work_items), ctypes.byref(group_size)
    return ctypes.c_void_p(kernel.int_ptr), 1, None, *sizes, 0, None, None


def enqueue(queue: cl.CommandQueue, calls: list[tuple[object, ...]]) -> None:
    function, handle = _function(), ctypes.c_void_p(queue.int_ptr)
    for arguments in calls:
        if status := function(handle, *arguments):
            raise DeviceError(f"cannot enqueue a kernel: {_NAME} failed with the status {status}")


@functools.cache
def _function() -> Callable[..., int]:
    """The one that pyopencl calls: as for the linker, a preloaded library comes first."""
    process = ctypes.CDLL(None)
    found: Callable[..., int] = getattr(process if hasattr(process, _NAME) else ctypes.CDLL(cl._cl.__file__), _NAME)
    return found
