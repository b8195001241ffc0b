"""The interfaces through which the modes run a problem, whether it is a primitive or a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol

from dnnl_runtime.api import Stream
from dnnl_runtime.benchdnn.settings import BenchdnnSettings
from dnnl_runtime.config import ConfigValue
from dnnl_runtime.testing import Verdict
from dnnl_runtime.testing.data import Array


class Skipped(Exception):
    """Raised to leave a problem out on purpose."""


class Runner(NamedTuple):
    """A compiled problem, bound to seeded inputs."""

    run: Callable[[Stream], object]
    outputs: Callable[[], Mapping[str, Array]]
    input_bytes: int
    output_bytes: int


class Subject(Protocol):
    """A problem ready to be compiled. Creating one plans the work, but builds no kernel."""

    stream: Stream

    @property
    def impl(self) -> str:
        """The implementation's name. Like `flops`, it is final only after `compile`."""

    @property
    def flops(self) -> int: ...

    def compile(self) -> None: ...

    def runner(self, cold_cache: str = "none") -> Runner: ...

    def check(self) -> Verdict: ...


class Frontend(Protocol):
    """A driver's interface to the command-line parser."""

    @property
    def option_names(self) -> Collection[str]: ...

    def validate_option(self, name: str, value: ConfigValue) -> None:
        """Raise `ConfigError` if the option's value is invalid for every problem."""

    def validate_problem(self, problem: ConfigValue) -> None: ...

    def subject(
        self, problem: ConfigValue, options: Mapping[str, ConfigValue], settings: BenchdnnSettings
    ) -> Subject: ...
