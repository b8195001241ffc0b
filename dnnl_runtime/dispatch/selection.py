"""Walks the implementation list. The first implementation to accept wins, and each refusal is kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from dnnl_runtime.device import Device
from dnnl_runtime.dispatch.choices import Choices, steered
from dnnl_runtime.dispatch.discovery import describe_failure, registry
from dnnl_runtime.dispatch.implementation import Declined, Implementation, Plan
from dnnl_runtime.dispatch.overrides import Overrides
from dnnl_runtime.dispatch.tuning import TunedPlan, tuning
from dnnl_runtime.dispatch.verbose import verbose
from dnnl_runtime.errors import Error, Unimplemented

if TYPE_CHECKING:
    from dnnl_runtime.problems import Problem


class Candidate(NamedTuple):
    """One implementation's answer to a problem."""

    impl: str
    status: Literal["chosen", "accepts", "declines", "excluded"]
    reason: str
    """The reason why it does not run, or a description of its plan."""

    def __str__(self) -> str:
        return f"{self.impl}: {self.status}" + (f": {self.reason}" if self.reason else "")


class Explanation(str):
    """A text with one line per implementation, in the order they are asked. `candidates` has the same as data."""

    candidates: tuple[Candidate, ...]


class Selection:
    """The implementations for one problem on one device. Each is asked only when its answer is needed."""

    def __init__(
        self, problem: Problem, device: Device, overrides: Overrides, tuned: Sequence[TunedPlan] | None = None
    ) -> None:
        """`tuned` overrides the tuning registry. Its winner comes before higher ranks, but after the user's order."""
        self.problem, self.device, self.overrides = problem, device, overrides
        # Offsets travel with the arguments, so views of one shape share a kernel.
        self._unshifted = problem.map_descs(lambda desc: desc.at_offset(0))
        suitable = (
            impl
            for impl in registry.implementations()
            if impl.device_kind == device.kind and isinstance(problem, impl.family)
        )
        tuned = tuning.plans_for(problem, device) if tuned is None else tuned
        winner = tuned[0].impl if tuned else None
        self.implementations = sorted(suitable, key=lambda impl: (overrides.position(impl.name), impl.name != winner))
        self.choices = {plan.impl: Choices(plan.choices) for plan in tuned}
        self._answers: dict[int, Plan[Any] | Candidate] = {}

    def first_accepting(self, start: int = 0) -> tuple[int, Plan[Any]] | None:
        for position in range(start, len(self.implementations)):
            if isinstance(answer := self._answer(position), Plan):
                return position, answer
        return None

    def explain(self, chosen: int | None = None) -> Explanation:
        candidates = []
        for position, impl in enumerate(self.implementations):
            answer = self._answer(position)
            if isinstance(answer, Plan):
                details = answer.describe() + " (tuned)" * (impl.name in self.choices)
                answer = Candidate(impl.name, "chosen" if position == chosen else "accepts", details.lstrip())
            candidates.append(answer)
        explanation = Explanation("\n".join(map(str, candidates)))
        explanation.candidates = tuple(candidates)
        return explanation

    def unimplemented(self) -> Unimplemented:
        summary = f"no implementation for {self.device.kind!r} accepts {self.problem}"
        kind = self.device.kind
        advice = self.overrides.engine_advice(kind) + registry.advice(kind, "dnnl_implementations")
        return Unimplemented("\n  ".join([summary, *self.explain().splitlines(), *advice]))

    def _answer(self, position: int) -> Plan[Any] | Candidate:
        if position not in self._answers:
            self._answers[position] = self._ask(self.implementations[position])
        return self._answers[position]

    def _refusal(self, candidate: Candidate, cause: Declined | None = None) -> Candidate:
        if "dispatch" in verbose.events:
            verbose.declined(self.problem, self.device, candidate.impl, candidate.reason, cause)
        return candidate

    def _ask(self, impl: Implementation[Any]) -> Plan[Any] | Candidate:
        if exclusion := self.overrides.exclusion(impl.name):
            return self._refusal(Candidate(impl.name, "excluded", exclusion))
        if lacking := self.problem.features.difference(impl.features):
            return self._refusal(Candidate(impl.name, "declines", f"does not support {' or '.join(sorted(lacking))}"))
        known = getattr(impl, "interface", Implementation.interface)
        if unknown := [what for what, version in self.problem.additions.items() if version > known]:
            return self._refusal(Candidate(impl.name, "declines", f"does not support {' or '.join(unknown)}"))
        problem = self._unshifted
        if problem.attrs.tags and not getattr(impl, "reads_quant_tags", False):
            problem = problem.replace(attrs=problem.attrs.with_tags({}))
            if problem.attrs.tags:
                return self._refusal(Candidate(impl.name, "declines", "needs row-major scales and zero points"))
        try:
            plan = steered(self.choices.get(impl.name), lambda: impl.plan(problem, self.device))
        except Declined as refusal:
            return self._refusal(Candidate(impl.name, "declines", str(refusal)), refusal)
        except Error:
            raise
        except Exception as error:  # Moving on would hide a plugin's bug behind a slower kernel.
            raise Error(f"{impl.name} failed to plan {self.problem}: {describe_failure(error)}") from error
        if not isinstance(plan, Plan):
            raise Error(f"{impl.name} returned {plan!r}, expected a Plan; to decline, use require()")
        for name, asked in self._unshifted.arguments.items():
            given = plan.problem.arguments[name]
            fits = (given.dims, given.dtype) == (asked.dims, asked.dtype) if asked.is_any else given == asked
            if given.is_any or not fits:
                raise Error(f"{impl.name} planned {name} as {given}, but it was asked as {asked}")
        return plan
