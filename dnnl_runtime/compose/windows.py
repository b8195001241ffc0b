"""Pooling, local response normalization and resampling."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from dnnl_runtime.compose.exact import Exact, average
from dnnl_runtime.compose.script import Reader
from dnnl_runtime.compose.sliding import Window, inputs_in_window
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    TRUE,
    Int,
    Point,
    Value,
    all_of,
    ceil_div,
    constant,
    flat,
    greatest,
    identity,
    least,
    less,
    number_of,
    product,
    reduce,
    sized_axes,
    total,
    var,
    variables,
    where,
    within,
)
from dnnl_runtime.formula.conversions import limits
from dnnl_runtime.problems import (
    Lrn,
    LrnBackward,
    LrnPass,
    Pooling,
    PoolingBackward,
    Resampling,
    ResamplingBackward,
    WindowAxis,
)


def pooling(task: Task[Pooling]) -> None:
    problem, at = task.problem, task.point()
    axes = sized_axes(problem, task["src"].dims[2:], task["dst"].dims[2:])
    window, count = Window.of_output(axes, at[2:]), _count(problem, axes, at[2:])
    x, stores = task["src"][[*at[:2], *window.inputs]], []
    value: Value | Exact
    if problem.algorithm != "max" and problem.keeps_integers:
        value = average(x, lambda term: total(window.over, term.only(window.inside)), count)
    elif problem.algorithm != "max":
        value = total(window.over, x.to(task.kind).only(window.inside)) / number_of(count, task.kind)
    else:
        x = x.only(window.inside, identity("max", x.kind))
        value = reduce("max", window.over, x)
        if problem.workspace:
            number = number_of(flat(window.taps, [axis.kernel for axis in problem.axes]), "s32")
            first = reduce(
                "min", window.over, where(window.inside & (x.equals(value) | x.is_nan()), number, problem.taps)
            )
            stores.append(task["workspace"].store(at, where(first < problem.taps, first, 0)))
        has_input = all_of([less(0, each) for each in inputs_in_window(axes, at[2:])])
        if has_input is not TRUE:
            dtype = problem.dst.dtype
            value = value.to(task.kind if dtype.is_float or value.is_float else "s64" if dtype == "s64" else value.kind)
            value = where(has_input, value, limits(dtype)[0])
    task.run(at, *task.finish(at, value), *stores, spreads=not stores)


def pooling_backward(task: Task[PoolingBackward]) -> None:
    problem = task.problem
    axes = sized_axes(problem, task["diff_src"].dims[2:], task["diff_dst"].dims[2:])

    def value(at: Point) -> Value:
        window = Window.of_input(axes, at[2:])
        output = [*at[:2], *window.outputs]
        share = task.read("diff_dst", output)
        if problem.algorithm == "max":
            number = number_of(flat(window.taps, [axis.kernel for axis in problem.axes]), "s32")
            share = where(task["workspace"][output].equals(number), share, 0)
        else:
            share /= number_of(_count(problem, axes, window.outputs), task.kind)
        return total(window.over, share.only(window.inside))

    task.map(value)


def _count(problem: Pooling | PoolingBackward, axes: Sequence[WindowAxis], outputs: Point) -> Int:
    """Return the divisor of average pooling for one window."""
    if problem.algorithm == "avg_include_padding":
        return problem.taps
    return product(inputs_in_window(axes, outputs))


def lrn(task: Task[Lrn]) -> None:
    task.map(lambda at: task.read("src", at) * _negative_power(_lrn_base(task, at), task.problem.beta))


def lrn_backward(task: Task[LrnBackward]) -> None:
    problem, at = task.problem, task.point()
    direct, spread = (task.script.temporary(problem.src.dims, task.kind, problem.src) for _ in range(2))
    base = _lrn_base(task, at)
    scaled = task.read("diff_dst", at) * _negative_power(base, problem.beta)
    task.script.run(at, direct.store(at, scaled), spread.store(at, scaled * task.read("src", at) / base))
    factor = 2 * problem.alpha * problem.beta / problem.summands
    task.map(lambda at: direct[at] - task.read("src", at) * _lrn_sum(task, at, spread.__getitem__) * factor)


def _lrn_base(task: Task[LrnPass], at: Point) -> Value:
    problem = task.problem
    squares = _lrn_sum(task, at, lambda near: task.read("src", near) * task.read("src", near))
    return squares * (problem.alpha / problem.summands) + problem.k


def _lrn_sum(task: Task[LrnPass], at: Point, read: Reader) -> Value:
    near, taps, masks = list(at), [], []
    for axis in task.problem.window_axes:
        extent, radius = task["src"].dims[axis], task.problem.radius
        radius = min(radius, extent - 1) if isinstance(extent, int) else radius
        taps.append(var(f"tap{axis}", 2 * radius + 1))
        near[axis] += taps[-1] - radius
        masks.append(within(near[axis], extent))
    return total(taps, read(near).only(all_of(masks)))


def _negative_power(base: Value, beta: float) -> Value:
    if beta == 0.75:  # This is the usual beta, and two square roots are faster than pow.
        root = base.function("sqrt")
        return 1 / (root * root.function("sqrt"))
    return base.function("pow", 1, -beta)


def resampling(task: Task[Resampling]) -> None:
    extents = list(zip(task["src"].dims[2:], task["dst"].dims[2:], strict=True))

    def linear(at: Point) -> Value:
        corners = itertools.product(*(_neighbours(*each, task.kind) for each in zip(at[2:], extents, strict=True)))
        terms: Iterator[Value] = (
            task.read("src", [*at[:2], *inputs]).only(all_of(masks)) * functools.reduce(operator.mul, weights)
            for inputs, weights, masks in (zip(*corner, strict=True) for corner in corners)
        )
        return functools.reduce(operator.add, terms)

    if task.problem.algorithm == "linear":
        task.map(linear)
    else:
        task.move_bits("src")
        task.map(lambda at: task["src"][[*at[:2], *map(_nearest, at[2:], extents)]])


def resampling_backward(task: Task[ResamplingBackward]) -> None:
    extents = list(zip(task.problem.diff_src.dims[2:], task.problem.diff_dst.dims[2:], strict=True))
    reach = 2 if task.problem.algorithm == "linear" else 1  # The width of the filter, in input pixels.

    def value(at: Point) -> Value:
        turns = variables("turn", (-(-reach * outputs // inputs) for inputs, outputs in extents))
        near = [
            ceil_div((2 * i + 1 - reach) * outputs - inputs, 2 * inputs) + turn
            for i, (inputs, outputs), turn in zip(at[2:], extents, turns, strict=True)
        ]
        exists = all_of([within(output, outputs) for output, (_, outputs) in zip(near, extents, strict=True)])
        if reach == 2:
            return total(turns, _blended(task, "diff_dst", [*at[:2], *near], at[2:], near, extents, exists))
        is_read = all_of(
            [less(_nearest(output, pair), i + 1) for output, pair, i in zip(near, extents, at[2:], strict=True)]
        )
        return total(turns, task.read("diff_dst", [*at[:2], *near]).only(exists & is_read))

    task.map(value if task.problem.diff_dst.size else lambda at: constant(0))


def _nearest(output: Int, extents: tuple[Int, Int]) -> Int:
    return (2 * output + 1) * extents[0] // (2 * extents[1])


def _centre(output: Int, extents: tuple[Int, Int]) -> Int:
    """Return an output's coordinate in the input, clamped. It is scaled by 2 * outputs, which makes it an integer."""
    inputs, outputs = extents
    return least(greatest((2 * output + 1) * inputs - outputs, 0), 2 * outputs * (inputs - 1))


