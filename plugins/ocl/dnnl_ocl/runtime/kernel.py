"""The compiled programs of a plan, and the choice among their variants when arguments are bound."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import pyopencl as cl

from dnnl_ocl.codegen.extents import Reciprocal, Scalar
from dnnl_ocl.codegen.resident_source import JobBody
from dnnl_ocl.codegen.step import KernelSource
from dnnl_ocl.codegen.tensors import SCRATCHPAD, SCRATCHPAD_ALIGNMENT, is_aligned_at
from dnnl_ocl.runtime import blobs
from dnnl_ocl.runtime.binder import Binder, BoundKernel
from dnnl_ocl.runtime.group_limits import check_group
from dnnl_ocl.runtime.jobs import JobForm, may_run
from dnnl_ocl.runtime.segment import OclSegment
from dnnl_ocl.runtime.storage import OclStorage
from dnnl_runtime import Unimplemented
from dnnl_runtime.plugin import TableKernel, formula

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice


class KernelForm(NamedTuple):
    """One compiled variant of a step.

    The fastest variant assumes aligned arguments or 32-bit indices, which can be checked only when arguments are bound.
    The more general variants are compiled when they are first needed.
    """

    step: int
    aligned: bool
    narrow: bool = False

    def of(self, steps: Sequence[KernelSource]) -> KernelSource:
        step = steps[self.step]
        if self.narrow:
            return cast(KernelSource, step.narrowed)
        return step if self.aligned and not step.narrowed else step.unaligned


class _Entries(NamedTuple):
    """The positions of a variant's arguments among the pointers and numbers of the whole plan."""

    variant: KernelForm
    pointers: list[int]
    numbers: list[int]
    """The positions of the misfit, of the number of work items, and then of the kernel's scalar arguments."""
    alignments: list[int]


