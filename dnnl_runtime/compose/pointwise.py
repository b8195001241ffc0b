"""Formulas for pointwise terms. Each term uses the formula of its primitive, so fusing it cannot change a result."""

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
    """A stand-in for a source tensor. Indexing it returns an already computed value instead of loading one."""

    value: Value = FALSE

    def __getitem__(self, at: Point) -> Value:
        return self.value


def expression_value(terms: Sequence[Term], inputs: Sequence[Value | Exact], at: Point = ()) -> Value:
    """Evaluate a list of pointwise terms, and return the value of the last.

    Input 0 is rounded to its term's type. The other inputs must have their types already. `at` holds the positions that
    "index" terms read.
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
    """Return the term's value before rounding. `rounded(value, term.dtype)` gives what a store and a load would.

    Each operand must be exactly representable in its type in `dtypes`.
    """
    task = inlined(problem_of_term(term, dtypes), operands)
    return task.bare(_FORMULAS[term.op.removeprefix("wrapping_")](task, [0]))


def inlined(problem: Problem, operands: Sequence[Value]) -> TaskInputs[Any]:
    """Return the problem's `TaskInputs`, with its first arguments replaced by the values in `operands`."""
    tensors = {name: Tensor(name, desc) for name, desc in problem.arguments.items()}
    tensors |= {name: Known(name, tensors[name].desc, value=x) for name, x in zip(tensors, operands, strict=False)}
    return TaskInputs(problem, tensors)


def eltwise_value(task: TaskInputs[Eltwise], at: Point) -> Value | Exact:
    op = task.problem.function
    if not task.problem.keeps_integers:
        return task.read("src", at).function(op)
    if task.has_exact_attributes or op.algorithm not in ("abs", "square"):
        return task.exact("src", at).function(op)
    # abs and square are exact unless they overflow. An f32 estimate detects that, so the device needs no f64.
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
    if chosen.kind != otherwise.kind:
        # Round each straight to the result's type, since a common intermediate type could round twice.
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
