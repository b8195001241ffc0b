"""Numbers that are literals in a kernel if planning knows them, and kernel arguments if not."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from dnnl_ocl.capabilities import INT32_REACH
from dnnl_runtime.plugin import formula


@dataclass(frozen=True)
class Snippet:
    """OpenCL C that reads kernel arguments. It has the name of each, and how the host works it out."""

    text: str
    scalars: tuple[tuple[str, formula.Int], ...]

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Runtime(Snippet):
    """A number known only at execution."""

    index: formula.Int


Extent: TypeAlias = int | Runtime

TYPICAL_EXTENT = 1024
"""What heuristics assume of a runtime dim."""


def passed(name: str, number: Extent | formula.Int) -> Extent:
    """The number as a kernel argument of its own, unless it is known. It must not be negative."""
    index = number.index if isinstance(number, Runtime) else number
    return index if isinstance(index, int) else Runtime(f"args.{name}", ((name, index),), index)


def scalars_of(values: Iterable[object]) -> tuple[tuple[str, formula.Int], ...]:
    return tuple(scalar for value in values if isinstance(value, Snippet) for scalar in value.scalars)


def index_of(extent: Extent) -> formula.Int:
    return extent if isinstance(extent, int) else extent.index


def estimate(extent: Extent) -> int:
    return extent if isinstance(extent, int) else TYPICAL_EXTENT


def product(extents: Iterable[Extent]) -> Extent:
    factors = list(extents)
    if all(isinstance(factor, int) for factor in factors):
        return math.prod(map(estimate, factors))
    text = " * ".join(map(str, factors))
    return Runtime(f"({text})", scalars_of(factors), formula.product(map(index_of, factors)))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def steps_across(extent: Extent, step: int) -> Extent:
    """How many steps it takes to cover the extent."""
    if isinstance(extent, int):
        return ceil_div(extent, step)
    return Runtime(f"CEIL_DIV({extent}, {step})", extent.scalars, formula.ceil_div(extent.index, step))


def is_multiple(extent: Extent, of: int) -> bool:
    """Whether that is certain at planning."""
    return of == 1 or (isinstance(extent, int) and extent % of == 0)


def reciprocal(divisor: formula.Int) -> formula.Int:
    """What `quotient_by` of kernels/include/base.cl multiplies by."""
    return (2**32 - 1) // formula.greatest(divisor, 1)


def reaches(count: formula.Int, least: int) -> formula.Int:
    """1 if a count that is not negative is at least so large, and else 0."""
    return formula.least(count // least, 1)


def beyond_32_bits(counts: Iterable[formula.Int]) -> formula.Int:
    """0 if 32-bit indices serve all of these, none of which is negative."""
    return sum(count // (INT32_REACH + 1) for count in dict.fromkeys(counts))
