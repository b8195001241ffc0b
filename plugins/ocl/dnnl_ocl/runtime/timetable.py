"""The table that tells the resident kernel which steps to run, and with what arguments.

kernels/include/jobs.cl defines its entries. A word of the table has 64 bits.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_ocl.codegen.extents import Reciprocal, ceil_div
from dnnl_ocl.codegen.resident_source import HEAD_WORDS, MOST_BUFFERS, TABLE_WORDS, JobBody
from dnnl_ocl.runtime.jobs import JobStep, may_start_early, phase_starts

Words: TypeAlias = NDArray[np.int64]

_ENTRY = np.dtype(
    [
        *((name, np.uint32) for name in ("first", "end", "awaited", "groups")),
        *((name, np.uint16) for name in ("body", "awaits_itself", "pointers", "numbers")),
    ]
)
_ENTRY_WORDS = _ENTRY.itemsize // 8
_BUFFER_SHIFT = 48
_LINE_WORDS = 16


class JobRun(NamedTuple):
    """One launch of the resident kernel."""

    steps: Sequence[JobStep]
    buffers: list[int]
    start: int
    """The offset of this run's part of the table, in words."""
    words: int
    """The length of that part in words, without the head that holds its counters."""


class Timetable:
    """The layout of a route's table, and the register that each word is filled from. Threads share a timetable."""

    def __init__(
        self, stretches: Sequence[Sequence[JobStep]], bodies: Mapping[int, int], memories: Mapping[int, int], units: int
    ) -> None:
        """Lay out each stretch of consecutive steps as one or more runs. `bodies` maps `id(body)` to its number."""
        self.runs: list[JobRun] = []
        self._units, self._bodies, self._memories = units, bodies, memories
        self._pointers, self._numbers, self._divisors = (list[tuple[int, ...]]() for _ in range(3))
        self._steps: list[tuple[int, int, int, int]] = []
        """For each step: its entry's offset, the register of its work items, and its run's and phase's first step."""
        parts = [self._add_run(steps) for stretch in stretches for steps in _cut(stretch)]
        self._blank = np.concatenate(parts)
        self._of_pointers, self._of_steps = _columns(self._pointers, 3), _columns(self._steps, 4)
        self._of_numbers, self._of_divisors = _columns(self._numbers, 2), _columns(self._divisors, 2)

    @property
    def nbytes(self) -> int:
        return self._blank.nbytes

    def outline(self, registers: Words, origins: Words, group_size: int) -> Words:
        """Return the table with only its job ranges and pointers filled in, since those seldom change."""
        table, (places, buffers, offsets) = self._blank.copy(), self._of_pointers
        table[places] += origins[buffers] + registers[offsets]
        places, work_items, run_starts, phase_starts = self._of_steps
        groups = (registers[work_items] + (group_size - 1)) // group_size
        jobs = np.minimum(groups, self._units)
        before = jobs.cumsum() - jobs
        first, awaited = before - before[run_starts], before[phase_starts] - before[run_starts]
        for field, values in enumerate((first, first + jobs, awaited, groups)):
            table.view(np.uint32)[2 * places + field] = values
        return table

    def filled(self, outline: Words, registers: Words) -> Words:
        table, (places, numbers) = outline.copy(), self._of_numbers
        table[places] = registers[numbers]
        if self._divisors:
            places, divisors = self._of_divisors
            table[places] = list(map(_reciprocal, registers[divisors].tolist()))
        return table

    def _add_run(self, steps: Sequence[JobStep]) -> Words:
        last = self.runs[-1] if self.runs else None
        start = _in_lines(last.start + HEAD_WORDS + last.words) if last else 0
        buffers = {buffer: n for n, buffer in enumerate(dict.fromkeys(p.buffer for s in steps for p in s.pointers))}
        entries, words, first_step = np.zeros(len(steps), _ENTRY), list[int](), len(self._steps)
        origin, shared = start + HEAD_WORDS, dict[object, int]()

        def next_place() -> int:
            return len(steps) * _ENTRY_WORDS + len(words)

        facts = zip(steps, phase_starts(steps, self._memories), may_start_early(steps, self._memories), strict=True)
        for position, (step, phase_start, starts_early) in enumerate(facts):
            body, pointers = _body_of(step), next_place()
            self._steps.append(
                (origin + position * _ENTRY_WORDS, step.work_items, first_step, first_step + phase_start)
            )
            for pointer in step.pointers:
                self._pointers.append((origin + next_place(), pointer.buffer, pointer.offset))
                words.append(buffers[pointer.buffer] << _BUFFER_SHIFT)
            if (key := (id(body), step.numbers)) not in shared:
                shared[key] = next_place()
                for register, scalar in zip(step.numbers, body.kernel.numbers, strict=True):
                    kind = self._divisors if isinstance(scalar, Reciprocal) else self._numbers
                    kind.append((origin + next_place(), register))
                    words.append(0)
            entries[position] = (0, 0, 0, 0, self._bodies[id(body)], starts_early, pointers, shared[key])
        self.runs.append(JobRun(steps, list(buffers), start, next_place()))
        part = np.zeros(_in_lines(HEAD_WORDS + next_place()), np.int64)
        part[HEAD_WORDS : HEAD_WORDS + next_place()] = np.concatenate(
            [entries.view(np.int64), np.array(words, np.int64)]
        )
        return part


def _cut(steps: Sequence[JobStep]) -> Iterator[Sequence[JobStep]]:
    """Split the steps into runs whose buffers fit the kernel's arguments and whose table fits its local memory."""
    start, words, buffers, numbers = 0, 0, set[int](), set[object]()
    for position, step in enumerate(steps):
        own, key = {each.buffer for each in step.pointers}, (id(step.body), step.numbers)
        most_words = _ENTRY_WORDS + len(step.pointers) + len(step.numbers)
        if words + most_words > TABLE_WORDS or len(buffers | own) > MOST_BUFFERS:
            yield steps[start:position]
            start, words, buffers, numbers = position, 0, set(), set()
        words += most_words - len(step.numbers) * (key in numbers)
        buffers |= own
        numbers.add(key)
    yield steps[start:]


def _body_of(step: JobStep) -> JobBody:
    assert step.body
    return step.body


def _in_lines(words: int) -> int:
    return ceil_div(words, _LINE_WORDS) * _LINE_WORDS


def _columns(rows: Sequence[tuple[int, ...]], count: int) -> list[Words]:
    return list(np.array(rows, np.int64).reshape(-1, count).T.copy())


@functools.lru_cache(maxsize=1024)
def _reciprocal(divisor: int) -> int:
    multiplier, shift = Reciprocal.words(divisor)
    return shift << 32 | multiplier
