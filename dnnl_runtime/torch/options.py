"""The options that the backend accepts in `torch.compile(options=...)`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch._inductor import config as inductor_config

from dnnl_runtime.api import Engine
from dnnl_runtime.errors import check, choose, suggest
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS


class BackendOptions(NamedTuple):
    engine: Engine
    algorithm: str
    fallback: bool
    frozen: bool
    """Whether the weights will not change, so that they can be packed once."""
    numerics: Numerics

    @staticmethod
    def parse(given: Mapping[str, Any]) -> BackendOptions:
        known = ("engine", "algorithm", "fallback", "frozen", "freezing", *Numerics._fields)
        for name in given:
            check(name in known, f"unknown option {name!r}; there are {', '.join(known)}{suggest(str(name), known)}")
        engine, fallback = given.get("engine", "cpu"), _flag(given, "fallback", True)
        freezing = _flag(given, "freezing", bool(inductor_config.freezing))
        frozen = _flag(given, "frozen", freezing)
        check("freezing" not in given or frozen == freezing, "frozen and freezing are one option, but they differ")
        algorithm = choose("algorithm", given.get("algorithm", "auto"), CONVOLUTION_ALGORITHMS)
        numerics = Numerics.parse(**{name: given[name] for name in Numerics._fields if name in given})
        return BackendOptions(Engine.of(engine), algorithm, fallback, frozen, numerics)


def _flag(given: Mapping[str, Any], name: str, default: bool) -> bool:
    value = given.get(name, default)
    check(isinstance(value, bool), f"{name} is {value!r}, expected True or False")
    return bool(value)
