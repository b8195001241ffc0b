import csv
import shlex
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "configs/benchdnn.txt"
ON_REFERENCE = "--impl=reference"


def test_result_lines(dnnl_command):
    outcome = dnnl_command("benchdnn", "--eltwise", "--beta=0,1", "3x5", "--reorder", ON_REFERENCE, "2x3")
    assert (outcome.status, outcome.out.splitlines()) == (
        0,
        [
            "0:PASSED __REPRO: --eltwise --beta=0 3x5",
            "1:SKIPPED (Invalid case: relu has no beta) __REPRO: --eltwise --beta=1 3x5",
            "2:MISTRUSTED (the reference was compared with itself) __REPRO: --reorder --impl=reference 2x3",
            "tests:3 passed:1 skipped:1 mistrusted:1 unimplemented:0 invalid_arguments:0 failed:0 listed:0",
        ],
    )


@pytest.mark.parametrize(
    ("options", "start", "status"),
    [
        ("--mode=L", "0:LISTED", 0),
        ("--mode=I", "0:INITIALIZED", 0),
        ("--mode=R", "0:EXECUTED", 0),
        ("--mode=B", "0:PASSED", 0),
        ("--skip-impl=ref", "0:SKIPPED (Skip-impl option hit)", 0),
        ("--start=1 --ddt=f32,s8", "1:MISTRUSTED", 0),
        ("--oflag=s8s8_comp:1", "0:UNIMPLEMENTED (--oflag=s8s8_comp:1: it has no counterpart here)", 1),
        ("--stag=abc", "0:INVALID_ARGUMENTS (layout.src: tag 'abc' has 3 axes", 1),
    ],
)
def test_modes_and_statuses(dnnl_command, options, start, status):
    outcome = dnnl_command("benchdnn", "--reorder", ON_REFERENCE, *options.split(), "2x3")
    assert (outcome.out[: len(start)], outcome.status) == (start, status)


def test_a_failure_shows_elements_and_repeats_from_its_command(dnnl_command, broken_plugin):
    outcome = dnnl_command("benchdnn", "--softmax", "--dir=FWD_I", '3x5n"it\'s $(x)\x1b"', "1x5")
    impl, result, fault, again, *rest = outcome.out.splitlines()
    assert (outcome.status, impl, result[:8]) == (1, "oneDNN implementation: broken:softmax", "0:FAILED")
    assert "[0, 0] is nan, expected" in fault and "ZeroDivisionError" in rest[1]
    program, *arguments = shlex.split(again.removeprefix("  again: "))
    assert (program, arguments[-1]) == ("dnnl", '3x5n"it\'s $(x)\\x1b"')
    assert dnnl_command(*arguments).out.splitlines()[2] == fault


def test_performance_lines(dnnl_command):
    template = "--perf-template=%name%,%dt%,%ops%,%iobytes%,%-time%,%0time%,%-Mflops%"
    options = "--mode=P", "--fix-times-per-prb=3", template, ON_REFERENCE, "--dt=f16"
    lines = dnnl_command("benchdnn", "--matmul", *options, '2x3:3x4n"=a,b"').out.splitlines()
    heading, (name, dtype, *figures) = csv.reader(lines[1:3])
    assert heading == ["name", "dt", "ops", "iobytes", "min_time", "avg_time", "min_Mflops"]
    ops, nbytes, best, mean, speed = map(float, figures)
    assert (name, dtype, ops, nbytes) == ("'=a,b", "f16", 48, 52)
    assert best <= mean and speed * best * 1e3 == pytest.approx(48, rel=1e-4)
    assert lines[-1] == f"total perf: min(ms):{best:g} avg(ms):{mean:g}"


def test_an_option_without_effect_is_named(dnnl_command):
    outcome = dnnl_command("benchdnn", "--mode=L", "--fast-ref=false", f"--batch={EXAMPLE}")
    assert "--fast-ref has no effect here" in outcome.err and outcome.out.endswith("listed:8\n")


def test_bad_input_exits_with_2_before_any_work(dnnl_command):
    outcome = dnnl_command("benchdnn", "--reorder", "2x3", "--dtga=ba")
    assert (outcome.status, outcome.out) == (2, "") and "did you mean '--dtag'" in outcome.err


def test_going_past_bad_lines(dnnl_command):
    line = "--reorder --sdt=fp8 1x1 --sdt=f16 2y2 3x3 --batch=nowhere --brgemm --reset 4x4 --reorder 5x5"
    outcome = dnnl_command("benchdnn", "--keep-going=true", "--mode=L", *line.split())
    *results, summary = outcome.out.splitlines()
    assert [(line.split()[0].partition(":")[2], line.split()[-1]) for line in results] == [
        ("INVALID_ARGUMENTS", "--sdt=fp8"),
        ("SKIPPED", "1x1"),
        ("INVALID_ARGUMENTS", "2y2"),
        ("LISTED", "3x3"),
        ("INVALID_ARGUMENTS", "--batch=nowhere"),
        ("INVALID_ARGUMENTS", "--brgemm"),
        ("SKIPPED", "4x4"),
        ("LISTED", "5x5"),
    ]
    assert outcome.status == 1 and "invalid_arguments:4" in summary
