"""Finding the primitives in a log that `ONEDNN_VERBOSE` wrote, here or in oneDNN."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dnnl_runtime.config.files import opened_text
from dnnl_runtime.config.schema import MAX_CASES
from dnnl_runtime.config.values import ConfigValue

MAX_LOG_CHARACTERS = 2_000_000_000
_LONGEST_LINE = 100_000
# A graph's steps are logged with an offset when they run, but not when created. Dropping the mark matches the two.
_OFFSET_MARK = re.compile(r"0(?=:blocked:)")
_LINE = re.compile(
    r"dnnl?_verbose,(?:v[0-9]+,)?(?:[0-9.]+,)?(?:primitive,)?(?P<event>exec|create)(?::\w*(?:hit|miss|blob))?,(?P<rest>.*)"
)


class Logged(NamedTuple):
    fields: ConfigValue
    """The kind, prop_kind, tensors, attributes, auxiliary fields and shape, located at their first line."""
    runs: int


def read_log(path: Path) -> list[Logged]:
    """Return each distinct primitive that the log created or ran. Other output of the program is skipped."""
    firsts: dict[tuple[str, ...], int] = {}
    runs, source = Counter[tuple[str, ...]](), ConfigValue(None, file=path)
    has_graphs = has_creations = False
    for number, line in enumerate(_lines(path), start=1):
        has_graphs |= ",graph,exec," in line
        if found := _LINE.search(line):
            is_run, fields = found["event"] == "exec", _fields(found["rest"])
            has_creations |= not is_run
            has_terms = fields[0] == "fused" or (fields[0] == "sdpa" and " scores:" in found["rest"])
            if has_terms:  # The log does not show all its terms, so it cannot be replayed.
                continue
            if is_run or "*" not in fields[-1]:  # Runtime dims are "*" at creation; only a run shows them.
                firsts.setdefault(fields, number)
                runs[fields] += is_run
            if len(firsts) > MAX_CASES:
                raise source.error(f"it holds more than the limit of {MAX_CASES:,} distinct problems")
    if has_graphs and not has_creations:
        advice = "with ONEDNN_VERBOSE=profile, their primitives are logged as they are created"
        warnings.warn(f"{path}: the lines of graphs are left out; {advice}", RuntimeWarning, stacklevel=1)
    if not firsts:
        raise source.error("no line is that of a primitive; expected the output of ONEDNN_VERBOSE=profile")
    return [Logged(ConfigValue(fields, f"line {number}", path), runs[fields]) for fields, number in firsts.items()]


def _fields(text: str) -> tuple[str, ...]:
    match text.split(","):
        case [_engine, kind, _impl, prop_kind, tensors, attributes, auxiliary, shape, _time, *_]:
            return kind, prop_kind, _OFFSET_MARK.sub("", tensors), attributes, auxiliary, shape
    return (text,)  # The line was cut off.


def _lines(path: Path) -> Iterator[str]:
    """Yield a log's lines. It may be much longer than a config, and may contain bytes that are not valid text."""
    with opened_text(path, ConfigValue(str(path), "log"), errors="replace") as file:
        left = MAX_LOG_CHARACTERS
        while line := file.readline(_LONGEST_LINE):
            if (left := left - len(line)) < 0:
                raise ConfigValue(None, file=path).error(f"longer than the limit of {MAX_LOG_CHARACTERS:,} characters")
            yield line
