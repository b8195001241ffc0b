"""Slots: the arguments of a call within a program, whose dims, strides and offsets are expressions."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_runtime.formula import Int, Size, Tensor, evaluate, greatest, least
from dnnl_runtime.formula.index import Given, size
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.sequencer.arena import Scratch


class Extents(NamedTuple):
    """A memory descriptor, with expressions for its dims and strides, including those left to run time."""

    desc: MemoryDesc
    dims: tuple[Int, ...]
    padded_dims: tuple[Int, ...]
    strides: tuple[Int, ...]

    @staticmethod
    def known(desc: MemoryDesc) -> Extents:
        return Extents(desc, desc.dims, desc.padded_dims, desc.strides)

    def concrete(self, given: Given) -> MemoryDesc:
        if not self.desc.is_runtime:
            return self.desc
        return self.desc.filled_in(*(tuple([evaluate(each, given) for each in numbers]) for numbers in self[1:]))


class Slot(NamedTuple):
    """An argument of a recorded call: a buffer, a layout and an offset."""

    buffer: int | Scratch
    """The buffer number of a port or a constant, or a temporary."""
    extents: Extents
    offset0: Int = 0
    """The offset in elements from the start of the buffer."""

    @staticmethod
    def of_argument(buffer: int, name: str, desc: MemoryDesc) -> Slot:
        """Make the slot of a port that holds a primitive's argument, starting at the byte of its first element."""
        extents = Extents(desc, *map(Tensor(name, desc).extents, Extents._fields[1:]))
        return Slot(buffer, extents, size(name, "odd") if desc.dtype.bits < 8 else 0)

    @property
    def byte_offset(self) -> Int:
        bits = self.extents.desc.dtype.bits
        return self.offset0 * (bits // 8) if bits >= 8 else self.offset0 // 2

    def number(self, size: Size) -> Int:
        """Return the expression for a `Size` of this slot, as `Size.of` returns its value for an argument."""
        if size.field == "moves":
            dim = self.extents.dims[size.axis]
            # The outer clamp is for the bounds analysis, which would otherwise allow -1.
            return greatest(least(greatest(dim - 1, 1 - dim), 1), 0)
        return self.offset0 % 2 if size.field == "odd" else getattr(self.extents, size.field)[size.axis]
