"""Result lines and the summary, in benchdnn's format."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator

from dnnl_runtime.benchdnn import template
from dnnl_runtime.benchdnn.commands import BenchdnnJob
from dnnl_runtime.benchdnn.running import JobOutcome
from dnnl_runtime.config.notation import Shape

_COUNTED = ("passed", "skipped", "mistrusted", "unimplemented", "invalid_arguments", "failed", "listed")
_IMPL_LEVEL = 5  # The level of -v from which benchdnn names the implementation.


class Tally:
    def __init__(self) -> None:
        self.has_failures = False
        self._counts = Counter[str]()
        self._template = ""
        self._timings: list[tuple[float, float]] = []

    def lines(self, index: int, job: BenchdnnJob, outcome: JobOutcome) -> Iterator[str]:
        status = outcome.status.lower()
        self._counts[status if status in _COUNTED else "passed"] += 1
        self.has_failures |= outcome.is_failure
        if outcome.impl and (job.settings.verbose >= _IMPL_LEVEL or outcome.is_failure):
            yield f"oneDNN implementation: {outcome.impl}"
        reason, *details = outcome.reason.split("\n")
        if outcome.is_failure or not outcome.figures or "c" in job.settings.mode:
            yield f"{index}:{outcome.status}{f' ({reason})' * bool(reason)} __REPRO: {job.repro}"
        yield from (f"  {line.strip()}" for line in details)
        if outcome.status == "FAILED":
            yield f"  again: dnnl benchdnn {job.repro}"
        if outcome.figures:
            yield from self._performance(index, job, outcome.impl, outcome.figures)

    def summary(self) -> Iterator[str]:
        yield " ".join([f"tests:{self._counts.total()}", *(f"{status}:{self._counts[status]}" for status in _COUNTED)])
        if self._timings:
            best, mean = (sum(column) * 1e3 for column in zip(*self._timings, strict=True))
            yield f"total perf: min(ms):{best:g} avg(ms):{mean:g}"

    def _performance(self, index: int, job: BenchdnnJob, impl: str, figures: template.Figures) -> Iterator[str]:
        self._timings.append((min(figures.seconds), statistics.fmean(figures.seconds)))
        if self._template != job.settings.perf_template:
            self._template = job.settings.perf_template
            yield from (f"Template entries: {self._template}", template.heading(self._template))
        given = {name: value.raw for name, value in job.options.items() if value.raw}
        texts = {name.replace("-", "_"): text for name, text in given.items()} | {
            "attr": " ".join(f"--{name}={text}" for name, text in given.items() if name.startswith("attr-")),
            "desc": job.problem.raw,
            "driver": job.driver,
            "engine": job.settings.engine,
            "idx": str(index),
            "impl": impl,
            "name": "" if job.driver == "graph" else Shape.parse(job.problem.raw).name,
            "prb": job.repro,
        }
        yield template.filled(self._template, texts, figures)
