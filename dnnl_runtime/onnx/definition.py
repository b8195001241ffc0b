"""A model as plain Python values. Nothing here refers to the protobuf, so its copy of the weights can be freed."""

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
"""The ops that a compiled graph cannot contain. They run as steps between graphs."""


class Input(NamedTuple):
    dtype: DataType
    pattern: Pattern | None
    """The dims, some of which may be open, or None if even the rank is unknown."""
    is_sequence: bool = False
    """Whether the input is a sequence of such tensors."""
    is_optional: bool = False


class Parameter(NamedTuple):
    """The requirements of an op's schema for one input."""

    name: str
    is_optional: bool
    type_name: str | None
    """The schema's type variable, such as "T". Inputs that share it must have the same type."""
    dtypes: frozenset[DataType]


@dataclass(frozen=True, eq=False)
class OnnxNode:
    op_type: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    """In both `inputs` and `outputs`, "" marks an omitted one."""
    attrs: Mapping[str, Any]
    """The attributes, including the schema's defaults."""
    version: int = 0
    """The opset in which the op last changed."""
    parameters: Sequence[Parameter] = ()
    function: StandardFunction | None = None
    """For an op that ONNX defines in terms of other ops, gives its body for particular input types and dims."""

    def __str__(self) -> str:
        return f"{self.op_type} {self.name!r}"


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, a branch, a loop body or a function. Value names are unique across it and all nested bodies."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Mapping[str, Array]
    nodes: Sequence[OnnxNode]
    declared: Sequence[Input | None] = ()
    """The type and dims that the file declares for each output."""


@dataclass(frozen=True, eq=False)
class StandardFunction:
    """Expands a node whose op ONNX defines in terms of other ops. The body may depend on the input types and dims."""

    node: bytes
    """The serialized NodeProto."""
    opsets: tuple[tuple[str, int], ...]
    expand: Callable[[bytes, tuple[tuple[str, int], ...], tuple[Input | None, ...]], Body]
    bodies: dict[tuple[Input | None, ...], Body] = field(default_factory=dict)
    """The most recent expansions. A saved model includes them, because expanding needs the onnx package."""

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
    """The inputs that have an initializer. They are constants unless a call passes them."""
    metadata: Metadata
    lacking: Sequence[str]
    """The unsupported ops and types in the model. If there are any, the other fields are incomplete."""
    files: ModelFiles | None
    """The files that the model was read from, or None if it was given in memory."""

    @property
    def output_names(self) -> tuple[str, ...]:
        """The output names in the file. `body.outputs` names the values behind them, which may differ."""
        return self.metadata.output_names
