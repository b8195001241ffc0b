"""Setting the arguments of a program's kernel. A network does it for each new shape, so it must be quick."""

from __future__ import annotations

import ctypes
import struct
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import pyopencl as cl

from dnnl_ocl.capabilities import power_of_two_below
from dnnl_ocl.codegen.extents import Reciprocal, ceil_div
from dnnl_ocl.codegen.grid import group_size_for
from dnnl_ocl.codegen.parameters import SLOT_BYTES, needs_table
from dnnl_ocl.codegen.step import KernelSource
from dnnl_ocl.runtime import eventless
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.storage import OclStorage, SvmStorage

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_MOST_SPARES = 256


class BoundKernel:
    """A kernel object with its arguments set. What is enqueued has its own copy of them."""

    def __init__(self, kernel: cl.Kernel, spares: deque[cl.Kernel]) -> None:
        """`spares` is where the kernel object goes afterwards."""
        self.kernel, self.spares = kernel, spares
        self.group_size, self.work_items = ctypes.c_size_t(), ctypes.c_size_t()
        self.command = eventless.running(kernel, self.work_items, self.group_size)
        self.arguments: list[OclStorage | int | None] = [None] * kernel.num_args
        self.table: cl.Buffer | None = None
        """The driver keeps a buffer alive for what is enqueued, but not for a kernel object."""
        # set_arg finds out that it was given bytes by way of C++ exceptions, a hundred times more slowly.
        self.set_bytes = getattr(kernel, "_set_arg_buf", kernel.set_arg)

    def __del__(self) -> None:
        self.spares.append(self.kernel)


class Binder:
    def __init__(self, device: OclDevice, step: KernelSource, program: cl.Program) -> None:
        self._program, self._name = program, step.name
        self._caps = caps = device.caps
        index = _long if step.is_wide(caps) else _int
        self._packers: list[Callable[[int], bytes]] = [_long if caps.int64 else _int] * (2 * len(step.pointers))
        self._packers += [_reciprocal if isinstance(each, Reciprocal) else index for each in step.numbers]
        self._context = device.context
        self._has_table = needs_table(len(step.pointers), len(step.numbers), caps)
        self._group_size = step.group_size
        self._follows_work = not (step.cooperates or caps.is_cpu or isinstance(step.work_items, int))
        with reporting(f"bind the kernel {step.name}"):
            kernel = cl.Kernel(program, step.name)
            if not step.cooperates:
                limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle)
                self._group_size = min(step.group_size, power_of_two_below(min(limit, caps.kernel_group_size)))
        self._spares: dict[tuple[int, ...], deque[cl.Kernel]] = defaultdict(lambda: deque(maxlen=_MOST_SPARES))
        """Making a kernel object takes longer than all the rest. They are kept by the positions of their SVM pointers,
        since NVIDIA's driver refuses a buffer for an argument that has once been a pointer."""
        self._spares[()].append(kernel)

    def bind(self, arguments: list[OclStorage | int], work_items: int, previous: BoundKernel | None) -> BoundKernel:
        """If the previous kernel object can serve, only the arguments that have changed are set."""
        spares = self._spares[tuple([at for at, each in enumerate(arguments) if type(each) is SvmStorage])]
        bound = previous
        if bound is None or bound.spares is not spares:
            bound = BoundKernel(self._kernel(spares), spares)
        if self._has_table:
            self._set_with_table(bound, arguments)
        else:
            for position, (new, old) in enumerate(zip(arguments, bound.arguments, strict=True)):
                if new != old:
                    if isinstance(new, int):
                        bound.set_bytes(position, self._packers[position](new))
                    else:
                        bound.kernel.set_arg(position, new.allocation.handle)
        bound.arguments[:] = arguments
        group = (
            min(self._group_size, group_size_for(work_items, self._caps)) if self._follows_work else self._group_size
        )
        bound.group_size.value, bound.work_items.value = group, ceil_div(work_items, group) * group
        return bound

    def _set_with_table(self, bound: BoundKernel, arguments: list[OclStorage | int]) -> None:
        """Other numbers get a new table, since a kernel that is already enqueued may still read the old one."""
        storages = [each for each in arguments if not isinstance(each, int)]
        for position, storage in enumerate(storages):
            bound.kernel.set_arg(position, storage.allocation.handle)
        numbers = [(at, each) for at, each in enumerate(arguments) if isinstance(each, int)]
        if bound.table is None or any(bound.arguments[at] != each for at, each in numbers):
            entries = b"".join(self._packers[at](each).ljust(SLOT_BYTES, b"\0") for at, each in numbers)
            bound.table = cl.Buffer(self._context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=entries)
            bound.kernel.set_arg(len(storages), bound.table)

    def _kernel(self, spares: deque[cl.Kernel]) -> cl.Kernel:
        try:
            return spares.pop()
        except IndexError:
            return cl.Kernel(self._program, self._name)


def _long(number: int) -> bytes:
    return struct.pack("=q", number)


def _int(number: int) -> bytes:
    """A number that does not fit is one that the kernel has no use for, such as the stride of an axis of 1."""
    return struct.pack("=I", number & 0xFFFFFFFF)


def _reciprocal(divisor: int) -> bytes:
    return struct.pack("=II", *Reciprocal.words(divisor))
