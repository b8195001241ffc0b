"""Searching the plans of one problem for the fastest that is right."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Unpack

from dnnl_runtime.api import PrimitiveDesc, Stream
from dnnl_runtime.api.primitive_desc import foreign_engines, implementation_of, overrides_of, problem_of
from dnnl_runtime.dispatch import Overrides, Rank, Selection, TunedPlan, tuning
from dnnl_runtime.dispatch.discovery import describe_failure
from dnnl_runtime.errors import Error
from dnnl_runtime.testing.checking import check
from dnnl_runtime.testing.data import can_be_exact
from dnnl_runtime.testing.execution import Conditions, bind, concrete_descs
from dnnl_runtime.testing.timing import measure, wait_for_quiet

MARGIN = 1.02
"""A plan must be this much faster to take another's place, or noise would pick the winner."""
_HOPELESS = 2.0  # No choice of tiles makes up for an implementation that starts so far behind.
_WORTH_A_MATCH = 1.1
_GLANCE_SECONDS, _ROUND_SECONDS, _ROUNDS = 0.03, 0.02, 5


class _Move(NamedTuple):
    impl: str
    choices: frozenset[tuple[str, str]]


@dataclass(eq=False)
class Trial:
    impl: str
    choices: Mapping[str, str]
    """Where it departs from the heuristics."""
    offered: Mapping[str, list[str]]
    pd: PrimitiveDesc | None
    """None if the implementation declines with these choices."""
    seconds: float = math.inf
    faults: tuple[str, ...] = ()
    clock: Callable[[float], float] | None = field(default=None, repr=False)
    """While it leads, its memories stay bound, for this to time it again."""

    def __str__(self) -> str:
        return "; ".join([self.impl, *(f"{name}: {candidate}" for name, candidate in self.choices.items())])


