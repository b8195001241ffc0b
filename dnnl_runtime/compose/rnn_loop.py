"""Recurrent layers that loop over the steps inside a kernel, so the number of launches is independent of the length.

One matmul handles the inputs of all steps. Then each block runs a band of sequences through all steps in one direction,
with their states in local memory. Sequences and directions are independent, so blocks never synchronize.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from dnnl_runtime.compose.cells import Cell, Matrices, first_h, rounded_h, store_h
from dnnl_runtime.compose.compiler import Sizing
from dnnl_runtime.compose.contraction import Contractor, Operand, sum_in_blocks
from dnnl_runtime.compose.script import Reader
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Int,
    Point,
    Stage,
    Store,
    Tensor,
    Value,
    ceil_div,
    constant,
    greatest,
    least,
    number_of,
    var,
    variables,
    where,
)
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc, Tag
from dnnl_runtime.layout.tags import Block
from dnnl_runtime.problems import Rnn

_MOST_ROWS = 6  # The height of a register tile.
_USUAL_ROWS = 4
_PANEL_VECTORS = 4
_LEAST_SHARED_BATCH = 128  # With fewer sequences, a GPU can give each its own work-group.
_MOST_UNPACKED_USES = 2


def rnn_loop(task: Task[Rnn]) -> None:
    problem, (steps, batch, _) = task.problem, task["src_layer"].dims
    is_summed, below = problem.direction == "bidirectional_sum", None
    for layer in range(problem.layers):
        is_final = layer == problem.layers - 1 and not is_summed
        dims = [problem.directions, steps * batch, problem.state]
        outputs = None if is_final else task.script.temporary(dims, task.kind)
        if problem.batch:
            _Band(task, layer, _from_inputs(task, layer, below), outputs).add_block()
        below = outputs
    if below:
        time, row, unit = at = variables("i", (steps, batch, problem.state))
        forwards, backwards = (below[side, time * batch + row, unit] for side in (0, 1))
        task.script.run(at, store_h(task, "dst_layer", at, forwards + backwards))


def weights_layouts(problem: Rnn, sizing: Sizing) -> dict[str, Tag]:
    """Return the preferred weights layouts: contiguous panels a few vectors wide on a CPU, and row-major on a GPU."""
    layouts, width = {}, _PANEL_VECTORS * sizing.lanes
    for name, desc in problem.tensors.items():
        if name in ("weights_layer", "weights_iter", "weights_projection"):
            last = desc.ndims - 1
            panels = Tag((0, 1, *range(3, desc.ndims), 2), (Block(width, last),))
            layouts[name] = panels if sizing.team == 1 else Tag(tuple(range(desc.ndims)))
    return layouts


def _weights(task: Task[Rnn], name: str, layer: int) -> Reader:
    """Return a reader of one layer's weights at [direction, input, gate, unit].

    Weights that are quantized or not in the preferred layout are repacked first, if they are used often enough.
    """
    problem, desc = task.problem, task[name].desc
    wanted = MemoryDesc(desc.dims, desc.dtype, weights_layouts(problem, task.script.sizing)[name])
    uses = math.inf if RUNTIME_DIM in (problem.steps, problem.batch) else problem.steps * problem.batch
    if (desc.same_layout(wanted) and not problem.is_quantized(name)) or uses <= _MOST_UNPACKED_USES:
        return lambda at: task.read(name, [layer, *at])
    copy = task.script.temporary((1, *desc.dims[1:]), task.kind, wanted)
    task.script.fill(copy, lambda at: task.read(name, [layer, *at[1:]]))
    return lambda at: copy[[0, *at]]


def _from_inputs(task: Task[Rnn], layer: int, below: Tensor | None) -> Tensor:
    """Compute inputs @ weights_layer for all steps, as [direction, time * sequence, gate * unit]."""
    problem, script, (steps, batch, _) = task.problem, task.script, task["src_layer"].dims
    _, directions, width, gates, hidden = problem.weights_layer.dims
    sums = script.temporary([directions, steps * batch, gates * hidden], task.kind)

    def first_inputs(at: Point) -> Value:
        return task.read("src_layer", [at[1] // greatest(batch, 1), at[1] % greatest(batch, 1), at[2]])

    inputs = Operand.of(below) if below else Operand([1, steps * batch, width], first_inputs)
    if not problem.steps:
        return sums
    if script.sizing.team == 1:  # Use a formula, because the plugin's matmul would repack the weights in every call.
        weights = _weights(task, "weights_layer", layer)
        side, place, gate, unit = at = variables("i", (directions, steps * batch, gates, hidden))
        value = sum_in_blocks(width, lambda k: inputs.read([side, place, k]) * weights([side, k, gate, unit]))
        script.run(at, sums.store([side, place, gate * hidden + unit], value))
        return sums
    contractor = Contractor(script, task.kind, problem.attrs.modes())
    if formula := contractor.matmul(inputs, _as_matrices(task, layer), sums.dims, sums):
        script.fill(sums, formula)
    return sums


def _as_matrices(task: Task[Rnn], layer: int) -> Operand:
    """Return one layer's weights_layer as [direction, input, gate * unit]."""
    name, desc = "weights_layer", task["weights_layer"].desc
    _, directions, width, gates, hidden = desc.dims
    dims = (directions, width, gates * hidden)
    if desc.same_layout(MemoryDesc(desc.dims)) and not task.problem.is_quantized(name):
        return Operand.of(Tensor(name, MemoryDesc(dims, offset0=layer * math.prod(dims))))
    return Operand(dims, lambda at: task.read(name, [layer, at[0], at[1], at[2] // hidden, at[2] % hidden]))


class _Band:
    """Builds the kernel of one layer. Each step's h goes to `outputs`, or straight to dst_layer if that is None."""

    def __init__(self, task: Task[Rnn], layer: int, from_x: Tensor, outputs: Tensor | None) -> None:
        self._task, self._problem, self._outputs = task, task.problem, outputs
        problem, sizing, (steps, batch, _) = task.problem, task.script.sizing, task["src_layer"].dims
        self._gates = 2 if problem.resets_first else problem.gates
        widths = {"states": problem.states_width, "sums": self._gates * problem.hidden}
        if problem.resets_first or problem.weights_projection:
            widths["between"] = problem.hidden
        if problem.resets_first:
            widths["last sums"] = problem.hidden
        room = sizing.local_floats // sum(width + sizing.lanes for width in widths.values())
        is_local = room > 0 and task.kind == "f32"
        rows = min(_rows(batch, sizing), room) if is_local else _rows(batch, sizing)

        side, band = var("direction", problem.directions), var("band", ceil_div(batch, rows))
        self._over, self._step, self._own = [side, band], var("step", steps), (layer, side)
        self._row = var("row", least(rows, batch - band * rows))
        self._sequence = band * rows + self._row
        is_backwards = 1 if problem.direction == "right2left" else side
        self._time = self._step + is_backwards * (steps - 1 - 2 * self._step)
        self._place = self._time * batch + self._sequence
        self._tile_row = self._row if is_local else side * batch + self._sequence
        self._tiles = {
            name: Tensor(f"tile of {name}", MemoryDesc((rows, width)))
            if is_local
            else task.script.temporary([problem.directions * batch, width], task.kind)
            for name, width in widths.items()
        }
        self._local = {tile.argument: tile.desc.size for tile in self._tiles.values() if is_local}
        self._from_x = lambda at: from_x[side, self._place, at[1]]

    def add_block(self) -> None:
        steps = [Stage.serial([self._step], *self._one_step())] if self._problem.steps else []
        self._task.script.add(Stage.block(self._over, self._local, *self._start(), *steps, *self._end()))

    def _start(self) -> Iterator[Stage]:
        task, problem, at = self._task, self._problem, [*self._own, self._sequence]
        if problem.state > problem.first_state:
            unit = var("unit", problem.state)
            yield self._stage([unit], self._put("states", unit, constant(0, task.kind)))
        unit = var("unit", problem.first_state)
        yield self._stage([unit], self._put("states", unit, first_h(task, [*at, unit])))
        if problem.cell == "lstm":
            unit = var("unit", problem.hidden)
            c = task.read("src_iter_c", [*at, unit]) if problem.src_iter_c else constant(0, task.kind)
            yield self._stage([unit], self._put("states", problem.c_offset + unit, c))

    def _one_step(self) -> Iterator[Stage]:
        task, problem, (layer, side) = self._task, self._problem, self._own
        weights, tiles = _weights(task, "weights_iter", layer), self._tiles
        gate, unit = var("gate", self._gates), var("unit", problem.hidden)
        sums = self._product("states", problem.first_state, lambda k: weights([side, k, gate, unit]))
        yield self._stage([gate, unit], self._put("sums", gate * problem.hidden + unit, sums))

        attention = (lambda at: task.read("attention", [self._time, self._sequence, 0])) if problem.attention else None
        reset_sums = tiles["last sums"].__getitem__ if problem.resets_first else None
        given = Matrices(tiles["states"].__getitem__, self._from_x, tiles["sums"].__getitem__, reset_sums, attention)
        cell = Cell(task, self._own, given, self._tile_row, unit)
        if problem.resets_first:
            yield self._stage([unit], self._put("between", unit, cell.reset * cell.old_h))
            sums = self._product("between", problem.hidden, lambda k: weights([side, k, 2, unit]))
            yield self._stage([unit], self._put("last sums", unit, sums))
        stores = []
        if problem.cell == "lstm":
            stores.append(self._put("states", problem.c_offset + unit, self._while_running(cell.c, cell.old_c)))
        if not problem.weights_projection:
            yield self._stage([unit], *stores, *self._new_h(unit, cell.h))
            return
        yield self._stage([unit], *stores, self._put("between", unit, cell.h))
        projection, unit = _weights(task, "weights_projection", layer), var("unit", problem.state)
        projected = self._product("between", problem.hidden, lambda k: projection([side, k, unit]))
        yield self._stage([unit], *self._new_h(unit, projected))

    def _new_h(self, unit: Int, h: Value) -> list[Store]:
        h, side = rounded_h(self._task, h), self._own[1]
        state = self._put("states", unit, self._while_running(h, self._get("states", unit)))
        output = self._while_running(h, h.like(0))
        if self._outputs:
            return [state, self._outputs.store([side, self._place, unit], output)]
        at = [self._time, self._sequence, side * self._problem.state + unit]
        return [state, store_h(self._task, "dst_layer", at, output)]

    def _end(self) -> Iterator[Stage]:
        task, problem, at = self._task, self._problem, [*self._own, self._sequence]
        if problem.dst_iter:
            unit = var("unit", problem.state)
            yield self._stage([unit], store_h(task, "dst_iter", [*at, unit], self._get("states", unit)))
        if problem.dst_iter_c:
            unit = var("unit", problem.hidden)
            c = self._get("states", problem.c_offset + unit)
            yield self._stage([unit], task["dst_iter_c"].store([*at, unit], c))

    def _while_running(self, value: Value, otherwise: Value) -> Value:
        if not self._problem.lengths:
            return value
        return where(number_of(self._time, "s32") < self._task["lengths"][[self._sequence]], value, otherwise)

    def _product(self, tile: str, depth: int, weight: Callable[[Int], Value]) -> Value:
        return sum_in_blocks(depth, lambda k: self._get(tile, k) * weight(k))

    def _get(self, tile: str, column: Int) -> Value:
        return self._tiles[tile][self._tile_row, column]

    def _put(self, tile: str, column: Int, value: Value) -> Store:
        return self._tiles[tile].store([self._tile_row, column], value)

    def _stage(self, over: Point, *stores: Store) -> Stage:
        return Stage.of([self._row, *over], stores, inside=[*self._over, self._step])


def _rows(batch: Int, sizing: Sizing) -> int:
    """Return how many sequences a block runs together. They share each load of a weight."""
    if not isinstance(batch, int):
        return _USUAL_ROWS
    if sizing.team > 1:
        return _USUAL_ROWS if batch >= _LEAST_SHARED_BATCH else 1
    return math.ceil(batch / math.ceil(batch / _MOST_ROWS))
