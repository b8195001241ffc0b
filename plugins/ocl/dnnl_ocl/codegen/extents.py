"""Sizes in a kernel's source: literals if they are known at planning, and kernel arguments otherwise."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from dnnl_ocl.capabilities import INT32_REACH
from dnnl_runtime.plugin import formula


@dataclass(frozen=True)
class Reciprocal:
    """The kernel argument with which `quotient_by` of kernels/include/base.cl divides by a runtime number."""

    divisor: formula.Int

    @staticmethod
    def words(divisor: int) -> tuple[int, int]:
        """Return the multiplier and the shift, after Granlund and Montgomery, "Division by Invariant Integers"."""
        divisor = min(max(divisor, 1), 2**31)  # No 32-bit index reaches the upper limit.
        shift = (divisor - 1).bit_length()
        return (2**shift - divisor << 32) // divisor + 1, shift


Scalar: TypeAlias = formula.Int | Reciprocal


@dataclass(frozen=True)
class Snippet:
    """OpenCL C that reads kernel arguments. `scalars` has each argument's name and the expression for its value."""

    text: str
    scalars: tuple[tuple[str, Scalar], ...]

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Runtime(Snippet):
    """A number known only at execution."""

    index: formula.Int


Extent: TypeAlias = int | Runtime

TYPICAL_EXTENT = 1024
"""The size that heuristics assume for a runtime dim."""


def passed(name: str, number: Extent | formula.Int) -> Extent:
    """Return the number itself if it is known, and otherwise a kernel argument of that name.

    It must not be negative.
    """
    index = number.index if isinstance(number, Runtime) else number
    return index if isinstance(index, int) else Runtime(f"args.{name}", ((name, index),), index)


def scalars_of(values: Iterable[object]) -> tuple[tuple[str, Scalar], ...]:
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
    """Return how many steps it takes to cover the extent."""
    if isinstance(extent, int):
        return ceil_div(extent, step)
    return Runtime(f"CEIL_DIV({extent}, {step})", extent.scalars, formula.ceil_div(extent.index, step))


def is_multiple(extent: Extent, of: int) -> bool:
    """Return whether the extent is known at planning to be a multiple of `of`."""
    return of == 1 or (isinstance(extent, int) and extent % of == 0)


def known_factor(extent: Extent | formula.Int) -> int:
    """Return the extent if it is known at planning, and otherwise 1.

    Either value divides the extent, so a kernel can use it to drop its checks for partial tiles at compile time.
    """
    return extent if isinstance(extent, int) else 1


def parameter_type(scalar: Scalar) -> str:
    return "uint2" if isinstance(scalar, Reciprocal) else "index_t"


def reaches(count: formula.Int, least: int) -> formula.Int:
    """Return 1 if `count >= least` and 0 otherwise, as a size expression. The count must not be negative."""
    return formula.least(count // least, 1)


def beyond_32_bits(counts: Iterable[formula.Int]) -> formula.Int:
    """Return a size expression that is 0 if all counts fit 32-bit indices. The counts must not be negative."""
    return sum(count // (INT32_REACH + 1) for count in dict.fromkeys(counts))
