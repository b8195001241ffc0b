"""The built programs of a plan."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import pyopencl as cl

from dnnl_ocl.codegen.step import Program
from dnnl_ocl.runtime import blobs
from dnnl_ocl.runtime.binder import Binder
from dnnl_ocl.runtime.queue import OclLaunch
from dnnl_ocl.runtime.storage import OclStorage
from dnnl_runtime.plugin import Arguments, Kernel, Launch

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice


class Variant(NamedTuple):
    """Offsets arrive only with the arguments, so a step that gains from alignment has a second program without it."""

    step: int
    aligned: bool

    def of(self, steps: Sequence[Program]) -> Program:
        return steps[self.step] if self.aligned else steps[self.step].unaligned


class OclKernel(Kernel):
    def __init__(self, device: OclDevice, steps: Sequence[Program], cache_blob: bytes | None = None) -> None:
        self._device, self._steps = device, steps
        self._programs: dict[Variant, cl.Program] = {}
        self._binders: dict[Variant, Binder] = {}
        if cache_blob is not None:
            binaries = blobs.unpack(cache_blob_id(device, steps), cache_blob)
            for variant, binary in zip(_variants(device, steps), binaries, strict=True):
                self._programs[variant] = device.compiler.load(variant.of(steps).name, binary)
        for position, step in enumerate(steps):
            self._program(Variant(position, step.assumes_alignment(device.caps)))

    def bind(self, args: Arguments) -> Launch:
        calls = []
        for position, step in enumerate(self._steps):
            variant = Variant(position, step.assumes_alignment(self._device.caps) and step.is_aligned(args))
            if work_items := variant.of(self._steps).work_items(args):
                calls.append(self._binder(variant).call(args, work_items))
        return OclLaunch(self._device, calls, cast("list[OclStorage]", [arg.storage for arg in args.values()]))

    def cache_blob(self) -> bytes:
        programs = map(self._program, _variants(self._device, self._steps))
        return blobs.pack(cache_blob_id(self._device, self._steps), map(self._device.compiler.binary, programs))

    def _binder(self, variant: Variant) -> Binder:
        if variant not in self._binders:
            self._binders[variant] = Binder(self._device, variant.of(self._steps), self._program(variant))
        return self._binders[variant]

    def _program(self, variant: Variant) -> cl.Program:
        if variant not in self._programs:
            step = variant.of(self._steps)
            source = step.source(self._device.caps, aligned=variant.aligned)
            self._programs[variant] = self._device.compiler.build(step.name, source)
        return self._programs[variant]


def cache_blob_id(device: OclDevice, steps: Sequence[Program]) -> bytes:
    sources = (each.of(steps).source(device.caps, aligned=each.aligned) for each in _variants(device, steps))
    return hashlib.sha256(b"".join(map(device.compiler.key, sources))).digest()


def _variants(device: OclDevice, steps: Sequence[Program]) -> Iterator[Variant]:
    for position, step in enumerate(steps):
        yield Variant(position, aligned=False)
        if step.assumes_alignment(device.caps):
            yield Variant(position, aligned=True)
