"""Turning the `axis` and `groups` of `Memory.to` into a quantization mask and group sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnnl_runtime.errors import check
from dnnl_runtime.layout import integers
from dnnl_runtime.problems import Quant


class QuantAxes(NamedTuple):
    """The `axis` and `groups` keywords of `Memory.to`."""

    axis: int | Sequence[int] | None
    groups: int | Sequence[int] | None

    def resolved(self, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the axes as non-negative numbers, and the group size along each."""
        if self.axis is None:
            check(self.groups is None, "groups needs axis=, the axis along which the groups lie")
            return (), ()
        axes = integers("axis", np.atleast_1d(self.axis).tolist())
        check(all(-rank <= axis < rank for axis in axes), f"axis is {self.axis}, but the tensor has {rank} axes")
        axes = tuple(axis % rank for axis in axes)
        check(len(set(axes)) == len(axes), f"axis is {self.axis}, which names an axis twice")
        sizes = (1,) * len(axes) if self.groups is None else integers("groups", np.atleast_1d(self.groups).tolist())
        fits = len(sizes) == len(axes) and all(size > 0 for size in sizes)
        check(fits, f"groups is {self.groups}, expected a size of 1 or more for each axis of {axes}")
        return axes, sizes


def quant_of(name: str, shape: tuple[int, ...], dims: tuple[int, ...], grouping: QuantAxes) -> Quant:
    """Infer the `Quant` of scales or zero points of this shape, for a tensor of these dims."""
    axes, sizes = grouping.resolved(len(dims))
    if len(shape) == len(dims):
        counts = shape
    elif axes and shape:
        check(len(shape) == len(axes), f"{name} have shape {shape}, expected an axis for each of {axes}, or for all")
        check(list(axes) == sorted(axes), f"axis is {axes}, expected rising numbers")
        counts = tuple(shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(dims)))
    else:
        counts = (1,) * (len(dims) - len(shape)) + shape
    if axes and shape:
        named = dict(zip(axes, sizes, strict=True))
        for axis, size in named.items():
            check(not dims[axis] % size, f"groups of {size} do not divide axis {axis} of {dims}")
            fits = len(counts) == len(dims) and counts[axis] * size == dims[axis]
            check(
                fits,
                f"{name} have shape {shape}, but axis {axis} of {dims} needs {dims[axis] // size} for groups of {size}",
            )
        fits = all(count in (1, dims[axis]) for axis, count in enumerate(counts) if axis not in named)
    elif len(shape) == len(dims):  # With equal ranks the axes pair up, so the group sizes are unambiguous.
        fits = all(n == d or (n and not d % n) for n, d in zip(counts, dims, strict=True))
    else:
        fits = len(counts) == len(dims) and all(n in (1, d) for n, d in zip(counts, dims, strict=True))
    check(
        fits,
        f"{name} have shape {shape}, which does not broadcast to {dims}; name the axis along which they vary, as in "
        "axis=0, and with groups= how many neighbours share a value",
    )
    groups = [extent // count if count > 1 else 1 for count, extent in zip(counts, dims, strict=True)]
    return Quant(sum(1 << axis for axis, count in enumerate(counts) if count != 1), groups)
