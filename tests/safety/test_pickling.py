"""Descriptors, memories and compiled models travel to other processes, and compile for the host where they land."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_import.models import floats, parse
from support import assert_close, md

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_cpu_numba.isa import current_machine
from dnnl_runtime import testing
from dnnl_runtime.testing import cases

X, W = floats(2, 40), floats(40, 40)
MODEL = """(float[{}, 40] x) => (y) {{ p = MatMul(x, w)  s = Shrink<lambd = 0.0>(p)  y = own.Twice(s) }}
    <domain: "own", opset_import: ["": 21]> Twice(a) => (b) {{ b = Add(a, a) }}"""


def again(value):
    return pickle.loads(pickle.dumps(value))


def compiled_graph(weights=W, engine="cpu", rows=2):
    graph = dnnl.graph.Graph()
    product = graph.op("MatMul", graph.input("x", (rows, 40)), graph.constant(weights))
    graph.output("y", graph.op("Add", product, product))
    return dnnl.graph.compile(graph, engine)


def saved_model(folder):
    onnx.save(parse(MODEL.format(2), w=W), folder / "m.onnx", save_as_external_data=True, location="w.bin")
    return folder / "m.onnx"


def first_plan(model):
    return model.steps[0].pd.details


def test_models_compile_for_the_host_where_they_land(tmp_path, monkeypatch):
    sources = [saved_model(tmp_path), parse(MODEL.format(2), w=W), parse(MODEL.format("rows"), w=W)]
    models = [compiled_graph(), compiled_graph(rows=None), *map(dnnl.onnx.compile, sources)]
    pd = dnnl.matmul("cpu", md(X.shape), md(W.shape, "any"))
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", "SSE41")
    there = current_machine().isa.name
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(getattr, pd, "details").result().startswith(there)
        assert pool.submit(testing.check, pd).result().passed
        for model in models:
            assert pool.submit(first_plan, model).result().startswith(there)
            assert_close(pool.submit(model, {"x": X}).result()["y"], 2 * X @ W)


def test_batch_inference_on_dask_workers(tmp_path):
    onnx.save(parse(MODEL.format("rows"), w=W), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", rows := floats(100, 40))
    example = Path(__file__).parents[2] / "examples" / "dask_inference.py"
    subprocess.run([sys.executable, example, "m.onnx", "x.npy", "y.npy"], cwd=tmp_path, check=True, timeout=300)
    assert_close(np.load(tmp_path / "y.npy"), 2 * rows @ W)


def test_a_pickle_needs_no_file_and_can_be_pickled_again(tmp_path):
    image = pickle.dumps(dnnl.onnx.compile(saved_model(tmp_path)))
    for path in tmp_path.iterdir():
        path.unlink()
    assert_close(again(pickle.loads(image))({"x": X})["y"], 2 * X @ W)


def test_a_graph_keeps_its_engine(any_engine):
    model = again(again(compiled_graph(engine=any_engine)))
    assert model.engine is any_engine
    assert_close(model({"x": X})["y"], 2 * X @ W)


def test_a_model_keeps_its_options():
    with dnnl.implementations(order="reference:*"):
        model = dnnl.onnx.compile(parse(MODEL.format("rows"), w=W), policy="debug", shapes={"x": (2, 40)})
    assert "reference:" in model.explain() and again(model).explain() == model.explain()


def test_weights_that_changed_since_compiling_are_not_pickled(tmp_path):
    graph, model = compiled_graph(weights := W.copy()), dnnl.onnx.compile(saved_model(tmp_path))
    weights[3, 4] += 1
    (tmp_path / "w.bin").write_bytes(weights.tobytes() + b"!")
    for each in (graph, model):
        with pytest.raises(dnnl.InvalidArguments, match="has changed since"):
            pickle.dumps(each)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_every_kind_of_descriptor(kind):
    pd = cases.generate(kind, 0).describe("cpu")
    assert again(pd) == pd and again(pd).arguments == pd.arguments


@pytest.mark.parametrize("duplicate", [again, copy.copy, copy.deepcopy])
def test_a_copy_of_a_memory_has_its_own_buffer(any_engine, duplicate):
    original = dnnl.asmemory(W, any_engine).to("aB16b").view((2, 40), (3, 0))
    twin = duplicate(original)
    pd = dnnl.eltwise_forward(any_engine, twin.desc, twin.desc, algorithm="abs")
    dnnl.Primitive(pd).execute(dnnl.Stream(any_engine), src=twin, dst=twin).wait()
    assert np.array_equal(twin.numpy(), abs(W[3:5])) and np.array_equal(original.numpy(), W[3:5])


def test_a_sparse_matrix():
    assert np.array_equal(again(dnnl.asmemory(np.triu(W)).to("csr")).numpy(), np.triu(W))
