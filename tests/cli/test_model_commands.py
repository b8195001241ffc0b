from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

RESNET18 = Path(__file__).parents[2] / "configs/resnet18.toml"
MODEL = """
[model]
weights = "w.safetensors"
inputs.x = { file = "x.npy", shape = [1, 3] }
outputs.scores = "y.npy"
ops = [{ op = "inner_product", name = "scores", channels = 3 }]
"""
X = np.log([[1.0, 5.0, 2.0]])


@pytest.fixture(autouse=True)
def folder(dnnl_command):
    """A model that passes its input on, and an earlier output."""
    Path("c.toml").write_text(MODEL)
    Path("y.npy").write_text("earlier")
    np.save("x.npy", X)
    save_file({"scores.weight": np.eye(3, dtype=np.float32)}, "w.safetensors")


@pytest.fixture
def no_hub(monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)


def classes(outcome):
    return [(each["index"], each["label"], round(each["probability"], 4)) for each in outcome.json[0]["classes"][0]]


def test_run_saves_the_output_and_numbers_the_classes(dnnl_command):
    assert classes(dnnl_command("run", "c.toml", "--json")) == [(1, None, 0.625), (2, None, 0.25), (0, None, 0.125)]
    np.testing.assert_allclose(np.load("y.npy"), X, rtol=1e-6)


def test_a_final_softmax_is_not_applied_twice(dnnl_command):
    Path("c.toml").write_text(MODEL.replace("}]", '}, { op = "softmax" }]') + "top = 1")
    assert classes(dnnl_command("run", "c.toml", "--json")) == [(1, None, 0.625)]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("names.txt", "\ufeffant\r\n[b]ee\r\ncat\r\n\r\n"),
        ("names.json", '["ant", "[b]ee", "cat"]'),
        ("config.json", '{"id2label": {"2": "cat", "0": "ant", "1": "[b]ee"}}'),
    ],
)
def test_labels_from_a_local_file(dnnl_command, file, text):
    Path(file).write_bytes(text.encode())
    Path("c.toml").write_text(f"{MODEL}labels = '{file}'")
    lines = dnnl_command("run", "c.toml").out.splitlines()[-3:]
    assert [line.split() for line in lines] == [
        ["62.50%", "1", "[b]ee"],
        ["25.00%", "2", "cat"],
        ["12.50%", "0", "ant"],
    ]


def test_labels_that_cannot_be_downloaded_give_way_to_numbers(dnnl_command, no_hub):
    Path("c.toml").write_text(f"{MODEL}labels = 'hf://owner/repo/config.json'")
    outcome = dnnl_command("run", "c.toml", "--json")
    assert classes(outcome)[0] == (1, None, 0.625)
    assert outcome.err.startswith("warning: c.toml: model.labels: cannot download")


def test_several_inputs_make_a_batch_which_mb_repeats(dnnl_command):
    np.save("a=b.npy", -X)
    assert dnnl_command("run", "c.toml", "a=b.npy", "--input", "x=x.npy", "--mb", 3, "--output", "z.npy").status == 0
    np.testing.assert_allclose(np.load("z.npy"), np.concatenate([-X, X, -X]), rtol=1e-6)
    assert Path("y.npy").read_text() == "earlier"


def test_random_weights_and_inputs_are_seeded(dnnl_command):
    for file in ("a.npy", "b.npy"):
        dnnl_command("run", "c.toml", "--weights", "random", "--input", "random", "--output", file)
    assert np.load("a.npy").all() and np.array_equal(np.load("a.npy"), np.load("b.npy"))


def test_only_run_writes_outputs(dnnl_command):
    check, bench, explain = (dnnl_command(verb, "c.toml", "--json").json[0] for verb in ("check", "bench", "explain"))
    assert check["status"] == "passed" and check["error"] < 1e-6
    assert bench["gflops"] * 1e9 * bench["seconds"] == pytest.approx(2 * 3 * 3)
    assert "scores" in [step["name"] for step in explain["steps"]]
    assert Path("y.npy").read_text() == "earlier"


def test_resnet18_is_checked_without_the_hub(dnnl_command, no_hub):
    (result,) = dnnl_command("check", RESNET18, "--weights", "random", "--json").json
    assert result["status"] == "passed"


def test_a_model_that_nothing_accepts_exits_with_1(dnnl_command):
    outcome = dnnl_command("run", "c.toml", "--skip", "*", "--json")
    assert (outcome.status, outcome.json[0]["status"]) == (1, "unimplemented")
    assert Path("y.npy").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["c.toml", "--weights", "x.npy"], "--weights: cannot read x.npy as safetensors"),
        (["c.toml", "--weights", "w.safetensor"], "did you mean 'w.safetensors'"),
        (["c.toml", "--weights", "hf://repo"], "expected 'hf://owner/repo/file'"),
        (["c.toml", "--weights", "hf://owner/repo/file"], "give --weights a local file, or 'random'"),
        (["c.toml", "y.npy"], "cannot read y.npy as a .npy array"),
        (["c.toml", "wide.npy"], "expected dims (1, 3) with any batch, but wide.npy has (1, 4)"),
        (["c.toml", "objects.npy"], "cannot read objects.npy"),
        (["c.toml", "--input", "xx=x.npy"], "did you mean 'x'"),
        (["c.toml", "--output", "nowhere/y.npy"], "there is no folder nowhere"),
        (["c.toml", "--output", "c.toml"], "ends in .npy"),
        (["c.toml", "--output", "x.npy"], "x.npy is an input too"),
        (["labelled.toml"], "the model has 3 classes, but y.npy names 1"),
        ([RESNET18], "model.inputs.image: has no file"),
        ([RESNET18, "c.toml"], "expected a photo"),
    ],
)
def test_bad_input_exits_with_2_and_touches_no_output(dnnl_command, no_hub, arguments, message):
    np.save("wide.npy", np.ones((1, 4)))
    np.save("objects.npy", np.array([[None] * 3]))
    Path("labelled.toml").write_text(f"{MODEL}labels = 'y.npy'")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = dnnl_command("run", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("precision", "least_error", "most_error"), [("bf16", 1e-4, 2**-6), ("f16", 1e-5, 2**-9)])
def test_a_model_is_checked_at_its_precision(dnnl_command, precision, least_error, most_error):
    Path("c.toml").write_text(f"{MODEL}precision = '{precision.upper()}'")
    (narrow,) = dnnl_command("check", "c.toml", "--json").json
    assert (narrow["status"], narrow["problem"]) == ("passed", f"model x=1x3 precision={precision}")
    assert least_error < narrow["error"] < most_error

    (wide,) = dnnl_command("check", "c.toml", "--set", "precision=f32", "--set", "deterministic=true", "--json").json
    assert (wide["problem"], wide["error"]) == ("model x=1x3 deterministic=true", 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("dtype=bf16", "--set dtype: no problem here has dtype; a model takes precision, fpmath, deterministic"),
        ("precision=s8", "--set precision: expected one of f32, f16, bf16"),
        ("precision=f16,bf16", "got a list of 2"),
        ("precision.src=f16", "got a table"),
    ],
)
def test_what_a_model_cannot_be_set_to(dnnl_command, change, message):
    assert message in dnnl_command("check", "c.toml", "--set", change).err
