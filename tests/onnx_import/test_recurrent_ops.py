"""Recurrent layers: sequences of every length, 0 included, and every kind of gate."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, node_model, run_node

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.onnx import tracing

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_a_sequence_of_no_steps_ends_in_zeros(op, direction, any_engine):
    sides, rows = 1 + (direction == "bidirectional"), 4 * GATES[op]
    x, lengths = floats(2, 3, 4), np.int32([0, 2, 1])
    x[:, 0] = x[1, 2] = np.nan  # Beyond the lengths.
    weights = floats(sides, rows, 4), floats(sides, rows, 4) / 2, floats(sides, 2 * rows)
    states = [floats(sides, 3, 4) + 1] * (1 + (op == "LSTM"))
    keywords = {"constant": (1, 2, 3), "outputs": 1 + len(states), "direction": direction, "hidden_size": 4}
    model, inputs = node_model(op, x, *weights, lengths, *states, **keywords)
    all_empty = inputs | {"input4": np.int32([0, 0, 0])}
    sequence, *finals = assert_as_onnxruntime(model, inputs, all_empty, engine=any_engine)(inputs).values()
    assert not any(final[:, 0].any() for final in finals)

    # ONNX Runtime lacks the layout with the batch first, which must give the same numbers.
    x, *states = (each.swapaxes(0, 1) for each in (x, *states))
    model, inputs = node_model(op, x, *weights, lengths, *states, layout=1, **keywords)
    wanted = sequence.transpose(2, 0, 1, 3), *(final.swapaxes(0, 1) for final in finals)
    for got, want in zip(dnnl.onnx.compile(model, any_engine)(inputs).values(), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_the_clip_must_be_positive():
    with pytest.raises(dnnl.InvalidArguments, match=r"clip is 0\.0, expected more than 0"):
        run_node("RNN", floats(1, 1, 2), floats(1, 2, 2), floats(1, 2, 2), clip=0.0)


def layer(op, dims, hidden=4, sides=1, dtype=np.float32, more=(), **attrs):
    """A model whose input x has these dims, which may be names."""
    rows, direction = hidden * GATES[op], "bidirectional" if sides == 2 else "forward"
    weights = floats(sides, rows, dims[2]) / 2, floats(sides, rows, hidden) / hidden**0.5, floats(sides, 2 * rows)
    arrays = [each if each is None else each.astype(dtype) for each in (floats(1, 1, dims[2]), *weights, *more)]
    keywords = {"constant": range(1, 8), "outputs": 2 + (op == "LSTM"), "direction": direction, "hidden_size": hidden}
    model, _ = node_model(op, *arrays, **keywords, **attrs)
    for dim, extent in zip(model.graph.input[0].type.tensor_type.shape.dim, dims, strict=True):
        setattr(dim, "dim_param" if isinstance(extent, str) else "dim_value", extent)
    return model


@pytest.mark.parametrize("op", GATES)
def test_one_compilation_serves_every_length_and_batch(op, any_engine, monkeypatch):
    calls = [{"input0": floats(steps, batch, 3)} for steps, batch in [(5, 2), (1, 1), (6000, 1), (3, 11)]]
    traces, trace = [], tracing.trace
    monkeypatch.setattr(tracing, "trace", lambda *args: traces.append(args) or trace(*args))
    model = assert_as_onnxruntime(layer(op, ("steps", "batch", 3), 70, sides=2), *calls, engine=any_engine)
    assert len(traces) == [step.kind for step in model.steps].count("rnn") == 1


def test_the_number_of_steps_changes_nothing_in_the_program(any_engine):
    short, long = (dnnl.onnx.compile(layer("LSTM", (steps, 1, 3)), any_engine) for steps in (10, 100_000))
    assert len(short.steps) == len(long.steps) == 1
    assert "times" not in long.steps[0].pd.details
    assert_as_onnxruntime(layer("LSTM", (100_000, 1, 3)), {"input0": floats(100_000, 1, 3)}, engine=any_engine)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("LSTM", {"input_forget": 1, "more": (None, None, None, floats(2, 12))}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Softsign", "ScaledTanh"] * 2,
                "activation_alpha": [0.25, 0.75] * 2,
                "activation_beta": [0.5, 1.5] * 2,
            },
        ),
        ("GRU", {"activations": ["Sigmoid", "Elu", "Sigmoid", "Softplus"], "activation_alpha": [0.5], "clip": 0.5}),
        (
            "RNN",
            {"activations": ["ThresholdedRelu", "Affine"], "activation_alpha": [0.5, 0.25], "activation_beta": [2.0]},
        ),
    ],
)
def test_gates_take_any_activation(op, attrs, any_engine):
    assert_as_onnxruntime(layer(op, (3, 2, 5), sides=2, **attrs), {"input0": floats(3, 2, 5)}, engine=any_engine)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-5), (np.float16, 1e-2)])
def test_other_types_have_kernels_too(dtype, tolerance, any_engine):
    x = floats(4, 2, 3)
    want = dnnl.onnx.compile(layer("LSTM", x.shape))({"input0": x})
    model = dnnl.onnx.compile(layer("LSTM", x.shape, dtype=dtype), any_engine, fallback=False)
    for got, wanted in zip(model({"input0": x.astype(dtype)}).values(), want.values(), strict=True):
        np.testing.assert_allclose(got, wanted.astype(dtype), atol=tolerance, strict=True)
    assert not any(step.impl.startswith("reference") for step in model.steps)
