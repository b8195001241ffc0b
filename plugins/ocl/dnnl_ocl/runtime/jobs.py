"""Describing a program's steps as jobs for the resident kernel, and finding the dependencies between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.resident_source import MOST_BUFFERS, JobBody, room_for_a_job
from dnnl_runtime.plugin import Lifetime, TableCall

_MOST_GROUPS_IN_A_JOB = 4
"""The limit on a step's work-groups per compute unit.

A larger step is faster as its own launch, in which a compute unit runs several work-groups at once.
"""
MOST_EFFORT = 1 << 14
"""The limit on `JobTraits.effort`, which keeps every job far shorter than the timeout of a wait."""


def most_work_items(caps: Capabilities) -> int:
    return _MOST_GROUPS_IN_A_JOB * caps.compute_units * caps.job_group_size


def may_run(body: JobBody, caps: Capabilities) -> bool:
    """Return whether the resident kernel could run the body at some size. Runtime amounts are checked at execution."""
    limits = (
        (body.traits.local_bytes, room_for_a_job(caps)),
        (len(body.kernel.pointers), MOST_BUFFERS),
        (body.traits.effort, MOST_EFFORT + 1),
        (body.kernel.work_items, most_work_items(caps)),
    )
    return not any(isinstance(amount, int) and amount > most for amount, most in limits)


class JobForm(NamedTuple):
    """The positions of a step's arguments among the pointers and numbers of its plan."""

    body: JobBody | None
    """None if the resident kernel cannot run it."""
    work_items: int
    misfit: int
    effort: int
    pointers: Sequence[int]
    numbers: Sequence[int]
    alignments: Sequence[int]
    writes: Sequence[bool]


class JobPointer(NamedTuple):
    buffer: int
    offset: int
    """The register that holds the offset in bytes."""
    alignment: int
    is_written: bool
    lifetime: Lifetime | None

    def conflicts_with(self, other: JobPointer, memories: Mapping[int, int]) -> bool:
        """Return whether the two pointers may touch the same bytes, with at least one of them writing.

        `memories` maps buffers in the same allocation to the same value. Two temporaries can share bytes only if their
        lifetimes do not overlap.
        """
        if not (self.is_written or other.is_written) or memories[self.buffer] != memories[other.buffer]:
            return False
        a, b = self.lifetime, other.lifetime
        return a is None or b is None or a == b or a.last < b.first or b.last < a.first


class JobStep(NamedTuple):
    """One step of a call in a program. `work_items`, `misfit`, `effort` and `numbers` are register numbers."""

    call: int
    body: JobBody | None
    work_items: int
    misfit: int
    effort: int
    pointers: Sequence[JobPointer]
    numbers: tuple[int, ...]

    @staticmethod
    def of(position: int, call: TableCall, form: JobForm, lifetimes: Sequence[Lifetime | None]) -> JobStep:
        facts = zip(form.pointers, form.alignments, form.writes, strict=True)
        pointers = [JobPointer(*call.pointers[at], alignment, writes, lifetimes[at]) for at, alignment, writes in facts]
        work_items, misfit, effort = (call.numbers[at] for at in (form.work_items, form.misfit, form.effort))
        numbers = tuple(call.numbers[at] for at in form.numbers)
        return JobStep(position, form.body, work_items, misfit, effort, pointers, numbers)


def phase_starts(steps: Sequence[JobStep], memories: Mapping[int, int]) -> Iterator[int]:
    """Yield for each step the position at which its phase starts.

    A phase is a sequence of steps that are independent of each other. A step waits for all steps before its phase.
    """
    start, touched = 0, list[JobPointer]()
    for position, step in enumerate(steps):
        if any(own.conflicts_with(other, memories) for own in step.pointers for other in touched):
            start, touched = position, []
        touched += step.pointers
        yield start


def may_start_early(steps: Sequence[JobStep], memories: Mapping[int, int]) -> Iterator[bool]:
    """Yield for each step whether it may start before the earlier steps are done.

    It may if its kernel does the waiting itself, and no earlier step writes the weights that it reads before waiting.
    """
    written = set[int]()
    for step in steps:
        assert step.body
        traits = step.body.traits
        yield traits.awaits_itself and written.isdisjoint(memories[step.pointers[at].buffer] for at in traits.weights)
        written.update(memories[each.buffer] for each in step.pointers if each.is_written)
