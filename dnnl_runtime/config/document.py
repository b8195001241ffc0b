"""Loading a whole config with its includes. Everything is validated before anything runs."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dnnl_runtime.config import inline, schema
from dnnl_runtime.config.cases import ProblemCase
from dnnl_runtime.config.files import Includes, parse_toml
from dnnl_runtime.config.model import Model, read_model, saved
from dnnl_runtime.config.replay import replayed
from dnnl_runtime.config.runtime import RuntimeSettings, first
from dnnl_runtime.config.schema import MAX_CASES, VERSION
from dnnl_runtime.config.sweeps import Entry, Sweep, check_defaults, read_cases
from dnnl_runtime.config.values import ABSENT, ConfigValue
from dnnl_runtime.config.verbose_log import read_log
from dnnl_runtime.errors import ConfigError

_MODEL_FLAGS = ("weights", "input", "shape", "output")


@dataclass(frozen=True)
class Config:
    cases: list[ProblemCase]
    model: Model | None
    threads: int | None


class _Document(NamedTuple):
    """The contents of a file and its includes. In `defaults` and `runtimes`, the first table with a key wins."""

    entries: Sequence[Entry]
    defaults: Sequence[ConfigValue] = ()
    runtimes: Sequence[ConfigValue] = ()
    model: ConfigValue = ABSENT


def load(path: Path, flags: ConfigValue = ABSENT) -> Config:
    """Load a TOML file, a verbose .log, an .onnx or .dnnl model, or an inline problem such as "matmul 8x16:16x4".

    Each of the `flags` overrides the key of the same name.
    """
    if path.suffix.lower() == ".log":
        return _load_log(path, flags)
    if path.suffix.lower() == ".onnx":
        return _assemble(_Document([], model=ConfigValue({"onnx": ConfigValue(str(path), "model")}, "model")), flags)
    if path.suffix.lower() == saved.SUFFIX:
        flags = _with_keys(flags)
        model = saved.SavedModel(path, RuntimeSettings.read(flags), flags)
        return Config(threads=schema.RUNTIME["threads"].get(flags["threads"]), cases=[], model=model)
    if inline.is_problem(str(path)) and path.suffix.lower() != ".toml" and not os.path.exists(path):
        return _assemble(_Document([Entry(inline.read_problem(str(path)))]), flags)
    document = _read(path, ConfigValue(str(path), "config"), Includes())
    if not document.entries and not document.model.is_given:
        raise ConfigValue(None, file=path).error("nothing to run: expected a [[problem]] or a [model]")
    return _assemble(document, flags)


def load_batch(op: ConfigValue, path: Path, flags: ConfigValue = ABSENT) -> Config:
    """Load a batch file as one [[problem]] with this `op` and `batch`. The op "verbose" reads a verbose log."""
    if op.text().lower() == "verbose":
        return _load_log(path, flags)
    return _assemble(_Document([Entry(ConfigValue({"op": op, "batch": ConfigValue(str(path), "batch file")}))]), flags)


def _load_log(path: Path, flags: ConfigValue) -> Config:
    """Load a verbose log. The user did not write it, so a line that cannot be replayed only gives a warning."""
    entries = []
    for logged in read_log(path):
        try:
            entry = Entry(replayed(logged), is_logged=True)
            Sweep(entry, ()).cases()
        except ConfigError as error:
            warnings.warn(f"{error}; this line is left out", RuntimeWarning, stacklevel=1)
        else:
            entries.append(entry)
    if not entries:
        raise ConfigValue(None, file=path).error("none of its lines can be replayed")
    return _assemble(_Document(entries), flags)


def _read(path: Path, named_by: ConfigValue, includes: Includes) -> _Document:
    """Read a file and its includes. Its [defaults] and [runtime] override theirs, even for their own problems."""
    with includes.entering(path, named_by) as text:
        own = parse_toml(text, path)
        _check_version(own["version"])
        own.table(schema.DOCUMENT)
        own["runtime"].table(schema.RUNTIME)
        check_defaults(own["defaults"])
        entries: list[Entry] = []
        defaults, runtimes = [own["defaults"]], [own["runtime"]]
        for source in own["include"].items():
            included = _read(source.path(), source, includes)
            if included.model.is_given:
                raise source.error(f"{source.path()} has a [model], which cannot be included")
            entries += (
                Entry(table, [own["defaults"], *below], [own["runtime"], *beneath])
                for table, below, beneath, _ in included.entries
            )
            defaults[1:1], runtimes[1:1] = included.defaults, included.runtimes
        defaults, runtimes = _distinct(defaults), _distinct(runtimes)
        entries += (Entry(table, defaults, runtimes) for table in own["problem"].items())
        if len(entries) > MAX_CASES:
            raise own.error(f"there are {len(entries):,} problems, over the limit of {MAX_CASES:,}")
    return _Document(entries, defaults, runtimes, own["model"])


def _distinct(tables: Sequence[ConfigValue]) -> list[ConfigValue]:
    return list({table.file: table for table in tables if table.is_given}.values())


def _assemble(document: _Document, flags: ConfigValue) -> Config:
    model, flags = document.model, _with_keys(flags)
    for key in _MODEL_FLAGS:
        if flags[key].is_given and not model.is_given:
            raise flags[key].error("applies to a [model], and there is none")
    return Config(
        threads=schema.RUNTIME["threads"].get(first("threads", flags, *document.runtimes)),
        cases=read_cases(document.entries, flags, schema.NUMERICS if model.is_given else ()),
        model=read_model(model, RuntimeSettings.read(flags, *document.runtimes), flags) if model.is_given else None,
    )


def _with_keys(flags: ConfigValue) -> ConfigValue:
    """Return the flags with the KEY=VALUE words of --set parsed into a table."""
    return ConfigValue({**flags.table(), "set": inline.read_keys(flags["set"].raw or (), "--set")})


def _check_version(version: ConfigValue) -> None:
    """Refuse a newer version. This check comes first, or that version's new keys would be reported as typos."""
    if schema.DOCUMENT["version"].get(version) > VERSION:
        raise version.error(
            f"the file needs version {version.raw}, but this dnnl reads {VERSION}; upgrade dnnl-runtime"
        )
