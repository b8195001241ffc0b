"""What a plugin fills in to have every primitive composed for its device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from dnnl_runtime.device import Device
from dnnl_runtime.dispatch import Implementation, Plan
from dnnl_runtime.formula import Stage
from dnnl_runtime.problems import Problem


class Sizing(NamedTuple):
    """How to cut work up for a device. None of it may depend on the number of threads, so that no result does."""

    lanes: int = 1
    """How many neighbours in memory are best read together."""
    busy_points: int = 1
    """How many independent results keep the device busy. Reductions with fewer are split, if they are long."""
    team: int = 1
    """How many of those can share a reduction whose terms are neighbours in memory."""
    shortest_chunk: int = 1 << 14
    """The fewest terms in a chunk of such a reduction."""
    longest_strided_chunk: int = 1 << 62
    """The most terms of one whose terms are far apart, while its results are neighbours."""
    local_floats: int = 1 << 14
    """The room for the buffers of a block."""
    has_s64: bool = False
    """Whether formulas may use 64-bit integers for speed, where the problem does not need them."""
    products_of_a_call: int = 1 << 18
    """How many multiplications repay a call of their own from the host."""


class FormulaCompiler(ABC):
    plugin: str
    device_kind: str
    products: Sequence[Implementation[Any]] = ()
    """The plugin's own matmul and convolution, best first; without them, products are formulas too.

    Besides float problems they may be asked for s8, u8 and s32 operands with an s32 dst and nothing else. One for
    the gradient of a convolution's weights is asked for that without the bias.
    """

    matmuls: Sequence[Implementation[Any]] = ()
    """The plugin's own matmuls that take runtime rows, best first. A grouped matmul calls them for large groups."""

    @abstractmethod
    def plan(self, problem: Problem, stage: Stage, device: Device) -> Plan[Any]:
        """A plan for one stage of the problem, or `Declined`. Its kernel finds buffers and sizes in the arguments."""

    def sizing(self, device: Device) -> Sizing:
        return Sizing()
