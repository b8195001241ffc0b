"""The inputs and outputs of a graph that lie in a state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.sizes.layouts import Dims


class StatePorts(NamedTuple):
    """Tensors go by their number in the state. In a program, these ports follow all others."""

    read: Mapping[int, LogicalTensor]
    written: Mapping[int, LogicalTensor]
    in_place: frozenset[int]
    """Those that are written into the memory of their old value."""
    families: tuple[int, ...]
    """After a call, tensors of one family have equal dims."""
    dims: tuple[Dims, ...]
    """After a call, by family."""
