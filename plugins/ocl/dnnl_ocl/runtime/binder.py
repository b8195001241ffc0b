"""Setting a kernel's arguments. A model does this for each new input shape, so it must be fast."""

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
    """An OpenCL kernel object with its arguments set. An enqueue copies the arguments, so they may change after it."""

    def __init__(self, kernel: cl.Kernel, spares: deque[cl.Kernel]) -> None:
        """`spares` is the pool to which the kernel object returns when this object is dropped."""
        self.kernel, self.spares = kernel, spares
        self.group_size, self.work_items = ctypes.c_size_t(), ctypes.c_size_t()
        self.command = eventless.running(kernel, self.work_items, self.group_size)
        self.arguments: list[OclStorage | int | None] = [None] * kernel.num_args
        self.table: cl.Buffer | None = None
        """The table of scalars. It is held here because a kernel object does not keep its buffer arguments alive."""
        # `set_arg` detects a bytes argument by catching C++ exceptions, which is a hundred times slower.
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
        """Unused kernel objects, kept because creating one takes longer than all the rest of binding.

        They are keyed by the positions of their SVM pointers, since NVIDIA's driver refuses a buffer for an argument
        that was once an SVM pointer.
        """
        self._spares[()].append(kernel)

    def bind(self, arguments: list[OclStorage | int], work_items: int, previous: BoundKernel | None) -> BoundKernel:
        """Return a kernel with these arguments. If `previous` can be reused, only the changed arguments are set."""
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
        """Set the pointers, and pass the scalars in a table.

        Changed scalars get a new table, since a kernel that is already enqueued may still read the old one.
        """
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
    """Pack the low 32 bits. A larger number is one that the kernel never uses, such as the stride of an axis of 1."""
    return struct.pack("=I", number & 0xFFFFFFFF)


def _reciprocal(divisor: int) -> bytes:
    return struct.pack("=II", *Reciprocal.words(divisor))
