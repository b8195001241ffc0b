"""`nn.LSTM`, `nn.GRU` and `nn.RNN`. Each of their layers is one op in the trace; see `whole_layers`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnl_runtime.graph.building.algebra import concat, full, move_axis, narrow, pick, stack, swap_axes
from dnnl_runtime.graph.building.recurrent import gate_biases, gate_weights, recurrent, reordered_gates
from dnnl_runtime.graph.building.traced import Traced, op_with_outputs
from dnnl_runtime.graph.definition.schemas.recurrent import input_names
from dnnl_runtime.problems.rnn import CellActivation
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

_STATES = ("src_iter", "src_iter_c")
_KINDS = {
    "lstm": ("LSTM", (0, 1, 2, 3)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_relu": ("RNN", (0,)),
    "rnn_tanh": ("RNN", (0,)),
}
"""For each cell, the graph's op, and the position of each of its gates in PyTorch's order."""


@converts("dnnl.recurrent")
def _layer(call: AtenCall, cell: str, x: Traced, *operands: Any) -> list[Traced]:
    tensors, attrs = _in_our_form(call, cell, *operands)
    return recurrent(_KINDS[cell][0], x, tensors, [CellActivation("relu")] * (cell == "rnn_relu"), **attrs)


@converts("dnnl.recurrent_backward")
def _gradients(call: AtenCall, cell: str, gradients: Sequence[Traced], x: Traced, *operands: Any) -> list[Traced]:
    (kind, order), (states, _, has_biases, is_bidirectional) = _KINDS[cell], operands
    tensors, attrs = _in_our_form(call, cell, *operands)
    attrs |= {"use_projection": "weights_projection" in tensors} if kind == "LSTM" else {}
    attrs |= {"activation": cell.removeprefix("rnn_")} if kind == "RNN" else {}
    names = input_names(kind, attrs)
    inputs = [*gradients, x, *(tensors[name] for name in names[1:])]
    found = dict(zip(names, op_with_outputs(len(names), f"{kind}Backward", inputs, attrs), strict=True))

    def in_rows(gates: Traced) -> Traced:
        """Convert gates back to PyTorch's rows. Each gate order is its own inverse."""
        rows = gates.reshape((gates.shape[0], gates.shape[1] * gates.shape[2], *gates.shape[3:]))
        return reordered_gates(rows, order).reshape(rows.shape)

    parameters = [in_rows(move_axis(found[name], 1, 3)) for name in ("weights_layer", "weights_iter")]
    biases = [bias := found["bias"]] * 2
    if kind == "GRU":  # Its last gate has two separate biases.
        biases = [narrow(bias, 1, 0, 3), concat([narrow(bias, 1, 0, 2), narrow(bias, 1, 3, 1)], 1)]
    parameters += map(in_rows, biases) if has_biases else ()
    parameters += [swap_axes(found["weights_projection"])] if "weights_projection" in found else []
    of_states = [found[name] for name in _STATES[: len(states)]]
    of_parameters = [pick(each, 0, side) for side in range(1 + is_bidirectional) for each in parameters]
    return [found["src_layer"], *of_states, *of_parameters]


def _in_our_form(
    call: AtenCall,
    cell: str,
    states: Sequence[Traced],
    parameters: Sequence[Traced],
    has_biases: bool,
    is_bidirectional: bool,
) -> tuple[dict[str, Traced], dict[str, Any]]:
    """Convert PyTorch's states and parameters to the graph op's inputs and attributes.

    Each direction has two weights, then two optional biases, then an LSTM's projection if h is narrower than c.
    """
    (kind, order), sides = _KINDS[cell], 1 + is_bidirectional
    projects = states[0].shape[2] != states[-1].shape[2]
    count = 2 + 2 * has_biases + projects
    is_alike = all(each.dtype == call.dtype for each in (*states, *parameters))
    require(call.dtype.is_float and is_alike, "its types differ")
    require(len(parameters) == sides * count and len(states[0].shape) == 3, "its arguments do not fit")
    of_inputs, of_states, *others = (stack(parameters[number::count], 0) for number in range(count))
    biases = others[:2] if has_biases else [full(of_inputs.shape[:2], 0, call.dtype)] * 2
    tensors = {
        "weights_layer": gate_weights(of_inputs, order),
        "weights_iter": gate_weights(of_states, order),
        "bias": gate_biases(biases[0], biases[1], order, kind == "GRU"),
        **dict(zip(_STATES, states, strict=False)),
        **({"weights_projection": swap_axes(others[-1])} if projects else {}),
    }
    attrs = {"direction": "bidirectional_concat" if is_bidirectional else "left2right"}
    return tensors, attrs | ({"linear_before_reset": True} if kind == "GRU" else {})