class OclKernel(TableKernel):
    is_picklable = True

    def __init__(
        self,
        device: OclDevice,
        steps: Sequence[KernelSource],
        cache_blob: bytes | None = None,
        binaries: Mapping[KernelForm, bytes] = MappingProxyType({}),
    ) -> None:
        """Load the binaries in `cache_blob` or `binaries`, and compile each step's fastest variant if it has none."""
        self.device, self._steps, self.segment_type = device, steps, OclSegment
        self._programs: dict[KernelForm, cl.Program] = {}
        self._binders: dict[KernelForm, Binder] = {}
        if cache_blob is not None:
            unpacked = blobs.unpack(cache_blob_id(device, steps), cache_blob)
            binaries = dict(zip(_variants(device, steps), unpacked, strict=True))
        for variant, binary in binaries.items():
            self._programs[variant] = device.compiler.load(variant.of(steps).name, binary)
        self._choices: list[list[_Entries]] = [[] for _ in steps]
        """For each step, its variants with the fastest first."""
        pointers, numbers = dict[formula.Buffer, int](), dict[formula.Int, int]()
        for variant in _variants(device, steps):
            step = variant.of(steps)
            alignments, misfit = step.alignment if variant.aligned else ([], 0)
            misfit += step.misfit if variant.narrow else 0
            own_pointers = [pointers.setdefault(each, len(pointers)) for each in step.pointers]
            own_numbers = _entered(numbers, misfit, step.work_items, *step.numbers)
            self._choices[variant.step].insert(0, _Entries(variant, own_pointers, own_numbers, alignments))
        self.job_forms = [
            self._job_form(choices[0], numbers) for choices in self._choices if device.has_resident_kernel
        ]
        self.pointers, self.numbers = list(pointers), list(numbers)
        self._in_scratchpad = [(at, each.start) for each, at in pointers.items() if each.argument == SCRATCHPAD]
        for choices in self._choices:
            self._program(choices[0].variant)

    def bound(
        self, storages: list[OclStorage], words: list[int], previous: Sequence[BoundKernel | None]
    ) -> list[BoundKernel | None]:
        """Return a bound kernel for each step, or None for a step that has no work at these sizes.

        `words` holds the offsets of the pointers, followed by the numbers.
        """
        offsets, numbers, kernels = words[: len(storages)], words[len(storages) :], list[BoundKernel | None]()
        for at, start in self._in_scratchpad:
            offsets[at] += -(storages[at].location[1] + offsets[at] - start) % SCRATCHPAD_ALIGNMENT
        for choices, before in itertools.zip_longest(self._choices, previous):
            for variant, pointers, own, alignments in choices:
                if not numbers[own[1]]:
                    kernels.append(None)
                    break
                places = [(storages[at], offsets[at]) for at in pointers]
                misfit, work_items, *rest = [numbers[at] for at in own]
                needs = zip(places, alignments, strict=False)
                if not misfit and all(nbytes == 1 or is_aligned_at(*place, nbytes) for place, nbytes in needs):
                    arguments: list[Any] = [*itertools.chain(*places), *rest]
                    kernels.append(self._binder(variant).bind(arguments, work_items, before))
                    break
        return kernels

    def cache_blob(self) -> bytes:
        programs = map(self._program, _variants(self.device, self._steps))
        return blobs.pack(cache_blob_id(self.device, self._steps), map(self.device.compiler.binary, programs))

    def __reduce__(self) -> tuple[Any, ...]:
        compiler = self.device.compiler
        binaries = {variant: compiler.binary(program) for variant, program in list(self._programs.items())}
        return _restored, (self.device, compiler.key(repr(self.device.caps)), self._steps, binaries)

    def _job_form(self, entries: _Entries, numbers: dict[formula.Int, int]) -> JobForm:
        """Return the job form of a step's fastest variant, and add the job's scalars to `numbers`."""
        caps, step = self.device.caps, entries.variant.of(self._steps)
        (misfit, work_items, *_), job = entries.numbers, step.as_job(caps.job_group_size)
        if job is None or not may_run(body := JobBody(*job, entries.variant.aligned), caps):
            return JobForm(None, work_items, misfit, misfit, (), (), (), ())
        places = dict(zip(step.pointers, entries.pointers, strict=True))
        pointers = body.kernel.pointers
        needs = zip(pointers, body.kernel.alignment.pointers if body.aligned else [1] * len(pointers), strict=True)
        alignments = [SCRATCHPAD_ALIGNMENT if each.argument == SCRATCHPAD else nbytes for each, nbytes in needs]
        effort, work_items, *own = _entered(numbers, body.traits.effort, body.kernel.work_items, *body.kernel.numbers)
        return JobForm(
            body, work_items, misfit, effort, [places[each] for each in pointers], own, alignments, body.kernel.writes
        )

    def _binder(self, variant: KernelForm) -> Binder:
        if variant not in self._binders:
            self._binders[variant] = Binder(self.device, variant.of(self._steps), self._program(variant))
        return self._binders[variant]

    def _program(self, variant: KernelForm) -> cl.Program:
        if variant not in self._programs:
            step = variant.of(self._steps)
            source = step.source(self.device.caps, aligned=variant.aligned)
            program = self.device.compiler.build(step.name, source)
            check_group(self.device, step, program)
            self._programs[variant] = program
        return self._programs[variant]


def _entered(numbers: dict[formula.Int, int], *scalars: Scalar) -> list[int]:
    """Return the position of each scalar in `numbers`, adding those that are missing."""
    passed = (each.divisor if isinstance(each, Reciprocal) else each for each in scalars)
    return [numbers.setdefault(each, len(numbers)) for each in passed]


def _restored(
    device: OclDevice, key: bytes, steps: Sequence[KernelSource], binaries: Mapping[KernelForm, bytes]
) -> OclKernel:
    if key != device.compiler.key(repr(device.caps)):
        raise Unimplemented("the binaries are for another device or driver")
    return OclKernel(device, steps, binaries=binaries)


def cache_blob_id(device: OclDevice, steps: Sequence[KernelSource]) -> bytes:
    sources = (each.of(steps).source(device.caps, aligned=each.aligned) for each in _variants(device, steps))
    return hashlib.sha256(b"".join(map(device.compiler.key, sources))).digest()


def _variants(device: OclDevice, steps: Sequence[KernelSource]) -> Iterator[KernelForm]:
    for position, step in enumerate(steps):
        yield KernelForm(position, aligned=False)
        if step.assumes_alignment(device.caps):
            yield KernelForm(position, aligned=True)
        if device.caps.int64 and step.narrowed:
            yield KernelForm(position, step.assumes_alignment(device.caps), narrow=True)
