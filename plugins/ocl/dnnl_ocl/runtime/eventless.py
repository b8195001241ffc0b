"""Enqueueing commands through ctypes, without events.

pyopencl creates an event for every command, which can take as long as a small kernel.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pyopencl as cl
from numpy.typing import NDArray

from dnnl_runtime import DeviceError

IS_AVAILABLE = os.name == "posix"
"""Only on POSIX can OpenCL's functions be looked up through pyopencl's extension module, which links to them."""


class Command(NamedTuple):
    function: str
    arguments: tuple[object, ...]
    """The arguments of the OpenCL function that come after the queue and before the events."""


def running(kernel: cl.Kernel, work_items: ctypes.c_size_t, group_size: ctypes.c_size_t) -> Command:
    """Return the command that launches a kernel. It holds the two sizes by reference, so they may change later."""
    sizes = ctypes.byref(work_items), ctypes.byref(group_size)
    return Command("clEnqueueNDRangeKernel", (ctypes.c_void_p(kernel.int_ptr), 1, None, *sizes))


def writing(buffer: cl.Buffer, data: NDArray[Any]) -> Command:
    """Return the command that writes an array to a buffer. The array must not change until the command has run."""
    return writing_from(buffer, 0, data.__array_interface__["data"][0], data.nbytes)


def writing_from(buffer: cl.Buffer, offset: int, address: int, nbytes: int) -> Command:
    return Command("clEnqueueWriteBuffer", _transfer(buffer, offset, address, nbytes))


def reading(buffer: cl.Buffer, offset: int, address: int, nbytes: int) -> Command:
    return Command("clEnqueueReadBuffer", _transfer(buffer, offset, address, nbytes))


def enqueue(queue: cl.CommandQueue, commands: Iterable[Command]) -> None:
    handle = ctypes.c_void_p(queue.int_ptr)
    for name, arguments in commands:
        if status := _function(name)(handle, *arguments, 0, None, None):
            raise _failure(name, status)


def enqueue_with_event(queue: cl.CommandQueue, command: Command, after: Sequence[cl.Event]) -> cl.Event:
    """Enqueue a command and return its event. Unlike the event of a pyopencl transfer, dropping it never blocks."""
    event, awaited = ctypes.c_void_p(), (ctypes.c_void_p * len(after))(*[each.int_ptr for each in after])
    events = len(after), awaited if after else None, ctypes.byref(event)
    if status := _function(command.function)(ctypes.c_void_p(queue.int_ptr), *command.arguments, *events):
        raise _failure(command.function, status)
    return cl.Event.from_int_ptr(event.value or 0, False)


def _transfer(buffer: cl.Buffer, offset: int, address: int, nbytes: int) -> tuple[object, ...]:
    sizes = ctypes.c_size_t(offset), ctypes.c_size_t(nbytes)
    return ctypes.c_void_p(buffer.int_ptr), 0, *sizes, ctypes.c_void_p(address)


def _failure(name: str, status: int) -> DeviceError:
    return DeviceError(f"cannot enqueue a command: {name} failed with the status {status}")


@functools.cache
def _function(name: str) -> Callable[..., int]:
    """Return the OpenCL function that pyopencl itself calls. As in dynamic linking, a preloaded library comes first."""
    process = ctypes.CDLL(None)
    found: Callable[..., int] = getattr(process if hasattr(process, name) else ctypes.CDLL(cl._cl.__file__), name)
    return found
