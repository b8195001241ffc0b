"""Running one job in the selected --mode, and classifying the outcome."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import NamedTuple

from dnnl_runtime import testing
from dnnl_runtime.benchdnn.commands import BenchdnnJob
from dnnl_runtime.benchdnn.settings import BenchdnnSettings
from dnnl_runtime.benchdnn.subject import Skipped, Subject
from dnnl_runtime.benchdnn.template import Figures
from dnnl_runtime.dispatch.discovery import describe_failure
from dnnl_runtime.errors import ConfigError, InvalidArguments, Unimplemented
from dnnl_runtime.testing.timing import take_samples


class JobOutcome(NamedTuple):
    status: str
    """One of benchdnn's statuses, such as "PASSED"."""
    reason: str = ""
    """The explanation. Its first line goes into the result line."""
    impl: str = ""
    figures: Figures | None = None

    @property
    def is_failure(self) -> bool:
        return self.status in ("FAILED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")


def run(job: BenchdnnJob) -> JobOutcome:
    if job.mistake:
        return JobOutcome("INVALID_ARGUMENTS", job.mistake)
    if job.bad_option:
        return JobOutcome("SKIPPED", f"It follows the bad option {job.bad_option}")
    if job.settings.mode == "l":
        return JobOutcome("LISTED")
    impl = ""
    try:
        start = time.perf_counter()
        subject = job.frontend.subject(job.problem, job.options, job.settings)
        planned, impl = time.perf_counter(), subject.impl
        subject.compile()
        compiled, impl = time.perf_counter(), subject.impl
        return _in_mode(subject, job.settings, planned - start, compiled - planned)._replace(impl=impl)
    except Skipped as reason:
        return JobOutcome("SKIPPED", str(reason))
    except testing.TooLarge as reason:
        return JobOutcome("SKIPPED", f"Not enough RAM: {reason}")
    except Unimplemented as refusal:
        return JobOutcome("UNIMPLEMENTED", str(refusal))
    except (InvalidArguments, ConfigError) as error:
        return JobOutcome("INVALID_ARGUMENTS", str(error))
    except Exception as error:  # A crash fails this job, and the remaining jobs still run.
        return JobOutcome("FAILED", describe_failure(error), impl)


def _in_mode(
    subject: Subject, settings: BenchdnnSettings, planning_seconds: float, compiling_seconds: float
) -> JobOutcome:
    if settings.mode == "i":
        return JobOutcome("INITIALIZED")
    if settings.mode == "r":
        _run_once(subject)
        return JobOutcome("EXECUTED")
    if settings.mode == "b":
        first, second = _run_once(subject), _run_once(subject)
        differing = ", ".join(name for name in first if first[name] != second[name])
        return (
            JobOutcome("FAILED", f"two runs gave different bits in {differing}") if differing else JobOutcome("PASSED")
        )
    outcome = _judged(subject.check()) if "c" in settings.mode else JobOutcome("EXECUTED")
    if settings.mode == "c" or outcome.is_failure:
        return outcome
    runner, stream = subject.runner(settings.cold_cache), subject.stream
    seconds, _ = take_samples(
        lambda: runner.run(stream), settings.max_ms_per_prb / 1e3, stream.wait, settings.fix_times_per_prb
    )
    figures = Figures(
        seconds, subject.flops, runner.input_bytes, runner.output_bytes, planning_seconds, compiling_seconds
    )
    return outcome._replace(figures=figures)


def _judged(verdict: testing.Verdict) -> JobOutcome:
    if not verdict.passed:
        return JobOutcome("FAILED", "\n".join([f"error:{verdict.error:.2g}", *verdict.faults]))
    return (
        JobOutcome("PASSED")
        if verdict.is_independent
        else JobOutcome("MISTRUSTED", "the reference was compared with itself")
    )


def _run_once(subject: Subject) -> Mapping[str, bytes]:
    runner = subject.runner()
    runner.run(subject.stream)
    subject.stream.wait()
    return {name: values.tobytes() for name, values in runner.outputs().items()}
