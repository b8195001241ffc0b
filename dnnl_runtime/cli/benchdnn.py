"""`dnnl benchdnn`."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime import benchdnn, testing
from dnnl_runtime.cli.terminal import progress, show


def run_benchdnn(arguments: Sequence[str]) -> bool:
    """Run benchdnn's arguments, and return whether nothing failed."""
    groups, report = benchdnn.read_commands(arguments), benchdnn.Tally()
    if any("c" in group.settings.mode for group in groups):
        testing.require_reference()
    jobs = enumerate(job for group in groups for job in group.jobs())
    with progress(sum(group.size for group in groups)) as advance:
        for index, job in ((index, job) for index, job in jobs if index >= job.settings.start):
            advance(index, job.repro)
            if job.settings.verbose:
                show(f"run: {job.repro}")
            outcome = benchdnn.run(job)
            for line in report.lines(index, job, outcome):
                show((line, "red" if outcome.is_failure else ""))
    for line in report.summary():
        show(line)
    return not report.has_failures
