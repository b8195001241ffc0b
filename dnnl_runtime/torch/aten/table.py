"""Which function converts which op.

A converter takes a `Builder`, then every argument in the order of the op's schema. It returns a tensor, or a list with
as many of the op's first results as it can give. It declines with `require`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from torch._ops import OpOverload

from dnnl_runtime.errors import Unimplemented

Converter: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Converter)

_CONVERTERS: dict[str, Converter] = {}


def converts(*names: str) -> Callable[[F], F]:
    """A name such as "max.dim" is one overload, and one such as "max" stands for the rest."""

    def register(converter: F) -> F:
        _CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def converter_of(op: OpOverload) -> Converter | None:
    name = str(op).removeprefix("aten.")
    return None if op._schema.is_mutable else _CONVERTERS.get(name) or _CONVERTERS.get(name.rpartition(".")[0])


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unimplemented(reason)
