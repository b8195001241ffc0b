"""What the modes ask of a problem, be it a primitive or a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol

from dnnl_runtime.api import Stream
from dnnl_runtime.benchdnn.settings import BenchdnnSettings
from dnnl_runtime.config import ConfigValue
from dnnl_runtime.testing import Verdict
from dnnl_runtime.testing.data import Array


class Skipped(Exception):
    """A problem is left out on purpose."""


class Runner(NamedTuple):
    """Compiled, and bound to seeded inputs."""

    run: Callable[[Stream], object]
    outputs: Callable[[], Mapping[str, Array]]
    input_bytes: int
    output_bytes: int


class Subject(Protocol):
    """Making one plans the work, and compiles nothing."""

    stream: Stream

    @property
    def impl(self) -> str:
        """Known once it is compiled, as are the `flops`."""

    @property
    def flops(self) -> int: ...

    def compile(self) -> None: ...

    def runner(self, cold_cache: str = "none") -> Runner: ...

    def check(self) -> Verdict: ...


class Frontend(Protocol):
    """A driver, as the command line sees it."""

    @property
    def option_names(self) -> Collection[str]: ...

    def validate_option(self, name: str, value: ConfigValue) -> None:
        """Raise `ConfigError` if it is wrong whatever the problem."""

    def validate_problem(self, problem: ConfigValue) -> None: ...

    def subject(
        self, problem: ConfigValue, options: Mapping[str, ConfigValue], settings: BenchdnnSettings
    ) -> Subject: ...
