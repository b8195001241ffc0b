"""Recurrent layers: one matmul for the inputs of all steps, then a matmul and a stage for each step.

Training and wide layers run this way. All others use `rnn_loop`, which loops over the steps inside one kernel.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping

from dnnl_runtime.compose.cells import Cell, Matrices, first_h, rounded_h, store_h
from dnnl_runtime.compose.compiler import Sizing
from dnnl_runtime.compose.layers import RecurrentLayer, columns
from dnnl_runtime.compose.rnn_loop import rnn_loop, weights_layouts
from dnnl_runtime.compose.task import Task
from dnnl_runtime.dispatch import require
from dnnl_runtime.formula import (
    Tensor,
    constant,
    variables,
)
from dnnl_runtime.layout import Tag
from dnnl_runtime.problems import Feature, Rnn

_MOST_CACHED_WEIGHTS = 3 << 16  # Three quarters of a 1 MiB cache.
_LEAST_USES_OF_A_COPY = 16
_MOST_RECORDED_STEPS = 1024


def rnn(task: Task[Rnn]) -> None:
    (_step_by_step if _goes_step_by_step(task.problem) else rnn_loop)(task)


def rnn_layouts(problem: Rnn, sizing: Sizing) -> Mapping[str, Tag]:
    return {} if _goes_step_by_step(problem) else weights_layouts(problem, sizing)


def _goes_step_by_step(problem: Rnn) -> bool:
    """Whether to launch kernels for each step instead of using `rnn_loop`.

    Training needs that. It also pays if the weights overflow one core's cache: each step then costs two launches, but
    all cores share the weights.
    """
    if problem.workspace:
        return True
    if Feature.RUNTIME_DIMS in problem.features or problem.lengths or problem.real_type != "f32":
        return False
    is_wide = problem.first_state * problem.gates * problem.hidden > _MOST_CACHED_WEIGHTS
    return is_wide and problem.steps * problem.batch >= _LEAST_USES_OF_A_COPY and problem.steps <= _MOST_RECORDED_STEPS


def _step_by_step(task: Task[Rnn]) -> None:
    problem, script = task.problem, task.script
    require(task.kind == "f32", "it keeps its states in f32")
    dims = ((problem.steps + 1) * problem.batch, problem.states_width)
    outputs = []
    for direction in range(problem.directions):
        turns = [script.temporary(dims) for _ in range(0 if problem.workspace else min(problem.layers, 2))]
        below = None
        for number in range(problem.layers):
            layer = RecurrentLayer(task, number, direction)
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
    script.run(
        at, *(store_h(task, "dst_layer", [time, row, n * problem.state + unit], h) for n, h in enumerate(values))
    )


def _start(task: Task[Rnn], layer: RecurrentLayer, states: Tensor) -> None:
    problem, script = task.problem, task.script
    if problem.state != problem.first_state:  # Not every column of the states will be written, so clear them first.
        script.fill(states, lambda at: constant(0))
    row, unit = at = variables("i", (problem.batch, problem.first_state))
    script.run(at, states.store(at, first_h(task, [*layer.own, *at])))
    if problem.cell == "lstm":
        row, unit = at = variables("i", (problem.batch, problem.hidden))
        c = task.read("src_iter_c", [*layer.own, *at]) if problem.src_iter_c else constant(0)
        script.run(at, states.store([row, problem.c_offset + unit], c))


def _run(task: Task[Rnn], layer: RecurrentLayer, inputs: Tensor, states: Tensor) -> None:
    problem, script = task.problem, task.script
    from_x = layer.multiply(inputs, layer.weights("weights_layer"))
    recurrent = layer.weights("weights_iter", range(2) if problem.resets_first else None)
    last_gate = layer.weights("weights_iter", range(2, 3)) if problem.resets_first else None
    projection = layer.weights("weights_projection") if problem.weights_projection else None
    attention = layer.sequence("attention", 1) if problem.attention else None
    between = layer.matrix(problem.hidden, of_one_step=True) if last_gate or projection else None
    row, unit = at = variables("i", (problem.batch, problem.hidden))

    with script.repeating(problem.steps):
        old, new = layer.stepping(layer.olds(states)), layer.stepping(layer.news(states))
        from_h = layer.multiply(columns(old, problem.first_state), recurrent)
        given = Matrices.of(old, layer.stepping(from_x), from_h, None, attention and layer.stepping(attention))
        cell = Cell(task, layer.own, given, row, unit)
        if last_gate and between:
            script.run(at, between.store(at, cell.reset * cell.old_h))
            given = given._replace(from_reset_h=layer.multiply(between, last_gate).__getitem__)
            cell = Cell(task, layer.own, given, row, unit)
        stores = [new.store([row, problem.c_offset + unit], cell.c)] if problem.cell == "lstm" else []
        if projection and between:
            script.run(at, between.store(at, cell.h), *stores)
            projected = layer.multiply(between, projection)
            script.fill(columns(new, problem.state), lambda at: rounded_h(task, projected[at]))
        else:
            script.run(at, new.store(at, rounded_h(task, cell.h)), *stores)


def _end(task: Task[Rnn], layer: RecurrentLayer, states: Tensor) -> None:
    problem = task.problem
    for name, start in (("dst_iter", 0), ("dst_iter_c", problem.c_offset)):
        if name in task:
            row, unit = at = variables("i", task[name].dims[2:])
            value, place = states[layer.rows + row, start + unit], [*layer.own, *at]
            task.script.run(at, task[name].store(place, value) if start else store_h(task, name, place, value))
