"""The exceptions by which a stage's trace asks for random keys, or for the stage to be cut."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from dnnl_runtime.onnx.definition import OnnxNode


class SizeSource(NamedTuple):
    """The reason why a stage's graph depends on the values of an input, and not only on its dims."""

    cause: str
    """The node that takes a size from the values."""
    symbol: str
    """The name of the input's symbols. Inputs that must be equal share it, which saves discovering that by guards."""


@dataclass(eq=False)
class NeedsKeys(Exception):
    """Each of these random ops needs an extra input for its key."""

    seeds: dict[str, float | None]


@dataclass(eq=False)
class NeedsCut(Exception):
    """The stage cannot be one graph."""

    values: dict[str, SizeSource | None] = field(default_factory=dict)
    """The values that an earlier stage must compute, each with its `SizeSource` if a node takes a size from it."""
    steps: list[OnnxNode] = field(default_factory=list)
    """The nodes that must run between graphs, in order. None of them depends on `values`."""
