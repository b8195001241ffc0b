"""Calling the descriptor functions, once for all the layers that ask the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from dnnl_runtime.api import Engine, PrimitiveDesc
from dnnl_runtime.graph.program.description import Description
from dnnl_runtime.graph.sizes.symbols import exact_key


class Describer:
    """It serves one lowering, during which the plugins, their order and the tuning stay as they are."""

    def __init__(self, **modes: Any) -> None:
        """Every primitive gets these keywords."""
        self._modes = modes
        self._known: dict[Hashable, Description] = {}

    def describing(
        self, function: Callable[..., PrimitiveDesc], engine: Engine, keywords: Mapping[str, Any]
    ) -> Description:
        key = function, engine, *keywords, exact_key([*keywords.values()])
        if key not in self._known:
            self._known[key] = Description(function, engine, {**self._modes, **keywords})
        return self._known[key]
