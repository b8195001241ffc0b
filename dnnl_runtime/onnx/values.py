"""The tensors of a model while it is traced: constants, inputs, and graph ops that are not yet emitted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.definition.schemas import SCHEMAS
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import fixed, hint, is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.definition import Array
from dnnl_runtime.onnx.folding import can_fold, fold, holds_symbols, stored

MOST_HOST_ELEMENTS = 1024
"""Larger constants are left to the graph, which folds them with kernels and shares the result between sizes."""
INPUT = "input"

_WRAPPING = ("Add", "Subtract", "Multiply", "MatMul", "ReduceSum", "ReduceProd")
_VIEWS = ("Expand", "Slice", "StaticReshape", "StaticTranspose")
_serials = itertools.count()


class NeedsInput(Exception):
    """The graph's structure depends on the values of this input."""

    def __init__(self, name: str) -> None:
        self.name = name


@dataclass(eq=False)
class Value:
    """Its operators stand for graph ops. A Python number beside it takes its type, and integers wrap around."""

    dtype: DataType
    shape: Dims
    array: Array | None = None
    """That of a constant."""
    kind: str = ""
    inputs: Sequence[Value] = field(default=(), repr=False)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    """Of the input, or of the node that made it."""
    evaluated: Array | None = None
    """What `on_host` found, or the values of an input for which the model is compiled."""
    serial: int = field(default_factory=_serials.__next__)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def wide_dtype(self) -> DataType:
        """f32 for the narrower floats, and else its own type."""
        return DataType.f32 if self.dtype.is_float and self.dtype.bits < 32 else self.dtype

    @property
    def is_small(self) -> bool:
        return math.prod(map(hint, self.shape)) <= MOST_HOST_ELEMENTS

    @property
    def before_reshape(self) -> Value:
        return self.inputs[0] if self.kind == "StaticReshape" else self

    @property
    def before_views(self) -> Value:
        """The tensor of which this one only selects, repeats or rearranges elements."""
        source = self
        while source.kind in _VIEWS:
            source = source.inputs[0]
        return source

    def on_host(self) -> Array:
        """The values, for what shapes the graph. Those of a model's results never come from here."""
        if self.array is not None:
            return self.array
        if self.evaluated is None:
            if not self.is_small or (self.kind != INPUT and not can_fold(self.kind, self.inputs[0].dtype)):
                raise Unimplemented(f"a shape, an axis or a condition depends on the data in {self.name!r}")
            if self.kind == INPUT:
                raise NeedsInput(self.name)
            operands = [each.on_host() for each in self.inputs]
            try:
                self.evaluated = fold(self.kind, self.attrs, operands, fixed(self.shape), self.dtype)
            except InvalidArguments as error:  # A later node may be the one that asks, so name the one at fault.
                raise InvalidArguments(f"{error} in {self.name!r}" if self.name else str(error)) from None
        return self.evaluated

    def numbers(self) -> list[Any]:
        """`on_host`, flat. Integers may be symbols."""
        return list(self.on_host().ravel().tolist())

    def number(self) -> Any:
        check(self.size == 1, f"expected one number, got a tensor with dims {self.shape}")
        return self.numbers()[0]

    def is_always(self, number: float) -> bool:
        """Whether it is a constant of that number alone."""
        return self.array is not None and not holds_symbols(self.array) and bool((self.array == number).all())

    def like(self, other: Operand) -> Value:
        if isinstance(other, Value):
            return other
        return constant(other, DataType.s64).to(self.dtype) if is_symbolic(other) else constant(other, self.dtype)

    def to(self, dtype: DataType) -> Value:
        """It rounds and saturates, which ONNX's Cast does not."""
        return self if dtype == self.dtype else op("TypeCast", self, dtype=dtype)

    def widened(self) -> Value:
        """For formulas of several steps, which should round once."""
        return self.to(self.wide_dtype)

    def reshape(self, shape: Iterable[int]) -> Value:
        """Two in a row become one, or none, so that chains stay visible to fusion."""
        shape = tuple(shape)
        source = self if same(shape, self.shape) else self.before_reshape
        return source if same(shape, source.shape) else op("StaticReshape", source, shape=shape)

    def transpose(self, order: Iterable[int]) -> Value:
        order = tuple(order)
        return self if order == tuple(range(self.rank)) else op("StaticTranspose", self, order=order)

    def expand(self, shape: Iterable[int]) -> Value:
        expanded = op("Expand", self, shape=tuple(shape))
        return self if same(expanded.shape, self.shape) else expanded

    def apply(self, kind: str, *others: Operand, **attrs: Any) -> Value:
        return op(kind, self, *map(self.like, others), **attrs)

    def __add__(self, other: Operand) -> Value:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("Subtract", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self.apply("Multiply", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("Divide", other)

    def __mod__(self, other: Operand) -> Value:
        return self.apply("Mod", other)

    def __neg__(self) -> Value:
        return self * -1

    def __lt__(self, other: Operand) -> Value:
        return self.apply("Less", other)

    def __gt__(self, other: Operand) -> Value:
        return self.apply("Greater", other)

    def __le__(self, other: Operand) -> Value:
        return self.apply("LessEqual", other)

    def __ge__(self, other: Operand) -> Value:
        return self.apply("GreaterEqual", other)

    def equals(self, other: Operand) -> Value:
        return self.apply("Equal", other)

    def __and__(self, other: Value) -> Value:
        return self.apply("Minimum", other)

    def __or__(self, other: Value) -> Value:
        return self.apply("Maximum", other)

    def __invert__(self) -> Value:
        return self.equals(False)


Operand: TypeAlias = Value | float


def constant(numbers: Any, dtype: DataType) -> Value:
    """From a number, a list or an array. Integers may be symbols."""
    array = stored(numbers, dtype)
    return Value(dtype, array.shape, array)


def initializer(array: Array) -> Value:
    """Not copied: the graph knows by the array's identity that it has packed these weights before."""
    return Value(DataType.of(array.dtype), array.shape, array)


def op(kind: str, /, *inputs: Value, dtype: DataType | None = None, **attrs: Any) -> Value:
    """The result of a graph op. On small constants it is worked out at once."""
    schema = SCHEMAS[kind]
    dtype = dtype or schema.output_type(0, [each.dtype for each in inputs])
    if kind in _WRAPPING and not dtype.is_float and dtype != "boolean":
        attrs["wrap"] = True
    attrs = schema.complete(attrs)
    shape = schema.output_shapes(attrs, [each.shape for each in inputs])[0]
    result = Value(dtype, shape, None, kind, inputs, attrs)
    return Value(dtype, shape, result.on_host()) if _folds_for_every_size(result) else result


def _folds_for_every_size(value: Value) -> bool:
    """Whether the host can do it without fixing a dim."""
    arrays = [each.array for each in value.inputs if each.array is not None and each.is_small]
    if len(arrays) < len(value.inputs) or not value.is_small or not can_fold(value.kind, value.inputs[0].dtype):
        return False
    if is_symbolic(*value.shape, *value.attrs.get("starts", ())):
        return False
    needs_true_ints = arrays if value.dtype.is_float else arrays[1:] if value.kind == "Gather" else []
    return not any(map(holds_symbols, needs_true_ints))
