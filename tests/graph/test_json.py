"""oneDNN's JSON format."""

import json

import numpy as np
import pytest
from graph.oracle import Twin
from support import assert_close

import dnnl_runtime as dnnl
from dnnl_runtime.graph import Graph
from dnnl_runtime.graph.definition import serialization
from dnnl_runtime.graph.definition.dag import Dag


def stored_tensor(id, shape, stride):
    return {
        "id": id,
        "dtype": "f32",
        "shape": shape,
        "stride": stride,
        "layout_type": "strided",
        "property_type": "undef",
    }


def older_document():
    """Without ports, as oneDNN once wrote them."""
    op = {
        "id": 7,
        "name": "product",
        "kind": "MatMul",
        "attrs": {"transpose_b": {"type": "bool", "value": 1}},
        "inputs": [stored_tensor(1, [1, 2], [2, 1]), stored_tensor(2, [3, 2], [2, 1])],
        "outputs": [stored_tensor(3, [-1, -1], [-1, -1])],
    }
    return {"version": "3.0.0", "engine_kind": "cpu", "fpmath_mode": "strict", "graph": [op]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_onednn_runs(encoding):
    model = dnnl.graph.compile(Graph.from_json(json.dumps(older_document()).encode(encoding)))
    assert model({"1": np.float32([[1, 2]]), "2": np.float32([[1, 0], [0, 1], [1, 1]])})["3"].tolist() == [[1, 2, 3]]


def test_a_graph_comes_back_whole():
    twin = Twin()
    x, w = twin.input((1, 5, 5, 2), declared=(None, 5, 5, 2)), twin.input((3, 3, 2, 4))
    y = twin.op("Clamp", twin.op("Convolution", x, w, strides=2, name='a "näme"'), min=-np.inf, max=0.1)
    twin.graph.output("y", y)
    text = twin.graph.to_json()
    graph = Graph.from_json(text)
    assert graph.to_json() == text
    assert graph.ops[0].name == 'a "näme"'
    assert json.loads(text)["graph"][0]["attrs"]["strides"] == {"type": "s64[]", "value": [2, 2]}
    feeds = {str(x.id): twin.feeds["x0"], str(w.id): twin.feeds["x1"]}
    assert_close(dnnl.graph.compile(graph)(feeds)["y"], twin.value(y))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.pop("graph"), "lacks 'graph'"),
        (lambda d: d.update(version="3.13.0+dnnl-runtime.99"), "format 99"),
        (lambda d: d["graph"][0].update(kind="Matmul"), "MatMul"),
        (lambda d: d["graph"][0]["inputs"][1].update(shape="3x2"), r"'shape' of graph\[0\].inputs\[1\]"),
        (lambda d: d["graph"][0]["inputs"][0].update(dtype="f33"), r"inputs\[0\].*f33"),
        (lambda d: d["graph"].append(d["graph"][0]), "one id"),
    ],
)
def test_a_broken_file_is_refused_with_the_place(change, message):
    document = older_document()
    change(document)
    with pytest.raises(dnnl.InvalidArguments, match=message):
        Graph.from_json(json.dumps(document))


@pytest.mark.parametrize(
    ("kind", "dims", "attrs"),
    [
        ("StaticReshape", (1,), {"shape": ()}),
        ("StaticTranspose", (), {"order": ()}),
        ("Pad", (1,), {"pads_begin": [1], "pads_end": [0], "value": np.float32(0.5)}),
        ("Pad", (1,), {"pads_begin": [1], "pads_end": [0], "value": np.int64(2)}),
    ],
)
def test_empty_lists_and_numpy_numbers_come_back(kind, dims, attrs):
    graph = Graph()
    graph.op(kind, graph.input("x", dims), **attrs)
    assert Graph.from_json(graph.to_json()).ops[0].attrs == graph.ops[0].attrs


def test_a_graph_comes_back_for_its_engine(any_engine):
    assert Graph.from_json(Graph(any_engine).to_json()).engine_kind == any_engine.kind


def test_what_onednn_writes_for_an_unknown_rank_and_for_defaults():
    unknown, number = [-(2**63)], lambda value: {"type": "s64[]", "value": value}
    src, weights = stored_tensor(0, [1, 2, 2, 1], [4, 2, 1, 1]), stored_tensor(1, [1, 1, 1, 1], [1, 1, 1, 1])
    between, dst = stored_tensor(2, unknown, unknown), stored_tensor(3, unknown, unknown)
    transposed = {"output_padding": number([1, *[0] * 11]), "strides": number([2, 2])}
    product = {"accumulation_mode": {"type": "string", "value": "relaxed"}}
    ops = [
        {"id": 0, "kind": "ConvTranspose", "attrs": transposed, "inputs": [src, weights], "outputs": [between]},
        {"id": 1, "kind": "MatMul", "attrs": product, "inputs": [between, weights], "outputs": [dst]},
    ]
    dag = Dag(serialization.load(json.dumps({"graph": ops})).ops).completed()
    assert (dag.tensors[3].dims, dag.ops[1].attrs["accumulation_mode"]) == ((1, 4, 3, 1), "relaxed")
    assert serialization.load(serialization.dump(dag, "cpu", "strict")).ops[1].attrs == dag.ops[1].attrs
