"""`nn.LSTM`, `nn.GRU` and `nn.RNN`, each of which a trace holds as one op."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.graph.building.algebra import concat, full, narrow, stack, swap_axes
from dnnl_runtime.graph.building.recurrent import gate_biases, gate_weights, recurrent
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.problems.rnn import CellActivation
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

_KINDS = {
    "lstm": ("LSTM", (0, 1, 2, 3)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_relu": ("RNN", (0,)),
    "rnn_tanh": ("RNN", (0,)),
}
"""The graph's op, and where PyTorch has each of its gates."""


@converts("dnnl.recurrent")
def _layers(
    call: AtenCall,
    cell: str,
    x: Traced,
    states: Sequence[Traced],
    parameters: Sequence[Traced],
    has_biases: bool,
    layers: int,
    is_bidirectional: bool,
) -> list[Traced]:
    """Each layer and direction has two weights, then any two biases, then an LSTM's projection if h is narrower."""
    (kind, order), sides = _KINDS[cell], 1 + is_bidirectional
    projects = states[0].shape[2] != states[-1].shape[2]
    count = 2 + 2 * has_biases + projects
    require(
        call.dtype.is_float and all(each.dtype == call.dtype for each in (*states, *parameters)), "its types differ"
    )
    require(len(parameters) == layers * sides * count and len(states[0].shape) == 3, "its arguments do not fit")
    require(all(each.shape[0] == layers * sides for each in states), "its states are for other layers")
    attrs = {"direction": "bidirectional_concat" if is_bidirectional else "left2right"}
    flags = {"linear_before_reset": True} if kind == "GRU" else {}
    activations, finals = [CellActivation("relu")] * (cell == "rnn_relu"), []
    for layer in range(layers):
        own = parameters[layer * sides * count : (layer + 1) * sides * count]
        of_inputs, of_states, *others = (stack(own[number::count], 0) for number in range(count))
        biases = others[:2] if has_biases else [full(of_inputs.shape[:2], 0, call.dtype)] * 2
        tensors = {
            "weights_layer": gate_weights(of_inputs, order),
            "weights_iter": gate_weights(of_states, order),
            "bias": gate_biases(biases[0], biases[1], order, kind == "GRU"),
            **{
                name: narrow(s, 0, layer * sides, sides)
                for name, s in zip(("src_iter", "src_iter_c"), states, strict=False)
            },
            **({"weights_projection": swap_axes(others[-1])} if projects else {}),
        }
        x, *last = recurrent(kind, x, tensors, activations, **attrs, **flags)
        finals.append(last)
    return [x, *(concat(each, 0) for each in zip(*finals, strict=True))]
