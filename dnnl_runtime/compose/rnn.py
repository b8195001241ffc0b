"""Recurrent layers: one product for the inputs of all steps, then a product and a stage for each step."""

from __future__ import annotations

import functools
import operator

from dnnl_runtime.compose.cells import Cell, Matrices
from dnnl_runtime.compose.layers import Layer, columns
from dnnl_runtime.compose.task import Task
from dnnl_runtime.dispatch import require
from dnnl_runtime.formula import (
    Point,
    Store,
    Tensor,
    Value,
    constant,
    variables,
)
from dnnl_runtime.formula.conversions import saturate
from dnnl_runtime.problems import Rnn


def rnn(task: Task[Rnn]) -> None:
    problem, script = task.problem, task.script
    require(task.kind == "f32", "it keeps its states in f32")
    dims = ((problem.steps + 1) * problem.batch, problem.expected_dims()["workspace"][-1])
    outputs = []
    for direction in range(problem.directions):
        turns = [script.temporary(dims) for _ in range(0 if problem.workspace else min(problem.layers, 2))]
        below = None
        for number in range(problem.layers):
            layer = Layer(task, number, direction)
            states = turns[number % 2] if turns else layer.workspace(number)
            _start(task, layer, states)
            if layer.rows:
                _run(task, layer, below or layer.sequence("src_layer", problem.src_layer.dims[2]), states)
            _end(task, layer, states)
            below = columns(layer.news(states), problem.state)
        assert below
        outputs.append((layer, below))

    time, row, unit = at = variables("i", (problem.steps, problem.batch, problem.state))
    values = [last[layer.time_of(time) * problem.batch + row, unit] for layer, last in outputs]
    values = values if problem.direction.endswith("concat") else [functools.reduce(operator.add, values)]
    script.run(at, *(_store(task, "dst_layer", [time, row, n * problem.state + unit], h) for n, h in enumerate(values)))


def _start(task: Task[Rnn], layer: Layer, states: Tensor) -> None:
    problem, script = task.problem, task.script
    if problem.state != problem.first_state:  # The narrower of the two leaves a gap.
        script.fill(states, lambda at: constant(0))
    row, unit = at = variables("i", (problem.batch, problem.first_state))
    h = task["src_iter"][[*layer.own, *at]].to("f32") if problem.src_iter else constant(0)
    if problem.src_iter and not problem.src_iter.dtype.is_float:
        h = _real(task, h)
    script.run(at, states.store(at, _rounded(task, h)))
    if problem.cell == "lstm":
        row, unit = at = variables("i", (problem.batch, problem.hidden))
        c = task.read("src_iter_c", [*layer.own, *at]) if problem.src_iter_c else constant(0)
        script.run(at, states.store([row, problem.c_offset + unit], c))


def _run(task: Task[Rnn], layer: Layer, inputs: Tensor, states: Tensor) -> None:
    problem, script = task.problem, task.script
    from_x = layer.multiply(inputs, layer.weights("weights_layer"))
    recurrent = layer.weights("weights_iter", range(2) if layer.resets_first else None)
    last_gate = layer.weights("weights_iter", range(2, 3)) if layer.resets_first else None
    projection = layer.weights("weights_projection") if problem.weights_projection else None
    attention = layer.sequence("attention", 1) if problem.attention else None
    between = layer.matrix(problem.hidden, of_one_step=True) if last_gate or projection else None
    row, unit = at = variables("i", (problem.batch, problem.hidden))

    with script.repeating(problem.steps):
        old, new = layer.stepping(layer.olds(states)), layer.stepping(layer.news(states))
        from_h = layer.multiply(columns(old, problem.first_state), recurrent)
        given = Matrices(old, layer.stepping(from_x), from_h, attention=attention and layer.stepping(attention))
        cell = Cell(task, layer.own, given, row, unit)
        if last_gate and between:
            script.run(at, between.store(at, cell.reset * cell.old_h))
            cell = Cell(task, layer.own, given._replace(from_reset_h=layer.multiply(between, last_gate)), row, unit)
        stores = [new.store([row, problem.c_offset + unit], cell.c)] if problem.cell == "lstm" else []
        if projection and between:
            script.run(at, between.store(at, cell.h), *stores)
            projected = layer.multiply(between, projection)
            script.fill(columns(new, problem.state), lambda at: _rounded(task, projected[at]))
        else:
            script.run(at, new.store(at, _rounded(task, cell.h)), *stores)


def _end(task: Task[Rnn], layer: Layer, states: Tensor) -> None:
    problem = task.problem
    for name, start in (("dst_iter", 0), ("dst_iter_c", problem.c_offset)):
        if name in task:
            row, unit = at = variables("i", task[name].dims[2:])
            value, place = states[layer.rows + row, start + unit], [*layer.own, *at]
            task.script.run(at, task[name].store(place, value) if start else _store(task, name, place, value))


def _store(task: Task[Rnn], name: str, at: Point, h: Value) -> Store:
    return task[name].store(at, h if task[name].dtype.is_float else _quantized(task, h))


def _rounded(task: Task[Rnn], h: Value) -> Value:
    dtype = task["src_layer"].dtype
    return h if dtype.is_float else _real(task, saturate(_quantized(task, h), dtype).to("f32"))


def _quantized(task: Task[Rnn], h: Value) -> Value:
    return h / task.scale("src_layer", [0] * 3) + task.zero_point("src_layer", [0] * 3)


def _real(task: Task[Rnn], stored: Value) -> Value:
    return (stored - task.zero_point("src_layer", [0] * 3)) * task.scale("src_layer", [0] * 3)
