"""What the trace of a stage asks for, besides the values of its inputs."""

from __future__ import annotations

from dataclasses import dataclass, field

from dnnl_runtime.onnx.definition import OnnxNode


@dataclass(eq=False)
class NeedsKeys(Exception):
    """Random ops need a further input each."""

    seeds: dict[str, float | None]


@dataclass(eq=False)
class NeedsCut(Exception):
    """The stage cannot be one graph."""

    values: dict[str, str] = field(default_factory=dict)
    """Those that an earlier stage must give, each with the node that takes a size from it, if one is known to."""
    steps: list[OnnxNode] = field(default_factory=list)
    """The nodes that must run between graphs, and depend on none of those values nor on each other."""
