"""Recurrent layers.

Each format stacks the gates along the rows of its weights in its own order. `order` gives, for each gate in our order,
its position in the format.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dnnl_runtime.graph.building.algebra import concat, move_axis, narrow
from dnnl_runtime.graph.building.traced import Traced, constant, op, op_with_outputs
from dnnl_runtime.graph.definition.schemas.recurrent import OPTIONAL_INPUTS, input_names
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.rnn import CellActivation


def reordered_gates(x: Traced, order: Sequence[int]) -> Traced:
    """Reshape [directions, gates * hidden, ...] to [directions, gates, hidden, ...], with the gates in our order."""
    x = x.reshape((x.shape[0], len(order), x.shape[1] // len(order), *x.shape[2:]))
    return x if list(order) == sorted(order) else op("Gather", x, constant(order, DataType.s32), axis=1)


def gate_weights(weights: Traced, order: Sequence[int]) -> Traced:
    """Rearrange [directions, gates * hidden, inputs] to [directions, inputs, gates, hidden]."""
    return move_axis(reordered_gates(weights, order), 3, 1)


def gate_biases(of_inputs: Traced, of_states: Traced, order: Sequence[int], linear_before_reset: bool) -> Traced:
    """Add the input and state biases. With `linear_before_reset`, those of a GRU's last gate stay separate."""
    of_inputs, of_states = (reordered_gates(each.widened(), order) for each in (of_inputs, of_states))
    if not linear_before_reset:
        return of_inputs + of_states
    return concat([narrow(of_inputs + of_states, 1, 0, 2), narrow(of_inputs, 1, 2, 1), narrow(of_states, 1, 2, 1)], 1)


def recurrent(
    kind: str, x: Traced, tensors: Mapping[str, Traced], activations: Sequence[CellActivation] = (), **attrs: Any
) -> list[Traced]:
    """Return the h of all steps, the last h, and an LSTM's last c. `tensors` has the op's other inputs by name."""
    attrs |= {use: True for use, name in OPTIONAL_INPUTS.items() if name in tensors}
    if activations:
        names, attrs["alphas"], attrs["betas"] = zip(*activations, strict=True)
        attrs["activations"] = " ".join(names)
    inputs = [x, *(tensors[name] for name in input_names(kind, attrs)[1:])]
    return op_with_outputs(3 if kind == "LSTM" else 2, kind, inputs, attrs)
