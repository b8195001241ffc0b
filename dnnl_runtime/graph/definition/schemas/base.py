"""The `Schema` class, which describes an op kind, and the parsers for each type of attribute."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dnnl_runtime.errors import InvalidArguments, check, suggest
from dnnl_runtime.graph.definition.logical_tensor import Dims, extents_of
from dnnl_runtime.layout import DataType, integer, integers
from dnnl_runtime.problems.algorithms import as_exact, as_f64

Attrs: TypeAlias = Mapping[str, Any]
REQUIRED: Any = object()


class Attribute(NamedTuple):
    parse: Callable[[str, Any], Any]
    """Takes the attribute's name and the caller's value, and returns a checked, hashable value."""
    default: Any = REQUIRED


def first_type(dtypes: Sequence[DataType]) -> DataType:
    return dtypes[0]


def statistics_type(dtypes: Sequence[DataType]) -> DataType:
    return DataType.f64 if dtypes[0] == "f64" else DataType.f32


def stated_type(dtypes: Sequence[DataType]) -> DataType:
    raise InvalidArguments("the output needs the dtype to convert to")


def same_shape(attrs: Attrs, src: Dims) -> Dims:
    return src


def common_shape(attrs: Attrs, first: Dims, second: Dims) -> Dims:
    check(first == second, f"the inputs have dims {first} and {second}, which must be equal")
    return first


@dataclass(frozen=True)
class Schema:
    """The inputs, attributes and result of an op kind."""

    inputs: tuple[str, ...] | None = ("src",)
    """The names of the inputs, or None if the op takes any number."""
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    shape: Callable[..., Dims | list[Dims]] | None = same_shape
    """Maps the attributes and input dims to the output dims (a list for several outputs). None disables inference."""
    dtype: Callable[[Sequence[DataType]], DataType] = first_type
    """Maps the input types to the type of the first output, for when its logical tensor states none."""
    optional_inputs: int = 0
    outputs: Collection[int] | None = (1,)
    """The allowed numbers of outputs, or None for any number."""
    further_dtype: Callable[[Sequence[DataType]], DataType] = statistics_type

    def output_shapes(self, attrs: Attrs, inputs: Sequence[Dims]) -> list[Dims]:
        assert self.shape
        shapes = self.shape(attrs, *inputs)
        return shapes if isinstance(shapes, list) else [shapes]

    def output_type(self, number: int, inputs: Sequence[DataType]) -> DataType:
        return (self.further_dtype if number else self.dtype)(inputs)

    def check_arity(self, inputs: int, outputs: int) -> None:
        if self.inputs is not None:
            required = len(self.inputs) - self.optional_inputs
            names = [*self.inputs[:required], *(f"optionally {name}" for name in self.inputs[required:])]
            check(required <= inputs <= len(self.inputs), f"it has {inputs} inputs, expected {', '.join(names)}")
        if self.outputs is not None:
            check(outputs in self.outputs, f"it has {outputs} outputs, expected {' or '.join(map(str, self.outputs))}")

    def complete(self, given: Attrs) -> dict[str, Any]:
        """Check the given attributes, and return them together with the defaults of the others."""
        for name in given:
            if name not in self.attributes:
                known = ", ".join(self.attributes) or "none"
                raise InvalidArguments(f"unknown attribute {name!r}; it has {known}{suggest(name, self.attributes)}")
        attrs = {}
        for name, (parse, default) in self.attributes.items():
            check(name in given or default is not REQUIRED, f"the attribute {name!r} is missing")
            attrs[name] = parse(name, given[name]) if name in given else default
        return attrs


def number(default: float = REQUIRED) -> Attribute:
    """A real number. It is not rounded here: the primitive keeps as many digits as its types can use."""
    return Attribute(as_exact, default)


def whole(default: int = REQUIRED) -> Attribute:
    return Attribute(integer, default)


def wholes(default: Dims = REQUIRED) -> Attribute:
    return Attribute(extents_of, default)


def reals(default: tuple[float, ...] = REQUIRED, each: Callable[[str, Any], float] = as_f64) -> Attribute:
    def parse(name: str, values: Any) -> tuple[float, ...]:
        check(np.iterable(values), f"{name} is {values!r}, expected a sequence of numbers")
        return tuple(each(name, value) for value in values)

    return Attribute(parse, default)


def per_axis(default: int = REQUIRED) -> Attribute:
    """An integer for each spatial axis, or one for all."""

    def parse(name: str, value: Any) -> int | Dims:
        return integer(name, value) if isinstance(value, numbers.Number) else integers(name, value)

    return Attribute(parse, default)


def flag(default: bool = REQUIRED) -> Attribute:
    def parse(name: str, value: Any) -> bool:
        check(isinstance(value, int | np.bool_) and value in (0, 1), f"{name} is {value!r}, expected true or false")
        return bool(value)

    return Attribute(parse, default)


def one_of(*options: str) -> Attribute:
    """One of several words, compared without regard to case. The first option is the default."""
    spellings = {option.casefold(): option for option in options}

    def parse(name: str, value: Any) -> str:
        if not isinstance(value, str) or value.casefold() not in spellings:
            expected = f"expected one of {', '.join(options)}{suggest(str(value), options)}"
            raise InvalidArguments(f"{name} is {value!r}, {expected}")
        return spellings[value.casefold()]

    return Attribute(parse, options[0])


DATA_FORMAT = {"data_format": one_of("NXC", "NCX")}
WRAP = {"wrap": flag(False)}
"""With `wrap`, an integer result that overflows keeps its low bits instead of saturating."""


def channel_axis(attrs: Attrs, rank: int) -> int:
    return 1 if attrs["data_format"] == "NCX" else rank - 1


def normalized_axis(name: str, axis: int, rank: int) -> int:
    check(-rank <= axis < rank, f"{name} names axis {axis}, but src has {rank} axes")
    return axis % rank


def permuted(dims: Dims, order: Dims) -> Dims:
    return tuple(dims[axis] for axis in order)


def inverse(order: Dims) -> Dims:
    return tuple(map(order.index, range(len(order))))
