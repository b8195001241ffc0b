"""Tensors in formulas, which load and store values by logical index, whatever their layout and type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from dnnl_runtime.formula.conversions import decode, encode, storage_of
from dnnl_runtime.formula.index import Int, Point, size
from dnnl_runtime.formula.stage import Store
from dnnl_runtime.formula.value import STORAGE_KINDS, TRUE, Buffer, Value, constant, less, where
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc

NIBBLE = size("", "odd")
"""Which half of each byte a stage stores for 4-bit types. The stage runs once per half, so stores do not race."""


@dataclass(frozen=True)
class Tensor:
    """An argument, or a view of one: `desc.offset0` counts from the argument's first element."""

    argument: str
    desc: MemoryDesc
    raw: bool = False
    """Whether loads and stores use the stored bits as integers, with no conversion."""

    @property
    def dtype(self) -> DataType:
        return self.desc.dtype

    @property
    def dims(self) -> tuple[Int, ...]:
        return self.extents("dims")

    def extents(self, field: str) -> tuple[Int, ...]:
        known: tuple[int, ...] = getattr(self.desc, field)
        return tuple(size(self.argument, field, axis) if n == RUNTIME_DIM else n for axis, n in enumerate(known))

    def seen_as(self, change: Callable[[MemoryDesc], MemoryDesc]) -> Tensor:
        return replace(self, desc=change(self.desc))

    def broadcast(self, at: Point) -> list[Int]:
        """Map a point to this tensor's coordinates, which are 0 along the axes where it is broadcast."""
        dims = enumerate(self.desc.dims)
        moves = (size(self.argument, "moves", axis) if n == RUNTIME_DIM else int(n != 1) for axis, n in dims)
        return [position * factor for position, factor in zip(at, moves, strict=True)]

    def __getitem__(self, at: Point) -> Value:
        """Load the element at a point, converted exactly by `decode`."""
        buffer, offset = self._place(at)
        if 0 in self.desc.dims:
            stored = constant(0, STORAGE_KINDS[buffer.storage])
        elif self.dtype.bits < 8:
            byte = _load(buffer, offset // 2, TRUE)
            stored = where(less(0, offset % 2), byte >> 4, byte & 15)
        else:
            stored = _load(buffer, offset, TRUE)
        return stored if self.raw else decode(stored, self.dtype)

    def store(self, at: Point, value: Value, mask: Value = TRUE) -> Store:
        (buffer, offset), stored = self._place(at), value if self.raw else encode(value, self.dtype)
        if self.dtype.bits < 8:
            mask &= less((offset + NIBBLE) % 2, 1)
            offset //= 2
            byte = _load(buffer, offset, TRUE)
            stored = where(less(0, NIBBLE), (byte & 15) | (stored << 4), (byte & 0xF0) | stored).only(mask)
        return Store.make("store", offset, mask, stored.to(STORAGE_KINDS[buffer.storage]), data=buffer)

    def _place(self, at: Point) -> tuple[Buffer, Int]:
        desc, storage, strides = self.desc, storage_of(self.dtype, raw=self.raw), self.extents("strides")
        offset: Int = 0
        for number, (axis, step, extent, stride) in enumerate(desc.sub_axes):
            if desc.padded_dims[axis] != 1:
                offset += (
                    at[axis] // step * strides[axis] if number < desc.ndims else at[axis] // step % extent * stride
                )
        if desc.dtype.bits < 8:
            return Buffer(self.argument, storage), offset + desc.offset0 + size(self.argument, "odd")
        return Buffer(self.argument, storage, desc.dtype.nbytes(desc.offset0)), offset


def _load(buffer: Buffer, offset: Int, mask: Value) -> Value:
    return Value.make("load", offset, mask, data=buffer, kind=STORAGE_KINDS[buffer.storage])
