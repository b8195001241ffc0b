"""The course of `run`, `check`, `bench` and `explain`: read all the input, then do the work and report it."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from dnnl_runtime import testing
from dnnl_runtime.cli import models, problems, terminal
from dnnl_runtime.cli.results import Result, show_summary
from dnnl_runtime.config import Config, Value, load, load_batch
from dnnl_runtime.device import set_num_threads
from dnnl_runtime.dispatch.discovery import describe_failure
from dnnl_runtime.errors import ConfigError, Unimplemented

MAX_SECONDS = 3600


def carry_out(verb: str, files: list[Path], flags: Value, *, as_json: bool) -> bool:
    """Whether everything passed."""
    seconds = flags["seconds"].default(0).number()
    if not 0 <= seconds <= MAX_SECONDS:
        raise flags["seconds"].expected(f"a number from 0 to {MAX_SECONDS}")
    configs = [load_batch(flags["op"], file, flags) if flags["op"].is_given else load(file, flags) for file in files]
    if flags["dot"].is_given:
        return _draw(configs, flags["dot"], as_json=as_json)
    for config in configs:
        if verb == "check" or (verb == "run" and config.cases):
            testing.require_reference()
            for case in config.cases:
                with Value(None, case.label).blamed():
                    testing.require_memory(case.request.tensors, to_check=True)
        if verb == "run" and config.model:
            config.model.require_real_inputs()

    results = []
    for file, config in zip(files, configs, strict=True):
        for result in _results(verb, config, seconds, _command(verb, file, flags)):
            results.append(result)
            if not as_json:
                result.show()
    if as_json:
        terminal.show_json([result.as_json() for result in results])
    elif len(results) > 1 or results[0].is_self_compared:
        show_summary(results)
    return all(result.status == "passed" for result in results)


def _draw(configs: list[Config], flag: Value, *, as_json: bool) -> bool:
    """Standard output holds nothing but the pictures, so that it can be piped."""
    if as_json:
        raise flag.error("it cannot be combined with --json")
    if not all(config.model for config in configs):
        raise flag.error("applies to a [model], and there is none")
    for config in configs:
        assert config.model
        set_num_threads(config.threads)
        try:
            picture = config.model.compile().to_dot()
        except Unimplemented as refusal:
            terminal.complain("error", str(refusal))
            return False
        for line in picture.splitlines():
            terminal.show(line)
    return True


def _results(verb: str, config: Config, seconds: float, whole_command: str) -> Iterator[Result]:
    set_num_threads(config.threads)
    for case in config.cases:
        result = Result(case.label, case.name, str(case.runtime.engine))
        yield _attempt(partial(problems.carry_out, verb, case, seconds), result, case.command(verb, config.threads))
    if model := config.model:
        result = Result(model.label, model.name, str(model.runtime.engine))
        yield _attempt(partial(models.carry_out, verb, model, seconds), result, whole_command)


def _command(verb: str, file: Path, flags: Value) -> str:
    words = ["dnnl", verb, str(file)]
    for value in flags.table().values():
        if isinstance(value.raw, bool):
            words.append(value.key if value.raw else value.key.replace("--", "--no-"))
        else:
            words += (word for item in value.items() for word in (value.key, str(item.raw)))
    return shlex.join(words)


def _attempt(work: Callable[[Result], None], result: Result, command: str) -> Result:
    """`command` does the same work again."""
    try:
        work(result)
    except ConfigError:
        raise
    except Unimplemented as refusal:
        result.fail("unimplemented", str(refusal))
    except Exception as error:  # A kernel that breaks is a finding, and the other problems still get their turn.
        result.fail("failed", describe_failure(error))
    if result.status == "failed":
        result.notes.append(f"again: {command}")
        result.facts["command"] = command
    return result
