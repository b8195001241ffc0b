"""The tuner, which searches the plans of one problem for the fastest correct one."""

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
"""A plan must be this much faster to replace another, or noise would pick the winner."""
_HOPELESS = 2.0  # No choice of tiles rescues an implementation that is this many times slower than the winner.
_WORTH_A_MATCH = 1.1
_GLANCE_SECONDS, _ROUND_SECONDS, _ROUNDS = 0.03, 0.02, 5


class _Move(NamedTuple):
    impl: str
    choices: frozenset[tuple[str, str]]


@dataclass(eq=False)
class Trial:
    impl: str
    choices: Mapping[str, str]
    """The choices that differ from the implementation's heuristics."""
    offered: Mapping[str, list[str]]
    pd: PrimitiveDesc | None
    """None if the implementation declines with these choices."""
    seconds: float = math.inf
    faults: tuple[str, ...] = ()
    clock: Callable[[float], float] | None = field(default=None, repr=False)
    """A function that times this plan again.

    It keeps the memories bound, so it is dropped if the plan does not lead.
    """

    def __str__(self) -> str:
        return "; ".join([self.impl, *(f"{name}: {candidate}" for name, candidate in self.choices.items())])


class Search:
    """Iterating over a search tries one plan after another, and stores each new winner in the tuning registry at once.

    The search starts from each implementation's heuristics. It then varies one choice of that implementation's best
    plan (its leader) at a time, in the heuristics' order of preference. The caller may stop at any point.
    """

    def __init__(self, pd: PrimitiveDesc, **conditions: Unpack[Conditions]) -> None:
        self._pd, self._conditions = pd, conditions
        self._problem, self._device = problem_of(pd), pd.engine.device
        self._earlier = tuning.plans_for(self._problem, self._device)
        self.has_retried_earlier = not self._earlier
        self._tried: set[PrimitiveDesc | _Move] = set()
        self._leaders: dict[str, Trial] = {}
        self.usual: Trial | None = None
        """The plan that runs without tuning."""
        self.winner: Trial | None = None
        self._starts = list(self._first_trials())

    @property
    def obstacle(self) -> str | None:
        """The reason why there is nothing to search, or None."""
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
        """Time the winner against the usual plan once more, since a chain of narrow wins can end in a slower plan."""
        if self.usual and self.winner and self.winner is not self.usual:
            wait_for_quiet()
            if not _wins_in_turns(self.winner, self.usual):
                self.winner = self._leaders[self.usual.impl] = self.usual
                self._store()

    def _moves(self) -> Iterator[_Move]:
        """Yield the plans that differ from a leader in one choice, starting with those that the heuristics prefer."""
        leaders = [leader for leader in self._leaders.values() if self._has_hope(leader)]
        points = [(leader, name, names) for leader in leaders for name, names in leader.offered.items()]
        for rank in range(max((len(names) for *_, names in points), default=0)):
            for leader, name, names in points:
                if rank < len(names):
                    yield _Move(leader.impl, frozenset({**leader.choices, name: names[rank]}.items()))

    def _first_trials(self) -> Iterator[Trial]:
        """Yield each implementation's default plan, then the plans that an earlier search found.

        Implementations ranked below `Rank.GENERIC` take part only if one of them is in use, and the reference never
        does.
        """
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
        """Whether the plan keeps the layouts of all but the weights, which are packed only once.

        Another layout for any other argument would need reorders that the timing does not include.
        """
        return all(desc == self._pd.arguments[name] for name, desc in pd.arguments.items() if "weights" not in name)

    def _try(self, trial: Trial) -> Iterator[Trial]:
        key = trial.pd or _Move(trial.impl, frozenset(trial.choices.items()))
        if key in self._tried:
            return
        self._tried.add(key)
        leader = self._leaders.get(trial.impl)
        try:
            # Check before timing, because the check's buffers are guarded. A new leader must pass on exact sums too.
            if trial.pd and self._passes(trial, trial.pd, exact=False):
                trial.clock = self._clock(trial.pd)
                trial.seconds = trial.clock(_GLANCE_SECONDS)
            leads = not trial.faults and (not leader or _beats(trial, leader))
            leads = leads and (not trial.pd or self._passes(trial, trial.pd, exact=True))
        except Exception as error:  # Report a plan that fails to build or run, and go on to the others.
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
        """Store the leaders in the tuning registry, but not before an earlier search's plans have been tried again."""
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
        """Return dispatch's usual choice if the user excluded it from the search. It is unbeaten, so it stays first."""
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
    """Whether the challenger is faster. The two are timed alternately, so a change in load affects both alike."""
    assert challenger.clock and holder.clock
    rounds = [(challenger.clock(_ROUND_SECONDS), holder.clock(_ROUND_SECONDS)) for _ in range(_ROUNDS)]
    challenger.seconds, holder.seconds = map(min, zip(*rounds, strict=True))
    is_steady = sum(ours < theirs for ours, theirs in rounds) >= _ROUNDS - 1
    return is_steady and challenger.seconds * MARGIN < holder.seconds
