"""The mapping from work items to the points of a tensor that they compute."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities, power_of_two_above, power_of_two_below
from dnnl_ocl.codegen.extents import (
    Extent,
    Reciprocal,
    Runtime,
    Snippet,
    ceil_div,
    estimate,
    index_of,
    passed,
    product,
    scalars_of,
    steps_across,
)
from dnnl_ocl.codegen.tensors import Tensor, output_of
from dnnl_runtime import RUNTIME_DIM
from dnnl_runtime.plugin import SubAxis, formula

_LARGEST_GROUP = 256
_SMALLEST_GPU_GROUP = 32
_OPEN_CPU_GROUP = 16
"""A CPU's work-group size for any runtime number of points. It is fixed because the driver recompiles for each size."""
_GROUPS_PER_UNIT = 4
_PATCH_SIDE = 32


class Digit(NamedTuple):
    """One digit of a point's mixed-radix number. It has `extent` values, which are `step` apart along `axis`."""

    axis: int
    step: int
    extent: Extent


@dataclass(frozen=True)
class Grid:
    """The points that a kernel computes. They are numbered along one NDRange dimension, to avoid the device's limits.

    A point is one work item's or one team's share of the output, such as a vector or a tile.
    """

    dims: tuple[Extent, ...]
    digits: tuple[Digit, ...]
    """The digits of a point's number, with the fastest-changing one first."""
    group_size: int
    lanes: int = 1
    lane_axis: int = 0
    team: int = 1
    """The number of work items that compute each point."""
    cooperates: bool = False
    """Whether the kernel needs exactly `group_size`. If not, it may be launched with smaller work-groups."""
    most_teams: int | None = None
    """A limit on the number of teams that are launched. If there are more points, each team loops over several."""

    @staticmethod
    def over(
        tensors: Sequence[Tensor],
        caps: Capabilities,
        *,
        lane_axes: Collection[int] | None = None,
    ) -> Grid:
        """Return a grid with one work item for each vector of the output, in the output's memory order.

        Vectors run along the output's innermost axis. If `lane_axes` is given and lacks that axis, each work item takes
        a single element.
        """
        output = output_of(tensors)
        dims, memory_order = output.dims, _fastest_first(output)
        lane_axis = memory_order[0].axis if memory_order else 0
        lanes = 1
        if memory_order and (lane_axes is None or lane_axis in lane_axes):
            lanes = _lanes(memory_order, min(caps.lanes(tensor.desc.dtype) for tensor in tensors))
        digits = []
        for position, (axis, step, extent, _) in enumerate(memory_order):
            count = steps_across(dims[axis], step) if extent == RUNTIME_DIM else extent
            digits.append(Digit(axis, step, count) if position else Digit(axis, lanes, steps_across(count, lanes)))
        for tensor in tensors:
            if tensor.desc.dims == output.desc.dims and not output.desc.inner_blocks:
                digits = _in_patches(digits, _fastest_first(tensor))
        points = product(digit.extent for digit in digits)
        if caps.is_cpu:
            points = math.prod(estimate(digit.extent) for digit in digits)
        return Grid(dims, tuple(digits), group_size_for(points, caps), lanes, lane_axis)

    @staticmethod
    def of_tiles(dims: Sequence[Extent], steps: Sequence[tuple[int, int]], group_size: int) -> Grid:
        """Return a grid with one point per tile. `steps` holds (axis, tile extent), the fastest axis first."""
        digits = (Digit(axis, step, steps_across(dims[axis], step)) for axis, step in steps)
        return Grid(tuple(dims), tuple(digits), group_size)

    def in_runs(self, axis: int, length: int, caps: Capabilities) -> Grid:
        """Return the grid with one point for every `length` elements along an axis, which must have a single digit."""
        digits = tuple(
            Digit(axis, length, steps_across(digit.extent, length)) if digit.axis == axis and length > 1 else digit
            for digit in self.digits
        )
        points = self.points // length if isinstance(self.points, int) else self.points
        return replace(self, digits=digits, group_size=group_size_for(points, caps))

    @cached_property
    def points(self) -> Extent:
        return product(digit.extent for digit in self.digits)

    @property
    def work_items(self) -> formula.Int:
        points = index_of(self.points)
        return formula.least(points, self.most_teams or points) * self.team

    def macros(self) -> dict[str, object]:
        """Return the macros that kernels/include/grid.cl needs."""
        overhanging = {digit.axis for digit in self.digits if self._overhangs(digit.axis)}
        inside = " && ".join(f"at.i[{axis}] < {self.dims[axis]}" for axis in sorted(overhanging))
        return {
            "GROUP_SIZE": self.group_size,
            "LANE_AXIS": self.lane_axis,
            "LANE_END": self.dims[self.lane_axis],
            "POINTS": passed("points", self.points),
            "MOVE_TO_POINT(at, number)": unravel(self.digits, "point"),
            "IS_INSIDE(at)": Snippet(inside or "1", scalars_of(self.dims)),
        }

    def _overhangs(self, axis: int) -> bool:
        digits, dim = [digit for digit in self.digits if digit.axis == axis], self.dims[axis]
        last = sum((estimate(digit.extent) - 1) * digit.step for digit in digits)
        return not isinstance(dim, int) or last >= dim


