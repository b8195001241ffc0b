"""Which function converts which op.

A converter takes a `Builder`, then every argument in the order of the op's schema. It returns a tensor, or a list with
as many of the op's first results as it can give. It declines with `require`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

from torch._ops import OpOverload

from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.torch.aten.builder import Builder
from dnnl_runtime.torch.aten.rehearsal import can_rehearse, rehearse_op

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
    convert = None if op._schema.is_mutable else _CONVERTERS.get(name) or _CONVERTERS.get(name.rpartition(".")[0])
    return partial(_rehearsed, op, convert) if convert and can_rehearse(op) else convert


def _rehearsed(op: OpOverload, convert: Converter, b: Builder, *args: Any) -> Any:
    rehearse_op(op, *args)
    return convert(b, *args)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unimplemented(reason)
