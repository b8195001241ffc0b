"""The support table, which shows the plugins that accept a plain problem of each kind and type."""

from __future__ import annotations

from collections.abc import Mapping

from dnnl_runtime.api import Engine
from dnnl_runtime.errors import Error, Unimplemented
from dnnl_runtime.testing.cases import KINDS, Case, generate

TYPES = ("f32", "f16", "bf16", "s8", "u8", "s32", "f64")
_TRIALS = 4


def support_table(plugins: Mapping[str, Engine]) -> str:
    """Return a Markdown table of the source types that each plugin accepts on its engine, with a row for each kind."""
    rows = [["Primitive", *(f"`{plugin}`" for plugin in plugins)], ["---"] * (1 + len(plugins))]
    for kind in KINDS:
        trials = {dtype: cases for dtype in TYPES if (cases := _plain_cases(kind, dtype))}
        accepted = ([dtype for dtype in trials if _accepts(trials[dtype], *pair)] for pair in plugins.items())
        rows.append([kind, *(" ".join(types) or "none" for types in accepted)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _plain_cases(kind: str, dtype: str) -> list[Case]:
    try:
        return [generate(kind, number, dtype=dtype) for number in range(_TRIALS)]
    except Error:  # The primitive is not defined for that type.
        return []


def _accepts(cases: list[Case], plugin: str, engine: Engine) -> bool:
    try:
        return all(case.describe(engine, order=[f"{plugin}:*"], skip=[], strict=True) for case in cases)
    except Unimplemented:
        return False
