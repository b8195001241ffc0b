"""Defaults, includes and overrides."""

from pathlib import Path

import pytest

import dnnl_runtime as dnnl
from dnnl_runtime import config

SOFTMAX = "[[problem]]\nop = 'softmax'\nshape = '2x3'\n"
MATMUL = "[[problem]]\nop = 'matmul'\nshape = '2x3:3x4'\n"


def labels(cases):
    return [case.label for case in cases]


def test_defaults_serve_the_ops_that_have_the_key(cases):
    defaults = "[defaults]\ndtype = 'bf16'\nbias = true\nlayout.weights = 'ba'\n"
    assert labels(cases(defaults + SOFTMAX + MATMUL + "dtype.dst = 'f32'")) == [
        "softmax 2x3 dtype=bf16",
        "matmul 2x3:3x4 dtype.dst=f32 dtype=bf16 layout.weights=ba bias=true",
    ]


def test_set_outranks_the_problem_and_sweeps(cases):
    text = SOFTMAX + MATMUL + "dtype = { all = 's8', dst = 's32' }"
    assert labels(cases(text, set=["dtype=f16,F32", "axis=0"])) == [
        "softmax 2x3 dtype=f16 axis=0",
        "softmax 2x3 dtype=f32 axis=0",
        "matmul 2x3:3x4 dtype=f16",
        "matmul 2x3:3x4 dtype=f32",
    ]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("dtype", "--set: expected KEY=VALUE"),
        ("dtpye=f32", "--set dtpye: unknown key.*did you mean 'dtype'"),
        ("dtype=f31", "--set dtype: .*did you mean 'f32'"),
        ("axis=last", "--set axis: expected a whole number .* got 'last'$"),
        ("bias=true", "--set bias: no problem here has bias"),
        ("layout.weights=ba", "no problem here has layout.weights"),
    ],
)
def test_mistakes_in_set(cases, word, message):
    with pytest.raises(dnnl.ConfigError, match=message):
        cases(SOFTMAX, set=[word])


def test_a_key_must_have_an_effect_on_some_problem(cases):
    layer = "[[problem]]\nop = 'ip'\nshape = 'ic2oc3'\n"
    biased, plain = layer + "bias = true\n", "inner_product ic2oc3 prop_kind=backward_data"
    assert labels(cases(biased + "prop_kind = ['backward_data', 'backward_weights']")) == [
        plain,
        "inner_product ic2oc3 prop_kind=backward_weights bias=true",
    ]
    assert labels(cases(biased, set=["prop_kind=backward_data"])) == [plain]
    assert labels(cases(f"[defaults]\nbias = true\n{layer}prop_kind = 'backward_data'")) == [plain]
    assert labels(cases(MATMUL + SOFTMAX, mb=7)) == ["matmul 2x3:3x4", "softmax 7x3"]
    with pytest.raises(dnnl.ConfigError, match="--mb: has no effect: it needs a shape whose tensors share a batch"):
        cases(MATMUL, mb=7)
    with pytest.raises(dnnl.ConfigError, match="--set bias_mask: has no effect: it needs a bias"):
        cases(MATMUL + SOFTMAX, set=["bias_mask=1"])


def test_a_problem_in_place_of_a_file():
    cases = config.load(Path('SOFTMAX 2x3_n"a = b" 9 dtype=BF16 layout.src=Ax8a mb=4')).cases
    assert [(case.label, case.name) for case in cases] == [
        ("softmax 4x3 dtype=bf16 layout.src=Ax8a", "a = b"),
        ("softmax 9 dtype=bf16 layout.src=Ax8a", ""),
    ]


def test_includes(cases, tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    (folder / "a.toml").write_text("[defaults]\ndtype = 'f16'\naxis = 0\n" + SOFTMAX, "utf-8-sig", newline="\r\n")
    (folder / "b.toml").write_text("include = 'shared.toml'\n[[problem]]\nop = 'softmax'\nbatch = 'shapes'")
    (folder / "shared.toml").write_text("[runtime]\norder = 'reference:*'")
    (folder / "shapes").write_text("4x5")
    found = cases("include = ['mes modèles/a.toml', 'mes modèles/b.toml']\n[defaults]\ndtype = 'bf16'\n" + SOFTMAX)
    assert [(case.label, case.runtime.overrides.order) for case in found] == [
        ("softmax 2x3 dtype=bf16 axis=0", None),
        ("softmax 4x5 dtype=bf16", ("reference:*",)),
        ("softmax 2x3 dtype=bf16 axis=0", ("reference:*",)),
    ]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("include = './c.toml'", r"other.toml: include: the includes form a cycle: .*c.toml -> .*other.toml -> "),
        ("version = 2", "other.toml: version: the file needs version 2"),
        ("[model]\nonnx = 'm.onnx'", r"has a \[model\], which cannot be included"),
        (SOFTMAX + f"mb = {[1] * 10_001}", "over the limit of 10,000"),
    ],
    ids=["cycle", "version", "model", "sweep"],
)
def test_mistakes_in_includes(cases, tmp_path, other, message):
    (tmp_path / "other.toml").write_text(other)
    with pytest.raises(dnnl.ConfigError, match=message):
        cases("include = 'other.toml'")


def test_includes_that_multiply_are_cut_short(cases, tmp_path):
    for depth in range(12):
        (tmp_path / f"{depth}.toml").write_text(f"include = {[f'{depth + 1}.toml'] * 50}")
    (tmp_path / "12.toml").write_text("#" * 10_000)
    with pytest.raises(dnnl.ConfigError, match="more than the limit"):
        cases("include = '0.toml'")
