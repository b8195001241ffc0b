"""Tensors within a program, and the views of them that move no data."""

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
    """Bytes that are written once by instructions, or that the caller fills."""

    engine: Engine
    layout: Layout
    """As it is written."""
    is_constant: bool
    port: int | None = None
    """The id of the input or output whose memory it is."""

    @property
    def is_temporary(self) -> bool:
        return self.port is None and not self.is_constant

    @property
    def whole(self) -> BufferView:
        return BufferView(self, self.layout)


class BufferView(NamedTuple):
    """A view of a buffer, from whose start the offset counts."""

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
        """Whether it is the same in every call, which a view of a constant with symbols is not."""
        return self.buffer.is_constant and self.is_static

    @property
    def parts(self) -> int:
        """How many of its elements lie in one of the buffer's: 2 where bytes are unpacked."""
        return max(self.buffer.layout.dtype.bits // self.dtype.bits, 1)

    def transposed(self, order: Dims) -> BufferView:
        """As NumPy's."""
        return BufferView(self.buffer, self.layout.permute_axes(inverse(order)))

    def with_axes(self, position: int, count: int = 1) -> BufferView:
        """With further axes of extent 1."""
        return BufferView(self.buffer, self.layout.insert_axes(position, count)) if count else self

    def at_rank(self, rank: int) -> BufferView:
        return self.with_axes(0, rank - self.ndims)

    def compact(self) -> BufferView:
        """With an extent of 1 on the axes along which it repeats."""
        return BufferView(self.buffer, layouts.compact(self.layout))
