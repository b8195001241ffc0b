"""Finding the primitives in a log that `ONEDNN_VERBOSE` wrote, here or in oneDNN."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dnnl_runtime.config.files import reading
from dnnl_runtime.config.schema import MAX_CASES
from dnnl_runtime.config.values import Value

MAX_LOG_CHARACTERS = 2_000_000_000
_LONGEST_LINE = 100_000
_LINE = re.compile(
    r"dnnl?_verbose,(?:v[0-9]+,)?(?:[0-9.]+,)?(?:primitive,)?(?P<event>exec|create)(?::\w*(?:hit|miss|blob))?,(?P<rest>.*)"
)


class Logged(NamedTuple):
    fields: Value
    """From the kind of primitive to its shape, but for the implementation, at the first line that has them."""
    runs: int


def read_log(path: Path) -> list[Logged]:
    """Each distinct primitive that ran, or if none did, each that was created. Other lines are the program's own."""
    firsts: dict[tuple[str, ...], int] = {}
    runs = Counter[tuple[str, ...]]()
    source = Value(None, file=path)
    for number, line in enumerate(_lines(path), start=1):
        if found := _LINE.search(line):
            _engine, kind, _impl, *described = found["rest"].split(",") + [""] * 2
            fields = (kind, *described[:5]) if len(described) >= 8 else (kind,)  # It ends with a time, unless cut off.
            firsts.setdefault(fields, number)
            runs[fields] += found["event"] == "exec"
            if len(firsts) > MAX_CASES:
                raise source.error(f"it holds more than the limit of {MAX_CASES:,} distinct problems")
    if not firsts:
        raise source.error("no line is that of a primitive; expected UTF-8 output from ONEDNN_VERBOSE=profile_exec")
    wanted = runs.total() > 0
    return [
        Logged(Value(fields, f"line {number}", path), runs[fields])
        for fields, number in firsts.items()
        if runs[fields] or not wanted
    ]


def _lines(path: Path) -> Iterator[str]:
    """A log may be far longer than a config, and hold any bytes that the program printed."""
    with reading(path, Value(str(path), "log")), path.open(encoding="utf-8-sig", errors="replace") as file:
        left = MAX_LOG_CHARACTERS
        while line := file.readline(_LONGEST_LINE):
            if (left := left - len(line)) < 0:
                raise Value(None, file=path).error(f"longer than the limit of {MAX_LOG_CHARACTERS:,} characters")
            yield line
