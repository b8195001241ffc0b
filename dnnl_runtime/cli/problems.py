"""The work of `run`, `check` and `explain` for one problem."""

from __future__ import annotations

from dnnl_runtime import testing
from dnnl_runtime.api import PrimitiveDesc
from dnnl_runtime.cli.results import Result
from dnnl_runtime.config import ProblemCase


def carry_out(verb: str, case: ProblemCase, seconds: float, result: Result) -> None:
    pd = case.describe()
    result.impl, result.flops = pd.impl, pd.flops
    if verb == "explain":
        _explain(pd, result)
    if verb in ("check", "run"):
        result.judge(testing.check(pd, **case.conditions(pd)))
    if verb == "run" and result.status == "passed":
        result.timing = testing.bench(pd, seconds, **case.conditions(pd))


def _explain(pd: PrimitiveDesc, result: Result) -> None:
    candidates = pd.explain().candidates
    tensors = {name: str(desc) for name, desc in pd.arguments.items()}
    result.notes += [*map(str, candidates), ", ".join(f"{name} {desc}" for name, desc in tensors.items())]
    if pd.scratchpad_size:
        result.notes.append(f"scratchpad {pd.scratchpad_size:,} bytes")
    result.facts |= {
        "candidates": [candidate._asdict() for candidate in candidates],
        "tensors": tensors,
        "scratchpad_bytes": pd.scratchpad_size,
    }
