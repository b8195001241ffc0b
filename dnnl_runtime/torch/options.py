"""What `torch.compile(options=...)` may say."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from dnnl_runtime.api import Engine
from dnnl_runtime.errors import check, choose, suggest
from dnnl_runtime.graph.numerics import Numerics
from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS


class Options(NamedTuple):
    engine: Engine
    algorithm: str
    fallback: bool
    numerics: Numerics

    @staticmethod
    def parse(given: Mapping[str, Any]) -> Options:
        known = ("engine", "algorithm", "fallback", *Numerics._fields)
        for name in given:
            check(name in known, f"unknown option {name!r}; there are {', '.join(known)}{suggest(str(name), known)}")
        engine, fallback = given.get("engine", "cpu"), given.get("fallback", True)
        check(isinstance(fallback, bool), f"fallback is {fallback!r}, expected True or False")
        algorithm = choose("algorithm", given.get("algorithm", "auto"), CONVOLUTION_ALGORITHMS)
        numerics = Numerics.parse(**{name: given[name] for name in Numerics._fields if name in given})
        return Options(Engine.of(engine), algorithm, fallback, numerics)
