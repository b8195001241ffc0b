"""Primitives that move elements without arithmetic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import Dims, check_axis, check_dims, check_has_layout

PAD_MODES = ("constant", "edge", "reflect", "wrap")
INDEX_TYPES = ("s32", "s64")


def index_type(dtype: DataType) -> DataType:
    """Return the member of `INDEX_TYPES` to use for indices of this integer type."""
    return DataType.s64 if dtype in ("s64", "u32", "u64") else DataType.s32


@dataclass(frozen=True, kw_only=True)
class ShufflePass(Problem):
    """A channel shuffle, which views an axis as [size / group_size, group_size] and transposes it."""

    axis: int
    group_size: int

    def validate(self) -> None:
        first, dims = next((name, desc.dims) for name, desc in self.tensors.items())
        check_axis(self.axis, first, dims)
        divides = self.group_size > 0 and not dims[self.axis] % self.group_size
        check(divides, f"group_size is {self.group_size}, which does not divide the axis of {dims[self.axis]}")
        check_dims(self.result_name, self.result, dims)

    @property
    def keywords(self) -> dict[str, Any]:
        return {"axis": self.axis, "group_size": self.group_size}


@dataclass(frozen=True, kw_only=True)
class Shuffle(ShufflePass):
    kind = "shuffle"

    src: MemoryDesc
    dst: MemoryDesc
    prop_kind: str


@dataclass(frozen=True, kw_only=True)
class ShuffleBackward(ShufflePass):
    kind = "shuffle_backward"
    outputs = ("diff_src",)
    takes_post_ops = False

    diff_dst: MemoryDesc
    diff_src: MemoryDesc


@dataclass(frozen=True, kw_only=True)
class Concat(Problem):
    kind = "concat"
    allows_runtime_dims = True
    takes_scales = ("srcs",)

    srcs: tuple[MemoryDesc, ...]
    dst: MemoryDesc
    axis: int

    def validate(self) -> None:
        check_dims("dst", self.dst, self.dst_dims(self.srcs, self.axis))

    @staticmethod
    def dst_dims(srcs: tuple[MemoryDesc, ...], axis: int) -> Dims:
        first = srcs[0]
        check_axis(axis, "srcs[0]", first.dims)
        dims = list(first.dims)
        for position, src in enumerate(srcs):
            name = f"srcs[{position}]"
            check(src.dtype == first.dtype, f"{name} is {src.dtype} and srcs[0] {first.dtype}; the types must agree")
            dims[axis] = src.dims[axis] if axis < src.ndims else first.dims[axis]
            check_dims(name, src, tuple(dims))
            dims = [own if known == RUNTIME_DIM else known for known, own in zip(dims, src.dims, strict=True)]
        extents = [src.dims[axis] for src in srcs]
        dims[axis] = RUNTIME_DIM if RUNTIME_DIM in extents else sum(extents)
        return tuple(dims)


@dataclass(frozen=True, kw_only=True)
class Gather(Problem):
    """NumPy's `take` along an axis. A negative index counts from the end, and one out of range gives zeros."""

    kind = "gather"
    allows_runtime_dims = True

    src: MemoryDesc
    indices: MemoryDesc
    dst: MemoryDesc
    axis: int

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check(self.indices.dtype in INDEX_TYPES, f"indices are {self.indices.dtype}, expected s32 or s64")
        check_dims("dst", self.dst, self.dst_dims(self.src, self.indices, self.axis))

    @staticmethod
    def dst_dims(src: MemoryDesc, indices: MemoryDesc, axis: int) -> Dims:
        check_axis(axis, "src", src.dims)
        return (*src.dims[:axis], *indices.dims, *src.dims[axis + 1 :])


@dataclass(frozen=True, kw_only=True)
class Pad(Problem):
    """Pads src by (before, after) on every axis. A negative amount crops. The modes are NumPy's."""

    kind = "pad"
    allows_runtime_dims = True
    has_runtime_dims_since = 3

    src: MemoryDesc
    dst: MemoryDesc
    padding: tuple[tuple[int, int], ...]
    mode: str
    value: float

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check_dims("dst", self.dst, self.dst_dims(self.src, self.padding))
        for axis, kept in enumerate(self.kept if RUNTIME_DIM not in (*self.src.dims, *self.dst.dims) else ()):
            is_possible = self.mode == "constant" or kept or not self.dst.size
            check(is_possible, f"nothing of axis {axis} remains for mode {self.mode!r} to repeat")

    @staticmethod
    def dst_dims(src: MemoryDesc, padding: tuple[tuple[int, int], ...]) -> Dims:
        check(len(padding) == src.ndims, f"padding is {padding}, expected an entry for each of {src.ndims} axes")
        for extent, (before, after) in zip(src.dims, padding, strict=True):
            is_left = extent == RUNTIME_DIM or extent + min(before, 0) + min(after, 0) >= 0
            check(is_left, f"padding {before, after} crops more than {extent}")
        return tuple(n if n == RUNTIME_DIM else n + sum(ends) for n, ends in zip(src.dims, padding, strict=True))

    @property
    def kept(self) -> list[range]:
        """The range of each axis of src that survives cropping, which is all that the modes repeat.

        Needs known dims.
        """
        ends = zip(self.src.dims, self.padding, strict=True)
        return [range(max(-before, 0), extent + min(after, 0)) for extent, (before, after) in ends]


@dataclass(frozen=True, kw_only=True)
class Copy(Problem):
    """A strided slice: dst[i] = src[starts + i * steps] on each axis. A step may be negative, or 0 to repeat."""

    kind = "copy"

    src: MemoryDesc
    dst: MemoryDesc
    starts: tuple[int, ...]
    steps: tuple[int, ...]

    def validate(self) -> None:
        check_has_layout("src", self.src)
        for name, values in (("starts", self.starts), ("steps", self.steps), ("the dims of dst", self.dst.dims)):
            check(len(values) == self.src.ndims, f"{name} are {values}, but src has {self.src.ndims} axes")
        for axis, (start, step, count) in enumerate(zip(self.starts, self.steps, self.dst.dims, strict=True)):
            last, extent = start + (count - 1) * step, self.src.dims[axis]
            is_inside = 0 <= start < extent and 0 <= last < extent
            check(is_inside or not self.dst.size, f"axis {axis} is read from {start} to {last}, outside its {extent}")
