"""The options that all drivers share. They take single values, and all but the filters survive --reset."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dnnl_runtime.api import Engine
from dnnl_runtime.benchdnn.cold_cache import COLD_CACHE_MODES
from dnnl_runtime.benchdnn.template import USUAL_TEMPLATE, read_template
from dnnl_runtime.config import ConfigValue

MODES = {"c": "c", "p": "p", "cp": "cp", "pc": "cp", "f": "f", "b": "b", "r": "r", "i": "i", "l": "l"}
_QUICK_MILLISECONDS = 10


@dataclass(frozen=True)
class BenchdnnSettings:
    engine: str = "cpu"
    mode: str = "c"
    max_ms_per_prb: float = 3000
    fix_times_per_prb: int = 0
    repeats_per_prb: int = 1
    perf_template: str = USUAL_TEMPLATE
    start: int = 0
    verbose: int = 0
    cold_cache: str = "none"
    keep_going: bool = False
    inputs: Path | None = None
    match: str = ""
    impl: tuple[str, ...] = ()
    skip_impl: tuple[str, ...] = ()
    global_impl: tuple[str, ...] = ()
    global_skip_impl: tuple[str, ...] = ()

    def changed(self, name: str, value: ConfigValue) -> BenchdnnSettings:
        if name in _WITHOUT_EFFECT:
            warnings.warn(f"--{name} has no effect here", RuntimeWarning, stacklevel=1)
            return self
        if name in _LACKING:
            if value.raw.lower() not in ("", *_LACKING[name]):
                raise value.error(f"{value.raw} has no counterpart here")
            return self
        field = name.replace("-", "_")
        changed = replace(self, **{field: _READERS[name](value) if value.raw else getattr(BenchdnnSettings, field)})
        return (
            replace(changed, max_ms_per_prb=_QUICK_MILLISECONDS) if (name, changed.mode) == ("mode", "f") else changed
        )

    def reset(self) -> BenchdnnSettings:
        return replace(self, match="", impl=(), skip_impl=())

    @property
    def filters(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The substrings that select implementations by name, and the substrings that exclude them."""
        is_global = self.global_impl or self.global_skip_impl
        return (self.global_impl, self.global_skip_impl) if is_global else (self.impl, self.skip_impl)

    def admits(self, impl: str) -> bool:
        wanted, unwanted = self.filters
        return any(part in impl for part in wanted or [""]) and not any(part in impl for part in unwanted)


def _engine(value: ConfigValue) -> str:
    with value.blamed():
        Engine(value.text())
    return value.text().lower()


def _folder(value: ConfigValue) -> Path:
    folder = value.holding(value.text().strip('"')).path()
    if not os.path.isdir(folder):
        raise value.expected("a folder")
    return folder


def _milliseconds(value: ConfigValue) -> float:
    return min(max(value.number(), 10), 60_000)  # benchdnn clamps to the same range.


def _pattern(value: ConfigValue) -> str:
    try:
        return re.compile(value.text().strip('"')).pattern
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise value.error(f"not a regular expression: {error}") from None


def _parts(value: ConfigValue) -> tuple[str, ...]:
    return tuple(filter(None, value.text().replace('"', "").split(",")))


_READERS: dict[str, Callable[[ConfigValue], Any]] = {
    "engine": _engine,
    "mode": lambda value: MODES[value.choice(MODES)],
    "max-ms-per-prb": _milliseconds,
    "fix-times-per-prb": lambda value: value.integer(0, 10_000_000),
    "repeats-per-prb": lambda value: value.integer(1),
    "perf-template": read_template,
    "start": ConfigValue.integer,
    "verbose": ConfigValue.integer,
    "cold-cache": lambda value: value.choice(COLD_CACHE_MODES),
    "keep-going": ConfigValue.boolean,
    "inputs": _folder,
    "match": _pattern,
    **dict.fromkeys(("impl", "skip-impl", "global-impl", "global-skip-impl"), _parts),
}
_WITHOUT_EFFECT = ("allow-enum-tags-only", "canonical", "fast-ref", "mem-check", "mode-modifier", "summary")
"""These options control benchdnn's internals and change no result, so they only give a warning."""
_LACKING = {
    "attr-same-pd-check": ("false", "0"),
    "buffer-prefix": (),
    "check-ref-impl": ("false", "0"),
    "cpu-isa-hints": ("none", "no_hints"),
    "ctx-exe": ("auto",),
    "ctx-init": ("auto",),
    "execution-mode": ("direct",),
    "memory-kind": (),
    "num-streams": ("1",),
    "stream-kind": ("def", "in_order"),
}
"""The unsupported options, each with the values that are accepted because they request no special behaviour."""
COMMON_OPTIONS = (*_READERS, *_WITHOUT_EFFECT, *_LACKING)