def unravel(digits: Sequence[Digit], name: str) -> Snippet:
    """Return C statements that split `number` into its digits and add them to the point `at`.

    They overwrite `number`. The names of their kernel arguments start with `name`.
    """
    moving, statements, arguments = [digit for digit in digits if digit.extent != 1], [], []
    for position, (axis, step, extent) in enumerate(moving, start=1):
        value = "number" if position == len(moving) else f"take(&number, {extent})"
        if isinstance(extent, Runtime) and position < len(moving):
            base = passed(f"{name}_base{position}", extent)
            field = f"{name}_reciprocal{position}"
            arguments += [base, Snippet(f"args.{field}", ((field, Reciprocal(extent.index)),))]
            value = f"take_by(&number, {base}, {arguments[-1]})"
        statements.append(f"at.i[{axis}] += {value} * {step};")
    return Snippet(" ".join(statements), scalars_of(arguments))


def group_size_for(points: Extent | formula.Int, caps: Capabilities) -> int:
    """Return a work-group size that is large, but still leaves several groups for every compute unit.

    For a runtime number of points, a GPU gets the largest size, and binding lowers it when the number is known.
    """
    if not isinstance(points, int):
        return power_of_two_below(min(_OPEN_CPU_GROUP if caps.is_cpu else _LARGEST_GROUP, caps.work_group_size))
    fair_share = power_of_two_below(points // (_GROUPS_PER_UNIT * caps.compute_units))
    wanted = fair_share if caps.is_cpu else max(fair_share, _SMALLEST_GPU_GROUP)
    return power_of_two_below(min(wanted, _LARGEST_GROUP, caps.work_group_size))


def running_axis(tensor: Tensor) -> int | None:
    """Return the axis along which the tensor has a stride of 1, if there is one."""
    return next((digit.axis for digit in _fastest_first(tensor)[:1] if digit.stride == 1), None)


def _fastest_first(tensor: Tensor) -> list[SubAxis]:
    desc = tensor.desc
    outer, inner = desc.sub_axes[: desc.ndims], desc.sub_axes[desc.ndims :]
    digits = [*reversed(inner), *(outer[axis] for axis in reversed(desc.order))]
    return [digit for digit in digits if digit.extent != 1 and digit.stride]


def _lanes(memory_order: Sequence[SubAxis], widest: int) -> int:
    innermost, *others = memory_order
    if any(digit.axis == innermost.axis for digit in others):
        return math.gcd(innermost.extent, widest)  # A vector must not run into the next block.
    return widest if innermost.extent == RUNTIME_DIM else min(widest, power_of_two_above(innermost.extent))


def _in_patches(digits: list[Digit], read_order: Sequence[SubAxis]) -> list[Digit]:
    """Reorder the digits so that neighbouring work items cover a 2-D patch, if an input has another innermost axis.

    Both the reads and the writes then use whole cache lines.
    """
    axes = [digit.axis for digit in digits]
    if not read_order or read_order[0].axis not in axes[1:] or len(set(axes)) < len(axes):
        return digits
    first, *others = digits
    across = digits[axes.index(read_order[0].axis)]
    (first_near, first_far), (across_near, across_far) = _split(first), _split(across)
    return [first_near, across_near, first_far, *(across_far if digit is across else digit for digit in others)]


def _split(digit: Digit) -> tuple[Digit, Digit]:
    """Split a digit into the position within a patch and the number of the patch."""
    axis, step, count = digit
    near = min(estimate(count), ceil_div(_PATCH_SIDE, step))
    return Digit(axis, step, near), Digit(axis, step * near, steps_across(count, near))
