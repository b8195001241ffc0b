"""Compiled programs, and their launches: tables of steps that join into one native call."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import cast

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.runtime.jit import Library
from dnnl_cpu_numba.runtime.scheduler import STEP_WORDS, Scheduler, scheduler
from dnnl_cpu_numba.runtime.threads import run_steps
from dnnl_runtime.plugin import Arguments, Batcher, HostStorage, Kernel, Launch, Queue, formula


class CpuKernel(Kernel):
    def __init__(
        self, library: Library, isa: Isa, entries: Sequence[formula.Buffer | formula.Size], jobs: Sequence[formula.Int]
    ) -> None:
        """`entries` are those of the argument table, and `jobs` has the count of each step."""
        self._library, self._scheduler = library, scheduler(isa)
        self._entries = [key.of if isinstance(key, formula.Size) else _locator(key) for key in entries]
        self._steps = list(zip(library.addresses, jobs, strict=True))

    def bind(self, args: Arguments) -> Launch:
        table = array("q", [entry(args) for entry in self._entries])
        steps, address = array("q"), table.buffer_info()[0]
        for function, jobs in self._steps:
            steps.extend((function, address, formula.evaluate(jobs, args)))
        return CpuLaunch(self._scheduler, steps, keep_alive=(self, table, list(args.values())))


class CpuLaunch(Launch):
    def __init__(self, scheduler: Scheduler, steps: array[int], keep_alive: object) -> None:
        self.scheduler, self.steps, self._keep_alive = scheduler, steps, keep_alive
        self._call = (scheduler, steps.buffer_info()[0], len(steps) // STEP_WORDS, max(steps[2::STEP_WORDS]))

    @property
    def batcher(self) -> Batcher:
        return _join

    def run(self, queue: Queue) -> None:
        run_steps(*self._call)


def _locator(buffer: formula.Buffer) -> Callable[[Arguments], int]:
    def address(args: Arguments) -> int:
        storage, offset = buffer.locate(args)
        return cast(HostStorage, storage).address + offset

    return address


def _join(launches: Sequence[Launch]) -> Launch:
    parts = cast(list[CpuLaunch], list(launches))
    steps = array("q")
    for part in parts:
        steps += part.steps
    return CpuLaunch(parts[0].scheduler, steps, keep_alive=parts)
