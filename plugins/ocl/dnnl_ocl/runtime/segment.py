"""The launch of consecutive calls of a program: enqueues, and runs of the resident kernel in between."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import numpy as np

from dnnl_ocl.runtime.binder import BoundKernel
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.jobs import JobForm, JobStep
from dnnl_ocl.runtime.queue import OclLaunch
from dnnl_ocl.runtime.resident import Placement, ResidentRuns
from dnnl_ocl.runtime.routing import LEAST_STEPS, Router
from dnnl_ocl.runtime.storage import OclStorage
from dnnl_ocl.runtime.timetable import Words
from dnnl_runtime.plugin import FrameState, Launch, Segment, Storage, TableCall

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_MANY_CALLS = 16
"""From so many on, NumPy finds those whose arguments have changed faster than a loop does."""


class BindableKernel(Protocol):
    device: OclDevice
    job_forms: list[JobForm]

    def bound(
        self, storages: list[OclStorage], words: list[int], previous: Sequence[BoundKernel | None]
    ) -> list[BoundKernel | None]: ...


class _Known(NamedTuple):
    """The storages and words of a call, and the kernels that were bound to them."""

    given: object
    kernels: Sequence[BoundKernel | None]


class _Routed(NamedTuple):
    """What stays the same from one launch of a frame to the next, as a rule."""

    placement: Placement
    fingerprint: object
    runs: ResidentRuns | None
    outline: Words | None


class _Sums(NamedTuple):
    """The offsets and numbers of all calls, one after another, and the storages."""

    words: Words
    storages: list[Storage | None]


class _SegmentLaunch(OclLaunch):
    known: list[_Known]
    routed: _Routed | None
    sums: _Sums | None


class OclSegment(Segment):
    def __init__(self, calls: Sequence[TableCall]) -> None:
        self._calls, self._kernels = calls, cast("list[BindableKernel]", [call.kernel for call in calls])
        self._device = self._kernels[0].device
        self._buffers = list(dict.fromkeys(buffer for call in calls for buffer, _ in call.pointers))

    def launch(self, state: FrameState, previous: Launch | None) -> Launch:
        before = cast("_SegmentLaunch | None", previous)
        known = before.known if before else [_Known(None, [])] * len(self._calls)
        was_routed = before.routed if before else None
        with reporting("set the arguments of a kernel"):
            routed = self._routed(self._router, state, was_routed) if self._router else None
            runs = routed.runs if routed else None
            order: Sequence[int | range] = runs.route.order if runs else range(len(self._calls))
            enqueued, sums = [each for each in order if isinstance(each, int)], None
            if len(enqueued) >= _MANY_CALLS:
                sums = self._sums(state)
                if before and before.sums and before.runs is runs:
                    enqueued = sorted(self._changed(before.sums, sums).intersection(enqueued))
            self._bind(enqueued, state, known)
        of_runs = runs.kernels if runs else []
        parts = (known[each].kernels if isinstance(each, int) else of_runs[each.start : each.stop] for each in order)
        kernels = filter(None, itertools.chain.from_iterable(parts))
        if before and was_routed and routed and was_routed.placement is routed.placement and before.runs is runs:
            launch = _SegmentLaunch(self._device, kernels, before.storages, before.arrays)
        else:
            storages = cast("list[OclStorage]", [*map(state.storages.__getitem__, self._buffers)])
            launch = _SegmentLaunch(self._device, kernels, [*storages, runs.table] if runs else storages)
        if routed and runs and routed.outline is not None:
            launch.runs, launch.table = runs, runs.route.timetable.filled(routed.outline, _words(state.registers))
        launch.known, launch.routed, launch.sums = known, routed, sums
        return launch

    @functools.cached_property
    def _router(self) -> Router | None:
        forms = [kernel.job_forms for kernel in self._kernels]
        if not self.lifetimes or sum(form.body is not None for own in forms for form in own) < LEAST_STEPS:
            return None
        calls = enumerate(zip(self._calls, forms, self.lifetimes, strict=True))
        return Router(
            self._device, [JobStep.of(n, call, form, lives) for n, (call, own, lives) in calls for form in own]
        )

    def _routed(self, router: Router, state: FrameState, before: _Routed | None) -> _Routed:
        registers, storages = _words(state.registers), state.storages
        fingerprint = router.fingerprint(registers), state.origins.tobytes()
        is_in_place = before and before.placement.given == storages
        if before and is_in_place and before.fingerprint == fingerprint:
            return before
        placement = before.placement if before and is_in_place else Placement(storages, self._buffers)
        origins = _words(state.origins)
        route = placement.is_on_the_device and router.route(registers, placement.starts + origins, placement.memories)
        if not route:
            return _Routed(placement, fingerprint, None, None)
        runs = (
            before.runs if before and before.runs and before.runs.route is route else ResidentRuns(self._device, route)
        )
        if not (before and is_in_place and runs is before.runs):
            runs.place(placement.storages)
        outline = route.timetable.outline(registers, origins, self._device.caps.job_group_size)
        return _Routed(placement, fingerprint, runs, outline)

    @functools.cached_property
    def _terms(self) -> Words:
        """For each word of each call: the call, and the buffer and the register whose sum the word is."""
        of_calls = ([*call.pointers, *((0, register) for register in call.numbers)] for call in self._calls)
        return np.array([(n, *term) for n, terms in enumerate(of_calls) for term in terms], np.int64).T.copy()

    def _sums(self, state: FrameState) -> _Sums:
        _, buffers, registers = self._terms
        return _Sums(_words(state.origins)[buffers] + _words(state.registers)[registers], state.storages[:])

    def _changed(self, old: _Sums, new: _Sums) -> set[int]:
        (calls, buffers, _), differs = self._terms, old.words != new.words
        if old.storages != new.storages:
            differs |= np.array(list(map(operator.is_not, old.storages, new.storages)))[buffers]
        return set(calls[differs].tolist())

    def _bind(self, positions: Iterable[int], state: FrameState, known: list[_Known]) -> None:
        registers, origins, storages = state
        for position in positions:
            _, _, pointers, numbers = self._calls[position]
            words = [origins[buffer] + registers[offset] for buffer, offset in pointers]
            words += map(registers.__getitem__, numbers)
            given = cast("list[OclStorage]", [storages[buffer] for buffer, _ in pointers]), words
            if given != known[position].given:
                known[position] = _Known(given, self._kernels[position].bound(*given, known[position].kernels))


def _words(numbers: Sequence[int]) -> Words:
    return np.frombuffer(numbers, np.int64)  # type: ignore[call-overload,no-any-return]
