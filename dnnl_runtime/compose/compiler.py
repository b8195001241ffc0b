"""The interface that a plugin implements to get the composed primitives on its device."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from dnnl_runtime.device import Device
from dnnl_runtime.dispatch import Declined, Implementation, Plan
from dnnl_runtime.formula import Stage
from dnnl_runtime.problems import Problem


class Sizing(NamedTuple):
    """Parameters that decide how work is divided on a device.

    None may depend on the number of threads, or results would too.
    """

    lanes: int = 1
    """The vector width, in f32 elements."""
    busy_points: int = 1
    """The number of parallel results that keeps the device busy. Long reductions with fewer results are split."""
    team: int = 1
    """The number of work items that can share one reduction over contiguous terms. It is 1 on a CPU."""
    shortest_chunk: int = 1 << 14
    """The minimum number of terms in a chunk, when a reduction over contiguous terms is split."""
    longest_strided_chunk: int = 1 << 62
    """The maximum number of terms in a chunk, when the terms are strided and the results are contiguous."""
    local_floats: int = 1 << 14
    """The local memory available to one block, in f32 elements."""
    has_s64: bool = False
    """Whether formulas may use 64-bit integers for speed, where the problem does not need them."""
    products_of_a_call: int = 1 << 18
    """The number of multiplications from which a separate kernel launch from the host pays off."""
    neighbours: int = 1
    """The number of neighbouring work items whose reads the device joins. It is 1 on a CPU."""


class FormulaCompiler(ABC):
    plugin: str
    device_kind: str
    products: Sequence[Implementation[Any]] = ()
    """The plugin's own matmul and convolution, best first. Without them, products are compiled as formulas too.

    Besides float problems, they may be offered s8, u8 and s32 operands with an s32 dst and no bias or post-ops. An
    implementation of convolution backward to the weights is offered problems without diff_bias.
    """

    matmuls: Sequence[Implementation[Any]] = ()
    """The plugin's own matmuls that take runtime rows, best first. A grouped matmul calls them for large groups."""

    @abstractmethod
    def plan(self, problem: Problem, stage: Stage, device: Device) -> Plan[Any]:
        """Return a plan for one stage of the problem, or raise `Declined`.

        The plan's kernel finds the stage's buffers and runtime sizes among its arguments.
        """

    def sizing(self, device: Device) -> Sizing:
        return Sizing()


def plan_with(implementation: Implementation[Any], problem: Problem, device: Device) -> Plan[Any] | None:
    """Return the plan of one of a compiler's `products` or `matmuls`, or None if it does not take the problem."""
    is_known = all(version <= implementation.interface for version in problem.additions.values())
    if is_known and isinstance(problem, implementation.family) and problem.features <= {*implementation.features}:
        with contextlib.suppress(Declined):
            return implementation.plan(problem, device)
    return None
