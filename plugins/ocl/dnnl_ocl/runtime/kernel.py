"""The built programs of a plan, and binding arguments to them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pyopencl as cl

from dnnl_ocl.capabilities import power_of_two_below
from dnnl_ocl.codegen.extents import ceil_div
from dnnl_ocl.codegen.step import Program
from dnnl_ocl.runtime import blobs
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.queue import Call, OclLaunch
from dnnl_ocl.runtime.storage import OclStorage
from dnnl_runtime.plugin import Arguments, Kernel, Launch

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice


class Variant(NamedTuple):
    """Offsets arrive only with the arguments, so a step that gains from alignment has a second program without it."""

    step: int
    aligned: bool


class OclKernel(Kernel):
    def __init__(self, device: OclDevice, steps: Sequence[Program], cache_blob: bytes | None = None) -> None:
        self._device, self._steps = device, steps
        self._programs: dict[Variant, cl.Program] = {}
        if cache_blob is not None:
            binaries = blobs.unpack(cache_blob_id(device, steps), cache_blob)
            for variant, binary in zip(_variants(device, steps), binaries, strict=True):
                self._programs[variant] = device.compiler.load(steps[variant.step].name, binary)
        for position, step in enumerate(steps):
            self._program(Variant(position, step.assumes_alignment(device.caps)))

    def bind(self, args: Arguments) -> Launch:
        calls = [self._call(position, args) for position, step in enumerate(self._steps) if step.work_items(args)]
        return OclLaunch(self._device, calls, (cast(OclStorage, arg.storage) for arg in args.values()))

    def cache_blob(self) -> bytes:
        programs = map(self._program, _variants(self._device, self._steps))
        return blobs.pack(cache_blob_id(self._device, self._steps), map(self._device.compiler.binary, programs))

    def _program(self, variant: Variant) -> cl.Program:
        if variant not in self._programs:
            step = self._steps[variant.step]
            source = step.source(self._device.caps, aligned=variant.aligned)
            self._programs[variant] = self._device.compiler.build(step.name, source)
        return self._programs[variant]

    def _call(self, position: int, args: Arguments) -> Call:
        step, device = self._steps[position], self._device
        program = self._program(Variant(position, step.assumes_alignment(device.caps) and step.is_aligned(args)))
        integer = np.uint64 if device.caps.int64 else np.uint32
        with reporting(f"bind the kernel {step.name}"):
            kernel = cl.Kernel(program, step.name)
            pointers = step.pointers(args)
            for position, (storage, offset) in enumerate(pointers):
                kernel.set_arg(2 * position, cast(OclStorage, storage).allocation.handle)
                kernel.set_arg(2 * position + 1, integer(offset))
            for position, number in enumerate(step.numbers(args), start=2 * len(pointers)):
                kernel.set_arg(position, integer(number))
            group_size = step.group_size
            if not step.cooperates:
                limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle)
                group_size = min(group_size, power_of_two_below(limit))
        return Call(kernel, (ceil_div(step.work_items(args), group_size) * group_size,), (group_size,))


def cache_blob_id(device: OclDevice, steps: Sequence[Program]) -> bytes:
    sources = (steps[step].source(device.caps, aligned=aligned) for step, aligned in _variants(device, steps))
    return hashlib.sha256(b"".join(map(device.compiler.key, sources))).digest()


def _variants(device: OclDevice, steps: Sequence[Program]) -> Iterator[Variant]:
    for position, step in enumerate(steps):
        yield Variant(position, aligned=False)
        if step.assumes_alignment(device.caps):
            yield Variant(position, aligned=True)
