"""A choice between passes that is made at run time, from the sizes of the arguments."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.runtime.program import Extent, KernelDraft, Pass


@dataclass(frozen=True)
class Alternatives:
    """Lists of passes, each with a size expression that is 1 when it should run. When that is 0, it gets no jobs."""

    options: tuple[tuple[Extent, tuple[Pass, ...]], ...]

    def __str__(self) -> str:
        return "by size, " + " or ".join(f"({'; '.join(map(str, passes))})" for _, passes in self.options)

    def emit(self, program: KernelDraft) -> None:
        for is_chosen, passes in self.options:
            first = len(program.steps)
            for each in passes if is_chosen != 0 else ():
                each.emit(program)
            for step in program.steps[first:]:
                step.jobs *= is_chosen
