"""Problems and keys written on a command line, as in "matmul 8x16:16x4 dtype=f32,bf16 layout.weights=ba"."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from dnnl_runtime.config.batch import split_words
from dnnl_runtime.config.families import DRIVER_NAMES, FAMILIES
from dnnl_runtime.config.values import ConfigValue, Word

_EXAMPLE = "matmul 8x16:16x4 dtype=bf16"


def is_problem(text: str) -> bool:
    """Whether the text starts with the name of an op, or with a near misspelling of one."""
    op, *_ = text.lower().split() or [""]
    return op.isidentifier() and bool(get_close_matches(op[:100], (*FAMILIES, *DRIVER_NAMES), cutoff=0.8))


def read_problem(text: str) -> ConfigValue:
    """Parse an op followed by shapes and KEY=VALUE words into a [[problem]] table."""
    op, *words = split_words(text)
    if not words:
        raise ConfigValue(None, op).error(f"there is no such file; a problem goes in quotes, as in {_EXAMPLE!r}")
    keys = [word for word in words if "=" in word.partition('"')[0]]
    shapes = [ConfigValue(word, "the shape") for word in words if word not in keys]
    table = read_keys(keys, "")
    for name in ("op", "shape"):
        if table[name].is_given:
            raise table[name].error(f"it goes without a key here, as in {_EXAMPLE!r}")
    return ConfigValue({**table.raw, "op": op, "shape": shapes or None}, "the problem")


def read_keys(words: Iterable[str], flag: str) -> ConfigValue:
    """Parse words such as "dtype=f32,bf16" into a table. Commas separate the values of a sweep."""
    table: dict[str, Any] = {}
    for word in words:
        name, equals, text = (part.strip() for part in word.partition("="))
        if not equals or not name:
            raise ConfigValue(word, flag or "the problem").expected("KEY=VALUE, as in dtype=bf16")
        place = f"{flag} {name}".strip()
        items = [ConfigValue(Word(item.strip()), place) for item in text.split(",")]
        key, _, tensor = name.partition(".")
        table.setdefault(key, {})[tensor or "all"] = items[0] if len(items) == 1 else ConfigValue(items, place)
    return ConfigValue({key: _plain(entries, f"{flag} {key}".strip()) for key, entries in table.items()}, flag)


def _plain(entries: dict[str, ConfigValue], place: str) -> ConfigValue:
    return entries["all"] if entries.keys() == {"all"} else ConfigValue(entries, place)
