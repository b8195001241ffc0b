"""The main loop of `run`, `check` and `explain`: read all the input, then do the work and report it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from dnnl_runtime import testing
from dnnl_runtime.cli import models, problems, terminal
from dnnl_runtime.cli.results import Result, show_summary
from dnnl_runtime.cli.tasks import CommandTask, read_seconds, read_tasks
from dnnl_runtime.config import ConfigValue, Model, ProblemCase
from dnnl_runtime.device import set_num_threads
from dnnl_runtime.dispatch.background import reporting_progress
from dnnl_runtime.errors import Unimplemented


def carry_out(verb: str, files: list[Path], flags: ConfigValue, *, as_json: bool) -> bool:
    """Run the command `verb` on the files, and return whether everything passed."""
    seconds = read_seconds(flags)
    if flags["dot"].is_given:
        return _draw([read_tasks(verb, [file], flags)[-1] for file in files], flags["dot"], as_json=as_json)
    tasks = read_tasks(verb, files, flags)
    for task in tasks:
        if verb == "check" or (verb == "run" and isinstance(task.subject, ProblemCase)):
            testing.require_reference()
            task.require_memory(to_check=True)
        if verb == "run" and isinstance(task.subject, Model):
            task.subject.require_real_inputs()

    results: list[Result] = []
    with terminal.progress(len(tasks)) as advance:
        for task in tasks:
            advance(len(results), task.subject.label)
            with reporting_progress(partial(_show_compiling, advance, len(results), task.subject.label)):
                results.append(task.attempt(partial(_work, verb, task.subject, seconds)))
            if not as_json:
                results[-1].show()
    if as_json:
        terminal.show_json([result.as_json() for result in results])
    elif len(results) > 1 or results[0].is_self_compared:
        show_summary(results)
    return all(result.status == "passed" for result in results)


def _show_compiling(advance: Callable[[float, str], None], finished: int, label: str, done: int, known: int) -> None:
    advance(finished + done / known, f"compiling {label}")


def _work(verb: str, subject: ProblemCase | Model, seconds: float, result: Result) -> None:
    if isinstance(subject, ProblemCase):
        problems.carry_out(verb, subject, seconds, result)
    else:
        models.carry_out(verb, subject, result)


def _draw(tasks: list[CommandTask], flag: ConfigValue, *, as_json: bool) -> bool:
    """Print the models in Graphviz's language. Nothing else goes to standard output, so it can be piped."""
    if as_json:
        raise flag.error("it cannot be combined with --json")
    if not all(isinstance(task.subject, Model) for task in tasks):
        raise flag.error("applies to a [model], and there is none")
    for model, threads, _ in tasks:
        assert isinstance(model, Model)
        set_num_threads(threads)
        try:
            picture = model.compile().to_dot()
        except Unimplemented as refusal:
            terminal.complain("error", str(refusal))
            return False
        for line in picture.splitlines():
            terminal.show(line)
    return True
