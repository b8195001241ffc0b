"""Compiled programs, and their launches: tables of steps that join into one native call."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import cast

from dnnl_cpu_numba.runtime.jit import Library
from dnnl_cpu_numba.runtime.program import Program
from dnnl_cpu_numba.runtime.scheduler import STEP_WORDS, Scheduler, scheduler
from dnnl_cpu_numba.runtime.threads import run_steps
from dnnl_runtime.plugin import Arguments, Batcher, HostStorage, Kernel, Launch, Queue


class CpuKernel(Kernel):
    def __init__(self, program: Program) -> None:
        self._library = Library(program.steps)
        self._scheduler = scheduler(program.isa)
        self._arguments = list(program.arguments)
        self._jobs = [step.jobs for step in program.steps]

    def bind(self, args: Arguments) -> Launch:
        used = [args[name] for name in self._arguments]
        table = array("q", [cast(HostStorage, arg.storage).address + arg.byte_offset for arg in used])
        steps = array("q")
        for function, jobs in zip(self._library.addresses, self._jobs, strict=True):
            steps.extend((function, table.buffer_info()[0], jobs))
        return CpuLaunch(self._scheduler, steps, keep_alive=(self, table, used))


class CpuLaunch(Launch):
    def __init__(self, scheduler: Scheduler, steps: array[int], keep_alive: object) -> None:
        self.scheduler, self.steps, self._keep_alive = scheduler, steps, keep_alive
        self._call = (scheduler, steps.buffer_info()[0], len(steps) // STEP_WORDS, max(steps[2::STEP_WORDS]))

    @property
    def batcher(self) -> Batcher:
        return _join

    def run(self, queue: Queue) -> None:
        run_steps(*self._call)


def _join(launches: Sequence[Launch]) -> Launch:
    parts = cast(list[CpuLaunch], list(launches))
    steps = array("q")
    for part in parts:
        steps += part.steps
    return CpuLaunch(parts[0].scheduler, steps, keep_alive=parts)
