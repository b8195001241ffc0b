"""RNN, GRU and LSTM, unrolled: ONNX lets each gate have any activation, which the primitives do not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import full, narrow, pick, split, stack, where
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.onnx.call import Call, Results, converts

MOST_STEPS = 4096

_Activation: TypeAlias = Callable[[Traced], Traced]
_FUNCTIONS: dict[str, tuple[Callable[..., Traced], tuple[float, ...]]] = {
    "relu": (lambda x: x.apply("ReLU"), ()),
    "tanh": (lambda x: x.apply("Tanh"), ()),
    "sigmoid": (lambda x: x.apply("Sigmoid"), ()),
    "softplus": (lambda x: x.apply("SoftPlus"), ()),
    "softsign": (lambda x: x / (x.apply("Abs") + 1), ()),
    "elu": (lambda x, alpha: x.apply("Elu", alpha=alpha), (1.0,)),
    "leakyrelu": (lambda x, alpha: x.apply("LeakyReLU", alpha=alpha), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: where(x > alpha, x, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).apply("Tanh") * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: x.apply("HardSigmoid", alpha=alpha, beta=beta), (0.2, 0.5)),
}
"""Each with the defaults of the alpha and beta that it takes."""


class _Cell(NamedTuple):
    """One direction's step. It gets the input's share of all gates, and the states."""

    call: Call
    weights: Traced
    bias: Traced
    peepholes: Traced | None
    activations: Sequence[_Activation]

    def gate(self, number: int, x: Traced) -> Traced:
        limit = self.call["clip"]
        return self.activations[number](x if limit is None else x.apply("Clamp", min=-limit, max=limit))

    def recurrence(self, hidden: Traced, first: int, count: int) -> Traced:
        """The hidden state's share of some gates."""
        size = self.weights.shape[1]
        weights, bias = (narrow(each, 0, first * size, count * size) for each in (self.weights, self.bias))
        return op("MatMul", hidden, weights, bias, transpose_b=True)

    def rnn(self, x: Traced, hidden: Traced) -> list[Traced]:
        return [self.gate(0, x + self.recurrence(hidden, 0, 1))]

    def gru(self, x: Traced, hidden: Traced) -> list[Traced]:
        size = hidden.shape[1]
        update, reset = _parts(self.gate(0, narrow(x, 1, 0, 2 * size) + self.recurrence(hidden, 0, 2)), 2)
        is_linear_first = self.call["linear_before_reset"]
        past = self.recurrence(hidden, 2, 1) * reset if is_linear_first else self.recurrence(hidden * reset, 2, 1)
        return [(1 - update) * self.gate(1, narrow(x, 1, 2 * size, size) + past) + update * hidden]

    def lstm(self, x: Traced, hidden: Traced, memory: Traced) -> list[Traced]:
        def peeping(number: int, gate: Traced, seen: Traced) -> Traced:
            return self.gate(0, gate + _parts(self.peepholes, 3)[number] * seen if self.peepholes else gate)

        entry, exit, forget, candidate = _parts(x + self.recurrence(hidden, 0, 4), 4)
        entry = peeping(0, entry, memory)
        forget = 1 - entry if self.call["input_forget"] else peeping(2, forget, memory)
        memory = forget * memory + entry * self.gate(1, candidate)
        return [peeping(1, exit, memory) * self.activations[2](memory), memory]


_KINDS: dict[str, tuple[Callable[..., list[Traced]], int, list[str]]] = {
    "RNN": (_Cell.rnn, 1, ["Tanh"]),
    "GRU": (_Cell.gru, 3, ["Sigmoid", "Tanh"]),
    "LSTM": (_Cell.lstm, 4, ["Sigmoid", "Tanh", "Tanh"]),
}
"""The step, the number of gates and the usual activations."""


