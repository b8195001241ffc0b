"""Primitives that compare the elements along an axis. NaN is the largest value, and -0.0 equals 0.0."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.movement import INDEX_TYPES
from dnnl_runtime.problems.shapes import Dims, check_axis, check_dims, check_has_layout

ARG_REDUCTION_ALGORITHMS = ("max", "min")


@dataclass(frozen=True, kw_only=True)
class ArgReduction(Problem):
    """The index of the largest or smallest element along an axis. Ties go to the first, or with `last` the last."""

    kind = "arg_reduction"
    allows_runtime_dims = True
    takes_post_ops = False
    takes_stochastic_rounding = False

    src: MemoryDesc
    dst: MemoryDesc
    axis: int
    algorithm: str
    last: bool

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check_dims("dst", self.dst, self.dst_dims(self.src, self.axis))
        extent = self.src.dims[self.axis]
        check(extent or 0 in self.dst.dims, f"axis {self.axis} of src is empty, so it has no {self.algorithm}")
        _check_holds_positions("dst", self.dst, extent)

    @staticmethod
    def dst_dims(src: MemoryDesc, axis: int) -> Dims:
        return TopK.dst_dims(src, axis, 1)

    @property
    def flops(self) -> int:
        return self.src.size


@dataclass(frozen=True, kw_only=True)
class TopK(Problem):
    """The k largest or smallest elements along an axis, best first, and their positions. Ties keep their order."""

    kind = "top_k"
    outputs = ("dst", "indices")
    allows_runtime_dims = True
    takes_post_ops = False
    takes_stochastic_rounding = False

    src: MemoryDesc
    dst: MemoryDesc
    indices: MemoryDesc
    axis: int
    k: int | None
    """None sorts the whole axis. With `RUNTIME_DIM`, each execution takes k from the dims of its dst."""
    largest: bool

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check_dims("dst", self.dst, self.dst_dims(self.src, self.axis, self.k))
        check_dims("indices", self.indices, self.dst.dims)
        check(self.dst.dtype == self.src.dtype, f"dst is {self.dst.dtype}, expected {self.src.dtype} like src")
        extent, count = self.src.dims[self.axis], self.dst.dims[self.axis]
        fits = RUNTIME_DIM in (extent, count) or count <= extent
        check(fits, f"k is {count}, but axis {self.axis} of src has {extent} elements")
        _check_holds_positions("indices", self.indices, extent)

    @staticmethod
    def dst_dims(src: MemoryDesc, axis: int, k: int | None) -> Dims:
        check_axis(axis, "src", src.dims)
        check(k is None or k >= 0 or k == RUNTIME_DIM, f"k is {k}, which must not be negative")
        return src.dims if k is None else (*src.dims[:axis], k, *src.dims[axis + 1 :])

    @property
    def flops(self) -> int:
        return self.src.size


def _check_holds_positions(name: str, desc: MemoryDesc, extent: int) -> None:
    check(desc.dtype in INDEX_TYPES, f"{name} is {desc.dtype}, expected s32 or s64")
    check(extent <= desc.dtype.bounds[1], f"{name} is {desc.dtype}, too narrow for an axis of {extent} elements")
