"""The primitive that is equivalent to a term. Its rules decide the precision in which the term is computed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems.attributes import Attributes
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.elementwise import Binary, Eltwise, Reorder, Select
from dnnl_runtime.problems.parameters import with_rounded_parameters
from dnnl_runtime.problems.reduction import Reduction
from dnnl_runtime.problems.terms import Term


def problem_of_term(term: Term, dtypes: Sequence[DataType]) -> Problem:
    """Return the term as an `Eltwise`, `Binary`, `Select`, `Reorder` or `Reduction` with a one-element dst.

    `dtypes` are the types of the term's operands.
    """
    return _problem(term.op, term.parameter, term.dtype, tuple(dtypes))


@lru_cache(maxsize=1024)
def _problem(op: str, parameter: Any, dtype: DataType, dtypes: tuple[DataType, ...]) -> Problem:
    sources = [MemoryDesc((1,), each) for each in dtypes]
    common: dict[str, Any] = {"dst": MemoryDesc((1,), dtype), "attrs": Attributes(wrap=op.startswith("wrapping_"))}
    if op == "eltwise":
        problem = Eltwise(src=sources[0], function=parameter, prop_kind="forward_inference", **common)
        return problem if problem.keeps_integers else with_rounded_parameters(problem, problem.real_type)
    if op == "reduce":
        src, (algorithm, _, p, wrap) = MemoryDesc((2,), dtypes[0]), parameter
        common["attrs"] = Attributes(wrap=wrap)
        return Reduction(src=src, axes=(0,), algorithm=algorithm, p=p, epsilon=0, **common)
    if op == "select":
        return Select(src0=sources[0], src1=sources[1], src2=sources[2], **common)
    if op.endswith("binary"):
        return Binary(src0=sources[0], src1=sources[1], algorithm=parameter, **common)
    return Reorder(src=sources[0], **common)
