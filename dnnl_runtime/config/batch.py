"""Batch files: shapes between white space, `#` comments, and `--batch=FILE` to include another."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from dnnl_runtime.config.files import read_text
from dnnl_runtime.config.values import Value

MAX_ENTRIES = 10_000
MAX_DEPTH = 16
_INCLUDE = "--batch="
_WORD = re.compile(r'#.*|(?:"[^"]*"|\S)+')  # A comment, or a word whose quoted name may hold spaces.


def read_batch(source: Value) -> list[Value]:
    """The shapes of a batch file, each with its own file and line."""
    shapes = []
    for count, entry in enumerate(_entries(source, ()), start=1):
        if count > MAX_ENTRIES:
            raise source.error(f"{source.path()} holds more than the limit of {MAX_ENTRIES:,} shapes and includes")
        if not entry.raw.startswith(_INCLUDE):
            shapes.append(entry)
    if not shapes:
        raise source.error(f"{source.path()} holds no shapes")
    return shapes


def _entries(source: Value, including: tuple[Path, ...]) -> Iterator[Value]:
    path = source.path()
    text = read_text(path, source)
    if any(map(path.samefile, including)):
        raise source.error(f"the includes form a cycle: {' -> '.join(map(str, (*including, path)))}")
    if len(including) >= MAX_DEPTH:
        raise source.error(f"includes are nested deeper than the limit of {MAX_DEPTH}")
    for entry in _words(text, path):
        if entry.raw.startswith(_INCLUDE):
            yield entry
            yield from _entries(entry.holding(entry.raw.removeprefix(_INCLUDE).strip('"')), (*including, path))
        elif entry.raw.startswith("-"):
            raise entry.expected("a shape or --batch=FILE", "; set other options as keys of a [[problem]]")
        else:
            yield entry


def _words(text: str, path: Path) -> Iterator[Value]:
    """A word that ends in a backslash goes on in the next."""
    start = ""
    for number, line in enumerate(text.split("\n"), start=1):
        for word in _WORD.findall(line):
            if word.startswith("#"):
                continue
            if word.endswith("\\"):
                start += word.removesuffix("\\")
            else:
                yield Value(start + word, f"line {number}", path)
                start = ""
    if start:
        raise Value(start, "last line", path).error("ends in a backslash, but nothing follows")
