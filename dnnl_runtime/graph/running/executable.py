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
    """For a `precision`, the largest magnitude to expect in some f32 inputs, as is known of constants."""


class Piece(NamedTuple):
    """A partition of the compiled graph."""

    partition: Partition
    built: BuiltPartition
    ports: Mapping[int, Layout]
    """The variable inputs and the outputs."""


@dataclass(frozen=True, eq=False)
class Executable:
    inputs: Mapping[str, LogicalTensor]
    outputs: Mapping[str, LogicalTensor]
    complaints: Mapping[str, str]
    """By name, the outputs that are conditions on a call, each with the error for a call that does not meet it."""
    overwritten: Mapping[str, str]
    """As in `Outline`."""
    state: StatePorts | None
    assembly: Assembly
    pieces: Sequence[Piece] | None
    """None if it was restored from a file, which holds the program but not the plans that led to it."""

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
