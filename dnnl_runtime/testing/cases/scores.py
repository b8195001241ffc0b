"""Random score terms for attention. They are smooth and keep scores small, so the usual tolerance still holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnl_runtime import post
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems import Term
from dnnl_runtime.testing.cases.draw import WIDE, Draw, Keywords

_HEAD, _QUERY, _KEY = 1, 2, 3


def score_terms(draw: Draw, dims: Sequence[int]) -> Keywords:
    """Draw one to three of these: a soft cap, a bias, a factor, a distance penalty, a band and an integer mask."""
    terms, operands = [Term("input", (), DataType.f32, 0)], list[MemoryDesc]()

    def term(op: str, *sources: int, of: Any = None, dtype: str = "f32") -> int:
        terms.append(Term(op, sources, DataType.of(dtype), of))
        return len(terms) - 1

    def function(x: int, *name_and_parameters: Any) -> int:
        return term("eltwise", x, of=post.eltwise(*name_and_parameters))

    def operand(dtype: str) -> int:
        operands.append(draw.input(draw.broadcast(dims), dtype))
        return term("input", of=len(operands), dtype=dtype)

    def index(axis: int) -> int:
        return term("index", of=axis, dtype=draw.choice(WIDE))

    def distance() -> int:
        return function(term("convert", term("binary", index(_QUERY), index(_KEY), of="sub", dtype="s32")), "abs")

    def hiding(shown: int) -> int:
        return function(term("convert", shown), "log")

    score = 0
    for change in draw.sample(("cap", "bias", "factor", "distance", "band", "integers"), draw.randint(1, 3)):
        if change == "cap":
            score = function(function(function(score, "linear", 0.5, 0), "tanh"), "linear", 2, 0)
            continue
        if change == "factor":
            score = term("binary", function(operand(draw.dtype()), "logistic"), score, of="mul")
            continue
        if change == "bias":
            addend = operand(draw.dtype())
        elif change == "distance":
            slope = function(term("convert", index(_HEAD)), "linear", -(2.0**-9), -(2.0**-8))
            addend = term("binary", distance(), slope, of="mul")
        elif change == "band":
            addend = hiding(term("convert", function(distance(), "linear", -1 / 32, 1.4), dtype="u8"))
        else:
            addend = hiding(term("binary", index(_KEY), operand(draw.choice(WIDE)), of="ge", dtype="boolean"))
        score = term("binary", score, addend, of="add")
    return {"score_terms": terms, "score_operands": operands}
