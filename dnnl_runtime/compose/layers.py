"""One layer and direction of a recurrent primitive, as matrices with a row per step and sequence."""

from __future__ import annotations

from dnnl_runtime.compose.contraction import Contractor, Operand
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Int,
    Point,
    Tensor,
    Value,
    variables,
)
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import RnnPass


class RecurrentLayer:
    """Helpers for one layer and direction. Rows are ordered by step, so a reverse direction has the last time first."""

    def __init__(self, task: Task[RnnPass], layer: int, direction: int) -> None:
        self.task, self.problem, self.script, self.own = task, task.problem, task.script, (layer, direction)
        self.rows = self.problem.steps * self.problem.batch
        self._contractor = Contractor(task.script, "f32", self.problem.attrs.modes())

    def time_of(self, step: Int) -> Int:
        """Convert a step to its time index. The mapping is its own inverse, so it also converts a time to a step."""
        return self.problem.steps - 1 - step if self.problem.runs_backwards(self.own[1]) else step

    def sequence(self, name: str, width: int, start: int = 0) -> Tensor:
        """Copy `width` columns of a [time, sequence, width] argument into a matrix whose rows are in step order."""
        matrix, batch = self.matrix(width), self.problem.batch
        step, row, column = variables("i", (self.problem.steps, batch, width))
        value = self.task.read(name, [self.time_of(step), row, start + column])
        self.script.run([step, row, column], matrix.store([step * batch + row, column], value))
        return matrix

    def matrix(self, width: int, *, of_one_step: bool = False) -> Tensor:
        return self.script.temporary([self.problem.batch if of_one_step else self.rows, width])

    def workspace(self, layer: int) -> Tensor:
        """Return the workspace's states for a layer of this direction. The initial state makes one extra step."""
        desc = self.task["workspace"].desc
        start = desc.strides[0] * layer + desc.strides[1] * self.own[1]
        return Tensor("workspace", MemoryDesc((self.rows + self.problem.batch, desc.dims[4]), offset0=start))

    def olds(self, states: Tensor) -> Tensor:
        return part(states, range(self.rows))

    def news(self, states: Tensor) -> Tensor:
        return part(states, range(self.problem.batch, self.rows + self.problem.batch))

    def stepping(self, matrix: Tensor, *, backwards: bool = False) -> Tensor:
        """Return a view of the current step's rows, for use inside `Script.repeating`."""
        batch = self.problem.batch
        first, step = (self.rows - batch, -batch) if backwards else (0, batch)
        return self.script.sliding(part(matrix, range(first, first + batch)), step * matrix.desc.strides[0])

    def weights(self, name: str, gates: range | None = None, *, transposed: bool = False) -> Operand:
        """Return the weights as an [inputs, gates * hidden] matrix or its transpose, packed for the plugin's matmul."""
        hidden, dims, order = self.problem.hidden, self.task[name].desc.dims, -1 if transposed else 1
        gates = gates or range(self.problem.gates)

        def read(at: Point) -> Value:
            row, column = at[::order]
            place = [column] if len(dims) == 4 else [gates.start + column // hidden, column % hidden]
            return self.task.read(name, [*self.own, row, *place])

        shape = (dims[2], dims[3] if len(dims) == 4 else len(gates) * hidden)
        return self._contractor.packed(max(self.problem.batch, 1), Operand(shape[::order], read))

    def multiply(self, a: Tensor, b: Operand, into: Tensor | None = None, *, adds: bool = False) -> Tensor:
        dims = (a.dims[0], b.dims[1])
        result = into or self.script.temporary(dims)
        if sums := self._contractor.matmul(Operand.of(a), b, dims, result, adds=adds):
            self.script.fill(result, lambda at: result[at] + sums(at) if adds else sums(at))
        return result


def part(matrix: Tensor, rows: range) -> Tensor:
    return matrix.seen_as(lambda desc: desc.submemory((len(rows), desc.dims[1]), (rows.start, 0)))


def columns(matrix: Tensor, stop: int, start: int = 0) -> Tensor:
    return matrix.seen_as(lambda desc: desc.submemory((desc.dims[0], stop - start), (0, start)))
