"""Eltwise, binary, PReLU, sum, reorder and reduction."""

from __future__ import annotations

import functools

from dnnl_runtime.compose.arithmetic import combine
from dnnl_runtime.compose.derivatives import derivative
from dnnl_runtime.compose.exact import Exact, average
from dnnl_runtime.compose.inputs import TaskInputs
from dnnl_runtime.compose.pointwise import binary_value, eltwise_value, reorder_value, select_value
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    TRUE,
    Index,
    Int,
    Point,
    Value,
    less,
    number_of,
    product,
    reduce,
    total,
    where,
)
from dnnl_runtime.formula.conversions import limits
from dnnl_runtime.problems import (
    Binary,
    Eltwise,
    EltwiseBackward,
    Prelu,
    PreluBackward,
    Reduction,
    Reorder,
    Select,
    Sum,
)

_MOST_SOURCES = 24  # The limit for one stage, since a kernel can take only so many arguments.


def eltwise(task: Task[Eltwise]) -> None:
    task.map(functools.partial(eltwise_value, task))


def eltwise_backward(task: Task[EltwiseBackward]) -> None:
    op, use_dst = task.problem.function, task.problem.use_dst
    data = "dst" if use_dst else "src"
    task.map(lambda at: task.read("diff_dst", at) * derivative(op, task.read(data, at), of_dst=use_dst))


def binary(task: Task[Binary]) -> None:
    task.map(functools.partial(binary_value, task))


def select(task: Task[Select]) -> None:
    task.move_bits("src0", "src1")
    task.map(functools.partial(select_value, task))


def prelu(task: Task[Prelu]) -> None:
    if task.problem.keeps_integers:
        task.map(lambda at: task.exact("src", at).combine("prelu", task.exact("weights", at)))
    else:
        task.map(lambda at: combine("prelu", task.read("src", at), task.broadcast("weights", at)))


def prelu_backward(task: Task[PreluBackward]) -> None:
    at = task.point()
    src, diff_dst, own = task.read("src", at), task.read("diff_dst", at), task["weights"].broadcast(at)
    shared = [each for each, kept in zip(at, own, strict=True) if kept == 0]
    task.run(own, task["diff_weights"].store(own, total(shared, where(src > 0, 0, diff_dst * src))))
    task.run(at, *task.finish(at, where(src > 0, diff_dst, diff_dst * task.read("weights", own))))


def weighted_sum(task: Task[Sum]) -> None:
    if task.problem.keeps_integers:
        _exact_sum(task)
        return
    at, value = task.point(), None
    for number, factor in enumerate(task.problem.factors):
        if value is not None and not number % _MOST_SOURCES:
            value = task.script.keep(value, at)
        term = task.read(f"srcs[{number}]", at) * factor
        value = term if value is None else value + term
    assert value is not None
    task.run(at, *task.finish(at, value))


def _exact_sum(task: Task[Sum]) -> None:
    at, value = task.point(), Exact.of(0)
    for number, factor in enumerate(task.problem.factors):
        if number and not number % _MOST_SOURCES:
            nearest, real, is_whole = (
                task.script.keep(part, at) for part in (value.nearest, value.real, value.is_whole.to("s32"))
            )
            value = Exact(nearest, real, value.limits, TRUE if value.is_whole is TRUE else is_whole.differs(0))
        value = task.exact(f"srcs[{number}]", at).combine("mul", factor).combine("add", value)
    task.run(at, *task.finish(at, value))


def reorder(task: Task[Reorder]) -> None:
    task.move_bits("src")
    task.map(functools.partial(reorder_value, task))


def reduction(task: Task[Reduction]) -> None:
    at, axes = task.point("src"), task.problem.axes
    kept = [0 if axis in axes else position for axis, position in enumerate(at)]
    task.run(kept, *task.finish(kept, reduction_value(task, task["src"][at], [at[axis] for axis in axes])))


def reduction_value(task: TaskInputs[Reduction], x: Value, reduced: Point) -> Value | Exact:
    problem, algorithm, terms = task.problem, task.problem.algorithm, count_of(reduced)
    if algorithm in ("max", "min"):
        value = reduce(algorithm, reduced, x)
        return value if x.is_float else where(less(0, terms), value, limits(problem.src.dtype)[algorithm == "min"])
    if algorithm == "mean" and problem.keeps_integers:
        return average(x, functools.partial(total, reduced), terms)
    if algorithm == "mean":
        return total(reduced, x.to(task.kind)) / number_of(terms, task.kind)
    if algorithm in ("sum", "mul"):
        op = "mul" if algorithm == "mul" else "add"
        value = reduce(op, reduced, x.to(task.estimate_kind))
        return value if x.is_float else task.unwrapped(reduce(op, reduced, x.to(task.integer_kind)), value)
    value = total(reduced, _power(abs(x.to(task.kind)), problem.p))
    value = value.at_least(problem.epsilon) if algorithm.endswith("max") else value + problem.epsilon
    return value if "power" in algorithm else _power(value, 1 / problem.p)


def count_of(variables: Point) -> Int:
    """Return the product of the loop variables' extents."""
    return product(each.extent for each in variables if isinstance(each, Index))


def _power(x: Value, exponent: float) -> Value:
    if exponent in (1, 2):
        return x if exponent == 1 else x * x
    return x.function("sqrt") if exponent == 0.5 else x.function("pow", 1, exponent)
