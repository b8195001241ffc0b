"""Numbers that are literals in a kernel if planning knows them, and kernel arguments if not."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from dnnl_runtime.plugin import formula


@dataclass(frozen=True)
class Runtime:
    """A number known only at execution: how a kernel spells it, and how the host works it out."""

    text: str
    index: formula.Int = field(compare=False)

    def __str__(self) -> str:
        return self.text


Extent: TypeAlias = int | Runtime

TYPICAL_EXTENT = 1024
"""What heuristics assume of a runtime dim."""


def index_of(extent: Extent) -> formula.Int:
    return extent if isinstance(extent, int) else extent.index


def estimate(extent: Extent) -> int:
    return extent if isinstance(extent, int) else TYPICAL_EXTENT


def product(extents: Iterable[Extent]) -> Extent:
    factors = list(extents)
    if all(isinstance(factor, int) for factor in factors):
        return math.prod(map(estimate, factors))
    text = " * ".join(map(str, factors))
    return Runtime(f"({text})", formula.product(map(index_of, factors)))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def steps_across(extent: Extent, step: int) -> Extent:
    """How many steps it takes to cover the extent."""
    if isinstance(extent, int):
        return ceil_div(extent, step)
    return Runtime(f"CEIL_DIV({extent}, {step})", formula.ceil_div(extent.index, step))


def is_multiple(extent: Extent, of: int) -> bool:
    """Whether that is certain at planning."""
    return of == 1 or (isinstance(extent, int) and extent % of == 0)
