"""A graph under construction, with what converters need to know of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.graph import Graph, LogicalTensor
from dnnl_runtime.graph.sizes.layouts import Dims, replaced
from dnnl_runtime.graph.sizes.symbols import identity, same
from dnnl_runtime.layout import DataType

Tensor: TypeAlias = LogicalTensor
Operand: TypeAlias = LogicalTensor | float
Bounds: TypeAlias = tuple[int, int]
"""The least and the greatest value that an integer tensor can hold."""

_KEEPING_VALUES = ("Expand", "Gather", "ReduceMax", "ReduceMin", "Slice", "StaticReshape", "StaticTranspose")


class Origin(NamedTuple):
    kind: str
    inputs: Sequence[Tensor]
    attrs: dict[str, Any]


class Builder:
    """Moves that change nothing add no op, so that chains stay visible to fusion. Nor does what is there already."""

    name: str
    """Of the node at hand, as are `dtype` and `dims`."""
    dtype: DataType
    result_count: int
    dims_of_result: Callable[[int], Dims]

    def __init__(self, graph: Graph, algorithm: str) -> None:
        self.graph, self.algorithm = graph, algorithm
        self.conditions: list[Tensor] = []
        """Boolean tensors. Unless all their elements are true, PyTorch would not give what the graph does."""
        self._made: dict[Hashable, Tensor] = {}
        self._origins: dict[int, Origin] = {}
        self._bounds: dict[int, Bounds] = {}
        self._owner: str | None = None

    def begin(self, name: str, dtype: DataType, result_count: int, dims_of_result: Callable[[int], Dims]) -> None:
        self.name, self.dtype, self.result_count, self.dims_of_result = name, dtype, result_count, dims_of_result

    @property
    def dims(self) -> Dims:
        return self.dims_of_result(0)

    def op(self, kind: str, *inputs: Tensor | None, dtype: DataType | None = None, **attrs: Any) -> Tensor:
        """Optional inputs may be None."""
        given = [each for each in inputs if each is not None]
        key = identity((kind, dtype, [each.id for each in given], list(attrs.items()), self._owner))
        if key in self._made:
            return self._made[key]
        result = self._made[key] = self.graph.op(kind, *given, name=self.name, dtype=dtype, **attrs)
        self._origins[result.id] = Origin(kind, given, attrs)
        if kind in _KEEPING_VALUES and given[0].id in self._bounds:
            self._bounds[result.id] = self._bounds[given[0].id]
        return result

    @contextmanager
    def unshared(self) -> Iterator[None]:
        """No other node gets the ops of this block, so a chain of them fuses and is not rounded on the way."""
        outer, self._owner = self._owner, self.name
        try:
            yield
        finally:
            self._owner = outer

    def constant(self, value: float, dtype: DataType, dims: Dims = ()) -> Tensor:
        with np.errstate(over="ignore"):  # PyTorch rounds a number to 16 bits by way of f32.
            array = np.full(dims, np.float32(value) if dtype.is_float and dtype.bits == 16 else value, dtype.numpy)
        if (key := (dtype, array.shape, array.tobytes())) not in self._made:
            self._made[key] = self.graph.constant(array)
        tensor = self._made[key]
        return tensor if dtype.is_float else self.bounded(tensor, (int(value), int(value)))

    def table(self, values: NDArray[Any], axis: int = 0, rank: int = 1) -> Tensor:
        """A constant whose values lie along one axis."""
        return self.graph.constant(values.reshape(replaced((1,) * rank, axis, len(values))))

    def origin(self, tensor: Tensor, kind: str) -> Origin | None:
        """The op that made the tensor, if it is of that kind."""
        origin = self._origins.get(tensor.id)
        return origin if origin and origin.kind == kind else None

    def bounds(self, tensor: Tensor) -> Bounds:
        return self._bounds.get(tensor.id) or type_of(tensor).bounds

    def bounded(self, tensor: Tensor, bounds: Bounds) -> Tensor:
        self._bounds[tensor.id] = bounds
        return tensor

    def before_reshape(self, x: Tensor) -> Tensor:
        origin = self.origin(x, "StaticReshape")
        return origin.inputs[0] if origin else x

    def reshape(self, x: Tensor, dims: Sequence[int]) -> Tensor:
        if same(x.shape, dims):
            return x
        x = self.before_reshape(x)
        return x if same(x.shape, dims) else self.op("StaticReshape", x, shape=tuple(dims))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        if origin := self.origin(x, "StaticTranspose"):
            x, order = origin.inputs[0], [origin.attrs["order"][axis] for axis in order]
        return x if list(order) == sorted(order) else self.op("StaticTranspose", x, order=tuple(order))

    def expand(self, x: Tensor, dims: Sequence[int]) -> Tensor:
        return x if same(x.shape, dims) else self.op("Expand", x, shape=tuple(dims))

    def narrow(self, x: Tensor, axis: int, start: int, count: int, step: int = 1) -> Tensor:
        rank = len(x.shape)
        dims = replaced(x.shape, axis, count)
        if same(dims, x.shape) and step > 0:
            return x
        starts, steps = replaced((0,) * rank, axis, start), replaced((1,) * rank, axis, step)
        return self.op("Slice", x, shape=dims, starts=starts, steps=steps)


def type_of(tensor: Tensor) -> DataType:
    assert tensor.dtype
    return tensor.dtype
