"""Reading benchdnn's batch files: words separated by white space, `#` comments, and `--batch=FILE` includes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from dnnl_runtime.config.files import Includes
from dnnl_runtime.config.schema import MAX_CASES
from dnnl_runtime.config.values import ConfigValue, Word

_INCLUDE = "--batch="
_BROKEN_LIST = re.compile(r",\s+\\")
_WORD = re.compile(r'#.*|(?:"[^"]*"|\S)+')  # A comment, or a word whose quoted name may hold spaces.


def read_shapes(source: ConfigValue) -> list[ConfigValue]:
    """Read a batch file that holds only shapes and includes. Each shape remembers its file and line."""
    shapes = []
    for word in _included(source, Includes()):
        if word.raw.startswith("-"):
            advice = "; set options as keys of a [[problem]], or give the file to `dnnl benchdnn`"
            raise word.expected("a shape or --batch=FILE", advice)
        shapes.append(word)
        if len(shapes) > MAX_CASES:
            raise source.error(f"{source.path()} holds more than the limit of {MAX_CASES:,} shapes")
    if not shapes:
        raise source.error(f"{source.path()} holds no shapes")
    return shapes


def included_file(word: ConfigValue) -> ConfigValue | None:
    """The FILE of `--batch=FILE`, or None for any other word."""
    if not word.raw.lower().startswith(_INCLUDE):
        return None
    return ConfigValue(word.raw[len(_INCLUDE) :].strip('"'), word.key or "--batch", word.file)


def split_words(line: str) -> list[str]:
    return [word for word in _WORD.findall(line) if not word.startswith("#")]


def _included(source: ConfigValue, includes: Includes) -> Iterator[ConfigValue]:
    path = includes.find(source)
    with includes.entering(path, source) as text:
        for word in batch_words(text, path):
            yield from _included(file, includes) if (file := included_file(word)) else [word]


def batch_words(text: str, path: Path) -> Iterator[ConfigValue]:
    """Yield a file's words. A trailing backslash joins a word to the next, even with spaces after a list's comma."""
    pieces: list[str] = []
    for number, line in enumerate(text.split("\n"), start=1):
        for word in split_words(_BROKEN_LIST.sub(r",\\", line)):
            pieces.append(word.removesuffix("\\"))
            if not word.endswith("\\"):
                yield ConfigValue(Word("".join(pieces)), f"line {number}", path)
                pieces.clear()
    if pieces:
        raise ConfigValue(None, "last line", path).error("ends in a backslash, but nothing follows")
