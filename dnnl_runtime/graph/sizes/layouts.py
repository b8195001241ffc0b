"""Layouts of a graph's tensors: a `MemoryDesc`, or a strided layout whose numbers may be symbols."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.graph.sizes.symbols import Sizes, formula, hint, identity, index_of, is_symbolic, same, sizes_at_hand
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc, Tag
from dnnl_runtime.locks import cached_property
from dnnl_runtime.sequencer import Scratch, Slot
from dnnl_runtime.sequencer.slots import Extents

Dims: TypeAlias = tuple[int, ...]

# Validating a new descriptor is slow, and the layers of a model keep asking for the same few.
_tagged_desc = functools.lru_cache(maxsize=1024)(MemoryDesc)
_slice_desc = functools.lru_cache(maxsize=1024)(MemoryDesc.of_slice)


@dataclass(frozen=True, eq=False)
class Symbolic:
    """A strided layout with symbolic dims, strides or offset. Use `strided` to make one.

    Its members mean the same as those of `MemoryDesc` with the same names.
    """

    dims: Dims
    dtype: DataType
    strides: Dims
    offset0: int
    is_any: bool = False
    """Whether an implementation may choose another order of the axes."""

    inner_blocks = ()

    @property
    def ndims(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        """The size in bytes, provided that the layout is dense."""
        return self.dtype.nbytes(self.size)

    @property
    def order(self) -> Dims:
        def depth(axis: int) -> tuple[int, int]:
            """Sort by falling stride. Strides tie if a dim is 1 in this call; the outer one then has more variables."""
            stride: Any = self.strides[axis]
            return -hint(stride), -len(stride.variables) if is_symbolic(stride) else 0

        return among_ones(tuple(sorted(range(self.ndims), key=depth)), self.dims)

    @cached_property
    def is_dense(self) -> bool:
        return self.at_offset(0) == dense(self.dims, self.dtype, self.order)

    def permute_axes(self, permutation: Sequence[int]) -> Layout:
        sources = [permutation.index(axis) for axis in range(self.ndims)]
        return strided([self.dims[a] for a in sources], self.dtype, [self.strides[a] for a in sources], self.offset0)

    def insert_axes(self, position: int, count: int = 1) -> Layout:
        dims, strides = ((*each[:position], *[1] * count, *each[position:]) for each in (self.dims, self.strides))
        return strided(dims, self.dtype, strides, self.offset0)

    def at_offset(self, offset0: int) -> Layout:
        return strided(self.dims, self.dtype, self.strides, offset0)

    @cached_property
    def _key(self) -> Hashable:
        return identity((self.dims, self.dtype, self.strides, self.offset0, self.is_any))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        tag = "".join(chr(ord("a") + axis) for axis in self.order) if self.is_dense else "strided"
        return f"{'x'.join(map(formula, self.dims))} {self.dtype} {tag}"


Layout: TypeAlias = MemoryDesc | Symbolic


def replaced(dims: Sequence[int], axis: int, *extents: int) -> Dims:
    """Return `dims` with one axis replaced by any number of extents. With none, the axis is removed."""
    axis = axis + len(dims) if axis < 0 else axis
    return (*dims[:axis], *extents, *dims[axis + 1 :])


def unmerged_rows(whole: Dims, columns: int) -> Dims | None:
    """Undo the merging of rows in a matrix that was reshaped from `whole`, or return None.

    For example, `whole` (2, 3, 4, 5) with 20 columns gives (2, 3, 20).
    """
    ranks = (rank for rank in range(2, len(whole)) if same(math.prod(whole[rank:]), columns))
    return next(((*whole[:rank], columns) for rank in ranks), None)


def strided(dims: Sequence[int], dtype: DataType, strides: Sequence[int], offset0: int = 0) -> Layout:
    if not is_symbolic(*dims, *strides, offset0):
        return _slice_desc(tuple(dims), dtype, tuple(strides)).at_offset(offset0)
    moving = (0 if same(dim, 1) else stride for dim, stride in zip(dims, strides, strict=True))
    layout = Symbolic(tuple(dims), dtype, tuple(moving), offset0)
    return layout if is_symbolic(*dims, *layout.strides, offset0) else strided(dims, dtype, layout.strides, offset0)


def dense(dims: Sequence[int], dtype: DataType, order: Sequence[int] | None = None) -> Layout:
    """Return a layout without gaps: row-major, or with the axes in `order`, outermost first."""
    if order is None and not is_symbolic(*dims):
        return _tagged_desc(tuple(dims), dtype, None)
    strides, stride = [0] * len(dims), 1
    for axis in reversed(order or range(len(dims))):
        strides[axis], stride = stride, stride * (1 if same(dims[axis], 0) else dims[axis])
    return strided(dims, dtype, strides)


def unplaced(dims: Sequence[int], dtype: DataType) -> Layout:
    """Return the layout "any", which lets an implementation choose."""
    if is_symbolic(*dims):
        return replace(cast(Symbolic, dense(dims, dtype)), is_any=True)
    return _tagged_desc(tuple(dims), dtype, "any")


def among_ones(order: Dims, dims: Dims) -> Dims:
    """Return `order` with each axis of extent 1 at its row-major position, since a broadcast may yet extend it."""
    moving = iter(axis for axis in order if not same(dims[axis], 1))
    return tuple(axis if same(dim, 1) else next(moving) for axis, dim in enumerate(dims))


def reshaped(layout: Layout, dims: Dims) -> Layout | None:
    """Return the layout viewed with new dims, or None if the reshape would need a copy."""
    if isinstance(layout, MemoryDesc) and not is_symbolic(*dims):
        with suppress(InvalidArguments):
            return layout.reshape(dims)
        return None
    if layout.inner_blocks:
        return None
    runs: list[tuple[int, int]] = []  # The extent and stride of each run of axes that can be merged into one.
    for dim, stride in zip(layout.dims, layout.strides, strict=True):
        if not same(dim, 1):
            runs.append((runs.pop()[0] * dim if runs and same(runs[-1][1], dim * stride) else dim, stride))
    strides, filled = [], 1
    for dim in reversed(dims):
        strides.append(runs[-1][1] * filled if runs else 0)
        filled *= dim
        if runs and (same(filled, runs[-1][0]) or (len(runs) == 1 and len(strides) == len(dims))):
            runs, filled = runs[:-1], 1
    return None if runs else strided(dims, layout.dtype, strides[::-1], layout.offset0)


def window(layout: Layout, dims: Dims, starts: Dims, steps: Dims) -> Layout:
    """Return a strided slice of a layout that has no blocks. Steps must not be negative; a step of 0 broadcasts."""
    offset = layout.offset0 + sum(start * stride for start, stride in zip(starts, layout.strides, strict=True))
    return strided(dims, layout.dtype, [a * b for a, b in zip(steps, layout.strides, strict=True)], offset)


def compact(layout: Layout) -> Layout:
    """Return the layout with an extent of 1 on each broadcast axis, that is, each axis with stride 0."""
    if layout.inner_blocks or not any(map(same, layout.strides, [0] * layout.ndims)):
        return layout
    dims = [1 if same(stride, 0) and dim else dim for dim, stride in zip(layout.dims, layout.strides, strict=True)]
    return strided(dims, layout.dtype, layout.strides, layout.offset0)


def for_primitive(layout: Layout) -> MemoryDesc:
    """Return the descriptor for a primitive, with runtime dims for symbols. The offset comes with the argument."""
    if isinstance(layout, MemoryDesc):
        return layout if layout.is_any else layout.at_offset(0)
    dims, strides = ([RUNTIME_DIM if is_symbolic(n) else n for n in each] for each in (layout.dims, layout.strides))
    # Use a tag, since runtime strides would hide the order of the axes and that there are no gaps.
    if layout.is_any or layout.is_dense:
        return _tagged_desc(tuple(dims), layout.dtype, "any" if layout.is_any else Tag(layout.order))
    return _slice_desc(tuple(dims), layout.dtype, tuple(strides))


def concrete(layout: Layout, sizes: Sizes) -> MemoryDesc:
    if isinstance(layout, MemoryDesc):
        return layout
    return _slice_desc(sizes.of(layout.dims), layout.dtype, sizes.of(layout.strides)).at_offset(sizes[layout.offset0])


def at_hand(layout: Layout) -> MemoryDesc:
    """Return the layout with each symbol replaced by its value in the call being compiled."""
    if isinstance(layout, MemoryDesc):
        return layout
    return concrete(layout, sizes_at_hand((*layout.dims, *layout.strides, layout.offset0)))


def slot_in(buffer: int | Scratch, layout: Layout) -> Slot:
    """Return the `Slot` by which a program refers to a tensor with this layout in `buffer`."""
    if isinstance(layout, MemoryDesc):
        return Slot(buffer, Extents.known(layout), layout.offset0)
    dims, strides = (tuple(map(index_of, each)) for each in (layout.dims, layout.strides))
    return Slot(buffer, Extents(for_primitive(layout), dims, dims, strides), index_of(layout.offset0))


def retyped(layout: Layout, dtype: DataType) -> Layout:
    """Return a dense layout of another type. It keeps the order of the axes, unless it is symbolic and has gaps."""
    if isinstance(layout, MemoryDesc):
        return layout.dense(dtype)
    return replace(layout, dtype=dtype, offset0=0) if layout.is_dense else dense(layout.dims, dtype)
