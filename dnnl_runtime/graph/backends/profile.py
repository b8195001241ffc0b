"""Timing the steps of compiled graphs one by one."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from dnnl_runtime.api import Engine
from dnnl_runtime.device import Launch
from dnnl_runtime.dispatch import verbose
from dnnl_runtime.dispatch.timed import timed

if TYPE_CHECKING:
    from dnnl_runtime.graph.backends.backend import Step


class StepSpan(NamedTuple):
    step: Step
    seconds: float
    """The duration, as measured by the device's clock."""


class Profile:
    """A context manager that times compiled graphs. Inside it each step runs alone and adds a `StepSpan` to `spans`."""

    def __init__(self) -> None:
        self.spans: list[StepSpan] = []

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)


_current: ContextVar[Profile | None] = ContextVar("dnnl_profile", default=None)
current_profile = _current.get


def observers() -> tuple[Profile | None, bool] | None:
    """Return a key for the active profile and verbose setting, or None if neither wants steps to be timed."""
    profile, is_logged = current_profile(), "profile_exec" in verbose.events
    return (profile, is_logged) if profile or is_logged else None


def observed(launch: Launch, engine: Engine, describe: Callable[[], Step]) -> Launch:
    """Wrap a step's launch in a timer, if a profile or the verbose log asks for one."""
    if profile := current_profile():
        step, spans = describe(), profile.spans
        launch = timed(launch, engine.device, lambda seconds: spans.append(StepSpan(step, seconds)))
    if "profile_exec" in verbose.events:
        step = describe()
        log = partial(verbose.executed_step, step.engine.device, step.work, step.name, step.details, step.impl)
        launch = timed(launch, engine.device, log)
    return launch
