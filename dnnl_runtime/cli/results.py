"""The result of a problem or a model, as a line of text and as a JSON object."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from dnnl_runtime.cli.terminal import Part, show
from dnnl_runtime.testing import Timing, Verdict

Status: TypeAlias = Literal["passed", "failed", "unimplemented"]

_STYLES = {"passed": "green", "timed": "", "done": "", "failed": "bold red", "unimplemented": "bold yellow"}
_IMPL_COLUMNS = 30


@dataclass
class Result:
    problem: str
    name: str
    engine: str
    impl: str | None = None
    status: Status = "passed"
    faults: list[str] = field(default_factory=list)
    verdict: Verdict | None = None
    timing: Timing | None = None
    flops: int = 0
    notes: list[str] = field(default_factory=list)
    """Further lines of text."""
    facts: dict[str, Any] = field(default_factory=dict)
    """The content of the notes, as JSON values."""

    def judge(self, verdict: Verdict) -> None:
        self.verdict = verdict
        if not verdict.passed:
            self.fail("failed", *verdict.faults)

    def fail(self, status: Status, *faults: str) -> None:
        self.status = status
        self.faults += faults

    @property
    def is_self_compared(self) -> bool:
        return self.verdict is not None and not self.verdict.is_independent

    @property
    def headline(self) -> str:
        """The status for the text report, which says "passed" only if values were compared."""
        if self.status != "passed" or self.verdict:
            return self.status
        return "timed" if self.timing else "done"

    def as_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            key: getattr(self, key) for key in ("problem", "name", "engine", "impl", "status", "faults")
        }
        if self.verdict:
            data |= {"error": self.verdict.error, "independent": self.verdict.is_independent}
        if self.timing:
            best, median, runs = self.timing
            data |= {"seconds": best, "median_seconds": median, "runs": runs, "gflops": self.flops / best / 1e9}
        return data | self.facts

    def show(self, figures: str = "") -> None:
        """Print the result. `figures`, if given, replaces the default timing text."""
        parts: list[Part] = [(self.headline, _STYLES[self.headline]), "  "]
        if self.impl:
            parts += [(self.impl.ljust(_IMPL_COLUMNS), "cyan"), "  "]
        if figures:
            parts.append(figures)
        elif self.timing:
            parts.append(f"{self.timing.best * 1e3:9.4f} ms {self.flops / self.timing.best / 1e9:8.1f} GFLOP/s  ")
        if self.verdict:
            parts.append(
                ("against itself  ", "yellow") if self.is_self_compared else f"error {self.verdict.error:<10.1e}"
            )
        show(*parts, self.problem, (f"  {self.name}" if self.name else "", "dim"))
        for line in "\n".join(self.faults).splitlines() + self.notes:
            show(f"  {line}")


def show_summary(results: list[Result]) -> None:
    counts = Counter(result.headline for result in results)
    engines = dict.fromkeys(result.engine for result in results)
    tally = ", ".join(f"{counts[word]} {word}" for word in _STYLES if counts[word])
    show((f"{tally} on {', '.join(engines)}", "bold"))
    if count := sum(result.is_self_compared for result in results):
        warning = f"{count} ran on the reference, and so were compared with themselves; `dnnl explain` says why"
        show((warning, "yellow"))