class Search:
    """Iterating tries one plan after another, and stores each new winner in the tuning registry at once.

    It starts from each implementation's heuristics and varies one choice of its best plan at a time, in the
    heuristics' order. So it may be left at any point.
    """

    def __init__(self, pd: PrimitiveDesc, **conditions: Unpack[Conditions]) -> None:
        self._pd, self._conditions = pd, conditions
        self._problem, self._device = problem_of(pd), pd.engine.device
        self._earlier = tuning.plans_for(self._problem, self._device)
        self.has_retried_earlier = not self._earlier
        self._tried: set[PrimitiveDesc | _Move] = set()
        self._leaders: dict[str, Trial] = {}
        self.usual: Trial | None = None
        """What runs without tuning."""
        self.winner: Trial | None = None
        self._starts = list(self._first_trials())

    @property
    def obstacle(self) -> str | None:
        """Why there is nothing to search, if so."""
        if self._problem.attrs.deterministic:
            return "a deterministic problem is never tuned"
        if self._problem.is_empty or sum(1 + any(n[1:] for n in each.offered.values()) for each in self._starts) < 2:
            return "there is nothing to choose"
        return None

    def __iter__(self) -> Iterator[Trial]:
        if self.obstacle:
            return
        for trial in self._starts:
            yield from self._try(trial)
        self.has_retried_earlier = True
        self._store()
        asked: set[_Move] = set()
        while move := next((move for move in self._moves() if move not in asked), None):
            asked.add(move)
            yield from self._try(self._planned(move.impl, dict(move.choices)))

    def conclude(self) -> None:
        """A chain of close wins can end below where it began, so the winner meets the usual plan once more."""
        if self.usual and self.winner and self.winner is not self.usual:
            wait_for_quiet()
            if not _wins_in_turns(self.winner, self.usual):
                self.winner = self._leaders[self.usual.impl] = self.usual
                self._store()

    def _moves(self) -> Iterator[_Move]:
        """The plans that differ from a leader in one choice, those that the heuristics like best first."""
        leaders = [leader for leader in self._leaders.values() if self._has_hope(leader)]
        points = [(leader, name, names) for leader in leaders for name, names in leader.offered.items()]
        for rank in range(max((len(names) for *_, names in points), default=0)):
            for leader, name, names in points:
                if rank < len(names):
                    yield _Move(leader.impl, frozenset({**leader.choices, name: names[rank]}.items()))

    def _first_trials(self) -> Iterator[Trial]:
        """Each implementation's heuristics, then what an earlier search found. Fallbacks count if one is in use."""
        overrides, in_use = overrides_of(self._pd), implementation_of(self._pd)
        least_rank = max(min(in_use.rank, Rank.GENERIC), Rank.REFERENCE + 1)
        allowed = [
            impl.name
            for impl in Selection(self._problem, self._device, overrides, tuned=()).implementations
            if impl.rank >= least_rank and not overrides.exclusion(impl.name)
        ]
        earlier = [(plan.impl, plan.choices) for plan in self._earlier if plan.impl in allowed and plan.choices]
        for impl, choices in [*((name, dict[str, str]()) for name in allowed), *earlier]:
            trial = self._planned(impl, choices)
            if trial.pd or trial.offered:
                yield trial

    def _planned(self, impl: str, choices: Mapping[str, str]) -> Trial:
        selection = Selection(self._problem, self._device, Overrides((impl,), (), True), [TunedPlan(impl, choices)])
        try:
            found, faults = selection.first_accepting(), tuple[str, ...]()
        except Error as error:
            found, faults = None, (str(error),)
        pd = found and PrimitiveDesc(selection, *found, foreign_engines(self._pd))
        made = selection.choices[impl]
        if pd and not self._keeps_layouts(pd):
            return Trial(impl, made.departures, {}, None)
        return Trial(impl, made.departures, made.offered, pd, faults=faults)

    def _keeps_layouts(self, pd: PrimitiveDesc) -> bool:
        """Weights are packed once, but another layout for the rest would cost reorders that no timing here sees."""
        return all(desc == self._pd.arguments[name] for name, desc in pd.arguments.items() if "weights" not in name)

    def _try(self, trial: Trial) -> Iterator[Trial]:
        key = trial.pd or _Move(trial.impl, frozenset(trial.choices.items()))
        if key in self._tried:
            return
        self._tried.add(key)
        leader = self._leaders.get(trial.impl)
        try:
            # Verifying comes first, for its guarded buffers. A plan that would lead must pass on exact sums too.
            if trial.pd and self._passes(trial, trial.pd, exact=False):
                trial.clock = self._clock(trial.pd)
                trial.seconds = trial.clock(_GLANCE_SECONDS)
            leads = not trial.faults and (not leader or _beats(trial, leader))
            leads = leads and (not trial.pd or self._passes(trial, trial.pd, exact=True))
        except Exception as error:  # A plan that does not build is a finding, and the others still get their turn.
            trial.faults, leads = (describe_failure(error),), False
        if leads:
            self._promote(trial, leader)
        else:
            trial.clock = None
        if trial.pd or trial.faults:
            yield trial

    def _passes(self, trial: Trial, pd: PrimitiveDesc, *, exact: bool) -> bool:
        if not exact or can_be_exact(self._problem.with_descs(concrete_descs(pd, self._conditions))):
            trial.faults = check(pd, exact=exact, **self._conditions).faults
        return not trial.faults

    def _clock(self, pd: PrimitiveDesc) -> Callable[[float], float]:
        launches, stream = bind(pd, **self._conditions).launches, Stream(pd.engine)
        wait_for_quiet()
        return lambda seconds: measure(lambda: stream.submit(launches), seconds, stream.wait).best

    def _promote(self, trial: Trial, leader: Trial | None) -> None:
        self._leaders[trial.impl] = trial
        if not trial.pd:
            return
        self.usual = self.usual or trial
        wait_for_quiet()
        if not self.winner or self.winner is leader or _beats(trial, self.winner):
            self.winner = trial
        self._store()

    def _has_hope(self, leader: Trial) -> bool:
        return not leader.pd or not self.winner or leader.seconds < _HOPELESS * self.winner.seconds

    def _store(self) -> None:
        """What an earlier search found stands until it has been tried again."""
        if not (self.winner and self.has_retried_earlier):
            return
        leaders = sorted(self._leaders.values(), key=lambda trial: (trial is not self.winner, trial.seconds))
        plans = {trial.impl: TunedPlan(trial.impl, trial.choices, trial.seconds) for trial in leaders if trial.pd}
        asked = {trial.impl for trial in self._starts}
        stored = [*plans.values(), *(plan for plan in self._earlier if plan.impl not in asked)]
        if (unasked := self._unasked_favourite()) is not None:
            stored = [unasked, *(plan for plan in stored if plan.impl != unasked.impl)]
        tuning.store(self._problem, self._device, stored)

    def _unasked_favourite(self) -> TunedPlan | None:
        """What dispatch would choose, if the user kept that out of the search: nothing has beaten it, so it stays."""
        selection = Selection(self._problem, self._device, Overrides(), self._earlier)
        found = selection.first_accepting()
        name = selection.implementations[found[0]].name if found else None
        if name is None or any(trial.impl == name for trial in self._starts):
            return None
        return next((plan for plan in self._earlier if plan.impl == name), TunedPlan(name, {}))


def _beats(challenger: Trial, holder: Trial) -> bool:
    if not challenger.clock or not holder.clock:
        return bool(challenger.clock)
    return challenger.seconds < holder.seconds * _WORTH_A_MATCH and _wins_in_turns(challenger, holder)


def _wins_in_turns(challenger: Trial, holder: Trial) -> bool:
    """In turns, so that a change in the machine's speed hits both alike."""
    assert challenger.clock and holder.clock
    rounds = [(challenger.clock(_ROUND_SECONDS), holder.clock(_ROUND_SECONDS)) for _ in range(_ROUNDS)]
    challenger.seconds, holder.seconds = map(min, zip(*rounds, strict=True))
    is_steady = sum(ours < theirs for ours, theirs in rounds) >= _ROUNDS - 1
    return is_steady and challenger.seconds * MARGIN < holder.seconds
