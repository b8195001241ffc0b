"""What the benchmarks share: sides in processes of their own, the report of steps, and the table's lines."""

import time

import numpy as np
import onnx
import pytest

import dnnl_runtime.onnx
from benchmarks import steps, table
from benchmarks.processes import SideProcess
from benchmarks.records import Record


def test_a_side_keeps_its_object_and_outlives_an_error() -> None:
    side = SideProcess(list, [3])
    side.ask("append", 4)
    with pytest.raises(RuntimeError, match="ValueError: 5 is not in list"):
        side.ask("index", 5)
    assert side.ask("copy") == [3, 4]
    side.close()


def test_closing_ends_a_side_that_is_not_ready() -> None:
    side = SideProcess(time.sleep, 600)
    side.close()
    assert side.ready.exception(0) is not None


def test_equal_steps_share_a_line_of_the_report() -> None:
    model = dnnl_runtime.onnx.compile(
        onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["": 21]>
            cube (float[32, 32] x) => (float[32, 32] y) { square = MatMul(x, x) y = MatMul(square, x) }""")
    )
    report = steps.report(lambda: model({"x": np.ones((32, 32), np.float32)}), most=5)
    (products,) = (line.split() for line in report.splitlines() if " MatMul by " in line)
    assert report.startswith(f"{len(model.steps)} steps")
    assert products[2] == "2"


def test_a_case_below_the_floor_is_bold_though_the_mean_is_met() -> None:
    row = table.Row("Work", "", 1.5, floor=1.2)
    line = table.line(row, [Record("fast", 1, 4), Record("slow", 1, 1)], {})
    assert line == "| Work | oneDNN | 1.5; none below 1.2 | 2.00 | **1.00** |  |"
