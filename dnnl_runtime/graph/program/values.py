"""The buffers of a lowered partition, and views of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from dnnl_runtime.api import Engine
from dnnl_runtime.graph.definition.schemas.base import inverse
from dnnl_runtime.graph.sizes import layouts
from dnnl_runtime.graph.sizes.layouts import Dims, Layout
from dnnl_runtime.layout import DataType, MemoryDesc


@dataclass(eq=False)
class PlannedBuffer:
    """A buffer that instructions write once, or that the caller fills."""

    engine: Engine
    layout: Layout
    """The layout in which the buffer is written."""
    is_constant: bool
    port: int | None = None
    """The id of the partition's input or output that supplies the memory, if any."""

    @property
    def is_temporary(self) -> bool:
        return self.port is None and not self.is_constant

    @property
    def whole(self) -> BufferView:
        return BufferView(self, self.layout)


class BufferView(NamedTuple):
    """A view of a buffer. The layout's offset counts from the start of the buffer."""

    buffer: PlannedBuffer
    layout: Layout

    @property
    def dims(self) -> Dims:
        return self.layout.dims

    @property
    def ndims(self) -> int:
        return self.layout.ndims

    @property
    def dtype(self) -> DataType:
        return self.layout.dtype

    @property
    def is_static(self) -> bool:
        return isinstance(self.layout, MemoryDesc)

    @property
    def is_constant(self) -> bool:
        """Whether the view is the same in every call. A symbolic view of a constant buffer is not."""
        return self.buffer.is_constant and self.is_static

    @property
    def parts(self) -> int:
        """The number of the view's elements in one element of the buffer: 2 if bytes are unpacked, and else 1."""
        return max(self.buffer.layout.dtype.bits // self.dtype.bits, 1)

    def transposed(self, order: Dims) -> BufferView:
        """Permute the axes as `np.transpose` does."""
        return BufferView(self.buffer, self.layout.permute_axes(inverse(order)))

    def with_axes(self, position: int, count: int = 1) -> BufferView:
        """Insert `count` axes of extent 1 at `position`."""
        return BufferView(self.buffer, self.layout.insert_axes(position, count)) if count else self

    def at_rank(self, rank: int) -> BufferView:
        return self.with_axes(0, rank - self.ndims)

    def compact(self) -> BufferView:
        """Return the view with an extent of 1 on each broadcast axis."""
        return BufferView(self.buffer, layouts.compact(self.layout))