def _neighbours(output: Int, extents: tuple[Int, Int], kind: str) -> list[tuple[Int, Value, Value]]:
    """Return (position, weight, weight > 0) for the two inputs on either side of an output."""
    centre, unit = _centre(output, extents), 2 * extents[1]
    before, beyond = centre // unit, centre % unit
    near, far = (number_of(nearness, kind) * _inverse(unit, kind) for nearness in (unit - beyond, beyond))
    return [(before, near, TRUE), (before + 1, far, less(0, beyond))]


def _inverse(unit: Int, kind: str) -> Value | float:
    return 1 / unit if isinstance(unit, int) else 1 / number_of(unit, kind)


def _blended(
    task: Task[Any],
    name: str,
    at: Point,
    inputs: Point,
    outputs: Point,
    extents: Sequence[tuple[Int, Int]],
    exists: Value,
) -> Value:
    """Return an element times the linear weight between `inputs` and `outputs`. It is not loaded if that is 0."""
    weight, masks = constant(1, task.kind), [exists]
    for position, output, pair in zip(inputs, outputs, extents, strict=True):
        unit = 2 * pair[1]
        distance = _centre(output, pair) - position * unit
        nearness = unit - greatest(distance, distance * -1)
        weight = number_of(nearness, task.kind) * _inverse(unit, task.kind) * weight
        masks.append(less(0, nearness))
    return (task.read(name, at) * weight).only(all_of(masks))
