"""Sequences of every length, 0 included."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, node_model, run_node

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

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
