"""A whole config, validated before any of it runs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from dnnl_runtime.config.files import read_toml
from dnnl_runtime.config.model import Model, read_model
from dnnl_runtime.config.problems import Case, read_cases
from dnnl_runtime.config.runtime import RUNTIME_KEYS, Runtime, first
from dnnl_runtime.config.values import ABSENT, Value

VERSION = 1
_MODEL_FLAGS = ("weights", "input", "output")


@dataclass(frozen=True)
class Config:
    cases: list[Case]
    model: Model | None
    threads: int | None


def load(path: Path, flags: Value = ABSENT) -> Config:
    """A TOML file. The `flags` override its keys of the same names."""
    document = read_toml(path, Value(str(path), "config"))
    _check_version(document["version"])
    document.table(("version", "runtime", "problem", "model"))
    runtime = document["runtime"]
    runtime.table(RUNTIME_KEYS)
    if not document["problem"].items() and not document["model"].is_given:
        raise document.error("nothing to run: expected a [[problem]] or a [model]")
    return _assemble(document["problem"].items(), document["model"], runtime, flags)


def load_batch(op: Value, path: Path, flags: Value = ABSENT) -> Config:
    """A batch file, as if a config held one [[problem]] with just this `op` and `batch`."""
    return _assemble([Value({"op": op, "batch": Value(str(path), "batch file")})], ABSENT, ABSENT, flags)


def _assemble(problems: list[Value], model: Value, runtime: Value, flags: Value) -> Config:
    for key in _MODEL_FLAGS:
        if flags[key].is_given and not model.is_given:
            raise flags[key].error("applies to a [model], and there is none")
    threads = first("threads", flags, runtime)
    return Config(
        threads=threads.integer(1) if threads.is_given else None,
        cases=read_cases(problems, runtime, flags),
        model=read_model(model, Runtime.read(flags, runtime), flags) if model.is_given else None,
    )


def _check_version(version: Value) -> None:
    """Comes first, since a later language has keys that would pass for typing mistakes."""
    if version.default(VERSION).integer(1) > VERSION:
        raise version.error(
            f"the file needs version {version.raw}, but this dnnl reads {VERSION}; upgrade dnnl-runtime"
        )
