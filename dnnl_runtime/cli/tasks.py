"""The problems and models that a command line names. Each is attempted in turn, and a failure becomes its result."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dnnl_runtime import testing
from dnnl_runtime.cli.results import Result
from dnnl_runtime.config import ConfigValue, Model, ProblemCase, load, load_batch
from dnnl_runtime.device import set_num_threads
from dnnl_runtime.dispatch.discovery import describe_failure
from dnnl_runtime.errors import ConfigError, Unimplemented

MAX_SECONDS = 3600


class CommandTask(NamedTuple):
    subject: ProblemCase | Model
    threads: int | None
    command: str
    """A command line that reproduces this task."""

    def new_result(self) -> Result:
        return Result(self.subject.label, self.subject.name, str(self.subject.runtime.engine))

    def attempt(self, work: Callable[[Result], object]) -> Result:
        result = self.new_result()
        set_num_threads(self.threads)
        try:
            work(result)
        except ConfigError:
            raise
        except Unimplemented as refusal:
            result.fail("unimplemented", str(refusal))
        except Exception as error:  # A broken kernel is reported as a failure, and the other problems still run.
            result.fail("failed", describe_failure(error))
        if result.status == "failed":
            result.notes.append(f"again: {self.command}")
            result.facts["command"] = self.command
        return result

    def require_memory(self, *, to_check: bool) -> None:
        if isinstance(self.subject, ProblemCase):
            with ConfigValue(None, self.subject.label).blamed():
                testing.require_memory(self.subject.request.tensors, to_check=to_check)


def read_tasks(verb: str, files: list[Path], flags: ConfigValue) -> list[CommandTask]:
    tasks = []
    for file in files:
        config = load_batch(flags["op"], file, flags) if flags["op"].is_given else load(file, flags)
        tasks += [CommandTask(case, config.threads, case.command(verb, config.threads)) for case in config.cases]
        if config.model:
            tasks.append(CommandTask(config.model, config.threads, _command(verb, file, flags)))
    return tasks


def read_seconds(flags: ConfigValue, most: int = MAX_SECONDS) -> float:
    seconds = flags["seconds"].default(0).number()
    if not 0 <= seconds <= most:
        raise flags["seconds"].expected(f"a number from 0 to {most}")
    return seconds


def _command(verb: str, file: Path, flags: ConfigValue) -> str:
    words = ["dnnl", verb, str(file)]
    for value in flags.table().values():
        if isinstance(value.raw, bool):
            words.append(value.key if value.raw else value.key.replace("--", "--no-"))
        else:
            words += (word for item in value.items() for word in (value.key, str(item.raw)))
    return shlex.join(words)
