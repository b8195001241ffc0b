"""One step of a recurrent layer at one point of [batch, hidden], and the slopes there."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_runtime.compose.derivatives import derivative, logistic
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Int,
    Tensor,
    Value,
    constant,
)
from dnnl_runtime.problems import RnnPass


class Matrices(NamedTuple):
    """What a step reads, each with a row per sequence. A cell's formulas touch only those that it has."""

    states: Tensor
    """The old h, then the old c."""
    from_x: Tensor
    """The products of the inputs with the weights, gate after gate; and so for the old h."""
    from_h: Tensor
    from_reset_h: Tensor | None = None
    attention: Tensor | None = None


class Cell:
    def __init__(self, task: Task[RnnPass], own: tuple[int, int], given: Matrices, row: Int, unit: Int) -> None:
        """`own` is the layer and the direction."""
        self._task, self._own, self._given, self._row, self._unit = task, own, given, row, unit
        problem = task.problem
        self.old_h = given.states[row, unit]
        if problem.activation:
            self.h = self._sum(0).function(problem.activation)
        elif problem.cell == "lstm":
            self.old_c = given.states[row, problem.c_offset + unit]
            self.enter, self.forget = (logistic(self._sum(gate) + self._peeping(gate, self.old_c)) for gate in (0, 1))
            self.candidate = self._sum(2).function("tanh")
            self.c = self.forget * self.old_c + self.enter * self.candidate
            self.leave = logistic(self._sum(3) + self._peeping(2, self.c))
            self.h = self.leave * self.c.function("tanh")
        else:
            self.update, self.reset = logistic(self._sum(0)), logistic(self._sum(1))
            self._unattended = 1 - given.attention[row, 0] if given.attention else constant(1)
            self.kept = self.update * self._unattended
            if problem.is_linear_before_reset:
                self._recurrent = self._gate(given.from_h, 2) + self._parameter("bias", 3)
                recurrent: Value | float = self.reset * self._recurrent
            else:
                recurrent = self._gate(given.from_reset_h, 0) if given.from_reset_h else 0
            self.candidate = (self._gate(given.from_x, 2) + self._parameter("bias", 2) + recurrent).function("tanh")
            self.h = self.kept * self.old_h + (1 - self.kept) * self.candidate

    def vanilla_slopes(self, diff_h: Value) -> list[Value]:
        """The gradient of each gate's sum, as the other two methods give first."""
        assert self._task.problem.activation
        return [diff_h * derivative(self._task.problem.activation, self._sum(0))]

    def lstm_slopes(self, diff_h: Value, diff_c: Value) -> tuple[list[Value], Value]:
        """And that of the old c."""
        squashed = self.c.function("tanh")
        diff_leave = diff_h * squashed * _bell(self.leave)
        diff_c = diff_c + diff_h * self.leave * (1 - squashed * squashed) + self._peeping(2, diff_leave)
        diff_enter, diff_forget = diff_c * self.candidate * _bell(self.enter), diff_c * self.old_c * _bell(self.forget)
        diff_candidate = diff_c * self.enter * (1 - self.candidate * self.candidate)
        diff_old_c = diff_c * self.forget + self._peeping(0, diff_enter) + self._peeping(1, diff_forget)
        return [diff_enter, diff_forget, diff_candidate, diff_leave], diff_old_c

    def gru_slopes(self, diff_h: Value) -> tuple[Value, Value, Value]:
        """Of the update gate's sum, the candidate's sum, and the attention."""
        diff_kept = diff_h * (self.old_h - self.candidate)
        diff_candidate = diff_h * (1 - self.kept) * (1 - self.candidate * self.candidate)
        return diff_kept * self._unattended * _bell(self.update), diff_candidate, -(diff_kept * self.update)

    def reset_slope(self, diff_product: Value) -> Value:
        """Of the reset gate's sum, from that of the gate's product with the old h or with its image."""
        other = self._recurrent if self._task.problem.is_linear_before_reset else self.old_h
        return diff_product * other * _bell(self.reset)

    def _sum(self, gate: int) -> Value:
        return (
            self._gate(self._given.from_x, gate) + self._gate(self._given.from_h, gate) + self._parameter("bias", gate)
        )

    def _gate(self, products: Tensor, gate: int) -> Value:
        return products[self._row, gate * self._task.problem.hidden + self._unit]

    def _parameter(self, name: str, gate: int) -> Value | float:
        return self._task.read(name, [*self._own, gate, self._unit]) if name in self._task else 0

    def _peeping(self, gate: int, value: Value) -> Value | float:
        return value * self._parameter("weights_peephole", gate) if "weights_peephole" in self._task else 0


def _bell(gate: Value) -> Value:
    """The slope of the logistic function where it has this value."""
    return gate * (1 - gate)
