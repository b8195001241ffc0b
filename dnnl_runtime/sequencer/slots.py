"""Slots: the arguments of a call within a program, whose numbers are expressions."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_runtime.formula import Int, Size, Tensor, evaluate, greatest, least
from dnnl_runtime.formula.index import Given, size
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.sequencer.arena import Scratch


class Extents(NamedTuple):
    """A descriptor, with an expression for each of its numbers that it leaves to the execution."""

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
    buffer: int | Scratch
    """The number of a port or a constant, or a temporary."""
    extents: Extents
    offset0: Int = 0
    """In elements, from the start of the buffer."""

    @staticmethod
    def of_argument(buffer: int, name: str, desc: MemoryDesc) -> Slot:
        """For a port that holds the argument of a primitive, from its first whole byte on."""
        extents = Extents(desc, *map(Tensor(name, desc).extents, Extents._fields[1:]))
        return Slot(buffer, extents, size(name, "odd") if desc.dtype.bits < 8 else 0)

    @property
    def byte_offset(self) -> Int:
        bits = self.extents.desc.dtype.bits
        return self.offset0 * (bits // 8) if bits >= 8 else self.offset0 // 2

    def number(self, size: Size) -> Int:
        """As `Size.of` gives it for an argument."""
        if size.field == "moves":
            dim = self.extents.dims[size.axis]
            return greatest(least(greatest(dim - 1, 1 - dim), 1), 0)  # Its bounds alone would allow -1.
        return self.offset0 % 2 if size.field == "odd" else getattr(self.extents, size.field)[size.axis]
