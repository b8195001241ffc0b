"""States of graphs: tensors that stay on the engine from call to call."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnl_runtime as dnnl

PAIRS = {"all": "past", "next": "sum"}


def compiled(engine="cpu", past_dims=(None, None, 4), axis=1):
    """It appends x to the past, and adds the sum of all that to a running one."""
    graph = dnnl.graph.Graph()
    x, past = graph.input("x", (None, None, 4), "f32"), graph.input("past", past_dims, "f32")
    everything = graph.op("Concat", past, x, axis=axis)
    total = graph.op("Add", graph.input("sum", (None, 4), "f32"), graph.op("ReduceSum", everything, axes=(axis,)))
    graph.output("all", everything)
    graph.output("next", total)
    graph.output("y", graph.op("ReLU", total))
    return dnnl.graph.compile(graph, engine, fallback=False)


def tokens(batch, count, seed=0):
    return np.random.default_rng(seed).integers(0, 9, (batch, count, 4)).astype(np.float32)


def test_a_cache_grows_and_a_sum_runs_on(any_engine):
    model, past, total = compiled(any_engine), tokens(2, 0), 0
    state = model.new_state(PAIRS)
    for count in (3, 1, 1, 700, 1, 2):
        past = np.concatenate([past, x := tokens(2, count, count)], 1)
        total += past.sum(1)
        outputs = model({"x": x}, state=state)
        assert list(outputs) == ["y"]
        np.testing.assert_array_equal(outputs["y"], total)
    assert list(state) == ["past", "sum"] and state.length == 708
    np.testing.assert_array_equal(state["past"], past)


def test_trim_reorder_and_copy(any_engine):
    model, past = compiled(any_engine), tokens(3, 5)
    state = model.new_state({"all": "past"})
    model({"x": past, "sum": past[:, 0]}, state=state)
    other = copy.deepcopy(state)
    state.trim(2)
    state.reorder([2, 2, 0, 1])
    x = tokens(4, 1, 1)
    kept = np.concatenate([past[[2, 2, 0, 1], :2], x], 1)
    np.testing.assert_array_equal(model({"x": x, "sum": x[:, 0] * 0}, state=state)["y"], kept.sum(1))
    np.testing.assert_array_equal(state["past"], kept)
    np.testing.assert_array_equal(other["past"], past)


def test_a_tensor_can_be_set():
    model = compiled()
    state = model.new_state(PAIRS)
    state["past"] = past = tokens(2, 6)
    np.testing.assert_array_equal(model({"x": tokens(2, 1) * 0}, state=state)["y"], past.sum(1))
    assert state.length == 7


def test_a_first_axis_that_grows_is_not_mistaken_for_the_batch():
    graph = dnnl.graph.Graph()
    x, past = graph.input("x", (None, 4), "f32"), graph.input("past", (None, 4), "f32")
    graph.output("present", everything := graph.op("Concat", past, x, axis=0))
    graph.output("mean", graph.op("ReduceMean", everything, axes=(0,)))
    model = dnnl.graph.compile(graph)
    state = model.new_state()
    for _ in range(2):
        assert model({"x": np.ones((3, 4), np.float32)}, state=state)["mean"].tolist() == [1] * 4
    assert state.length == 6


def test_threads_share_a_model_with_a_state_each():
    model = compiled()

    def run(seed):
        state, x = model.new_state(PAIRS), tokens(1, 300, seed)
        for position in range(300):
            model({"x": x[:, position : position + 1]}, state=state)
        return np.array_equal(state["past"], x) and np.array_equal(state["sum"], x.cumsum(1).sum(1))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(4)))


def test_a_loaded_graph_takes_a_state(tmp_path):
    compiled().save(tmp_path / "graph.dnnl")
    model = dnnl.load(tmp_path / "graph.dnnl")
    state = model.new_state(PAIRS)
    model({"x": tokens(1, 2)}, state=state)
    np.testing.assert_array_equal(state["past"], tokens(1, 2))


def test_mistakes_are_named_and_change_nothing():
    model = compiled()
    state = model.new_state(PAIRS)

    def refused(message, call, *arguments, **keywords):
        with pytest.raises(dnnl.InvalidArguments, match=message):
            call(*arguments, **keywords)

    refused("no value before the first call", state.__getitem__, "past")
    refused("no batch to reorder", state.reorder, [0])
    refused("type float64", model, {"x": np.zeros((5, 1, 4))}, state=state)
    model({"x": tokens(2, 3)}, state=state)
    refused("no output is named like", model.new_state)
    refused("'al' is not an output", model.new_state, {"al": "past"})
    refused("paired with several", model.new_state, {"y": "sum", "next": "sum"})
    refused(
        "cannot become input", model, {"x": tokens(2, 1), "past": tokens(2, 1)}, state=model.new_state({"all": "sum"})
    )
    refused("another model", compiled(), {"x": tokens(2, 1)}, state=state)
    refused("is a dict", model, {"x": tokens(2, 1)}, state={})
    refused("past", model, {"x": tokens(2, 1), "past": tokens(2, 1)}, state=state)
    refused("Concat", model, {"x": tokens(3, 1)}, state=state)
    refused("holds 3 tokens", state.trim, 4)
    refused("'sum' depends on all tokens", state.trim, 2)
    refused("the batch has 2 sequences", state.reorder, [0, 2])
    refused("expected a list", state.reorder, [0.5])
    refused(r"has shape \(2, 5\)", state.__setitem__, "sum", np.zeros((2, 5), np.float32))
    np.testing.assert_array_equal(state["past"], tokens(2, 3))
