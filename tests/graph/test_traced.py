"""The builder that the importers share."""

import numpy as np
import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.graph.building.algebra import arange, narrow, pad, swap_axes
from dnnl_runtime.graph.building.bounds import bounds
from dnnl_runtime.graph.building.checks import Checks
from dnnl_runtime.graph.building.emitting import emit
from dnnl_runtime.graph.building.traced import constant, input_tensor, op, op_with_outputs
from dnnl_runtime.graph.running.compiled_graph import Port
from dnnl_runtime.graph.running.executable import Settings

f32, s64, u8 = dnnl.DataType.f32, dnnl.DataType.s64, dnnl.DataType.u8


def kinds(x, *outputs, checks=None):
    outline = emit([x], {f"y{number}": each for number, each in enumerate(outputs)}, checks or Checks())
    return [each.kind for each in outline.dag.ops if each.kind != "End"]


def compiled(function, dtype, pattern, engine="cpu"):
    """The model, and the dims of each of its compilations."""
    traces = []

    def outline(dims):
        traces.append(dims)
        x, checks = input_tensor("x", dtype, dims["x"]), Checks()
        return emit([x], {"y": function(x, checks)}, checks)

    return dnnl.graph.CompiledGraph({"x": Port(dtype, pattern)}, outline, Settings(dnnl.Engine.of(engine))), traces


def test_views_that_undo_each_other_leave_nothing():
    x = input_tensor("x", f32, (2, 3, 4))
    assert x.reshape((6, 4)).reshape((24,)).reshape((2, 3, 4)) is x
    assert x.transpose((1, 2, 0)).transpose((-1, 0, 1)) is x
    assert narrow(x, 1, 0, 3).expand((3, 1)) is x
    assert kinds(x, swap_axes(swap_axes(x), 0, 1)) == ["StaticTranspose"]


def test_repeated_ops_are_merged():
    x = input_tensor("x", f32, (2000,))
    assert kinds(x, (x * 2).apply("Tanh") + (x * 2).apply("Tanh")) == ["Multiply", "Tanh", "Add"]
    assert kinds(x, x * 2, x * 3, x.apply("Elu", alpha=1), x.apply("Elu", alpha=2)) == 2 * ["Multiply"] + 2 * ["Elu"]


def test_the_two_zeros_are_not_merged():
    x = input_tensor("x", f32, (2,))
    results = [each for zero in (0.0, -0.0) for each in (x * zero, pad(x, [1], [0], "constant", zero))]
    assert kinds(x, *results) == ["Multiply", "Pad"] * 2


def test_the_outputs_of_one_op_share_it():
    x = input_tensor("x", f32, (5,))
    values, indices = op_with_outputs(2, "TopK", [x], {"k": 2})
    assert kinds(x, indices) == kinds(x, indices, values) == ["TopK"]
    folded = op_with_outputs(2, "TopK", [constant([3, 9, 4], f32)], {"k": 2})
    assert [each.array.tolist() for each in folded] == [[9, 4], [1, 2]]


def test_the_host_wraps_floats_as_the_kernels_do(any_engine):
    numbers = np.float32([-3, 256, 300, 1e20, np.inf, np.nan])
    model, _ = compiled(lambda x, checks: x.apply("TypeCast", dtype=u8, wrap=True), f32, [6], any_engine)
    folded = constant(numbers, f32).apply("TypeCast", dtype=u8, wrap=True)
    assert folded.array.tolist() == model({"x": numbers})["y"].tolist() == [253, 0, 44, 0, 0, 0]


def test_bounds_follow_arithmetic_until_it_may_wrap():
    places, byte = arange(5000, s64), input_tensor("x", u8, (1,))
    assert bounds(10 - places * 3 + byte.to(s64)) == (10 - 3 * 4999, 265)
    assert bounds(byte + 1) == (0, 255)
    assert bounds(op("CumSum", (byte > 0).to(s64).expand((7,)))) == (0, 7)


def test_a_check_is_made_once_and_only_where_bounds_leave_doubt():
    x, checks = input_tensor("x", u8, (3,)), Checks()
    checks.indices(x, 256)
    assert not checks.conditions()
    for node in ("first", "second"):
        checks.indices(x, 10)
        checks.sign(node, node)
    assert list(emit([x], {"y": x}, checks).complaints.values()) == [
        "first: an index is outside its axis, which has 10 elements"
    ]
    with pytest.raises(dnnl.InvalidArguments, match="outside its axis"):
        checks.indices(constant([1, 10], s64), 10)


def test_a_size_is_a_value_that_needs_no_new_compilation(any_engine):
    def masked(x, checks):
        length = constant(x.shape[0], s64)
        return (arange(8, s64) < length).to(s64) * (length * 3 + 100)

    model, traces = compiled(masked, f32, ["n"], any_engine)
    for n in (2, 5, 7, 30):
        assert model({"x": np.zeros(n, np.float32)})["y"].tolist() == [(at < n) * (3 * n + 100) for at in range(8)]
    assert len(traces) == 1
