"""The steps of a program as the resident kernel sees them, and which of them must wait for which."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.resident_source import MOST_BUFFERS, JobBody, room_for_a_job
from dnnl_runtime.plugin import Lifetime, TableCall

_MOST_GROUPS_IN_A_JOB = 4
"""Larger steps run faster on their own, where a compute unit takes several work-groups at once."""
MOST_EFFORT = 1 << 14
"""It keeps a job far shorter than the longest wait."""


def most_work_items(caps: Capabilities) -> int:
    return _MOST_GROUPS_IN_A_JOB * caps.compute_units * caps.job_group_size


def may_run(body: JobBody, caps: Capabilities) -> bool:
    """Whether there can be a size at which the resident kernel takes it."""
    limits = (
        (body.traits.local_bytes, room_for_a_job(caps)),
        (len(body.kernel.pointers), MOST_BUFFERS),
        (body.traits.effort, MOST_EFFORT + 1),
        (body.kernel.work_items, most_work_items(caps)),
    )
    return not any(isinstance(amount, int) and amount > most for amount, most in limits)


class JobForm(NamedTuple):
    """Where a step finds its arguments among the pointers and the numbers of its plan."""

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
    """A register."""
    alignment: int
    is_written: bool
    lifetime: Lifetime | None

    def conflicts_with(self, other: JobPointer, memories: Mapping[int, int]) -> bool:
        """`memories` is equal for the buffers that lie in the same one."""
        if not (self.is_written or other.is_written) or memories[self.buffer] != memories[other.buffer]:
            return False
        a, b = self.lifetime, other.lifetime
        return a is None or b is None or a == b or a.last < b.first or b.last < a.first


class JobStep(NamedTuple):
    """A step of one call. Its integers are registers."""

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
    """For each step, the first of the steps up to it that are all independent. It waits for those before that one."""
    start, touched = 0, list[JobPointer]()
    for position, step in enumerate(steps):
        if any(own.conflicts_with(other, memories) for own in step.pointers for other in touched):
            start, touched = position, []
        touched += step.pointers
        yield start


def may_start_early(steps: Sequence[JobStep], memories: Mapping[int, int]) -> Iterator[bool]:
    """For each step, whether it waits by itself, and no step before it writes what it reads until then."""
    written = set[int]()
    for step in steps:
        assert step.body
        traits = step.body.traits
        yield traits.awaits_itself and written.isdisjoint(memories[step.pointers[at].buffer] for at in traits.weights)
        written.update(memories[each.buffer] for each in step.pointers if each.is_written)
