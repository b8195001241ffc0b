"""Recurrent layers: the loops over directions, layers and steps."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import Array, widen
from dnnl_reference.cells import CellFunction, Weights
from dnnl_reference.quantization import parameters
from dnnl_reference.rounding import convert, store
from dnnl_runtime.plugin import Rnn, RnnBackward, RnnPass


class ReferenceRnn(Reference[Rnn]):
    family = Rnn

    def compute(self, problem: Rnn, tensors: Tensors) -> Results:
        scale, zero_point = (each.item() for each in parameters(tensors, "src_layer"))
        dtype, dims = problem.src_layer.dtype, problem.expected_dims()

        def as_stored(name: str, h: Array) -> Array:
            return h if problem.arguments[name].dtype.is_float else h / scale + zero_point

        def rounded(h: Array) -> Array:
            return h if dtype.is_float else scale * (widen(convert(h / scale + zero_point, dtype)) - zero_point)

        given = _with_zeros(problem, tensors, "src_iter", "src_iter_c", "attention")
        if problem.src_iter and not problem.src_iter.dtype.is_float:
            given["src_iter"] = scale * (given["src_iter"] - zero_point)
        states, cells = (
            np.zeros((*dims["workspace"][:-1], problem.c_offset)),
            np.zeros((*dims["workspace"][:-1], problem.hidden)),
        )
        states[:, :, 0, :, : problem.first_state], cells[:, :, 0] = rounded(given["src_iter"]), given["src_iter_c"]
        lengths = tensors["lengths"] if problem.lengths else np.full(problem.batch, problem.steps)
        sequences = []
        for direction in range(problem.directions):
            order = _order(problem, direction)
            inputs = widen(tensors["src_layer"])[order]
            has_ended = np.arange(problem.steps)[order, np.newaxis] >= lengths
            for layer in range(problem.layers):
                weights, h, c = (
                    _weights(problem, tensors, layer, direction),
                    states[layer, direction],
                    cells[layer, direction],
                )
                for t, x in enumerate(inputs):
                    step = CellFunction(
                        problem, weights, x, h[t, :, : problem.first_state], c[t], given["attention"][t]
                    )
                    h[t + 1, :, : problem.state], c[t + 1] = rounded(step.h), step.c
                    h[t + 1, has_ended[t]], c[t + 1, has_ended[t]] = h[t, has_ended[t]], c[t, has_ended[t]]
                inputs = np.where(has_ended[..., np.newaxis], 0, h[1:, :, : problem.state])
            sequences.append(inputs[order])

        joined = np.concatenate(sequences, -1) if problem.direction.endswith("concat") else np.sum(sequences, axis=0)
        store(tensors["dst_layer"], as_stored("dst_layer", joined))
        if problem.dst_iter:
            store(tensors["dst_iter"], as_stored("dst_iter", states[:, :, -1, :, : problem.state]))
        if problem.dst_iter_c:
            store(tensors["dst_iter_c"], cells[:, :, -1])
        if problem.workspace:
            store(tensors["workspace"], np.concatenate([states, cells], -1)[..., : dims["workspace"][-1]])
        return iter(())


class ReferenceRnnBackward(Reference[RnnBackward]):
    family = RnnBackward

    def compute(self, problem: RnnBackward, tensors: Tensors) -> Results:
        dims, workspace = problem.expected_dims(), widen(tensors["workspace"])
        given = _with_zeros(problem, tensors, "diff_dst_layer", "diff_dst_iter", "diff_dst_iter_c", "attention")
        sums = {f"diff_{name}": np.zeros(shape) for name, shape in dims.items()}
        cells = workspace[..., problem.c_offset :] if problem.cell == "lstm" else np.zeros((*workspace.shape[:-1], 1))
        for direction in range(problem.directions):
            order, start = _order(problem, direction), direction * problem.state * problem.direction.endswith("concat")
            from_above = given["diff_dst_layer"][order, :, start : start + problem.state]
            for layer in reversed(range(problem.layers)):
                own = (layer, direction)
                weights, diff_weights = (
                    _weights(problem, tensors, *own),
                    Weights(*(sums[f"diff_{n}"][own] for n in Weights._fields)),
                )
                inputs = (
                    workspace[layer - 1, direction, 1:, :, : problem.state]
                    if layer
                    else widen(tensors["src_layer"])[order]
                )
                diff_inputs, diff_h, diff_c = (
                    np.zeros(inputs.shape),
                    given["diff_dst_iter"][own],
                    given["diff_dst_iter_c"][own],
                )
                for t in reversed(range(problem.steps)):
                    h = workspace[own][t, :, : problem.first_state]
                    step = CellFunction(problem, weights, inputs[t], h, cells[own][t], given["attention"][t])
                    diff_inputs[t], diff_h, diff_c, diff_attention = step.backward(
                        diff_h + from_above[t], diff_c, diff_weights
                    )
                    sums["diff_attention"][t] = diff_attention
                sums["diff_src_iter"][own], sums["diff_src_iter_c"][own], from_above = diff_h, diff_c, diff_inputs
            sums["diff_src_layer"] += from_above[order]
        for name in problem.output_names:
            store(tensors[name], sums[name] + widen(tensors[name]) if name in problem.updated_names else sums[name])
        return iter(())


def _order(problem: RnnPass, direction: int) -> slice:
    return slice(None, None, -1 if problem.runs_backwards(direction) else 1)


def _with_zeros(problem: RnnPass, tensors: Tensors, *names: str) -> dict[str, Array]:
    dims = problem.expected_dims()
    return {
        name: widen(tensors[name]) if name in tensors else np.zeros(dims[name.removeprefix("diff_")]) for name in names
    }


def _weights(problem: RnnPass, tensors: Tensors, layer: int, direction: int) -> Weights:
    arrays = [values[layer, direction] for values in _with_zeros(problem, tensors, *Weights._fields).values()]
    return Weights(*arrays)._replace(**{} if problem.weights_projection else {"weights_projection": None})  # type: ignore[arg-type]
