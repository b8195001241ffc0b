"""The main loop of `tune`: divide the time among the problems, search each, and report the winners."""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dnnl_runtime import testing
from dnnl_runtime.api import PrimitiveDesc
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.cli import terminal
from dnnl_runtime.cli.results import Result, show_summary
from dnnl_runtime.cli.tasks import CommandTask, read_seconds, read_tasks
from dnnl_runtime.config import ConfigValue, Model, ProblemCase
from dnnl_runtime.dispatch import tuning
from dnnl_runtime.dispatch.verbose.families import shape
from dnnl_runtime.testing import Conditions
from dnnl_runtime.testing.layers import break_down
from dnnl_runtime.testing.tuner import Search

MAX_SECONDS = 7 * 24 * 3600
_BUSY = 0.75  # A load average above this fraction of the cores draws a warning.


class _Target(NamedTuple):
    task: CommandTask
    weight: float
    """The target's share of the time. A problem has 1, and the layers of a model have 1 on average."""
    tune: Callable[[float, Result], None]
    """Searches until the given deadline."""


def run_tune(files: list[Path], flags: ConfigValue, *, as_json: bool) -> bool:
    """Tune the problems, and return whether every plan that was tried gave correct results."""
    budget, tasks = read_seconds(flags, MAX_SECONDS), read_tasks("tune", files, flags)
    testing.require_reference()
    for task in tasks:
        task.require_memory(to_check=True)
    tuning.require_writable()
    if hasattr(os, "getloadavg") and (load := os.getloadavg()[0]) > _BUSY * (os.cpu_count() or 1):
        terminal.complain("warning", f"the load is {load:.1f}; what wins on a busy machine may lose on an idle one")

    results: list[Result] = []
    try:
        with terminal.progress(budget) as advance:
            for result in _Session(budget, advance).results(tasks):
                results.append(result)
                if not as_json:
                    result.show()
    except KeyboardInterrupt:
        terminal.complain("warning", f"interrupted; the winners so far are in {tuning.path}")
        raise
    finally:
        if as_json:
            terminal.show_json([result.as_json() for result in results])
    if not as_json and results:
        show_summary(results)
        terminal.show(f"the winners are in {tuning.path}")
    return all(result.status == "passed" for result in results)


class _Session:
    def __init__(self, budget: float, advance: Callable[[float, str], None]) -> None:
        self._budget, self._advance, self._start = budget, advance, time.perf_counter()

    @property
    def _elapsed(self) -> float:
        return time.perf_counter() - self._start

    def results(self, tasks: list[CommandTask]) -> Iterator[Result]:
        """Tune each target. Time that a search leaves or overruns is added to or taken from the later ones."""
        targets: list[_Target] = []
        for task in tasks:
            self._advance(self._elapsed, task.subject.label)
            if isinstance(task.subject, ProblemCase):
                targets.append(_Target(task, 1, partial(self._tune_problem, task.subject)))
            elif (result := task.attempt(partial(self._add_layers, task, task.subject, targets))).faults:
                yield result
        for position, (task, weight, tune) in enumerate(targets):
            share = weight / math.fsum(target.weight for target in targets[position:])
            yield task.attempt(partial(tune, self._elapsed + share * (self._budget - self._elapsed)))

    def _add_layers(self, task: CommandTask, model: Model, targets: list[_Target], result: Result) -> None:
        """Add a target for each distinct problem of a model, the slowest first."""
        seconds, names = Counter[PrimitiveDesc](), dict[PrimitiveDesc, str]()
        for step, taken in break_down(partial(model.compile(), model.inputs), seconds=0).layers:
            pd = step.pd
            if pd and not any(desc.is_runtime for desc in pd.arguments.values()) and not Search(pd).obstacle:
                seconds[pd] += 1 + round(taken * 1e9)
                names.setdefault(pd, step.name)
        for pd, taken in seconds.most_common():
            weight = len(seconds) * taken / seconds.total()
            targets.append(_Target(task, weight, partial(self._tune_layer, pd, names[pd])))
        if not seconds:
            targets.append(_Target(task, 1, lambda _, result: result.notes.append("no layer has anything to choose")))

    def _tune_problem(self, case: ProblemCase, deadline: float, result: Result) -> None:
        pd = case.describe()
        self._search(pd, case.conditions(pd), deadline, result)

    def _tune_layer(self, pd: PrimitiveDesc, name: str, deadline: float, result: Result) -> None:
        result.problem, result.name, result.engine = f"{pd.kind} {shape(problem_of(pd))}", name, str(pd.engine)
        self._search(pd, {}, deadline, result)

    def _search(self, pd: PrimitiveDesc, conditions: Conditions, deadline: float, result: Result) -> None:
        search, result.impl, count = Search(pd, **conditions), pd.impl, 0
        if excuse := search.obstacle or ("no time was left for it" if self._elapsed >= self._budget else None):
            result.notes.append(excuse)
            result.facts["trials"] = 0
            return
        self._advance(self._elapsed, result.problem)
        for count, trial in enumerate(search, start=1):
            if trial.faults:
                result.fail("failed", f"{trial} is wrong, and was set aside:", *trial.faults)
            self._advance(self._elapsed, f"{result.problem}: {count} plans")
            # One trial has nothing to compare with.
            if self._elapsed >= deadline and count > 1 and search.has_retried_earlier:
                break
        search.conclude()
        result.facts["trials"] = count
        if (winner := search.winner) and search.usual:
            before, after = search.usual.seconds, winner.seconds
            result.impl = winner.impl
            result.facts |= {"choices": winner.choices, "untuned_seconds": before, "seconds": after}
            gain = (
                "the usual plan is the best" if winner is search.usual else f"{before / after:.2f}x as fast: {winner}"
            )
            result.notes.append(f"{before * 1e3:.4f} -> {after * 1e3:.4f} ms after {count} plans; {gain}")
