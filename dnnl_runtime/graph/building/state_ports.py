"""The inputs and outputs of a graph whose memory belongs to a `State`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.sizes.layouts import Dims


class StatePorts(NamedTuple):
    """Tensors are identified by their index in the state. In a program, these ports come after all others."""

    read: Mapping[int, LogicalTensor]
    written: Mapping[int, LogicalTensor]
    in_place: frozenset[int]
    """The tensors that are updated in the memory of their old value."""
    families: tuple[int, ...]
    """The family of each tensor. Tensors of one family have equal dims after a call."""
    dims: tuple[Dims, ...]
    """The dims of each family after a call."""
