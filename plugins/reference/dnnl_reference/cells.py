"""One step of a recurrent layer, and its gradient. Gates lie on axis 1 of [batch, gates, hidden]."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dnnl_reference.boxes import Array
from dnnl_reference.functions import derivative, eltwise
from dnnl_runtime.plugin import EltwiseOp, RnnPass


class Weights(NamedTuple):
    """The weights of one layer and direction, or their gradients."""

    weights_layer: Array
    weights_iter: Array
    bias: Array
    weights_peephole: Array
    weights_projection: Array | None


def _activation(name: str, alpha: float, beta: float, x: Array) -> Array:
    match name:
        case "softsign":
            return np.asarray(x / (1 + np.abs(x)))
        case "scaled_tanh":
            return np.asarray(alpha * np.tanh(beta * x))
        case "thresholded_relu":
            return np.where(x > alpha, x, 0)
    return eltwise(EltwiseOp(name, alpha, beta), x)


class CellFunction:
    """Computes the new `h` and `c` from x and the old ones. Cells without c or attention get zeros for them."""

    def __init__(self, problem: RnnPass, weights: Weights, x: Array, h: Array, c: Array, attention: Array) -> None:
        self._problem, self._weights = problem, weights
        self._x, self._old_h, self._old_c, self._attention = x, h, c, attention
        from_x = np.tensordot(x, weights.weights_layer, 1) + weights.bias[: weights.weights_layer.shape[1]]
        from_h = np.tensordot(h, weights.weights_iter, 1)
        self.c = c
        if problem.activation:
            self._sums = from_x[:, 0] + from_h[:, 0]
            self.h = self._squashed(0, self._sums)
        elif problem.cell == "lstm":
            self._lstm(from_x + from_h)
        else:
            self._gru(from_x, from_h)

    def _squashed(self, role: int, sums: Array) -> Array:
        """Clip the sums, and apply the gates' activation for role 0, or the candidate's for role 1."""
        limit = self._problem.clip or np.inf
        return _activation(*self._problem.functions[role], np.clip(sums, -limit, limit))

    def _lstm(self, sums: Array) -> None:
        peephole, projection, c = self._weights.weights_peephole, self._weights.weights_projection, self._old_c
        enter, forget = (self._squashed(0, sums[:, gate] + peephole[gate] * c) for gate in (0, 1))
        forget, candidate = 1 - enter if self._problem.couples_gates else forget, self._squashed(1, sums[:, 2])
        self.c = forget * c + enter * candidate
        leave = self._squashed(0, sums[:, 3] + peephole[2] * self.c)
        self._gates = [enter, forget, candidate, leave]
        self._unprojected = leave * _activation(*self._problem.functions[2], self.c)
        self.h = self._unprojected if projection is None else self._unprojected @ projection

    def _gru(self, from_x: Array, from_h: Array) -> None:
        update, reset = (self._squashed(0, from_x[:, gate] + from_h[:, gate]) for gate in (0, 1))
        if self._problem.is_linear_before_reset:
            self._recurrent = from_h[:, 2] + self._weights.bias[3]
            candidate = self._squashed(1, from_x[:, 2] + reset * self._recurrent)
        else:
            candidate = self._squashed(1, from_x[:, 2] + (reset * self._old_h) @ self._weights.weights_iter[:, 2])
        self._gates, kept = [update, reset, candidate], (1 - self._attention) * update
        self.h = kept * self._old_h + (1 - kept) * candidate

    def backward(self, diff_h: Array, diff_c: Array, diff_weights: Weights) -> tuple[Array, Array, Array, Array]:
        """Adds to `diff_weights`, and returns the gradients of x, the old h and c, and the attention."""
        diff_attention = np.zeros_like(self._attention)
        if self._problem.activation:
            slope = derivative(self._problem.activation, self._sums, self._problem.real_type, of_dst=False)
            diff_sums = (diff_h * slope)[:, np.newaxis]
            diff_old_h = self._through_state(diff_sums, diff_weights)
        elif self._problem.cell == "lstm":
            diff_sums, diff_c = self._lstm_backward(diff_h, diff_c, diff_weights)
            diff_old_h = self._through_state(diff_sums, diff_weights)
        else:
            diff_sums, diff_old_h, diff_attention = self._gru_backward(diff_h, diff_weights)
        diff_weights.weights_layer[...] += np.tensordot(self._x.T, diff_sums, 1)
        diff_weights.bias[: diff_sums.shape[1]] += diff_sums.sum(0)
        return np.einsum("ngh,cgh->nc", diff_sums, self._weights.weights_layer), diff_old_h, diff_c, diff_attention

    def _through_state(self, diff_sums: Array, diff_weights: Weights) -> Array:
        """Backpropagate through the old h times the first gates of weights_iter, and return the gradient of h."""
        gates = slice(diff_sums.shape[1])
        diff_weights.weights_iter[:, gates] += np.tensordot(self._old_h.T, diff_sums, 1)
        return np.asarray(np.einsum("ngh,cgh->nc", diff_sums, self._weights.weights_iter[:, gates]))

    def _lstm_backward(self, diff_h: Array, diff_c: Array, diff_weights: Weights) -> tuple[Array, Array]:
        (enter, forget, candidate, leave), peephole = self._gates, self._weights.weights_peephole
        if self._weights.weights_projection is not None and diff_weights.weights_projection is not None:
            diff_weights.weights_projection[...] += self._unprojected.T @ diff_h
            diff_h = diff_h @ self._weights.weights_projection.T
        squashed = np.tanh(self.c)
        diff_leave = diff_h * squashed * leave * (1 - leave)
        diff_c = diff_c + diff_h * leave * (1 - squashed**2) + diff_leave * peephole[2]
        diff_enter = diff_c * candidate * enter * (1 - enter)
        diff_forget = diff_c * self._old_c * forget * (1 - forget)
        seen = [diff_enter * self._old_c, diff_forget * self._old_c, diff_leave * self.c]
        diff_weights.weights_peephole[...] += np.sum(seen, axis=1)
        diff_sums = np.stack([diff_enter, diff_forget, diff_c * enter * (1 - candidate**2), diff_leave], axis=1)
        return diff_sums, diff_c * forget + diff_enter * peephole[0] + diff_forget * peephole[1]

    def _gru_backward(self, diff_h: Array, diff_weights: Weights) -> tuple[Array, Array, Array]:
        (update, reset, candidate), old_h = self._gates, self._old_h
        kept, diff_kept = (1 - self._attention) * update, diff_h * (old_h - candidate)
        diff_update = diff_kept * (1 - self._attention) * update * (1 - update)
        diff_candidate = diff_h * (1 - kept) * (1 - candidate**2)
        if self._problem.is_linear_before_reset:
            diff_reset, diff_recurrent = diff_candidate * self._recurrent * reset * (1 - reset), diff_candidate * reset
            diff_weights.bias[3] += diff_recurrent.sum(0)
            diff_old_h = self._through_state(np.stack([diff_update, diff_reset, diff_recurrent], axis=1), diff_weights)
        else:
            diff_weights.weights_iter[:, 2] += (reset * old_h).T @ diff_candidate
            diff_reset_h = diff_candidate @ self._weights.weights_iter[:, 2].T
            diff_reset = diff_reset_h * old_h * reset * (1 - reset)
            diff_old_h = diff_reset_h * reset + self._through_state(
                np.stack([diff_update, diff_reset], 1), diff_weights
            )
        diff_sums = np.stack([diff_update, diff_reset, diff_candidate], axis=1)
        return diff_sums, diff_old_h + diff_h * kept, -(diff_kept * update).sum(-1, keepdims=True)
