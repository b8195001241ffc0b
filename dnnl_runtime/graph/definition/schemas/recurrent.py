"""One recurrent layer. Its tensors are those of the primitives, without the axis of the layers."""

from __future__ import annotations

from functools import partial
from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.logical_tensor import Dims
from dnnl_runtime.graph.definition.schemas.base import Attribute, Attrs, Schema, first_type, flag, number, one_of, reals
from dnnl_runtime.problems.rnn import DIRECTIONS, GATES, CellActivation

_REQUIRED = ("src_layer", "weights_layer", "weights_iter", "bias", "src_iter")
OPTIONAL_INPUTS = {"use_lengths": "lengths", "use_peephole": "weights_peephole", "use_projection": "weights_projection"}
"""The optional inputs, by flag. Those whose flags are set follow the required inputs, in this order."""


def cell_of(kind: str, attrs: Attrs) -> str:
    return {"RNN": "vanilla_rnn", "LSTM": "lstm"}.get(kind) or ("lbr_gru" if attrs["linear_before_reset"] else "gru")


def input_names(kind: str, attrs: Attrs) -> list[str]:
    optional = (name for use, name in OPTIONAL_INPUTS.items() if attrs.get(use))
    return [*_REQUIRED, *["src_iter_c"] * (kind == "LSTM"), *optional]


def activations_of(attrs: Attrs) -> list[CellActivation]:
    """Return the cell's activations. Without `alphas` or `betas`, each has its default parameters."""
    names, alphas, betas = attrs["activations"].split(), attrs["alphas"], attrs["betas"]
    fits = len(alphas) in (0, len(names)) and len(betas) in (0, len(alphas))
    check(fits, f"alphas {alphas} and betas {betas} need a number for each of the activations, {names}")
    return [CellActivation.of((name, *alphas[n : n + 1], *betas[n : n + 1])) for n, name in enumerate(names)]


def _shapes(kind: str, attrs: Attrs, *inputs: Dims) -> list[Dims]:
    names, cell = input_names(kind, attrs), cell_of(kind, attrs)
    check(len(inputs) == len(names), f"it has {len(inputs)} inputs, expected {', '.join(names)}")
    given = dict(zip(names, inputs, strict=True))
    for name, rank in (("src_layer", 3), ("weights_iter", 4)):
        check(len(given[name]) == rank, f"{name} has dims {given[name]}, expected {rank} axes")
    (steps, batch, width), hidden, gates = given["src_layer"], given["weights_iter"][3], GATES[cell]
    sides = 2 if attrs["direction"].startswith("bidirectional") else 1
    state = given["weights_iter"][1] if "weights_projection" in given else hidden
    expected = {
        "weights_layer": (sides, width, gates, hidden),
        "weights_iter": (sides, state, gates, hidden),
        "bias": (sides, gates + (cell == "lbr_gru"), hidden),
        "src_iter": (sides, batch, state),
        "src_iter_c": (sides, batch, hidden),
        "lengths": (batch,),
        "weights_peephole": (sides, 3, hidden),
        "weights_projection": (sides, hidden, state),
    }
    for name in names[1:]:
        check(given[name] == expected[name], f"{name} has dims {given[name]}, expected {expected[name]}")
    activations_of(attrs)
    joined = sides if attrs["direction"].endswith("concat") else 1
    return [(steps, batch, joined * state), expected["src_iter"], expected["src_iter_c"]]


def result_names(kind: str) -> list[str]:
    return ["dst_layer", "dst_iter", *["dst_iter_c"] * (kind == "LSTM")]


def _gradient_shapes(kind: str, attrs: Attrs, *inputs: Dims) -> list[Dims]:
    count = len(result_names(kind))
    results = _shapes(kind, {**attrs, "activations": "", "alphas": (), "betas": ()}, *inputs[count:])
    for name, dims, expected in zip(result_names(kind), inputs, results, strict=False):
        check(dims == expected, f"diff_{name} has dims {dims}, expected {expected}")
    return list(inputs[count:])


def _gradient_schema(kind: str, **attributes: Attribute) -> Schema:
    """Return the schema of a backward op.

    Its inputs are the gradients of the forward op's results, followed by the forward op's inputs. Its outputs are the
    gradients of those inputs.
    """
    required, inputs = input_names(kind, {}), input_names(kind, dict.fromkeys(attributes, True))
    return Schema(
        (*(f"diff_{name}" for name in result_names(kind)), *inputs),
        {"direction": one_of(*DIRECTIONS), **attributes},
        partial(_gradient_shapes, kind),
        optional_inputs=len(inputs) - len(required),
        outputs=range(len(required), len(inputs) + 1),
        further_dtype=first_type,
    )


def _names(name: str, value: Any) -> str:
    check(isinstance(value, str), f"{name} is {value!r}, expected names with spaces between them")
    return str(value)


def _cell_schema(kind: str, *flags: str) -> Schema:
    attributes = {
        "direction": one_of(*DIRECTIONS),
        "activations": Attribute(_names, ""),
        "alphas": reals(()),
        "betas": reals(()),
        "clip": number(0.0),
        **{name: flag(False) for name in flags},
    }
    required, inputs = input_names(kind, {}), input_names(kind, dict.fromkeys(flags, True))
    outputs = (len(result_names(kind)),)
    shapes = partial(_shapes, kind)
    return Schema(tuple(inputs), attributes, shapes, first_type, len(inputs) - len(required), outputs, first_type)


SCHEMAS = {
    "GRU": _cell_schema("GRU", "use_lengths", "linear_before_reset"),
    "LSTM": _cell_schema("LSTM", *OPTIONAL_INPUTS, "couples_gates"),
    "RNN": _cell_schema("RNN", "use_lengths"),
    "GRUBackward": _gradient_schema("GRU", linear_before_reset=flag(False)),
    "LSTMBackward": _gradient_schema("LSTM", use_peephole=flag(False), use_projection=flag(False)),
    "RNNBackward": _gradient_schema("RNN", activation=one_of("tanh", "relu", "logistic")),
}
