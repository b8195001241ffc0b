"""A cache of calls to the descriptor functions, so that identical layers share one descriptor."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from dnnl_runtime.api import Engine, PrimitiveDesc
from dnnl_runtime.graph.program.description import Description
from dnnl_runtime.graph.sizes.symbols import exact_key


class Describer:
    """The cache of one lowering, during which the plugins, their order and the tuning do not change."""

    def __init__(self, **modes: Any) -> None:
        """`modes` are keywords that are passed to every descriptor function."""
        self._modes = modes
        self._known: dict[Hashable, Description] = {}

    def describing(
        self, function: Callable[..., PrimitiveDesc], engine: Engine, keywords: Mapping[str, Any]
    ) -> Description:
        key = function, engine, *keywords, exact_key([*keywords.values()])
        if key not in self._known:
            self._known[key] = Description(function, engine, {**self._modes, **keywords})
        return self._known[key]
