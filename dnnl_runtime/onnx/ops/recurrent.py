"""RNN, GRU and LSTM, with ONNX's weights brought into the order of the graph's ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import concat, full, narrow, split, swap_axes, where
from dnnl_runtime.graph.building.recurrent import gate_biases, gate_weights, recurrent, reordered_gates
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.problems.rnn import CellActivation

_FUNCTIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("relu", ()),
    "tanh": ("tanh", ()),
    "sigmoid": ("logistic", ()),
    "softplus": ("soft_relu", ()),
    "softsign": ("softsign", ()),
    "elu": ("elu", (1.0,)),
    "leakyrelu": ("relu", (0.01,)),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "affine": ("linear", (1.0, 0.0)),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "hardsigmoid": ("hardsigmoid", (0.2, 0.5)),
}
"""Maps ONNX's activation names to ours, with the defaults of the alpha and beta that each takes."""
_KINDS = {
    "RNN": ((0,), ["Tanh"]),
    "GRU": ((0, 1, 2), ["Sigmoid", "Tanh"]),
    "LSTM": ((0, 2, 3, 1), ["Sigmoid", "Tanh", "Tanh"]),
}
"""For each op, the position of each of our gates in ONNX's order, and the default activations."""
_PEEPHOLES = (0, 2, 1)
_DIRECTIONS = {"forward": "left2right", "reverse": "right2left", "bidirectional": "bidirectional_concat"}


@converts(*_KINDS)
def _recurrent(call: Call, x: Traced, w: Traced, r: Traced, *optional: Traced | None) -> Results:
    return recurrent_layer(call, call.node.op_type, x, w, r, *optional)


def recurrent_layer(call: Call, kind: str, x: Traced, w: Traced, r: Traced, *optional: Traced | None) -> Results:
    direction = call.choice("direction", *_DIRECTIONS)
    (order, usual), sides = _KINDS[kind], 1 + (direction == "bidirectional")
    bias, lengths, *initial, peepholes = [*optional, *[None] * 5][:5]
    check(x.rank == r.rank == 3, f"X has dims {x.shape} and R {r.shape}, expected 3 axes")

    def in_order(tensor: Traced) -> Traced:
        """Swap the first two axes if `layout` is 1, which converts to or from the batch-second layout."""
        return swap_axes(tensor, 0, 1) if call["layout"] and tensor.rank > 1 else tensor

    x, size, rows = in_order(x), r.shape[2], len(order) * r.shape[2]
    steps, batch, features = x.shape
    check(call["clip"] is None or call["clip"] > 0, f"clip is {call['clip']}, expected more than 0")
    check(call["hidden_size"] in (None, size), f"hidden_size is {call['hidden_size']}, but R has dims {r.shape}")
    is_linear_first = bool(call["linear_before_reset"])
    biases = split(_shaped("B", bias, x, sides, 2 * rows), 1, [rows, rows])
    tensors = {
        "weights_layer": gate_weights(_shaped("W", w, x, sides, rows, features), order),
        "weights_iter": gate_weights(_shaped("R", r, x, sides, rows, size), order),
        "bias": gate_biases(biases[0], biases[1], order, is_linear_first),
    }
    for name, state in zip(("src_iter", "src_iter_c"), initial[: 1 + (kind == "LSTM")], strict=False):
        tensors[name] = _shaped("a state", state and in_order(state), x, sides, batch, size)
    if peepholes:
        tensors["weights_peephole"] = reordered_gates(_shaped("P", peepholes, x, sides, 3 * size), _PEEPHOLES)
    if lengths:
        check(lengths.shape == (batch,), f"sequence_lens has dims {lengths.shape}, expected {(batch,)}")
        call.checks.within(lengths, 0, steps, "a length is outside the sequence")
    flags = {"GRU": {"linear_before_reset": is_linear_first}, "LSTM": {"couples_gates": bool(call["input_forget"])}}

    def layer(direction: str, tensors: dict[str, Traced], activations: Sequence[CellActivation]) -> list[Traced]:
        own = {"direction": _DIRECTIONS[direction], "clip": call["clip"] or 0.0, **flags.get(kind, {})}
        is_usual = [*activations] == [CellActivation.of(_FUNCTIONS[name.lower()][0]) for name in usual]
        return recurrent(
            kind, x, tensors | ({"lengths": lengths} if lengths else {}), () if is_usual else activations, **own
        )

    activations = list(_activations(call, usual * sides))
    first, last = activations[: len(usual)], activations[(sides - 1) * len(usual) : sides * len(usual)]
    if first == last:
        sequence, *finals = layer(direction, tensors, first)
    else:
        halves = [{name: narrow(each, 0, side, 1) for name, each in tensors.items()} for side in (0, 1)]
        pairs = zip(layer("forward", halves[0], first), layer("reverse", halves[1], last), strict=True)
        sequence, *finals = (concat(pair, 0 if number else 2) for number, pair in enumerate(pairs))
    # ONNX does not define a sequence of length 0. ONNX Runtime gives zeros for it, not the initial states.
    if lengths:
        finals = [where(lengths.reshape((batch, 1)) > 0, each, 0) for each in finals]
    elif not steps:
        finals = [full(each.shape, 0, each.dtype) for each in finals]
    sequence = sequence.reshape((steps, batch, sides, size)).transpose((1, 0, 2, 3) if call["layout"] else (0, 2, 1, 3))
    return [sequence, *map(in_order, finals)]


def _shaped(name: str, given: Traced | None, x: Traced, *dims: int) -> Traced:
    """Check the dims of an optional input, or return zeros if it is omitted."""
    if not given:
        return full(dims, 0, x.dtype)
    check(given.shape == dims, f"{name} has dims {given.shape}, expected {dims}")
    return given


def _activations(call: Call, usual: Sequence[str]) -> Iterator[CellActivation]:
    names = call["activations"] or usual
    check(len(names) >= len(usual), f"activations is {names}, expected {len(usual)} names")
    given = iter(call["activation_alpha"] or ()), iter(call["activation_beta"] or ())
    for name in names:
        check(name.lower() in _FUNCTIONS, f"unknown activation {name!r}")
        ours, defaults = _FUNCTIONS[name.lower()]
        yield CellActivation.of([ours, *(next(each, default) for each, default in zip(given, defaults, strict=False))])
