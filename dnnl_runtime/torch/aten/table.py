"""The table of converters for ATen ops.

A converter takes an `AtenCall`, then every argument in the order of the op's schema. It returns a tensor, or a list
with as many of the op's first results as it can give. It declines with `require`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence, Set
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from torch._ops import OpOverload

from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.building.checks import Checks
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.rehearsal import can_rehearse, rehearse_op
from dnnl_runtime.torch.options import BackendOptions
from dnnl_runtime.torch.tensors import Arrangement

Converter: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Converter)

_CONVERTERS: dict[str, Converter] = {}


class AtenCall(NamedTuple):
    """The context that a converter receives along with the op's arguments."""

    options: BackendOptions
    checks: Checks
    """Run-time checks. If one fails, PyTorch reruns the subgraph, and raises its own error or gives its own value."""
    dtypes: Sequence[DataType | None]
    """The types of the results, as PyTorch traced them. A gradient that is not needed has None."""
    dims_of_result: Callable[[int], Dims]
    used: Set[int]
    """The positions of the results that are read."""
    written: Collection[Traced]
    """The inputs of the subgraph that it mutates."""
    arrangement_of_operand: Callable[[], Arrangement]
    """Gives the memory layout of the first operand in PyTorch."""

    @property
    def dtype(self) -> DataType:
        """The type of the first result."""
        return next(filter(None, self.dtypes))

    @property
    def dims(self) -> Dims:
        return self.dims_of_result(0)

    def as_results(self, values: Sequence[Traced]) -> list[Traced]:
        """Convert the values that are read to the types and dims of the op's results."""
        return [
            each.to(dtype).reshape(self.dims_of_result(at)) if dtype and at in self.used else each
            for at, (each, dtype) in enumerate(zip(values, self.dtypes, strict=False))
        ]


def converts(*names: str) -> Callable[[F], F]:
    """Register a converter. A name such as "max.dim" is one overload, and "max" covers all the others."""

    def register(converter: F) -> F:
        _CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def converter_of(op: OpOverload) -> Converter | None:
    name = str(op).removeprefix("aten.")
    convert = None if op._schema.is_mutable else _CONVERTERS.get(name) or _CONVERTERS.get(name.rpartition(".")[0])
    return partial(_rehearsed, op, convert) if convert and can_rehearse(op) else convert


def _rehearsed(op: OpOverload, convert: Converter, call: AtenCall, *args: Any) -> Any:
    rehearse_op(op, *args)
    return convert(call, *args)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unimplemented(reason)
