"""The constants of a model on a device, which share a few storages."""

import re

import numpy as np
import onnx
import pytest

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.graph.program import slabs

LENGTH = 25_001
TERMS = np.random.default_rng(0).integers(-99, 99, (5, LENGTH)).astype(np.float32)
X = np.arange(LENGTH, dtype=np.float32)


def sums(engine):
    outputs = ", ".join(f"float[{LENGTH}] y{n + 1}" for n in range(len(TERMS)))
    nodes = " ".join(f"y{n + 1} = Add(y{n}, c{n})" for n in range(len(TERMS)))
    head = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"{head} sums (float[{LENGTH}] y0) => ({outputs}) {{ {nodes} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, f"c{n}") for n, each in enumerate(TERMS))
    return dnnl_runtime.onnx.compile(model, engine)


@pytest.mark.parametrize(("most_bytes", "storages"), [(1 << 25, 1), (250_000, 3), (150_000, 5)])
def test_constants_fill_as_few_slabs_as_hold_them(engine, monkeypatch, most_bytes, storages):
    monkeypatch.setattr(slabs, "_MOST_BYTES", most_bytes)
    model = sums(engine)
    assert np.array_equal([*model({"y0": X}).values()], X + TERMS.cumsum(0))
    assert len(set(re.findall(r"constant\d+", model.listing()))) == storages


def test_a_file_holds_weights_that_need_no_packing_once(engine, tmp_path):
    model = sums(engine)
    for name in ("first.dnnl", "second.dnnl"):
        model.save(path := tmp_path / name)
        assert path.read_bytes().count(TERMS[2].tobytes()) == 1
        model = dnnl.load(path)
        assert model.is_restored and np.array_equal([*model({"y0": X}).values()], X + TERMS.cumsum(0))
