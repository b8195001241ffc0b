"""Reports which work ran in this backend and which fell back to PyTorch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from dnnl_runtime.graph import CompiledGraph, Step


class Fallback(NamedTuple):
    """An op that ran in PyTorch, with the reason why."""

    op: str
    reason: str

    def __str__(self) -> str:
        return f"{self.op}: {self.reason}"


class Report:
    """The work of the compiled calls inside a `recording` block. Print it for a readable account."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        """The steps that this backend ran, in order."""
        self.fallbacks: list[Fallback] = []
        """The ops that PyTorch computed. Views and arithmetic on Python numbers do not count."""
        self._subgraphs: list[str] = []

    def __str__(self) -> str:
        return "\n".join([*self._subgraphs, *(f"in PyTorch  {each}" for each in self.fallbacks)]) or "nothing ran"


_reports: ContextVar[tuple[Report, ...]] = ContextVar("reports", default=())


@contextmanager
def recording() -> Iterator[Report]:
    """Record the steps and fallbacks of the compiled calls that this thread makes inside the block.

    The code may have been compiled at any time. For example:

        with dnnl_runtime.torch.recording() as report:
            compiled(x)
        print(report.fallbacks)
    """
    report = Report()
    token = _reports.set((*_reports.get(), report))
    try:
        yield report
    finally:
        _reports.reset(token)


def note_run(model: CompiledGraph) -> None:
    for report in _reports.get():
        report.steps += model.steps
        report._subgraphs.append(model.explain())


def note_fallbacks(fallbacks: Iterable[Fallback]) -> None:
    for report in _reports.get():
        report.fallbacks += fallbacks
