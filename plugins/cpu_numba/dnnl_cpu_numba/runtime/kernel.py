"""Compiled kernels and their launches. A launch is a table of steps, and several launches join into one native call."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any, cast

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.runtime.jit import Library
from dnnl_cpu_numba.runtime.scheduler import STEP_WORDS, Scheduler, scheduler
from dnnl_cpu_numba.runtime.threads import run_steps
from dnnl_runtime.plugin import Batcher, FrameState, Launch, Opcode, Queue, Segment, TableCall, TableKernel, formula


class CpuKernel(TableKernel):
    is_picklable = True

    def __init__(
        self, library: Library, isa: Isa, entries: Sequence[formula.Buffer | formula.Int], jobs: Sequence[formula.Int]
    ) -> None:
        """`entries` lists the contents of the argument table, and `jobs` has each step's number of jobs."""
        self.library, self.scheduler, self.segment_type = library, scheduler(isa), CpuSegment
        self.pointers = [each for each in entries if isinstance(each, formula.Buffer)]
        self.numbers = [*(each for each in entries if not isinstance(each, formula.Buffer)), *jobs]
        self.places = sorted(range(len(entries)), key=lambda place: not isinstance(entries[place], formula.Buffer))
        """The position in the table of each pointer, and then of each size."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave out `numbers`. A saved program has them on its tape, and their expressions are slowest to load."""
        return {name: value for name, value in super().__getstate__().items() if name != "numbers"}


class CpuSegment(Segment):
    """A run of kernel calls as one array: the list of steps, then each call's arguments. The prologue fills it in."""

    def __init__(self, calls: Sequence[TableCall]) -> None:
        self._kernels = cast(list[CpuKernel], [call.kernel for call in calls])
        self._scheduler, self._count = self._kernels[0].scheduler, sum(len(k.library.addresses) for k in self._kernels)
        steps, relocate, fill = list[int](), list[int](), list[int]()
        table, add = self._count * STEP_WORDS, int(Opcode.ADD)
        for kernel, (_, _, pointers, numbers) in zip(self._kernels, calls, strict=True):
            sources = [*pointers, *[(0, register) for register in numbers]]
            for place, source in zip(kernel.places, sources, strict=False):
                fill += (add, table + place, *source)
            for function, jobs in zip(kernel.library.addresses, sources[len(kernel.places) :], strict=True):
                relocate += (add, len(steps) + 1, 0, len(steps) + 1)
                fill += (add, len(steps) + 2, *jobs)
                steps += (function, table * 8, 0)
            table += len(kernel.places)
        self._words = array("q", steps + [0] * (table - len(steps)))
        self._relocate, self._fill = array("q", relocate), array("q", fill)

    def launch(self, state: FrameState, previous: Launch | None) -> Launch:
        if previous:
            words = cast(CpuLaunch, previous).words
        else:
            words = self._words[:]
            self._scheduler.interpret(self._relocate, array("q", words.buffer_info()[:1]), words, words)
        self._scheduler.interpret(self._fill, state.origins, state.registers, words)
        return CpuLaunch(self._scheduler, words, self._count, keep_alive=(self._kernels, state.storages))

    def run_tape(self, code: array[int], registers: array[int]) -> None:
        self._scheduler.interpret(code, registers, registers, registers)


class CpuLaunch(Launch):
    def __init__(self, scheduler: Scheduler, words: array[int], count: int, keep_alive: object) -> None:
        """`words` begins with a list of `count` steps."""
        self.scheduler, self.words, self.count, self._keep_alive = scheduler, words, count, keep_alive
        self._call = (scheduler, words.buffer_info()[0], count, max(words[2 : count * STEP_WORDS : STEP_WORDS]))

    @property
    def batcher(self) -> Batcher:
        return _join

    def run(self, queue: Queue) -> None:
        run_steps(*self._call)


def _join(launches: Sequence[Launch]) -> Launch:
    parts = cast(list[CpuLaunch], list(launches))
    steps = array("q")
    for part in parts:
        steps += part.words[: part.count * STEP_WORDS]
    return CpuLaunch(parts[0].scheduler, steps, len(steps) // STEP_WORDS, keep_alive=parts)
