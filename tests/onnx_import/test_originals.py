"""The weights as they were given, which a model with open dims keeps for later compilations."""

import tracemalloc

import onnx
import pytest
from onnx_import.models import floats, parse
from support.compare import assert_close

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

WEIGHTS = floats(1024, 2048) / 32


def product():
    return parse("(float[] x) => (y) { y = MatMul(x, w) }", w=WEIGHTS)


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_later_compilation_needs_neither_the_file_nor_the_cache(tmp_path, monkeypatch, is_writable):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DNNL_CACHE_DIR", str(tmp_path / ("cache" if is_writable else "file/cache")))
    onnx.save(product(), path := tmp_path / "model.onnx")
    model = dnnl.onnx.compile(path)
    assert not list(tmp_path.glob("cache/*"))
    path.write_bytes(bytes(path.stat().st_size))
    for x in (floats(2, 1024), floats(3, 2, 1024)):
        assert_close(model({"x": x})["y"], x @ WEIGHTS)


def test_only_the_packed_weights_are_allocated():
    proto = product()
    dnnl.onnx.compile(proto)({"x": floats(2, 1024)})
    tracemalloc.start()
    try:
        (model := dnnl.onnx.compile(proto))({"x": floats(2, 1024)})
        model({"x": floats(3, 2, 1024)})
        assert WEIGHTS.nbytes <= tracemalloc.get_traced_memory()[0] < 1.5 * WEIGHTS.nbytes
    finally:
        tracemalloc.stop()
