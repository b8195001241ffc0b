"""Logical tensors, ops and graphs: what is inferred, and what is refused."""

import doctest
import pickle

import numpy as np
import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.graph import UNKNOWN_DIM, Graph, LogicalTensor, Op, Tensor


def f32(id, dims=None, *rest, **layout):
    return LogicalTensor(id, "f32", dims, *rest, **layout)


def finalized(*ops):
    graph = Graph()
    for op in ops:
        graph.add_op(op)
    graph.finalize()
    return graph


def test_the_example_in_the_docstring():
    result = doctest.testmod(dnnl.graph)
    assert result.attempted and not result.failed


def test_a_logical_tensor_is_a_value():
    tensor = f32(3, [2, 5])
    assert (tensor.layout_type, tensor.strides, tensor.nbytes, tensor.is_constant) == ("strided", (5, 1), 40, False)
    assert {tensor, f32(3, (2, 5), strides=(5, 1)), pickle.loads(pickle.dumps(tensor))} == {tensor}
    assert tensor.replace(dims=(4,)) == f32(3, (4,))
    with pytest.raises(AttributeError):
        tensor.dims = (1,)


def test_rank_and_dims_may_be_unknown():
    assert (f32(0).dims, f32(0, ()).dims, f32(0, (None, 2)).dims) == (None, (), (UNKNOWN_DIM, 2))
    assert [tensor.has_shape for tensor in (f32(0), f32(0, ()), f32(0, (None, 2)))] == [False, True, False]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: f32("a"), "id is 'a'"),
        (lambda: f32(0, (2, -1)), "an unknown dim is None"),
        (lambda: f32(0, (2,), "strded"), "did you mean 'strided'"),
        (lambda: f32(0, (2, 3), strides=(2, 1)), "strides"),
        (lambda: f32(0, (2,), "any", strides=(1,)), "takes no strides"),
        (lambda: f32(0, (2,), "opaque"), "needs the layout_id"),
        (lambda: f32(0, (2,), layout_id=10**9), "no partition of this process has issued"),
        (lambda: f32(0, (2,), "any").nbytes, "no layout yet"),
        (lambda: Tensor(f32(0, (None,))), "needs all of its dims"),
        (lambda: Tensor(f32(0, (2,)), "cpu", np.zeros(2)), "data is 2 f64"),
        (lambda: Tensor(f32(0, (2, 2)), "cpu", np.zeros((2, 2), np.float32).T), "data is 2x2 f32 ba"),
        (lambda: Tensor(f32(0, (2,)), buffer=np.zeros(1, np.float32)), "has 4 bytes"),
        (lambda: Op(0, "Relu", [f32(0)], [f32(1)]), "did you mean 'ReLU'"),
        (lambda: Op(0, "MatMul", [f32(0)], [f32(1)]), "1 inputs, expected src, weights, optionally bias"),
        (lambda: Op(0, "End", [f32(0)], [f32(1)]), "1 outputs, expected 0"),
        (lambda: Op(0, "Exp", [np.zeros(2)], [f32(1)]), "inputs hold a ndarray"),
    ],
)
def test_malformed_pieces(make, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        make()


def test_an_op_fills_in_the_defaults():
    op = Op(4, "Convolution", [f32(0), f32(1)], [f32(2)], strides=[2, 2], weights_format="oix")
    assert (op.name, op.attrs["strides"], op.attrs["groups"]) == ("convolution_4", (2, 2), 1)
    assert (op.attrs["data_format"], op.attrs["weights_format"]) == ("NXC", "OIX")
    assert pickle.loads(pickle.dumps(op)) == op


@pytest.mark.parametrize(
    ("kind", "shapes", "attrs", "message"),
    [
        ("MaxPool", [(1, 4, 2)], {}, "'kernel' is missing"),
        ("MaxPool", [(1, 4, 2)], {"kernel": 2, "stride": 2}, "did you mean 'strides'"),
        ("MaxPool", [(1, 4, 2)], {"kernel": (2, 2)}, "1 spatial axes"),
        ("MaxPool", [(1, 4, 2)], {"kernel": 2.5}, "expected an integer"),
        ("MaxPool", [(1, 4, 2)], {"kernel": 5}, "more than the input of 4"),
        ("MaxPool", [(1, 4, 2)], {"kernel": 2, "strides": 0, "auto_pad": "SAME_UPPER"}, "strides is"),
        ("MaxPool", [(1, 4, 2)], {"kernel": 2, "data_format": "NCHW"}, "one of NXC, NCX"),
        ("Convolution", [(1, 3, 8, 8), (4, 3, 3, 3)], {}, "as NXC.* 8 channels, but the weights take 3"),
        ("Convolution", [(1, 8, 4), (3, 2, 5)], {"groups": 2}, "does not divide the 5 output channels"),
        ("Convolution", [(1, 8, 2), (3, 2, 5), (4,)], {}, r"bias has dims \(4,\)"),
        ("MatMul", [(2, 3), (4, 5)], {}, "3 columns, but the weights have 4 rows"),
        ("MatMul", [(2, 3), (3, 5), (2, 2, 5)], {}, "larger than the result"),
        ("MatMul", [(2, 3), (3, 5)], {"transpose_a": "no"}, "expected true or false"),
        ("Add", [(2, 3), (2,)], {}, "do not broadcast"),
        ("Add", [(2, 3), (3,)], {"auto_broadcast": "none"}, "auto_broadcast is 'none'"),
        ("BiasAdd", [(2, 3, 4), (3,)], {}, "as NXC has 4 channels"),
        ("BatchNormInference", [(2, 3), (3,), (3,), (2,), (3,)], {}, "mean has dims"),
        ("Clamp", [(2,)], {"min": 1, "max": 0}, "above max"),
        ("SoftMax", [(2,)], {}, "axis 1, but src has 1 axes"),
        ("ReduceMean", [(2, 3)], {"axes": (1, -1)}, "names an axis twice"),
        ("StaticReshape", [(2, 3)], {"shape": (4, -1)}, "does not hold the 6 elements"),
        ("StaticReshape", [(2, 3)], {"shape": (-1, -1)}, "only one dim"),
        ("StaticTranspose", [(2, 3)], {"order": (0, 0)}, "each of 2 axes once"),
        ("TypeCast", [(2,)], {}, "needs the dtype"),
    ],
)
def test_a_mistake_names_the_op_and_the_cause(kind, shapes, attrs, message):
    graph = Graph()
    inputs = [graph.input(f"x{number}", dims) for number, dims in enumerate(shapes)]
    with pytest.raises(dnnl.InvalidArguments, match=f"{kind} 'layer': .*{message}"):
        graph.op(kind, *inputs, name="layer", **attrs)
    assert not graph.ops


def test_mixed_types_need_a_stated_result():
    graph = Graph()
    a, b = graph.input("a", (2,), "s32"), graph.input("b", (2,))
    with pytest.raises(dnnl.InvalidArguments, match="s32 and f32"):
        graph.op("Add", a, b)
    assert graph.op("Add", a, b, dtype="f32").dtype == "f32"


def test_a_tensor_of_another_graph_is_refused():
    graph, other = Graph(), Graph()
    graph.input("x", (2,))
    with pytest.raises(dnnl.InvalidArguments, match="does not come from this graph"):
        graph.op("Exp", other.input("x", (2,)))


def test_names_are_unique():
    graph = Graph()
    graph.input("x", (2,))
    with pytest.raises(dnnl.InvalidArguments, match="input named 'x' already"):
        graph.input("x", (3,))


def test_finalize_orders_the_ops_and_pools_what_is_known():
    graph = finalized(
        Op(0, "ReLU", [LogicalTensor(2)], [LogicalTensor(3)]),
        Op(1, "MatMul", [f32(0, (2, None)), f32(1, (3, 4))], [f32(2, (None, 4))]),
        Op(2, "End", [f32(0, (None, 3))]),
    )
    assert [op.id for op in graph.ops] == [1, 0, 2]
    assert (graph.ops[1].outputs[0].dims, graph.ops[1].outputs[0].dtype) == ((2, 4), "f32")


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([(f32(0), f32(1)), (f32(1), f32(0))], "form a cycle"),
        ([(f32(0), f32(0))], "form a cycle"),
        ([(f32(0), f32(2)), (f32(1), f32(2))], "both write tensor 2"),
        ([(f32(0, (2,)), f32(1)), (f32(0, (3,)), f32(2))], "one id is described as"),
        ([(f32(0), f32(1)), (LogicalTensor(1, "f16"), f32(2))], "one id is described as"),
        ([(f32(0, (2,)), f32(1, (3,)))], r"gives dims \(2,\)"),
    ],
)
def test_finalize_refuses(edges, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        finalized(*(Op(id, "Exp", [src], [dst]) for id, (src, dst) in enumerate(edges)))


def test_a_repeated_op_id_is_ignored():
    first = Op(0, "Exp", [f32(0)], [f32(1)])
    with pytest.warns(UserWarning, match="Log 'log_0' is ignored"):
        graph = finalized(first, first, Op(0, "Log", [f32(0)], [f32(1)]))
    assert graph.ops == (first,)


def test_partitions_come_after_finalize_and_ops_before():
    graph = Graph()
    with pytest.raises(dnnl.InvalidArguments, match="not finalized"):
        graph.get_partitions()
    graph.finalize()
    assert graph.is_finalized() and graph.get_partitions() == []
    with pytest.raises(dnnl.InvalidArguments, match="is finalized"):
        graph.add_op(Op(0, "Exp", [f32(0)], [f32(1)]))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda graph, x: graph.op_with_outputs("2", "SoftMax", x), "count is '2'"),
        (lambda graph, x: graph.op("Dequantize", x, scales=np.array(1.0)), "expected a sequence of numbers"),
        (lambda graph, x: graph.op("Dequantize", x, scales=[1], zps=[2**40]), "s32 cannot hold"),
        (lambda graph, x: dnnl.graph.Tensor(x, "cpu", 300), "300, which u8 cannot hold"),
        (lambda graph, x: dnnl.graph.Tensor(x, "cpu", 1.5), "1.5, which u8 cannot hold"),
        (lambda graph, x: dnnl.graph.Tensor(x, "cpu", np.nan), "nan, which u8 cannot hold"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(misuse, message):
    graph = dnnl.graph.Graph()
    with pytest.raises(dnnl.InvalidArguments, match=message):
        misuse(graph, graph.input("x", (1,), "u8"))
