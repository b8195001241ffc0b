"""Setting the arguments of a program's kernel. A network does it for each new shape, so it must be quick."""

from __future__ import annotations

import struct
from collections import defaultdict, deque
from typing import TYPE_CHECKING, cast

import pyopencl as cl

from dnnl_ocl.capabilities import power_of_two_below
from dnnl_ocl.codegen.extents import ceil_div
from dnnl_ocl.codegen.step import Program
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.queue import Call
from dnnl_ocl.runtime.storage import OclStorage, SvmStorage
from dnnl_runtime.plugin import Arguments

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_MOST_SPARES = 256


class Binder:
    def __init__(self, device: OclDevice, step: Program, program: cl.Program) -> None:
        self._step, self._program, self._name = step, program, step.name
        self._action = f"bind the kernel {step.name}"
        self._pack = struct.Struct("=Q" if device.caps.int64 else "=I").pack
        self._group_size = step.group_size
        with reporting(self._action):
            kernel = cl.Kernel(program, step.name)
            if not step.cooperates:
                limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle)
                self._group_size = min(step.group_size, power_of_two_below(limit))
        self._spares: dict[tuple[int, ...], deque[cl.Kernel]] = defaultdict(lambda: deque(maxlen=_MOST_SPARES))
        """Making a kernel object takes longer than all the rest. They are kept by the positions of their SVM pointers,
        since NVIDIA's driver refuses a buffer for an argument that has once been a pointer."""
        self._spares[()].append(kernel)

    def call(self, args: Arguments, work_items: int) -> Call:
        pack, pointers, group_size = self._pack, self._step.pointers(args), self._group_size
        spares = self._spares[tuple([at for at, (storage, _) in enumerate(pointers) if type(storage) is SvmStorage])]
        with reporting(self._action):
            kernel = self._kernel(spares)
            # set_arg finds out that it was given bytes by way of C++ exceptions, a hundred times more slowly.
            set_bytes = getattr(kernel, "_set_arg_buf", kernel.set_arg)
            for position, (storage, offset) in enumerate(pointers):
                kernel.set_arg(2 * position, cast(OclStorage, storage).allocation.handle)
                set_bytes(2 * position + 1, pack(offset))
            for position, number in enumerate(self._step.numbers(args), start=2 * len(pointers)):
                set_bytes(position, pack(number))
        return Call(kernel, (ceil_div(work_items, group_size) * group_size,), (group_size,), spares)

    def _kernel(self, spares: deque[cl.Kernel]) -> cl.Kernel:
        try:
            return spares.pop()
        except IndexError:
            return cl.Kernel(self._program, self._name)
