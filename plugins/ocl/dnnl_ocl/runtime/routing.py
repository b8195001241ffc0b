"""Choosing, for the sizes of one execution, which calls run in the resident kernel and which are enqueued alone."""

from __future__ import annotations

import itertools
import operator
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyopencl as cl

from dnnl_ocl.runtime.jobs import MOST_EFFORT, JobStep, most_work_items
from dnnl_ocl.runtime.storage import OclStorage, SvmStorage
from dnnl_ocl.runtime.timetable import Timetable, Words
from dnnl_ocl.runtime.volumes import Volumes

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

LEAST_STEPS = 24
"""The fewest steps, over all runs, that repay compiling the resident kernel."""
_LEAST_IN_A_ROW = 4
"""The fewest steps in a run. A launch of the resident kernel costs about as much as a few ordinary ones."""
_MOST_ROUTES = 16
_IS_OWN_BUFFER = operator.attrgetter("is_own_buffer")
_IDLE, _JOB, _ENQUEUED = range(3)


class Placement(NamedTuple):
    """Which of a segment's buffers share an allocation, and at what offsets. A route depends on both."""

    memories: tuple[int, ...]
    """For each buffer, the position of the first buffer in the same allocation."""
    starts: tuple[int, ...]
    """The byte offset of each buffer in its allocation. It may be empty, which means that all are 0."""

    @staticmethod
    def of(storages: Sequence[OclStorage]) -> Placement | None:
        """Return the placement of these storages, or None if any of them is SVM or is backed by a host array."""
        places: Sequence[object] = storages
        starts: tuple[int, ...] = ()
        if not all(map(_IS_OWN_BUFFER, storages)):
            if any(type(each) is SvmStorage or each.host_address for each in storages):
                return None
            places, starts = zip(*(each.location for each in storages), strict=True)
        return Placement(tuple(map(dict[object, int]().setdefault, places, range(len(places)))), starts)


class Route(NamedTuple):
    order: list[int | range]
    """The launches in order: the position of a call that is enqueued alone, or a range of resident runs."""
    enqueued: list[int]
    """The positions of the calls that are enqueued alone."""
    timetable: Timetable
    programs: list[cl.Program]
    """The resident kernel's program for each run."""


class Router:
    """Chooses and caches the routes of one segment. Threads share a router."""

    def __init__(self, device: OclDevice, steps: Sequence[JobStep], buffers: list[int]) -> None:
        """`buffers` lists the segment's buffers, in the order that a `Placement` uses."""
        self._buffers = buffers
        self._device, self._steps, self._group_size = device, steps, device.caps.job_group_size
        self._lock, self._routes = threading.Lock(), dict[Hashable, Route | None]()
        self._volumes = Volumes(device, steps)
        self._is_job = np.array([step.body is not None for step in steps])
        self._deciding = np.array([(step.work_items, step.misfit, step.effort) for step in steps]).T.copy()
        aligned = [(n, *each[:3]) for n, step in enumerate(steps) if step.body for each in step.pointers]
        self._of_pointers = np.array(aligned, np.int64).reshape(-1, 4).T.copy()
        units = (self._group_size, 1, MOST_EFFORT + 1)
        watched = {(register, unit) for row, unit in zip(self._deciding, units, strict=True) for register in row}
        self._watched, self._units = np.array([*watched, *{(each[2], 1) for each in aligned}]).T.copy()

    def fingerprint(self, registers: Words) -> bytes:
        """Return a key of the registers that decide the route.

        The route and its table's outline stay valid while this key, the origins and the placement are unchanged.
        """
        return bytes((registers[self._watched] - 1) // self._units)

    def route(self, registers: Words, origins: Words, placement: Placement) -> Route | None:
        addresses = origins.copy()
        addresses[self._buffers] += placement.starts or 0
        work_items, misfits, efforts = registers[self._deciding]
        most_items = most_work_items(self._device.caps)
        is_job = self._is_job & (misfits == 0) & (efforts <= MOST_EFFORT + 1) & (work_items <= most_items)
        steps, buffers, offsets, alignments = self._of_pointers
        is_job[steps[(addresses[buffers] + registers[offsets]) & (alignments - 1) != 0]] = False
        kinds = np.where(work_items > 0, np.where(is_job, _JOB, _ENQUEUED), _IDLE)
        key = kinds.tobytes(), placement.memories
        with self._lock:
            if key not in self._routes:
                if len(self._routes) == _MOST_ROUTES:
                    del self._routes[next(iter(self._routes))]
                memories = dict(zip(self._buffers, placement.memories, strict=True))
                self._routes[key] = self._new_route(kinds.tolist(), memories)
            return self._routes[key]

    def _new_route(self, kinds: Sequence[int], memories: Mapping[int, int]) -> Route | None:
        working = [step for step, kind in zip(self._steps, kinds, strict=True) if kind != _IDLE]
        enqueued = {step.call for step, kind in zip(self._steps, kinds, strict=True) if kind == _ENQUEUED}
        parts = itertools.groupby(working, lambda s: None if s.call in enqueued else self._volumes.of_call[s.call])
        stretches = [
            steps for volume, own in parts if volume is not None and len(steps := list(own)) >= _LEAST_IN_A_ROW
        ]
        calls = {step.call for steps in stretches for step in steps}
        if sum(map(len, stretches)) < LEAST_STEPS:
            return None
        timetable = Timetable(stretches, self._volumes.numbers, memories, self._device.caps.compute_units)
        starts: dict[int, list[int]] = {}
        for number, run in enumerate(timetable.runs):
            starts.setdefault(run.steps[0].call, []).append(number)
        order: list[int | range] = []
        for call in dict.fromkeys(step.call for step in working):
            if call not in calls:
                order.append(call)
            elif call in starts:
                order.append(range(starts[call][0], starts[call][-1] + 1))
        programs = self._volumes.programs([run.steps for run in timetable.runs])
        return Route(order, [each for each in order if isinstance(each, int)], timetable, programs)
