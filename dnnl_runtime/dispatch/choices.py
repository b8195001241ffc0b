"""Choice points in planning, where a heuristic picks one candidate and tuning may pick another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TypeVar

from dnnl_runtime.errors import check

T = TypeVar("T")


class Choices:
    """Steers one call of `plan` toward the wanted candidates, and records the candidates that were offered."""

    def __init__(self, wanted: Mapping[str, str]) -> None:
        self._wanted = wanted
        self.offered: dict[str, list[str]] = {}
        self.departures: dict[str, str] = {}
        """The choices in which the wanted candidate replaced the heuristic's first one."""

    def take(self, name: str, candidates: Sequence[T]) -> T:
        # The parts of a composed plan reach the same choice point several times, so repeats are numbered.
        labels = itertools.chain([name], (f"{name} #{count}" for count in itertools.count(2)))
        label = next(label for label in labels if label not in self.offered)
        names = self.offered[label] = [str(candidate) for candidate in candidates]
        position = names.index(self._wanted[label]) if self._wanted.get(label) in names else 0
        if position:
            self.departures[label] = names[position]
        return candidates[position]


_current: ContextVar[Choices | None] = ContextVar("dnnl_choices", default=None)


def choose(name: str, candidates: Sequence[T]) -> T:
    """Return the candidate that `dnnl tune` found fastest for the problem being planned, or else the first.

    Call it inside `plan`, with the most promising candidate first. Candidates are identified by their `str()`, and each
    must give correct results.
    """
    check(len(candidates), f"the choice of {name} has no candidates")
    choices = _current.get()
    return candidates[0] if choices is None else choices.take(name, candidates)


def is_tuned() -> bool:
    """Whether `choose` may depart from the heuristics now. If so, plans must bypass any cache of the plugin's own."""
    return _current.get() is not None


def steered(choices: Choices | None, plan: Callable[[], T]) -> T:
    token = _current.set(choices)
    try:
        return plan()
    finally:
        _current.reset(token)
