"""Results as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from typing import BinaryIO

from dnnl_runtime.cli.speed.measurement import Measurement
from dnnl_runtime.text import printable

COLUMNS = (
    *("problem", "name", "layer", "engine", "impl", "status", "seconds", "median_seconds", "runs"),
    *("gflops", "gbytes_per_second", "share_of_peak", "baseline_seconds"),
)
_STARTS_A_FORMULA = ("=", "+", "-", "@")


def write(measurements: Sequence[Measurement], file: BinaryIO) -> None:
    """Write a row for each result. A model's row is followed by those of its layers, if they were timed."""
    text = io.StringIO()
    # Unquoted, a semicolon would start a new cell in some locales.
    sheet = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    sheet.writerow(COLUMNS)
    for each in measurements:
        model = {"problem": each.result.problem, "name": each.result.name}
        for row in (each.as_json(), *(layer.as_json() | model | {"layer": layer.step.name} for layer in each.layers)):
            sheet.writerow(_cell(row.get(column)) for column in COLUMNS)
    file.write(text.getvalue().encode())


def _cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text
