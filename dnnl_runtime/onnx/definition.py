"""A model as plain Python values. None refers to the protobuf, so its copy of the weights can be freed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from dnnl_runtime.graph.sizes.variants import MOST_VARIANTS, Pattern
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.files import ModelFiles

if TYPE_CHECKING:
    from dnnl_runtime.graph.building.folding import Array


class Input(NamedTuple):
    dtype: DataType
    pattern: Pattern | None
    """None if even the rank is open."""


class Parameter(NamedTuple):
    """What an op's schema asks of one input."""

    name: str
    is_optional: bool
    type_name: str | None
    """Inputs that share it have one type."""
    dtypes: frozenset[DataType]


@dataclass(frozen=True, eq=False)
class OnnxNode:
    op_type: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    """On either side, "" is one that is left out."""
    attrs: Mapping[str, Any]
    """With the schema's defaults."""
    version: int = 0
    """The opset in which the op last changed; 0 for a call of the model's own function."""
    parameters: Sequence[Parameter] = ()
    function: OwnFunction | StandardFunction | None = None
    """For an op that is defined by others: its body, for inputs of these types and dims."""

    def __str__(self) -> str:
        return f"{self.op_type} {self.name!r}"


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, a branch, a loop's body or a function."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Mapping[str, Array]
    nodes: Sequence[OnnxNode]


@dataclass(frozen=True, eq=False)
class OwnFunction:
    """One that the model defines, whose body is the same for all inputs."""

    body: Body

    def __call__(self, inputs: tuple[Input | None, ...]) -> Body:
        return self.body


@dataclass(frozen=True, eq=False)
class StandardFunction:
    """A node whose op ONNX defines by others, in a way that may depend on its inputs."""

    node: bytes
    """Its NodeProto."""
    opsets: tuple[tuple[str, int], ...]
    expand: Callable[[bytes, tuple[tuple[str, int], ...], tuple[Input | None, ...]], Body]
    bodies: dict[tuple[Input | None, ...], Body] = field(default_factory=dict)
    """The latest few. A saved model holds them, since expanding takes the package onnx."""

    def __call__(self, inputs: tuple[Input | None, ...]) -> Body:
        body = self.bodies.get(inputs) or self.expand(self.node, self.opsets, inputs)
        self.bodies[inputs] = body
        for oldest in list(self.bodies)[:-MOST_VARIANTS]:
            self.bodies.pop(oldest, None)
        return body


class Definition(NamedTuple):
    body: Body
    inputs: Mapping[str, Input]
    outputs: Mapping[str, DataType | None]
    lacking: Sequence[str]
    """The ops and types in it that cannot be imported. With any, the rest is incomplete."""
    files: ModelFiles | None
    """What it was read from, unless that was a ModelProto."""
