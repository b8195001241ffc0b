import shlex
from pathlib import Path

import pytest

import dnnl_runtime as dnnl

DEMO = Path(__file__).parents[2] / "configs/demo.toml"
SOFTMAX = "[[problem]]\nop = 'softmax'\nshape = '3x5'\n"
EVERY_PRIMITIVE = """
problem = [
    { op = "convolution", shape = "g2ic6oc10ih7kh3sh2ph1", bias = true, post_ops = "sum:0.5+tanh+ge:f32:per_tensor" },
    { op = "matmul", shape = "2x5x70:1x70x9", bias = true, post_ops = "mul:f32:per_oc+log" },
    { op = "inner_product", shape = "mb3ic5ih2oc7" },
    { op = "pooling", shape = "ic5iw13ow14kw3pw3", algorithm = ["max", "avg_include_padding"], layout = "aBx8b" },
    { op = "batch_normalization", shape = "mb3ic5ih4", use_scale = true, prop_kind = "forward_training" },
    { op = "eltwise", shape = "3x17x5", algorithm = "gelu_erf", layout = "aBx8b" },
    { op = "binary", shape = "3x17:1x17", algorithm = "div" },
    { op = "softmax", shape = "4x33", algorithm = ["accurate", "log"] },
    { op = "reorder", shape = "3x17x5", layout.dst = "ABc4b2a" },
]
"""


def written(text, name="c.toml"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def test_every_primitive_passes_on_every_plugin(dnnl_command, target):
    outcome = dnnl_command(
        "check", written(EVERY_PRIMITIVE), "--engine", target.engine, "--order", target.pattern, "--strict", "--json"
    )
    assert [(result["status"], result["faults"]) for result in outcome.json] == [("passed", [])] * 11
    assert {result["impl"].partition(":")[0] for result in outcome.json} == {str(target)}
    assert outcome.status == 0


def test_the_demo_checks_and_times(dnnl_command):
    outcome = dnnl_command("run", DEMO, "--seconds", 0, "--json")
    assert outcome.status == 0
    assert all({"impl", "error", "seconds", "gflops"} <= result.keys() for result in outcome.json)


def test_bench_reports_time_and_speed(dnnl_command, any_engine):
    shapes = written("8x16:16x4", "list")
    (result,) = dnnl_command("bench", "--op", "matmul", shapes, "--engine", any_engine, "--seconds", 0, "--json").json
    assert result["gflops"] * 1e9 * result["seconds"] == pytest.approx(2 * 8 * 16 * 4)
    assert result["engine"] == str(any_engine)


def test_lists_of_shapes_with_another_batch_and_threads(dnnl_command):
    lists = written('mb50ic3ih6kh2n"first"', "a"), written("ic3iw6kw2", "b")
    results = dnnl_command("check", "--op", "pool", *lists, "--mb", 3, "--threads", 1, "--json").json
    assert [(result["problem"], result["name"]) for result in results] == [
        ("pooling mb3ic3ih6kh2", "first"),
        ("pooling mb3ic3iw6kw2", ""),
    ]
    assert dnnl.get_num_threads() == 1


def test_the_reference_is_not_checked_against_itself_silently(dnnl_command):
    arguments = "check", written(SOFTMAX), "--order", "reference:*"
    assert "compared with themselves" in dnnl_command(*arguments).out
    assert dnnl_command(*arguments, "--json").json[0]["independent"] is False


def test_a_failure_exits_with_1_and_the_rest_still_runs(dnnl_command, broken_plugin):
    text = SOFTMAX.replace("3x5", "1x5") + SOFTMAX + SOFTMAX + "skip = 'broken:*'"
    outcome = dnnl_command("check", written(text), "--json")
    raised, wrong, right = outcome.json
    assert (outcome.status, raised["status"], wrong["status"], right["status"]) == (1, "failed", "failed", "passed")
    assert "ZeroDivisionError" in raised["faults"][0]
    assert wrong["impl"] == "broken:softmax" and "[0, 0] is nan" in wrong["faults"][0]


def test_a_failure_prints_the_command_that_repeats_it(dnnl_command, broken_plugin):
    text = "[runtime]\norder = 'broken:*'\n" + SOFTMAX + "layout = 'aB4b'\nname = \"it's; $(x)\""
    first = dnnl_command("check", written(text), "--mb", 2, "--set", "axis=0").out.splitlines()
    program, *arguments = shlex.split(first[-1].removeprefix("  again: "))
    assert (program, arguments[:2]) == ("dnnl", ["check", "softmax 2x5 layout=aB4b axis=0"])
    assert dnnl_command(*arguments).out.splitlines()[1:] == first[1:]


@pytest.mark.parametrize("verb", ["run", "check", "bench", "explain"])
def test_unimplemented_exits_with_1(dnnl_command, verb):
    outcome = dnnl_command(verb, written(SOFTMAX), "--skip", "*")
    assert outcome.status == 1
    assert outcome.out.startswith("unimplemented") and "reference:softmax: excluded" in outcome.out


def test_explain_lists_the_candidates(dnnl_command):
    (result,) = dnnl_command("explain", written(SOFTMAX), "--order", "reference:*", "--json").json
    assert result["candidates"][0] == {"impl": "reference:softmax", "status": "chosen", "reason": ""}
    assert result["tensors"] == {"src": "3x5 f32 ab", "dst": "3x5 f32 ab"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["c.tmol"], "did you mean 'c.toml'"),
        (["matmul", "2x3:3x4"], "a problem goes in quotes"),
        (["matmul 2x3:3x4 shape=4x4:4x4"], "shape: it goes without a key"),
        (["matmull 2x3:3x4"], "did you mean 'matmul'"),
        (["."], "cannot read ."),
        (["list"], "name its primitive with --op"),
        (["list", "--op", "sofmax"], "--op: expected one of"),
        (["c.toml", "--engine", "tpu"], "--engine: no device of kind 'tpu'"),
        (["c.toml", "--order", "nothing:*"], "--order: "),
        (["c.toml", "--mb", "0"], "--mb: expected a whole number from 1"),
        (["c.toml", "--seconds", "inf"], "--seconds: expected a number from 0"),
        (["c.toml", "--weights", "random"], "--weights: applies to a [model]"),
        (["c.toml", "list"], "list: line 1"),
    ],
)
def test_bad_input_exits_with_2_before_any_work(dnnl_command, arguments, message):
    written(SOFTMAX), written("3x5", "list")
    outcome = dnnl_command("bench", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_names_stay_text(dnnl_command):
    assert (
        "[/bold] :smile: \\x1b[2J"
        in dnnl_command("explain", written(SOFTMAX + r'name = "[/bold] :smile: \u001b[2J"')).out
    )
    assert "[red]: unknown key" in dnnl_command("explain", written(SOFTMAX + '"[red]" = 1')).err
