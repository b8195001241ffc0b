"""The steps of a script, what they share, and the loop that runs them."""

from __future__ import annotations

import contextvars
import itertools
import os
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.graph.running.stage_graph import Held, StageGraph
from dnnl_runtime.graph.running.workspace import Resources
from dnnl_runtime.onnx.definition import Body
from dnnl_runtime.onnx.staging.values import RunValue, Values

if TYPE_CHECKING:
    from dnnl_runtime.onnx.staging.flow import Flow


@dataclass(frozen=True)
class Context:
    """The state that a model's steps share. It is kept outside the steps, so that they can be saved."""

    settings: Settings
    algorithm: str
    flow: Callable[[], Flow]
    resources: Resources = field(default_factory=Resources)
    variables: contextvars.Context = field(default_factory=contextvars.copy_context)
    """The context variables from when the model was compiled, which hold the order of implementations."""
    traces: deque[None] = field(default_factory=lambda: deque(maxlen=1))
    """Each trace appends to this, which tells the model that there may be something new for the disk cache."""
    draws: defaultdict[str, Iterator[int]] = field(default_factory=lambda: defaultdict(itertools.count))

    def over(self, body: Callable[[], Body]) -> Context:
        return replace(self, flow=flow_of(body))

    def random_key(self, name: str, seed: float | None) -> Held:
        """Return a random op's next key. With no seed it comes from the OS, so forked processes get different ones."""
        if seed is None:
            return Held(np.frombuffer(os.urandom(16), np.int64))
        return Held(np.array([np.float64(seed).view(np.int64), next(self.draws[name])], np.int64))


def flow_of(body: Callable[[], Body]) -> Callable[[], Flow]:
    """Return a function that builds the body's `Flow` at first use, since only compiling needs it."""

    @cache
    def flow() -> Flow:
        from dnnl_runtime.onnx.staging.flow import Flow

        return Flow(body())

    return flow


class ScriptStep(ABC):
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    drops: Sequence[str] = ()
    """The values that no later step reads."""

    @abstractmethod
    def run(self, values: Values, context: Context) -> Sequence[ScriptStep] | None:
        """Add the step's results to `values`, or else return other steps that must run in its place."""

    @abstractmethod
    def __str__(self) -> str: ...

    @property
    def parts(self) -> Sequence[ScriptStep] | None:
        """The steps that have replaced this one, if it has been cut."""
        return None

    def plain_graph(self, values: Values, context: Context) -> StageGraph | None:
        """Return the one graph that does all the step's work on these inputs without the host, if there is one."""
        return None

    def scripts(self, context: Context) -> list[tuple[str, BodyScript, Context]]:
        """Its branches or its body, each with a title and with the context in which it runs."""
        return []


class BodyScript(NamedTuple):
    """A branch, a loop's body or a function."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    steps: Sequence[ScriptStep]

    def run(self, values: Values, arguments: Sequence[RunValue], context: Context) -> list[RunValue]:
        """Run the body. `values` holds those of the outer scope, and the body's own are added to it."""
        values.update(zip(self.inputs, arguments, strict=False))
        run_steps(self.steps, values, context)
        return [values[name] for name in self.outputs]


class LiteralStep(ScriptStep):
    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays, self.writes = arrays, tuple(arrays)

    def run(self, values: Values, context: Context) -> None:
        for name, array in self._arrays.items():
            values[name] = Held(array)

    def __str__(self) -> str:
        return f"constants {', '.join(self.writes)}"


def run_steps(steps: Sequence[ScriptStep], values: Values, context: Context) -> None:
    pending = list(reversed(steps))
    while pending:
        step = pending.pop()
        if (parts := step.run(values, context)) is not None:
            pending += reversed(parts)
        else:
            for name in step.drops:
                values.pop(name, None)


def in_order(steps: Sequence[ScriptStep]) -> Iterator[ScriptStep]:
    """Yield the steps, with each one that has been cut replaced by its parts."""
    pending = list(reversed(steps))
    while pending:
        if (parts := (step := pending.pop()).parts) is None:
            yield step
        else:
            pending += reversed(parts)


def walk(
    steps: Sequence[ScriptStep], context: Context, depth: int = 0
) -> Iterator[tuple[int, ScriptStep | str, Context]]:
    """Each step that runs, with its depth. The title of a branch or a body comes before its steps."""
    for step in in_order(steps):
        yield depth, step, context
        for title, script, inner in step.scripts(context):
            yield depth + 1, title, inner
            yield from walk(script.steps, inner, depth + 2)
