"""The formulas of a recurrent cell and of its gradients, for one step and one element of [batch, hidden]."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_runtime.compose.derivatives import derivative
from dnnl_runtime.compose.script import Reader
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Int,
    Point,
    Store,
    Tensor,
    Value,
    constant,
    where,
)
from dnnl_runtime.formula.conversions import saturate
from dnnl_runtime.problems import Rnn, RnnPass
from dnnl_runtime.problems.rnn import CellActivation


class Matrices(NamedTuple):
    """The matrices that a step reads, each with one row per sequence. A cell reads only those that it needs."""

    states: Reader
    """The previous h, followed in the same row by an LSTM's previous c."""
    from_x: Reader
    """The input times weights_layer, gate after gate. `from_h` is likewise the previous h times weights_iter."""
    from_h: Reader
    from_reset_h: Reader | None = None
    attention: Reader | None = None

    @staticmethod
    def of(*tensors: Tensor | None) -> Matrices:
        """Build the readers from one tensor, or None, for each field."""
        return Matrices._make(each and each.__getitem__ for each in tensors)


class Cell:
    def __init__(self, task: Task[RnnPass], own: tuple[int, Int], given: Matrices, row: Int, unit: Int) -> None:
        """`own` is the (layer, direction) that the cell belongs to."""
        self._task, self._own, self._given, self._row, self._unit = task, own, given, row, unit
        problem = task.problem
        self.old_h = given.states([row, unit])
        if problem.activation:
            self.h = self._squashed(0, self._sum(0))
        elif problem.cell == "lstm":
            self.old_c = given.states([row, problem.c_offset + unit])
            self.enter, forget = (self._squashed(0, self._sum(n) + self._peeping(n, self.old_c)) for n in (0, 1))
            self.forget = 1 - self.enter if problem.couples_gates else forget
            self.candidate = self._squashed(1, self._sum(2))
            self.c = self.forget * self.old_c + self.enter * self.candidate
            self.leave = self._squashed(0, self._sum(3) + self._peeping(2, self.c))
            self.h = self.leave * _activation(problem.functions[2], self.c)
        else:
            self.update, self.reset = (self._squashed(0, self._sum(gate)) for gate in (0, 1))
            self._unattended = 1 - given.attention([row, 0]) if given.attention else constant(1, task.kind)
            self.kept = self.update * self._unattended
            if problem.is_linear_before_reset:
                self._recurrent = self._gate(given.from_h, 2) + self._parameter("bias", 3)
                recurrent: Value | float = self.reset * self._recurrent
            else:
                recurrent = self._gate(given.from_reset_h, 0) if given.from_reset_h else 0
            self.candidate = self._squashed(1, self._gate(given.from_x, 2) + self._parameter("bias", 2) + recurrent)
            self.h = self.kept * self.old_h + (1 - self.kept) * self.candidate

    def vanilla_slopes(self, diff_h: Value) -> list[Value]:
        """Return the gradient of the gate's pre-activation, as a list of one."""
        assert self._task.problem.activation
        return [diff_h * derivative(self._task.problem.activation, self._sum(0))]

    def lstm_slopes(self, diff_h: Value, diff_c: Value) -> tuple[list[Value], Value]:
        """Return the gradients of the four gates' pre-activations, and the gradient of the previous c."""
        squashed = self.c.function("tanh")
        diff_leave = diff_h * squashed * _bell(self.leave)
        diff_c = diff_c + diff_h * self.leave * (1 - squashed * squashed) + self._peeping(2, diff_leave)
        diff_enter, diff_forget = diff_c * self.candidate * _bell(self.enter), diff_c * self.old_c * _bell(self.forget)
        diff_candidate = diff_c * self.enter * (1 - self.candidate * self.candidate)
        diff_old_c = diff_c * self.forget + self._peeping(0, diff_enter) + self._peeping(1, diff_forget)
        return [diff_enter, diff_forget, diff_candidate, diff_leave], diff_old_c

    def gru_slopes(self, diff_h: Value) -> tuple[Value, Value, Value]:
        """Return the gradients of the update gate's and the candidate's pre-activations, and of the attention."""
        diff_kept = diff_h * (self.old_h - self.candidate)
        diff_candidate = diff_h * (1 - self.kept) * (1 - self.candidate * self.candidate)
        return diff_kept * self._unattended * _bell(self.update), diff_candidate, -(diff_kept * self.update)

    def reset_slope(self, diff_product: Value) -> Value:
        """Return the gradient of the reset gate's pre-activation.

        `diff_product` is the gradient of reset * h, or of reset * (h @ weights + bias) with linear-before-reset.
        """
        other = self._recurrent if self._task.problem.is_linear_before_reset else self.old_h
        return diff_product * other * _bell(self.reset)

    def _squashed(self, role: int, x: Value) -> Value:
        """Clip x if the problem asks for it, and apply the activation of the gates (role 0) or the candidate (1)."""
        limit = self._task.problem.clip
        return _activation(self._task.problem.functions[role], x.function("clip", -limit, limit) if limit else x)

    def _sum(self, gate: int) -> Value:
        return (
            self._gate(self._given.from_x, gate) + self._gate(self._given.from_h, gate) + self._parameter("bias", gate)
        )

    def _gate(self, products: Reader, gate: int) -> Value:
        return products([self._row, gate * self._task.problem.hidden + self._unit])

    def _parameter(self, name: str, gate: int) -> Value | float:
        return self._task.read(name, [*self._own, gate, self._unit]) if name in self._task else 0

    def _peeping(self, gate: int, value: Value) -> Value | float:
        return value * self._parameter("weights_peephole", gate) if "weights_peephole" in self._task else 0


def _activation(function: CellActivation, x: Value) -> Value:
    name, alpha, beta = function
    match name:
        case "softsign":
            return x / (abs(x) + 1)
        case "scaled_tanh":
            return (x * beta).function("tanh") * alpha
        case "thresholded_relu":
            return where(x > alpha, x, 0)
    return x.function(name, alpha, beta)


def _bell(gate: Value) -> Value:
    """Return the derivative of the logistic function, given its output."""
    return gate * (1 - gate)


def first_h(task: Task[Rnn], at: Point) -> Value:
    if not (desc := task.problem.src_iter):
        return rounded_h(task, constant(0, task.kind))
    h = task["src_iter"][at].to(task.kind)
    return rounded_h(task, h if desc.dtype.is_float else _real(task, h))


def store_h(task: Task[Rnn], name: str, at: Point, h: Value) -> Store:
    return task[name].store(at, h if task[name].dtype.is_float else _quantized(task, h))


def rounded_h(task: Task[Rnn], h: Value) -> Value:
    """Return h as the next step reads it. With integer data, h is quantized and dequantized again."""
    dtype = task["src_layer"].dtype
    return h if dtype.is_float else _real(task, saturate(_quantized(task, h), dtype).to(task.kind))


def _quantized(task: Task[Rnn], h: Value) -> Value:
    return h / task.scale("src_layer", [0] * 3) + task.zero_point("src_layer", [0] * 3)


def _real(task: Task[Rnn], stored: Value) -> Value:
    return (stored - task.zero_point("src_layer", [0] * 3)) * task.scale("src_layer", [0] * 3)
