"""--perf-template: text in which fields such as %-Gflops% stand for figures."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from dnnl_runtime.config import ConfigValue
from dnnl_runtime.errors import suggest

USUAL_TEMPLATE = "perf,%engine%,%impl%,%name%,%prb%,%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%"
_CSV_TEMPLATE = USUAL_TEMPLATE.replace("%prb%", "%driver%,%dir%,%dt%,%attr%,%desc%")
_FIELD = re.compile(r"%(?P<statistic>[-0+]?)(?P<unit>[KMG]?)(?P<name>[^%]*)%")
_STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {"": min, "-": min, "0": statistics.fmean, "+": max}
_STATISTIC_NAMES = {"": "", "-": "min_", "0": "avg_", "+": "max_"}
_UNITS = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9}
OPTION_FIELDS = (
    *("activation", "alg", "axis", "bia_dt", "cfg", "ddt", "dir", "direction", "dt", "dtag", "flags", "group", "mb"),
    *("prop", "sdt", "stag", "stat_tag", "tag", "wtag"),
)
_TEXT_FIELDS = ("attr", "desc", "driver", "engine", "idx", "impl", "name", "prb", *OPTION_FIELDS)


class Figures(NamedTuple):
    seconds: Sequence[float]
    """The time of one run, for each sample."""
    flops: int
    input_bytes: int
    output_bytes: int
    planning_seconds: float
    compiling_seconds: float


_FIGURES: dict[str, Callable[[Figures, float], float]] = {
    "time": lambda figures, seconds: seconds * 1e3,
    "ops": lambda figures, seconds: figures.flops,
    "flops": lambda figures, seconds: figures.flops / seconds,
    "ibytes": lambda figures, seconds: figures.input_bytes,
    "obytes": lambda figures, seconds: figures.output_bytes,
    "iobytes": lambda figures, seconds: figures.input_bytes + figures.output_bytes,
    "bw": lambda figures, seconds: (figures.input_bytes + figures.output_bytes) / seconds,
    "cpdtime": lambda figures, seconds: figures.planning_seconds * 1e3,
    "cptime": lambda figures, seconds: figures.compiling_seconds * 1e3,
    "ctime": lambda figures, seconds: (figures.planning_seconds + figures.compiling_seconds) * 1e3,
}


def read_template(value: ConfigValue) -> str:
    template = {"def": USUAL_TEMPLATE, "csv": _CSV_TEMPLATE}.get(value.text().lower(), value.text())
    for field in _FIELD.finditer(template):
        if field["name"] not in (known := (*_FIGURES, *_TEXT_FIELDS)):
            raise value.error(f"{field[0]} has no counterpart here{suggest(field['name'], known)}")
    return template


def heading(template: str) -> str:
    return _FIELD.sub(lambda field: _STATISTIC_NAMES[field["statistic"]] + field["unit"] + field["name"], template)


def filled(template: str, texts: Mapping[str, str], figures: Figures) -> str:
    def fill(field: re.Match[str]) -> str:
        if field["name"] not in _FIGURES:
            return _cell(texts.get(field["name"], ""))
        seconds = _STATISTICS[field["statistic"]](figures.seconds)
        return f"{_FIGURES[field['name']](figures, seconds) / _UNITS[field['unit']]:g}"

    return _FIELD.sub(fill, template)


def _cell(text: str) -> str:
    """Escape a CSV field, so that it cannot split a row or start a formula in a spreadsheet."""
    text = "'" * bool(re.match(r"[=+@]|-(?!-|[0-9]+$)", text)) + text
    return '"' + text.replace('"', '""') + '"' if "," in text or text.startswith('"') else text
