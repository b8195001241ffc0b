"""NaN is the largest value for the ops that choose elements, and spreads through those that compute extremes."""

import itertools

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, node_model, run_node

ROWS = np.float32([[1, np.nan, 3, 2], *itertools.product([-np.inf, 0.0, -0.0, np.inf, np.nan], repeat=4)])
RANKS = np.nan_to_num(ROWS, nan=9, posinf=8, neginf=-8)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k(largest, any_engine):
    model, inputs = node_model("TopK", ROWS, np.int64([4]), constant=(1,), largest=largest)
    values, indices = assert_as_onnxruntime(model, inputs, engine=any_engine)(inputs).values()
    np.testing.assert_array_equal(indices, np.argsort(-RANKS if largest else RANKS, kind="stable"))
    np.testing.assert_array_equal(values[0], [np.nan, 3, 2, 1] if largest else [1, 2, 3, np.nan])


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize(("op", "find"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_the_position_of_an_extreme(op, find, last, any_engine):
    got = run_node(op, ROWS, axis=1, keepdims=0, select_last_index=last, engine=any_engine)
    np.testing.assert_array_equal(got, 3 - find(RANKS[:, ::-1], 1) if last else find(RANKS, 1))


def test_hardmax(any_engine):
    np.testing.assert_array_equal(run_node("Hardmax", ROWS, engine=any_engine), np.eye(4)[RANKS.argmax(1)])


@pytest.mark.parametrize("constant", [(0, 1), ()])
@pytest.mark.parametrize(("name", "function"), [("Max", np.maximum), ("Min", np.minimum)])
def test_extremes_pass_nan_on(name, function, constant, any_engine):
    rows, keywords = ROWS[:200], {"constant": constant, "engine": any_engine}
    np.testing.assert_array_equal(run_node(name, rows, rows[::-1], **keywords), function(rows, rows[::-1]))
    got = run_node(f"Reduce{name}", rows, np.int64([1]), keepdims=0, **keywords)
    np.testing.assert_array_equal(got, function.reduce(rows, 1))
