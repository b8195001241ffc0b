"""Calling the descriptor functions, once for all the layers that ask the same."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from dnnl_runtime.api import Engine, PrimitiveDesc
from dnnl_runtime.graph.sizes.symbols import exact_key
from dnnl_runtime.problems import PostOp


class Describer:
    """It serves one lowering, during which the plugins, their order and the tuning stay as they are."""

    def __init__(self, **modes: Any) -> None:
        """Every primitive gets these keywords."""
        self._modes = modes
        self._known: dict[Hashable, Callable[..., PrimitiveDesc]] = {}

    def describing(
        self, function: Callable[..., PrimitiveDesc], engine: Engine, keywords: Mapping[str, Any]
    ) -> Callable[..., PrimitiveDesc]:
        """A function from `post_ops=` to the descriptor."""
        key = function, engine, *keywords, exact_key([*keywords.values()])
        if (describe := self._known.get(key)) is None:
            call = functools.partial(function, engine, **self._modes, **keywords)
            describe = self._known[key] = functools.partial(_described, call, {})
        return describe


def _described(
    call: Callable[..., PrimitiveDesc], known: dict[Hashable, PrimitiveDesc], post_ops: Sequence[PostOp]
) -> PrimitiveDesc:
    if (pd := known.get(key := tuple(post_ops))) is None:
        pd = known[key] = call(post_ops=post_ops)
    return pd
