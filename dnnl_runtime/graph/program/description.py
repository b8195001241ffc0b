"""A saved call of a descriptor function, which can be repeated with other post-ops or layouts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dnnl_runtime.api import Engine, PrimitiveDesc
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import PostOp


class Description:
    def __init__(self, function: Callable[..., PrimitiveDesc], engine: Engine, keywords: Mapping[str, Any]) -> None:
        self._function, self._engine, self._keywords = function, engine, keywords
        self._known: dict[tuple[PostOp, ...], PrimitiveDesc] = {}

    def __call__(self, post_ops: Sequence[PostOp]) -> PrimitiveDesc:
        if (pd := self._known.get(key := tuple(post_ops))) is None:
            pd = self._known[key] = self._function(self._engine, **self._keywords, post_ops=post_ops)
        return pd

    def with_arguments(self, descs: Mapping[str, MemoryDesc]) -> Description:
        """Return the same call with some memory descriptors replaced, by argument name."""

        def replaced(name: str, given: Any) -> Any:
            if isinstance(given, list):
                return [replaced(f"{name}[{number}]", each) for number, each in enumerate(given)]
            return descs.get(name, given) if isinstance(given, MemoryDesc) else given

        return Description(self._function, self._engine, {n: replaced(n, each) for n, each in self._keywords.items()})
