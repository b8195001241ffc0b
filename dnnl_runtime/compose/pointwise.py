"""Pointwise terms as formulas. Each goes through the formula of its primitive, so the two cannot differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dnnl_runtime.compose.arithmetic import combine, combine_bits
from dnnl_runtime.compose.exact import Exact, choose
from dnnl_runtime.compose.inputs import TaskInputs
from dnnl_runtime.dispatch import require
from dnnl_runtime.formula import FALSE, Point, Tensor, Value, number_of, where
from dnnl_runtime.formula.conversions import decode, encode, kind_of, rounded
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Binary, Eltwise, Problem, Reorder, Select, Term, problem_of_term
from dnnl_runtime.problems.algorithms import BITWISE_ALGORITHMS


@dataclass(frozen=True)
class Known(Tensor):
    """A source whose element is at hand already, so that nothing is loaded."""

    value: Value = FALSE

    def __getitem__(self, at: Point) -> Value:
        return self.value


def expression_value(terms: Sequence[Term], inputs: Sequence[Value | Exact], at: Point = ()) -> Value:
    """The last of some pointwise terms. Input 0 is rounded to its term's type, and the others have theirs already.

    `at` holds the positions that "index" terms stand for.
    """
    values: list[Value] = []
    for term in terms:
        if term.op == "input":
            value = _as_type(inputs[term.parameter], term.dtype, is_rounded=term.parameter > 0)
        elif term.op == "index":
            value = rounded(number_of(at[term.parameter], "s64" if term.dtype.bits == 64 else "s32"), term.dtype)
        else:
            operands, dtypes = [values[each] for each in term.operands], [terms[each].dtype for each in term.operands]
            value = rounded(pointwise(term, operands, dtypes), term.dtype)
        values.append(value)
    return values[-1]


def _as_type(x: Value | Exact, dtype: DataType, *, is_rounded: bool) -> Value:
    if isinstance(x, Exact):
        require(dtype != "u64", "has no exact attributes for u64")
        x = x.to("f64") if dtype.is_float else x.differs_from_zero() if dtype == "boolean" else x.saturated()
    if not is_rounded:
        return rounded(x, dtype)
    return x.to(kind_of(dtype))


def pointwise(term: Term, operands: Sequence[Value], dtypes: Sequence[DataType]) -> Value:
    """What the term's primitive would hand to its store; `rounded(value, term.dtype)` gives what is then read back.

    Each operand is an exact value of the type beside it in `dtypes`.
    """
    task = inlined(problem_of_term(term, dtypes), operands)
    return task.bare(_FORMULAS[term.op.removeprefix("wrapping_")](task, [0]))


def inlined(problem: Problem, operands: Sequence[Value]) -> TaskInputs[Any]:
    """A task that reads these values in place of its first arguments. It can give formulas, but add no stage."""
    tensors = {name: Tensor(name, desc) for name, desc in problem.arguments.items()}
    tensors |= {name: Known(name, tensors[name].desc, value=x) for name, x in zip(tensors, operands, strict=False)}
    return TaskInputs(problem, tensors)


def eltwise_value(task: TaskInputs[Eltwise], at: Point) -> Value | Exact:
    op = task.problem.function
    if not task.problem.keeps_integers:
        return task.read("src", at).function(op)
    if task.has_exact_attributes or op.algorithm not in ("abs", "square"):
        return task.exact("src", at).function(op)
    # A product can only overflow, and a device without f64 can tell that.
    x = task["src"][at].to(task.integer_kind)
    factor = x if op.algorithm == "square" else where(x < 0, x.like(-1), 1)
    return task.unwrapped(x * factor, x.to(task.estimate_kind) * factor.to(task.estimate_kind))


def binary_value(task: TaskInputs[Binary], at: Point) -> Value | Exact:
    problem, algorithm = task.problem, task.problem.algorithm
    x, y = (task.unconverted(name, task[name].broadcast(at)) for name in ("src0", "src1"))
    if algorithm in BITWISE_ALGORITHMS:
        return combine_bits(algorithm, x, y, problem.dst.dtype)
    is_wide = max(task["src0"].dtype.bits, task["src1"].dtype.bits) > 8
    may_be_fraction = x.is_float or y.is_float or algorithm in ("div", "pow")
    value: Value | Exact
    if task.has_exact_attributes or (problem.keeps_integers and may_be_fraction):
        value = task.exact("src0", at).combine(algorithm, task.exact("src1", at), of_integers=problem.divides_integers)
    elif may_be_fraction:
        value = combine(algorithm, x.to(task.kind), y.to(task.kind))
    else:
        kind, rough = task.integer_kind, task.estimate_kind
        value = combine(algorithm, x.to(kind), y.to(kind))
        if is_wide and algorithm in ("add", "sub", "mul"):
            value = task.unwrapped(value, combine(algorithm, x.to(rough), y.to(rough)))
        elif is_wide and algorithm == "trunc_div" and kind != "u64":
            value = task.unwrapped(value, where(y.to(kind).equals(-1), -x.to(rough), value.to(rough)))
    return value


def select_value(task: TaskInputs[Select], at: Point) -> Value | Exact:
    chosen, otherwise, condition = (task[name][task[name].broadcast(at)] for name in ("src0", "src1", "src2"))
    if task.has_exact_attributes:
        return choose(condition.differs(0), task.exact("src0", at), task.exact("src1", at))
    if chosen.kind != otherwise.kind:  # Each is rounded by itself, so that no third type rounds it first.
        dtype, is_final = task.result.dtype, not task.problem.attrs.changes_values
        chosen, otherwise = (
            decode(encode(x, dtype), dtype) if is_final else x.to(task.kind) for x in (chosen, otherwise)
        )
    return where(condition.differs(0), chosen, otherwise)


def reorder_value(task: TaskInputs[Reorder], at: Point) -> Value | Exact:
    return task.exact("src", at) if task.has_exact_attributes else task.unconverted("src", at)


_FORMULAS: dict[str, Callable[[TaskInputs[Any], Point], Value | Exact]] = {
    "eltwise": eltwise_value,
    "binary": binary_value,
    "select": select_value,
    "convert": reorder_value,
}
