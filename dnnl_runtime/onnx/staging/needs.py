"""What the trace of a stage asks for, besides the values of its inputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from dnnl_runtime.onnx.definition import OnnxNode


class SizeSource(NamedTuple):
    """Why a stage is compiled for the values of an input."""

    cause: str
    """The node that asked for them."""
    symbol: str
    """The name of its symbols. Inputs that are bound to be equal share it, which saves finding that out."""


@dataclass(eq=False)
class NeedsKeys(Exception):
    """Random ops need a further input each."""

    seeds: dict[str, float | None]


@dataclass(eq=False)
class NeedsCut(Exception):
    """The stage cannot be one graph."""

    values: dict[str, SizeSource | None] = field(default_factory=dict)
    """Those that an earlier stage must give, each with what is known if a node takes a size from it."""
    steps: list[OnnxNode] = field(default_factory=list)
    """The nodes that must run between graphs, in order. They depend on none of those values."""
