"""`dnnl compile`, and the commands that take what it writes."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_import.models import floats, parse
from support import assert_close

import dnnl_runtime as dnnl

W, X = floats(6, 4), floats(2, 6)
EXPECTED = np.maximum(X.astype(float) @ W, 0)


@pytest.fixture(autouse=True)
def folder(dnnl_command):
    onnx.save(parse("(float[n, 6] x) => (float[n, 4] y) { p = MatMul(x, w)  y = Relu(p) }", w=W), "model.onnx")
    np.save("x.npy", X)


def test_an_onnx_model_keeps_its_open_dims(dnnl_command, any_engine):
    outcome = dnnl_command("compile", "model.onnx", "-o", "model.dnnl", "--engine", any_engine.kind)
    assert (outcome.status, outcome.err) == (0, "") and outcome.out.startswith("saved model.dnnl")
    model = dnnl.load("model.dnnl")
    assert_close(model({"x": X})["y"], EXPECTED)
    assert model.is_restored and model.engine is any_engine and model.inputs["x"].pattern == (None, 6)


def test_flags_fix_shapes_and_set_the_precision(dnnl_command):
    dnnl_command("compile", "model.onnx", "-o", "model.dnnl", "--shape", "x=2x6", "--set", "precision=bf16")
    model = dnnl.load("model.dnnl")
    assert model.inputs["x"].dims == (2, 6) and "bf16" in model.explain()


@pytest.mark.parametrize("source", ["model.onnx", "imported.toml", "written.toml", "first.dnnl"])
def test_run_takes_a_saved_model(dnnl_command, source):
    Path("imported.toml").write_text('[model]\nonnx = "model.onnx"\ninputs.x = "x.npy"')
    Path("written.toml").write_text('[model]\ninputs.x = "x.npy"\nops = [{ op = "relu" }]')
    dnnl.onnx.compile("model.onnx").save("first.dnnl")
    assert dnnl_command("compile", source, "-o", "model.dnnl").status == 0
    (result,) = dnnl_command("run", "model.dnnl", "x.npy", "--output", "y.npy", "--json").json
    assert result["impl"] == "saved"
    assert_close(np.load("y.npy"), np.maximum(X, 0) if source == "written.toml" else EXPECTED)
    assert "partition 0" in dnnl_command("explain", "model.dnnl", "--input", "x.npy").out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("compile model.onnx -o model.onnx", "a file name that ends in .dnnl"),
        ("compile model.onnx -o missing/new.dnnl", "there is no folder"),
        ("compile missing.onnx -o new.dnnl", "there is no such file"),
        ("compile model.onnx -o new.dnnl --shape x=two", "NAME=DIMS"),
        ("compile model.onnx -o new.dnnl --shape z=2x6", "'z', which is not an input"),
        ("compile model.onnx -o new.dnnl --set precison=f16", "precision"),
        ("compile model.dnnl -o new.dnnl --set precision=f16", "keeps the options"),
        ("compile cut.dnnl -o new.dnnl", "cut.dnnl: it is cut short"),
        ("run cut.dnnl x.npy", "cut.dnnl: it is cut short"),
        ("run named.toml", "not an ONNX model"),
        ("check model.dnnl", "check its source"),
    ],
)
def test_mistakes(dnnl_command, words, complaint):
    dnnl.onnx.compile("model.onnx").save("model.dnnl")
    Path("cut.dnnl").write_bytes(Path("model.dnnl").read_bytes()[:-100])
    Path("named.toml").write_text('[model]\nonnx = "model.dnnl"\ninputs.x = "x.npy"')
    outcome = dnnl_command(*words.split())
    assert outcome.status == 2 and complaint in outcome.err
    assert not Path("new.dnnl").exists()


def test_a_model_that_waits_for_a_call_is_saved_with_a_warning(dnnl_command):
    onnx.save(parse("(float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }"), "model.onnx")
    outcome = dnnl_command("compile", "model.onnx", "-o", "model.dnnl")
    assert outcome.status == 0 and "the file holds no program" in outcome.err
