from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_import.models import floats, parse

from dnnl_runtime import config
from dnnl_runtime.api.primitive_desc import problem_of

MODEL = """(int64[batch, length] tokens, float gain) => (float[batch, 4] scores, int64[batch, 1] best) {
    words = Gather(table, tokens)  mean = ReduceMean<axes = [1], keepdims = 0>(words)
    product = MatMul(mean, w)  positive = Relu(product)  scores = Mul(positive, gain)
    best = ArgMax<axis = 1>(scores) }"""
CONFIG = """
[model]
onnx = "model.onnx"
inputs.tokens = "tokens.npy"
inputs.gain = "gain.npy"
outputs.scores = "scores.npy"
"""
TABLE, W, TOKENS = floats(9, 6), floats(6, 4), np.int32([[1, 8, 3], [0, 0, 5]])
SCORES = np.maximum(TABLE[TOKENS].mean(axis=1) @ W, 0) * 2


@pytest.fixture(autouse=True)
def folder(dnnl_command):
    onnx.save(parse(MODEL, 17, table=TABLE, w=W), "model.onnx")
    Path("c.toml").write_text(CONFIG)
    np.save("tokens.npy", TOKENS)
    np.save("gain.npy", 2.0)


def test_run_saves_outputs_of_any_type(dnnl_command, any_engine):
    (result,) = dnnl_command("run", "c.toml", "--output", "best=best.npy", "--engine", any_engine.kind, "--json").json
    np.testing.assert_allclose(np.load("scores.npy"), SCORES, atol=1e-5)
    assert np.load("best.npy").dtype == np.int64
    assert np.load("best.npy")[:, 0].tolist() == [row[0]["index"] for row in result["classes"]] == [*SCORES.argmax(1)]


def test_check_and_bench(dnnl_command):
    (checked,) = dnnl_command("check", "c.toml", "--json").json
    assert (checked["status"], checked["independent"]) == ("passed", True)
    (timed,) = dnnl_command("bench", "c.toml", "--seconds", 0, "--json").json
    assert timed["gflops"] * timed["seconds"] * 1e9 >= 2 * 2 * 6 * 4


def test_inputs_without_files_are_random(dnnl_command):
    Path("c.toml").write_text("[model]\nonnx = 'model.onnx'\ninputs.tokens.shape = [1, 3]")
    assert "has no file" in dnnl_command("run", "c.toml").err
    (result,) = dnnl_command("run", "c.toml", "--input", "random", "--mb", 2, "--json").json
    assert (result["status"], result["problem"]) == ("passed", "model tokens=2x3 gain=scalar")


def test_explain_shows_partitions_fusions_and_implementations(dnnl_command):
    text = dnnl_command("explain", "c.toml").out
    assert "partition 0 of" in text
    assert "product: MatMul+ReLU+Multiply by cpu_numba:" in text


def test_explain_draws(dnnl_command):
    outcome = dnnl_command("explain", "c.toml", "--dot")
    assert outcome.status == 0
    assert outcome.out.startswith("digraph") and outcome.out.endswith("}\n")
    assert "MatMul+ReLU" in outcome.out
    assert "--json" in dnnl_command("explain", "c.toml", "--dot", "--json").err
    Path("p.toml").write_text("[[problem]]\nop = 'matmul'\nshape = '2x2:2x2'")
    assert "applies to a [model]" in dnnl_command("explain", "p.toml", "--dot").err


def test_unsupported_ops_are_unimplemented(dnnl_command):
    onnx.save(parse("(float[2, 2] x) => (scores) { d = TfIdfVectorizer(x)  scores = StringSplit(d) }"), "model.onnx")
    outcome = dnnl_command("check", "c.toml", "--json")
    assert (outcome.status, outcome.json[0]["status"]) == (1, "unimplemented")
    assert "StringSplit, TfIdfVectorizer" in outcome.json[0]["faults"][0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model.onnx", "modle.onnx", "did you mean 'model.onnx'"),
        ("model.onnx", "gain.npy", "model.onnx: gain.npy: it is not an ONNX model"),
        ("inputs.tokens", "inputs.token", "did you mean 'tokens'"),
        ("outputs.scores", "outputs.logits", "the model's outputs are scores, best"),
        ('inputs.tokens = "tokens.npy"', "", "model.inputs.tokens.shape: missing"),
        ("tokens.npy", "halves.npy", "the model takes int64, which cannot hold"),
        ("gain.npy", "halves.npy", "expected dims ()"),
        ("tokens.npy", "flat.npy", "the model takes dims ('batch', 'length'), but this has (3,)"),
        ("[model]", "[model]\nops = []", "model.ops: unknown key"),
    ],
)
def test_mistakes_are_bad_input(dnnl_command, old, new, message):
    np.save("halves.npy", TOKENS / 2)
    np.save("flat.npy", TOKENS[0])
    Path("c.toml").write_text(CONFIG.replace(old, new))
    outcome = dnnl_command("run", "c.toml")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not Path("scores.npy").exists()


def test_the_numerics_of_the_table_reach_the_primitives(dnnl_command):
    Path("c.toml").write_text(f"{CONFIG}precision = 'bf16'\nfpmath = 'tf32'\ndeterministic = true")
    steps = config.load(Path("c.toml")).model.compile().steps
    (product,) = (problem_of(step.pd) for step in steps if step.kind == "matmul")
    assert (product.weights.dtype, product.attrs.fpmath, product.attrs.deterministic) == ("bf16", "tf32", True)


def test_an_onnx_file_needs_no_config(dnnl_command):
    inputs = "--input", "tokens=tokens.npy", "--input", "gain=gain.npy"
    assert dnnl_command("run", "model.onnx", *inputs, "--output", "y.npy").status == 0
    np.testing.assert_allclose(np.load("y.npy"), SCORES, atol=1e-5)
    assert "cannot read modle.onnx" in dnnl_command("check", "modle.onnx").err
    assert "model.inputs.tokens.shape: missing" in dnnl_command("check", "model.onnx").err


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("(float[3] x) => (y) { y = SplitToSequence(x) }", "'y' is no tensor"),
        ("(seq(float[3]) x) => (y) { y = SequenceLength(x) }", "'x' is no tensor"),
        ("(float[3] x) => (y) { y = RandomNormalLike(x) }", "it draws random numbers"),
    ],
)
def test_check_says_what_it_cannot_compare(dnnl_command, text, complaint):
    onnx.save(parse(text), "model.onnx")
    assert complaint in dnnl_command("check", "model.onnx").err


def test_a_model_of_several_stages_is_checked(dnnl_command):
    onnx.save(parse("(float[9] x) => (y) { positive = Relu(x)  y = NonZero(positive) }"), "model.onnx")
    assert [each["status"] for each in dnnl_command("check", "model.onnx", "--json").json] == ["passed"]


def test_a_flag_gives_the_dims_of_an_input_without_a_file(dnnl_command):
    assert "--shape tokens=DIMS" in dnnl_command("bench", "model.onnx").err
    assert "3x7" in dnnl_command("explain", "model.onnx", "--shape", "tokens=3x7").out
    assert dnnl_command("check", "model.onnx", "--shape", "tokens=3x7").status == 0
    for shape, complaint in (("token=3x7", "no input is called 'token'"), ("tokens=3", "tokens"), ("3x7", "NAME=DIMS")):
        result = dnnl_command("check", "model.onnx", "--shape", shape)
        assert (result.status, complaint in result.err) == (2, True)
