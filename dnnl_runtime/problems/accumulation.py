"""Primitives that combine elements one after another along an axis.

The order is part of their definition, so every implementation gives the same bits. Integers wrap around.
"""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.movement import INDEX_TYPES
from dnnl_runtime.problems.shapes import check_axis, check_broadcasts, check_dims, check_has_layout

SCAN_ALGORITHMS = ("sum", "mul")
SCATTER_ALGORITHMS = ("replace", "sum", "mul", "max", "min")


@dataclass(frozen=True, kw_only=True)
class Scan(Problem):
    """Cumulative sums or products. Floats accumulate in f32, or in f64 if src or dst is f64."""

    kind = "scan"
    in_place = ("src",)
    allows_runtime_dims = True
    takes_post_ops = False
    takes_stochastic_rounding = False
    takes_wrap = True

    src: MemoryDesc
    dst: MemoryDesc
    axis: int
    algorithm: str
    exclusive: bool
    """Whether a result leaves out the element at its own position."""
    reverse: bool

    def validate(self) -> None:
        src, dst = self.src.dtype, self.dst.dtype
        check_has_layout("src", self.src)
        check_axis(self.axis, "src", self.src.dims)
        check_dims("dst", self.dst, self.src.dims)
        check(dst != "boolean", "dst is boolean, which cannot hold a sum or a product; give it an integer type")
        check(dst.is_float or not src.is_float, f"src is {src}, so dst must be a float type, but it is {dst}")


@dataclass(frozen=True, kw_only=True)
class Scatter(Problem):
    """A copy of src with updates written into it. Along axis 0 of a matrix, dst[indices[i, j], j] = updates[i, j].

    A negative index counts from the end, and an update whose index is out of range is skipped. Floats narrower than f32
    are combined in f32, and rounded once. Without src, dst is updated in place.
    """

    kind = "scatter"
    allows_runtime_dims = True
    takes_post_ops = False
    takes_stochastic_rounding = False
    takes_wrap = True

    src: MemoryDesc | None
    indices: MemoryDesc
    updates: MemoryDesc
    dst: MemoryDesc
    axis: int
    algorithm: str
    distinct: bool = False
    """Whether the caller promises that no two updates go to one element, so that they may run in any order."""

    def validate(self) -> None:
        src, updates = self.src or self.dst, self.updates
        check(self.src or self.algorithm == "replace", f"without src, the algorithm cannot be {self.algorithm!r}")
        check_has_layout("src", src)
        check_axis(self.axis, "src", src.dims)
        check(self.indices.dtype in INDEX_TYPES, f"indices are {self.indices.dtype}, expected s32 or s64")
        for name, desc in (("updates", updates), ("dst", self.dst)):
            check(desc.dtype == src.dtype, f"{name} is {desc.dtype}, expected {src.dtype} like src")
        check_dims("dst", self.dst, src.dims)
        fits = updates.ndims == src.ndims and all(
            axis == self.axis or RUNTIME_DIM in (count, extent) or count <= extent
            for axis, (count, extent) in enumerate(zip(updates.dims, src.dims, strict=True))
        )
        check(fits, f"updates has dims {updates.dims}; apart from axis {self.axis} they must fit in src, {src.dims}")
        check_broadcasts("indices", self.indices, updates.dims, of="updates")

    @property
    def in_place(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("src",) if self.src else ()

    @property
    def updated_names(self) -> tuple[str, ...]:
        return () if self.src else ("dst",)

    @property
    def additions(self) -> dict[str, int]:
        return super().additions | ({} if self.src else {"a scatter without src": 5})

    @property
    def flops(self) -> int:
        return self.updates.size
