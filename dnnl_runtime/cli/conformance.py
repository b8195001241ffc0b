"""`dnnl conformance`."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence

from dnnl_runtime import testing
from dnnl_runtime.api import Engine
from dnnl_runtime.cli.terminal import progress, show, show_json
from dnnl_runtime.dispatch import Overrides, registry
from dnnl_runtime.errors import check

MAX_CASES = 100_000


def run_conformance(
    patterns: Sequence[str], engine: str, kinds: Sequence[str], numbers: range, seed: int, *, as_json: bool
) -> bool:
    """Run the conformance cases. Return True if at least one passed and none failed."""
    check(1 <= numbers.stop - numbers.start <= MAX_CASES, f"--cases is {numbers.stop}, expected 1 to {MAX_CASES}")
    testing.require_reference()
    target, outcomes = Engine.of(engine), list[testing.Outcome]()
    enrolled = testing.enrolled(target, patterns, kinds)
    with progress(len(numbers) * sum(map(len, enrolled.values()))) as advance:
        for kind, names in enrolled.items():
            start = len(outcomes)
            for outcome in testing.conformance(target, patterns, kinds=[kind], numbers=numbers, seed=seed):
                outcomes.append(outcome)
                advance(len(outcomes), kind)
            for impl in () if as_json else names:
                _show_implementation([outcome for outcome in outcomes[start:] if outcome.impl == impl], target, seed)
    summary = f"no implementation for {target} matches {', '.join([*patterns, *kinds])}"
    check(outcomes, "\n  ".join([summary, *Overrides.of(order=patterns).engine_advice(target.kind)]))
    counts = Counter[str](outcome.status for outcome in outcomes)
    if as_json:
        show_json([outcome._asdict() for outcome in outcomes])
    else:
        show((f"{_tally(counts)} on {target}", "bold"))
    return bool(counts["passed"]) and not counts["failed"]


def show_support() -> None:
    first_engines = {engine.device.kind: engine for engine in reversed(Engine.all())}
    served = sorted({(impl.name.partition(":")[0], impl.device_kind) for impl in registry.implementations()})
    print(testing.support_table({plugin: first_engines[kind] for plugin, kind in served if kind in first_engines}))


def _show_implementation(outcomes: Sequence[testing.Outcome], engine: Engine, seed: int) -> None:
    counts, first = Counter[str](outcome.status for outcome in outcomes), outcomes[0]
    status = (
        ("failed  ", "bold red")
        if counts["failed"]
        else ("passed  ", "green")
        if counts["passed"]
        else ("untested", "yellow")
    )
    show(status, "  ", (f"{first.impl:50}", "cyan"), f"  {_tally(counts)}")
    if len(counts) == 1 and counts["declined"]:
        show(f"  it declined every case, the first because: {' '.join(first.faults)}")
    for outcome in (outcome for outcome in outcomes if outcome.status == "failed"):
        again = ["dnnl", "conformance", outcome.impl, "--engine", str(engine), "--op", outcome.kind]
        show(f"  {outcome.problem}")
        for line in ("\n".join(outcome.faults)).splitlines():
            show(f"    {line}")
        show((f"    again: {shlex.join(again)} --case {outcome.number} --seed {seed}", "dim"))


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "declined") if counts[status])
