"""Pointwise terms as formulas. Each goes through the formula of its primitive, so the two cannot differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

from dnnl_runtime.compose import elementwise
from dnnl_runtime.compose.exact import Exact
from dnnl_runtime.compose.script import Script
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import FALSE, Point, Tensor, Value
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems import Attributes, Binary, Eltwise, Problem, Reorder, Select, Term
from dnnl_runtime.problems.precision import with_rounded_parameters

_FORMULAS: dict[str, Callable[[Task[Any], Point], Value | Exact]] = {
    "eltwise": elementwise.eltwise_value,
    "binary": elementwise.binary_value,
    "select": elementwise.select_value,
    "convert": elementwise.reorder_value,
}


@dataclass(frozen=True)
class Known(Tensor):
    """A source whose element is at hand already, so that nothing is loaded."""

    value: Value = FALSE

    def __getitem__(self, at: Point) -> Value:
        return self.value


def pointwise(term: Term, operands: Sequence[Value], dtypes: Sequence[DataType]) -> Value:
    """What the term's primitive would hand to its store; `rounded(value, term.dtype)` gives what is then read back.

    Each operand is an exact value of the type beside it in `dtypes`.
    """
    problem = _problem(term.op, term.parameter, term.dtype, tuple(dtypes))
    task = inlined(problem, operands)
    return task.bare(_FORMULAS[term.op.removeprefix("wrapping_")](task, [0]))


def inlined(problem: Problem, operands: Sequence[Value]) -> Task[Any]:
    """A task that reads these values in place of its first arguments. It can give formulas, but add no stage."""
    tensors = {name: Tensor(name, desc) for name, desc in problem.arguments.items()}
    tensors |= {name: Known(name, tensors[name].desc, value=x) for name, x in zip(tensors, operands, strict=False)}
    return Task(cast(Script, None), problem, tensors)


@lru_cache(maxsize=1024)
def _problem(op: str, parameter: Any, dtype: DataType, dtypes: tuple[DataType, ...]) -> Problem:
    sources = [MemoryDesc((1,), each) for each in dtypes]
    common: dict[str, Any] = {"dst": MemoryDesc((1,), dtype), "attrs": Attributes(wrap=op.startswith("wrapping_"))}
    if op == "eltwise":
        problem = Eltwise(src=sources[0], function=parameter, prop_kind="forward_inference", **common)
        return problem if problem.keeps_integers else with_rounded_parameters(problem, problem.real_type)
    if op == "select":
        return Select(src0=sources[0], src1=sources[1], src2=sources[2], **common)
    if op.endswith("binary"):
        return Binary(src0=sources[0], src1=sources[1], algorithm=parameter, **common)
    return Reorder(src=sources[0], **common)
