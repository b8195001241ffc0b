"""The main loop of `bench`: read all the input, time each contender, then compare and write the reports."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from dnnl_runtime import testing
from dnnl_runtime.api import Engine, PrimitiveDesc
from dnnl_runtime.cli import models, terminal
from dnnl_runtime.cli.results import Result
from dnnl_runtime.cli.speed.measurement import LayerSpeed, Measurement, Speed
from dnnl_runtime.cli.speed.reports import Reports
from dnnl_runtime.cli.speed.saved_runs import Baseline
from dnnl_runtime.cli.tasks import CommandTask, read_seconds, read_tasks
from dnnl_runtime.config import ConfigValue, Model, ProblemCase
from dnnl_runtime.device import get_num_threads, set_num_threads
from dnnl_runtime.dispatch import Overrides, implementations
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph import Step
from dnnl_runtime.testing.layers import break_down
from dnnl_runtime.testing.peaks import Peaks, Work

_PEAK_SECONDS = 0.1
_RETRIES = 2  # An apparent regression is timed again, since a busy machine only ever makes a run slower.


def run_bench(
    files: list[Path], flags: Sequence[ConfigValue], impls: Sequence[str], reports: Reports, baseline: Baseline | None
) -> bool:
    """Run the benchmarks, and return whether everything passed. `flags` has an entry for each engine."""
    seconds = read_seconds(flags[0])
    with ConfigValue(impls, "--impl").blamed():
        patterns = Overrides.of(order=",".join(impls)).order or ()
    rows = list(zip(*(read_tasks("bench", files, each) for each in flags), strict=True))
    tasks = [task for row in rows for task in row]
    reports.validate(tasks, [*files, *([baseline.path] if baseline else [])])
    for task in tasks:
        task.require_memory(to_check=False)
    if baseline:
        baseline.require_overlap(tasks, patterns)

    bench, measured = _Bench(seconds, patterns, reports, baseline), list[list[Measurement]]()
    with terminal.progress(len(rows)) as advance:
        for row in rows:
            advance(len(measured), row[0].subject.label)
            measured.append([])
            for measurement in bench.contenders(row):
                measured[-1].append(measurement)
                reports.show(measurement)
    reports.finish(measured, patterns)
    return all(each.result.status == "passed" for row in measured for each in row)


class _Bench:
    def __init__(self, seconds: float, patterns: Sequence[str], reports: Reports, baseline: Baseline | None) -> None:
        self._seconds, self._patterns, self._reports, self._baseline = seconds, patterns, reports, baseline
        self._peaks: dict[tuple[Engine, int], Peaks] = {}

    def contenders(self, row: Sequence[CommandTask]) -> Iterator[Measurement]:
        """Time one problem on each engine and implementation. Those that decline are left out, unless all do."""
        count = 0
        for task in row:
            set_num_threads(task.threads)
            for asked, work in self._entrants(task.subject):
                measurement = Measurement(task.new_result(), asked, isinstance(task.subject, Model))
                measurement.result = task.attempt(partial(work, measurement))
                if measurement.speed or measurement.result.faults:
                    count += 1
                    yield measurement
        if not count:
            yield Measurement(row[0].attempt(partial(self._explain_absence, row[0].subject)))

    def _entrants(self, subject: ProblemCase | Model) -> list[tuple[str, Callable[[Measurement, Result], None]]]:
        if isinstance(subject, Model):
            return [(pattern, partial(self._time_model, subject)) for pattern in self._patterns or [""]]
        if not self._patterns:
            return [("", partial(self._time_problem, subject, None))]
        wanted = (pd for pd in _accepting(subject) if any(fnmatchcase(pd.impl, each) for each in self._patterns))
        return [(pd.impl, partial(self._time_problem, subject, pd)) for pd in wanted]

    def _explain_absence(self, subject: ProblemCase | Model, result: Result) -> None:
        reasons = subject.describe().explain().splitlines() if isinstance(subject, ProblemCase) else []
        raise Unimplemented("\n  ".join([f"nothing that matches {', '.join(self._patterns)} takes it", *reasons]))

    def _time_problem(
        self, case: ProblemCase, pd: PrimitiveDesc | None, measurement: Measurement, result: Result
    ) -> None:
        pd = pd or case.describe()
        result.impl, conditions = pd.impl, case.conditions(pd)
        seconds = self._time(partial(testing.bench, pd, **conditions), case.runtime.engine, measurement, result)
        measurement.speed = Speed.of(seconds, [Work.of(pd, conditions.get("actual"))], measurement.peaks)

    def _time_model(self, model: Model, measurement: Measurement, result: Result) -> None:
        with implementations(order=measurement.asked or None):
            compiled = model.compile()
        if measurement.asked and not any(fnmatchcase(step.impl, measurement.asked) for step in compiled.steps):
            return
        models.record_steps(compiled, result)
        call, parts = partial(compiled, model.inputs), [part for step in compiled.steps for part in _work(step)]
        seconds = self._time(partial(testing.measure, call), model.runtime.engine, measurement, result)
        measurement.speed = Speed.of(seconds, parts, measurement.peaks)._replace(flops=model.flops(compiled))
        if self._reports.needs_layers:
            layers, measurement.timeline = break_down(call, self._seconds)
            measurement.layers = [
                LayerSpeed(step, Speed.of(seconds, _work(step), self._peaks_of(step.engine)))
                for step, seconds in layers
            ]

    def _time(
        self, clock: Callable[[float], testing.Timing], engine: Engine, measurement: Measurement, result: Result
    ) -> float:
        timing = clock(self._seconds)
        if baseline := self._baseline:
            measurement.baseline_seconds = before = baseline.take(result, measurement.asked, engine)
            for _ in range(_RETRIES):
                if baseline.complaint(timing.best, before):
                    timing = min(timing, clock(self._seconds))
            if complaint := baseline.complaint(timing.best, before):
                result.fail("failed", complaint)
        result.timing, result.facts["device"] = timing, engine.device.identity
        measurement.peaks = self._peaks_of(engine)
        return timing.best

    def _peaks_of(self, engine: Engine) -> Peaks | None:
        """Return the engine's peaks if a report needs them. `--seconds 0` is a smoke test, and shows none."""
        if not (self._reports.plot or (self._reports.peak and self._seconds)):
            return None
        return self._peaks.setdefault((engine, get_num_threads()), Peaks(engine, min(self._seconds, _PEAK_SECONDS)))


def _accepting(case: ProblemCase) -> Iterator[PrimitiveDesc]:
    with contextlib.suppress(Unimplemented):
        pd: PrimitiveDesc | None = case.describe()
        while pd:
            yield pd
            pd = pd.next_impl()


def _work(step: Step) -> list[Work]:
    """Return a step's FLOPs and bytes. They are unknown for transfers, other backends and runtime dims."""
    is_known = step.pd and not any(desc.is_runtime for desc in step.pd.arguments.values())
    return [Work.of(step.pd)] if step.pd and is_known else []
