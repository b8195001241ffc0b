"""Dividing a segment's kernels among programs of the resident kernel. The division does not depend on the sizes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyopencl as cl

from dnnl_ocl.codegen.resident_source import JobBody, resident_source
from dnnl_ocl.runtime.jobs import JobStep

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

MOST_BODIES = 48


class Volumes:
    """A volume is a range of calls with few enough distinct kernels for one program, which is built at first use."""

    def __init__(self, device: OclDevice, steps: Sequence[JobStep]) -> None:
        self._device, self._programs = device, dict[tuple[int, bool], cl.Program]()
        self.of_call: dict[int, int] = {}
        self.numbers: dict[int, int] = {}
        """The number of each body, by `id(body)`."""
        self._bodies: list[dict[int, JobBody]] = [{}]
        for call, own in itertools.groupby(steps, lambda step: step.call):
            bodies = {self.numbers.setdefault(id(s.body), len(self.numbers)): s.body for s in own if s.body}
            if len(self._bodies[-1].keys() | bodies.keys()) > MOST_BODIES:
                self._bodies.append({})
            self._bodies[-1] |= bodies
            self.of_call[call] = len(self._bodies) - 1

    def programs(self, runs: Sequence[Sequence[JobStep]]) -> list[cl.Program]:
        """Return the program for each run.

        The local memory of tiled kernels is taken from the cache, which the kernels for a few rows rely on. So a volume
        with no tiled step in these runs gets a program without its tiled kernels.
        """
        tiled = {self.of_call[step.call] for steps in runs for step in steps if step.body and step.body.traits.is_tiled}
        return [self._program(volume := self.of_call[steps[0].call], volume in tiled) for steps in runs]

    def _program(self, volume: int, has_sheets: bool) -> cl.Program:
        if (volume, has_sheets) not in self._programs:
            bodies = {n: body for n, body in self._bodies[volume].items() if has_sheets or not body.traits.is_tiled}
            source = resident_source(bodies, self._device.caps)
            self._programs[volume, has_sheets] = self._device.compiler.build("resident", source)
        return self._programs[volume, has_sheets]