@converts(*_KINDS)
def _recurrent(call: Call, x: Traced, w: Traced, r: Traced, *optional: Traced | None) -> Results:
    step, gates, usual = _KINDS[call.node.op_type]
    bias, lengths, *initial, peepholes = [*optional, *[None] * 5][:5]
    direction = call.choice("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    check(x.rank == r.rank == 3, f"X has dims {x.shape} and R {r.shape}, expected 3 axes")

    def in_order(tensor: Traced) -> Traced:
        """From the op's layout to batch second, or back."""
        return tensor.transpose((1, 0, 2)) if call["layout"] else tensor

    dtype, x, count, size = x.dtype, in_order(x).widened(), len(backwards), r.shape[2]
    steps, batch, features = int(x.shape[0]), *x.shape[1:]
    if not 0 < steps <= MOST_STEPS:
        raise Unimplemented(f"it has {steps} steps, and 1 to {MOST_STEPS} are supported")
    check(call["clip"] is None or call["clip"] > 0, f"clip is {call['clip']}, expected more than 0")
    check(call["hidden_size"] in (None, size), f"hidden_size is {call['hidden_size']}, but R has dims {r.shape}")
    w, r = _shaped("W", w, x, count, gates * size, features), _shaped("R", r, x, count, gates * size, size)
    bias = _shaped("B", bias, x, count, 2 * gates * size)
    peepholes = peepholes and _shaped("P", peepholes, x, count, 3 * size)
    starts = [
        _shaped("a state", each and in_order(each), x, count, batch, size) for each in initial[: 1 + (gates == 4)]
    ]
    if lengths:
        check(lengths.shape == (batch,), f"sequence_lens has dims {lengths.shape}, expected {(batch,)}")
        call.checks.within(lengths, 0, steps, "a length is outside the sequence")
    activations = list(_activations(call, usual * count))

    sequences, finals = [], []
    for side, is_backwards in enumerate(backwards):
        input_bias, state_bias = _parts(pick(bias, 0, side), 2)
        own = activations[side * len(usual) :]
        cell = _Cell(call, pick(r, 0, side), state_bias, peepholes and pick(peepholes, 0, side), own)
        shares = op("MatMul", x, pick(w, 0, side), input_bias, transpose_b=True)
        states, outputs = [pick(start, 0, side) for start in starts], {}
        for time in reversed(range(steps)) if is_backwards else range(steps):
            following = step(cell, pick(shares, 0, time), *states)
            outputs[time] = following[0]
            if lengths:
                is_running = lengths.reshape((batch, 1)) > time
                outputs[time] = where(is_running, following[0], 0)
                following = [where(is_running, new, old) for new, old in zip(following, states, strict=True)]
            states = following
        sequences.append(stack([outputs[time] for time in range(steps)], 0))
        # ONNX is silent on a sequence of no steps. ONNX Runtime gives zeros for it, and not the initial states.
        finals.append([where(lengths.reshape((batch, 1)) > 0, each, 0) for each in states] if lengths else states)
    sequence = stack(sequences, 1).transpose((2, 0, 1, 3) if call["layout"] else range(4))
    return [each.to(dtype) for each in (sequence, *(in_order(stack(kind, 0)) for kind in zip(*finals, strict=True)))]


def _shaped(name: str, given: Traced | None, x: Traced, *dims: int) -> Traced:
    """In the type of x; zeros if it is left out."""
    if not given:
        return full(dims, 0, x.dtype)
    check(given.shape == dims, f"{name} has dims {given.shape}, expected {dims}")
    return given.to(x.dtype)


def _parts(x: Traced, count: int) -> list[Traced]:
    return split(x, -1, [x.shape[-1] // count] * count)


def _activations(call: Call, usual: Sequence[str]) -> Iterator[_Activation]:
    names = call["activations"] or usual
    check(len(names) >= len(usual), f"activations is {names}, expected {len(usual)} names")
    given = iter(call["activation_alpha"] or ()), iter(call["activation_beta"] or ())
    for name in names:
        check(name.lower() in _FUNCTIONS, f"unknown activation {name!r}")
        function, defaults = _FUNCTIONS[name.lower()]
        yield _with_parameters(function, [next(each, default) for each, default in zip(given, defaults, strict=False)])


def _with_parameters(function: Callable[..., Traced], parameters: Sequence[float]) -> _Activation:
    return lambda x: function(x, *parameters)
