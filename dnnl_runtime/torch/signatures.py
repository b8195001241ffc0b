"""Keys that are equal for the calls of equal layers. Making one adds no Dynamo guard."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.fx import Node

from dnnl_runtime.torch.extents import expression
from dnnl_runtime.torch.tensors import Form


class Signatures:
    """Makes the keys for one graph, whose fake tensors must not change meanwhile."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._tensors: dict[int, tuple[torch.Tensor, int]] = {}
        """Maps id(tensor) to the tensor, kept alive so that the id stays valid, and the number of its kind."""

    def of(self, value: Any, example: Callable[[Node], Any]) -> Hashable:
        """Return a key for everything about some arguments except tensor contents. `example` gives a node's value."""
        seen: dict[Node, int] = {}

        def key(each: Any) -> Any:
            if isinstance(each, Node):
                return seen.setdefault(each, len(seen)), key(example(each))
            if isinstance(each, torch.Tensor):
                return self._kind(each)
            if isinstance(each, list | tuple):
                return type(each), *map(key, each)
            if isinstance(each, dict):
                return dict, *((name, key(item)) for name, item in each.items())
            if isinstance(each, slice):
                return slice, key(each.start), key(each.stop), key(each.step)
            # Floats use their repr, since 0.0 equals -0.0 and NaN equals nothing.
            return type(each), repr(each) if isinstance(each, float | complex) else _hashable(expression(each))

        return (key(value),)

    def _kind(self, tensor: torch.Tensor) -> int:
        if (known := self._tensors.get(id(tensor))) is None:
            kind: Hashable = id(tensor)
            if tensor.layout == torch.strided and not tensor.is_nested:
                flags = tensor.requires_grad, tensor.is_neg(), tensor.is_conj(), tensor._is_zerotensor()
                kind = Form.of(tensor), expression(tensor.storage_offset()), tensor.device, flags
            known = self._tensors[id(tensor)] = tensor, self._numbers.setdefault(kind, len(self._numbers))
        return known[1]


def _hashable(value: Any) -> Hashable:
    return value if isinstance(value, Hashable) else object()
