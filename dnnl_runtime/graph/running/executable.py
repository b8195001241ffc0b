"""A graph's partitions, compiled and joined into one program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from dnnl_runtime.api import Engine
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.building.state_ports import StatePorts
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.partitions.assembly import Assembly
from dnnl_runtime.graph.sizes.layouts import Layout

if TYPE_CHECKING:
    from dnnl_runtime.graph.backends.backend import BuiltPartition
    from dnnl_runtime.graph.partitions.partition import Partition


class Settings(NamedTuple):
    engine: Engine
    fallback: bool = True
    policy: str = "fusion"
    blocked_layouts: bool = True
    numerics: Numerics = Numerics()
    magnitudes: Mapping[str, float] | None = None
    """With a `precision`, the largest absolute value to expect in some f32 inputs, by name."""


class Piece(NamedTuple):
    """A partition of the compiled graph."""

    partition: Partition
    built: BuiltPartition
    ports: Mapping[int, Layout]
    """The layouts of the non-constant inputs and the outputs, by tensor id."""


@dataclass(frozen=True, eq=False)
class Executable:
    """One compilation of a graph: its ports and the program that a call runs."""

    inputs: Mapping[str, LogicalTensor]
    outputs: Mapping[str, LogicalTensor]
    complaints: Mapping[str, str]
    """The error message of each check, by the name of its boolean output. A call fails if that output is false."""
    overwritten: Mapping[str, str]
    """See `Outline.overwritten`."""
    state: StatePorts | None
    assembly: Assembly
    pieces: Sequence[Piece] | None
    """None if the executable was restored from a file, which holds the program but not the plans behind it."""

    @property
    def results(self) -> dict[str, LogicalTensor]:
        return {name: tensor for name, tensor in self.outputs.items() if name not in self.complaints}

    def __reduce__(self) -> tuple[Any, ...]:
        return Executable, (
            self.inputs,
            self.outputs,
            self.complaints,
            self.overwritten,
            self.state,
            self.assembly,
            None,
        )
