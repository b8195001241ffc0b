"""A model as plain Python values. None refers to the protobuf, so its copy of the weights can be freed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from dnnl_runtime.graph.sizes.variants import MOST_VARIANTS, Pattern
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.files import ModelFiles
from dnnl_runtime.onnx.metadata import Metadata

if TYPE_CHECKING:
    from dnnl_runtime.graph.building.folding import Array

STEP_OPS = frozenset(
    {
        *("Loop", "Scan", "SequenceMap", "Optional", "OptionalGetElement", "OptionalHasElement", "SequenceEmpty"),
        *("SequenceConstruct", "SequenceAt", "SequenceInsert", "SequenceErase", "SequenceLength", "SplitToSequence"),
        "ConcatFromSequence",
    }
)
"""The ops that no graph holds. They run between graphs."""


class Input(NamedTuple):
    dtype: DataType
    pattern: Pattern | None
    """None if even the rank is open."""
    is_sequence: bool = False
    """Whether it is any number of such tensors."""
    is_optional: bool = False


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
    """The opset in which the op last changed."""
    parameters: Sequence[Parameter] = ()
    function: StandardFunction | None = None
    """For an op that is defined by others: its body, for inputs of these types and dims."""

    def __str__(self) -> str:
        return f"{self.op_type} {self.name!r}"


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, a branch, a loop's body or a function. No two values in it, or in the bodies within it, share a name."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Mapping[str, Array]
    nodes: Sequence[OnnxNode]
    declared: Sequence[Input | None] = ()
    """What the file says of each output."""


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
    overridable: Mapping[str, Input]
    """The inputs that have an initializer, which are constants unless a call gives them."""
    metadata: Metadata
    lacking: Sequence[str]
    """The ops and types in it that cannot be imported. With any, the rest is incomplete."""
    files: ModelFiles | None
    """What it was read from, unless that was a ModelProto."""

    @property
    def output_names(self) -> tuple[str, ...]:
        """As the file has them. The body's outputs are the values that they stand for."""
        return self.metadata.output_names
