"""The backward pass of recurrent layers.

The gates of all steps are recomputed at once from the states in the workspace. Only the state's gradient is then
computed step by step. The gradients of the weights and of the inputs are one matmul each.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping

from dnnl_runtime.compose.cells import Cell, Matrices
from dnnl_runtime.compose.contraction import Operand
from dnnl_runtime.compose.layers import RecurrentLayer, columns
from dnnl_runtime.compose.script import Reader
from dnnl_runtime.compose.task import Task
from dnnl_runtime.dispatch import require
from dnnl_runtime.formula import (
    Point,
    Store,
    Tensor,
    Value,
    constant,
    total,
    var,
    variables,
)
from dnnl_runtime.problems import RnnBackward


def rnn_backward(task: Task[RnnBackward]) -> None:
    problem, width = task.problem, task.problem.src_layer.dims[2]
    require(task.kind == "f32", "it keeps its states in f32")
    gradients = []
    for direction in range(problem.directions):
        top = RecurrentLayer(task, problem.layers - 1, direction)
        above = top.sequence(
            "diff_dst_layer", problem.state, direction * problem.state * problem.direction.endswith("concat")
        )
        below = top.matrix(width)
        for number in reversed(range(problem.layers)):
            _LayerGradient(task, RecurrentLayer(task, number, direction)).run(above, below)
            above, below = below, above
        gradients.append((top, above))
    task.map(
        lambda at: functools.reduce(
            operator.add, (g[top.time_of(at[0]) * problem.batch + at[1], at[2]] for top, g in gradients)
        )
    )


class _LayerGradient:
    def __init__(self, task: Task[RnnBackward], layer: RecurrentLayer) -> None:
        problem, hidden = task.problem, task.problem.hidden
        self._task, self._problem, self._script, self._layer = task, problem, task.script, layer
        self._states, number = layer.workspace(layer.own[0]), layer.own[0]
        self._old_h = columns(layer.olds(self._states), problem.first_state)
        if number:
            self._inputs = columns(layer.news(layer.workspace(number - 1)), problem.state)
        else:
            self._inputs = layer.sequence("src_layer", problem.src_layer.dims[2])
        self._carried_h = layer.matrix(problem.c_offset, of_one_step=True)
        self._carried_c = layer.matrix(hidden, of_one_step=True)
        self._diff_sums = layer.matrix(problem.gates * hidden)
        self._diff_from_h = layer.matrix(3 * hidden) if problem.is_linear_before_reset else self._diff_sums
        self._between = layer.matrix(hidden * (problem.resets_first or bool(problem.weights_projection)))
        """The src of a step's second matmul: a GRU's reset * h, or an LSTM's h before its projection."""
        self._diff_attention = layer.matrix(hidden * bool(problem.attention))

    def run(self, above: Tensor, below: Tensor) -> None:
        """Backpropagate `above`, the gradient of the layer's outputs, into `below`. `above` may be overwritten."""
        task, problem, layer = self._task, self._problem, self._layer
        self._load("diff_dst_iter", columns(self._carried_h, problem.state))
        if problem.cell == "lstm":
            self._load("diff_dst_iter_c", self._carried_c)
        if layer.rows:
            self._go_back(self._recomputed(), above)
        for name, tensor in (("diff_src_iter", self._carried_h), ("diff_src_iter_c", self._carried_c)):
            if name in task:
                self._write(name, tensor.__getitem__)
        self._parameters(above)
        layer.multiply(self._diff_sums, layer.weights("weights_layer", transposed=True), below)

    def _load(self, name: str, tensor: Tensor) -> None:
        task, own = self._task, self._layer.own
        self._script.fill(tensor, lambda at: task.read(name, [*own, *at]) if name in task else constant(0))

    def _recomputed(self) -> list[Tensor | None]:
        """Recompute the gates' matmuls for all steps, and return a tensor or None for each field of `Matrices`."""
        problem, layer = self._problem, self._layer
        given = [
            layer.olds(self._states),
            layer.multiply(self._inputs, layer.weights("weights_layer")),
            layer.multiply(self._old_h, layer.weights("weights_iter", range(2) if problem.resets_first else None)),
            None,
            layer.sequence("attention", 1) if problem.attention else None,
        ]
        at = variables("i", self._between.dims)
        cell = Cell(self._task, layer.own, Matrices.of(*given), *at)
        self._script.run(at, self._between.store(at, cell.reset * cell.old_h if problem.resets_first else cell.h))
        if problem.resets_first:
            given[3] = layer.multiply(self._between, layer.weights("weights_iter", range(2, 3)))
        return given

    def _go_back(self, given: list[Tensor | None], above: Tensor) -> None:
        problem, layer, script, hidden = self._problem, self._layer, self._script, self._problem.hidden
        gates = range(2) if problem.resets_first else range(problem.gates)
        recurrent = layer.weights("weights_iter", gates, transposed=True)
        last_gate = layer.weights("weights_iter", range(2, 3), transposed=True) if problem.resets_first else None
        projection = layer.weights("weights_projection", transposed=True) if problem.weights_projection else None
        step, carried = functools.partial(layer.stepping, backwards=True), self._carried_h
        row, unit = at = variables("i", (problem.batch, hidden))

        with script.repeating(problem.steps):
            cell = Cell(self._task, layer.own, Matrices.of(*(each and step(each) for each in given)), row, unit)
            from_above, diff_sums, diff_from_h = step(above), step(self._diff_sums), step(self._diff_from_h)
            diff_h = carried[at] + from_above[at]
            if projection:
                # Keep the total gradient of h in `above`. The gradient of the projection weights needs it later.
                script.fill(from_above, lambda at: carried[at] + from_above[at])
                diff_h = layer.multiply(from_above, projection)[at]

            def gate_stores(matrix: Tensor, slopes: Mapping[int, Value]) -> list[Store]:
                return [matrix.store([row, gate * hidden + unit], slope) for gate, slope in slopes.items()]

            if problem.activation:
                script.run(at, *gate_stores(diff_sums, dict(enumerate(cell.vanilla_slopes(diff_h)))))
            elif problem.cell == "lstm":
                slopes, diff_c = cell.lstm_slopes(diff_h, self._carried_c[at])
                script.run(at, *gate_stores(diff_sums, dict(enumerate(slopes))), self._carried_c.store(at, diff_c))
            else:
                diff_update, diff_candidate, diff_attention = cell.gru_slopes(diff_h)
                stores = [
                    *gate_stores(diff_sums, {0: diff_update, 2: diff_candidate}),
                    carried.store(at, diff_h * cell.kept),
                ]
                stores += [step(self._diff_attention).store(at, diff_attention)] if problem.attention else []
                if last_gate:
                    script.run(at, *stores)
                    diff_reset_h = layer.multiply(columns(diff_sums, 3 * hidden, 2 * hidden), last_gate)[at]
                    stores = gate_stores(diff_sums, {1: cell.reset_slope(diff_reset_h)})
                    stores.append(carried.store(at, carried[at] + diff_reset_h * cell.reset))
                else:
                    diff_reset = cell.reset_slope(diff_candidate)
                    stores += gate_stores(diff_sums, {1: diff_reset})
                    stores += gate_stores(diff_from_h, {0: diff_update, 1: diff_reset, 2: diff_candidate * cell.reset})
                script.run(at, *stores)
            into = columns(carried, problem.first_state)
            layer.multiply(columns(diff_from_h, len(gates) * hidden), recurrent, into, adds="gru" in problem.cell)

    def _parameters(self, diff_h: Tensor) -> None:
        problem, layer, hidden = self._problem, self._layer, self._problem.hidden
        row, diff_sums = var("row", layer.rows), self._diff_sums

        def outer_products(name: str, left: Tensor, right: Tensor, first_gate: int = 0) -> None:
            sums = layer.multiply(left.seen_as(lambda desc: desc.permute_axes((1, 0))), Operand.of(right))
            if name == "diff_weights_projection":
                self._write(name, sums.__getitem__)
            else:
                gates = range(first_gate, first_gate + right.desc.dims[1] // hidden)
                self._write(name, lambda at: sums[at[0], at[1] * hidden + at[2]], gates)

        outer_products("diff_weights_layer", self._inputs, diff_sums)
        outer_products(
            "diff_weights_iter",
            self._old_h,
            columns(diff_sums, 2 * hidden) if problem.resets_first else self._diff_from_h,
        )
        if problem.resets_first:
            outer_products("diff_weights_iter", self._between, columns(diff_sums, 3 * hidden, 2 * hidden), first_gate=2)
        if problem.weights_projection:
            outer_products("diff_weights_projection", self._between, diff_h)
        if problem.bias:
            self._write(
                "diff_bias", lambda at: total([row], diff_sums[row, at[0] * hidden + at[1]]), range(problem.gates)
            )
        if problem.bias and problem.is_linear_before_reset:
            self._write("diff_bias", lambda at: total([row], self._diff_from_h[row, 2 * hidden + at[1]]), range(3, 4))
        if problem.weights_peephole:

            def peephole(at: Point) -> Value:
                """The third peephole belongs to the output gate (gate 3), which reads the new c instead of the old."""
                is_last = at[0] // 2
                c = self._states[row + is_last * problem.batch, problem.c_offset + at[1]]
                return total([row], diff_sums[row, (at[0] + is_last) * hidden + at[1]] * c)

            self._write("diff_weights_peephole", peephole)
        if problem.attention:
            unit = var("unit", hidden)
            self._script.fill(
                self._task["diff_attention"],
                lambda at: total([unit], self._diff_attention[at[0] * problem.batch + at[1], unit]),
            )

    def _write(self, name: str, read: Reader, gates: range | None = None) -> None:
        """Store or accumulate this layer's and direction's part of an output, or only the given gates of it."""
        tensor = self._task[name]
        dims = list(tensor.dims[2:])
        dims[-2] = len(gates) if gates else dims[-2]
        at = variables("i", dims)
        place = [*self._layer.own, *at[:-2], at[-2] + (gates.start if gates else 0), at[-1]]
        old = tensor[place] if name in self._problem.updated_names else 0
        self._script.run(at, tensor.store(place, read(at) + old))
