"""Binding consecutive calls of a program as one launch, made of single kernels and runs of the resident kernel."""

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
from dnnl_ocl.runtime.resident import ResidentRuns
from dnnl_ocl.runtime.routing import LEAST_STEPS, Placement, Router
from dnnl_ocl.runtime.storage import OclStorage
from dnnl_ocl.runtime.timetable import Words
from dnnl_runtime.plugin import FrameState, Launch, Segment, Storage, TableCall

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_MANY_CALLS = 16
"""From this many calls on, NumPy finds the calls with changed arguments faster than a Python loop does."""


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
    """The routing of a launch, which the next launch of the same frame can usually reuse."""

    placement: Placement | None
    fingerprint: object
    runs: ResidentRuns | None = None
    outline: Words | None = None


class _SegmentLaunch(OclLaunch):
    """A segment's launch, with the bindings that the next launch of its frame can reuse."""

    given: list[Storage | None]
    known: list[_Known]
    routed: _Routed | None = None
    sums: Words | None = None
    """The pointer offsets and numbers of all calls, concatenated."""


class OclSegment(Segment):
    def __init__(self, calls: Sequence[TableCall]) -> None:
        self._calls, self._kernels = calls, cast("list[BindableKernel]", [call.kernel for call in calls])
        self._device = self._kernels[0].device
        self._buffers = list(dict.fromkeys(buffer for call in calls for buffer, _ in call.pointers))

    def launch(self, state: FrameState, previous: Launch | None) -> Launch:
        before = cast("_SegmentLaunch | None", previous)
        if before and before.given == state.storages:
            launch = object.__new__(_SegmentLaunch)  # `copy.copy` takes several times as long.
            vars(launch).update(vars(before))
            vars(launch).pop("commands", None)
        else:
            launch = _SegmentLaunch(self._device, (), self._storages(state))
            launch.given = state.storages[:]
            launch.known = before.known if before else [_Known(None, [])] * len(self._calls)
        with reporting("set the arguments of a kernel"):
            if self._router:
                self._route(self._router, launch, state, before)
            runs = launch.runs
            stale = self._stale(runs.route.enqueued if runs else range(len(self._calls)), launch, state, before)
            self._bind(stale, launch, state)
        if before and before.runs is runs and not stale:
            launch.calls = before.calls
            return launch
        order: Sequence[int | range] = runs.route.order if runs else range(len(self._calls))
        known, of_runs = launch.known, runs.kernels if runs else []
        parts = [known[each].kernels if isinstance(each, int) else of_runs[each.start : each.stop] for each in order]
        launch.calls = tuple(filter(None, itertools.chain.from_iterable(parts)))
        return launch

    def _storages(self, state: FrameState) -> list[OclStorage]:
        return cast("list[OclStorage]", list(map(state.storages.__getitem__, self._buffers)))

    @functools.cached_property
    def _router(self) -> Router | None:
        forms = [kernel.job_forms for kernel in self._kernels]
        if not self.lifetimes or sum(form.body is not None for own in forms for form in own) < LEAST_STEPS:
            return None
        calls = enumerate(zip(self._calls, forms, self.lifetimes, strict=True))
        steps = [JobStep.of(n, call, form, lives) for n, (call, own, lives) in calls for form in own]
        return Router(self._device, steps, self._buffers)

    def _route(self, router: Router, launch: _SegmentLaunch, state: FrameState, before: _SegmentLaunch | None) -> None:
        registers, routed = _words(state.registers), before.routed if before else None
        has_moved = not before or before.given is not launch.given
        placement = Placement.of(self._storages(state)) if has_moved or not routed else routed.placement
        fingerprint = router.fingerprint(registers), state.origins.tobytes()
        if not routed or (routed.placement, routed.fingerprint) != (placement, fingerprint):
            runs, origins = routed.runs if routed else None, _words(state.origins)
            routed = _Routed(placement, fingerprint)
            if route := placement and router.route(registers, origins, placement):
                if not runs or runs.route is not route:
                    runs, has_moved = ResidentRuns(self._device, route), True
                outline = route.timetable.outline(registers, origins, self._device.caps.job_group_size)
                routed = routed._replace(runs=runs, outline=outline)
        launch.routed, launch.runs = routed, routed.runs
        if routed.runs and routed.outline is not None:
            if has_moved:
                routed.runs.place(state.storages)
            launch.table = routed.runs.route.timetable.filled(routed.outline, registers)

    @functools.cached_property
    def _terms(self) -> Words:
        """Three rows with a column for each offset or number of each call: the call, a buffer and a register.

        The value is the buffer's origin plus the register. Numbers use buffer 0, whose origin is 0.
        """
        of_calls = ([*call.pointers, *((0, register) for register in call.numbers)] for call in self._calls)
        return np.array([(n, *term) for n, terms in enumerate(of_calls) for term in terms], np.int64).T.copy()

    def _stale(
        self, positions: Sequence[int], launch: _SegmentLaunch, state: FrameState, before: _SegmentLaunch | None
    ) -> Sequence[int]:
        """Return the `positions` of the calls whose arguments may have changed since the previous launch."""
        if len(positions) < _MANY_CALLS:
            launch.sums = None
            return positions
        calls, buffers, registers = self._terms
        launch.sums = _words(state.origins)[buffers] + _words(state.registers)[registers]
        if not before or before.sums is None or before.runs is not launch.runs:
            return positions
        differs = before.sums != launch.sums
        if before.given is not launch.given:
            differs |= np.array(list(map(operator.is_not, before.given, launch.given)))[buffers]
        return sorted(set(calls[differs].tolist()).intersection(positions))

    def _bind(self, positions: Iterable[int], launch: _SegmentLaunch, state: FrameState) -> None:
        (registers, origins, storages), known = state, launch.known
        for position in positions:
            _, _, pointers, numbers = self._calls[position]
            words = [origins[buffer] + registers[offset] for buffer, offset in pointers]
            words += map(registers.__getitem__, numbers)
            given = cast("list[OclStorage]", [storages[buffer] for buffer, _ in pointers]), words
            if given != known[position].given:
                known[position] = _Known(given, self._kernels[position].bound(*given, known[position].kernels))


def _words(numbers: Sequence[int]) -> Words:
    return np.frombuffer(numbers, np.int64)  # type: ignore[call-overload,no-any-return]
