"""The ways in which a GEMM multiplies. In each step of the depth, it takes one 32-bit word of a row of src."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from dnnl_cpu_numba.ir import Pointer, Spot, Vector, View, amx, dots
from dnnl_cpu_numba.isa import Isa

INT8 = ("s8", "u8")


@dataclass(frozen=True)
class Multiplier:
    """f32 or s32, a term at a time. Narrower types are widened first."""

    src_type: str

    name: ClassVar[str] = ""
    spare_registers: ClassVar[int] = 1
    """Those that a tile needs beside its sums and a row of the weights."""
    cycles: ClassVar[float] = 0.5
    """For a step of one vector of sums."""
    unrolls: ClassVar[bool] = True
    granule: ClassVar[int] = 1
    """The steps of each tap are padded to a multiple of this."""

    @property
    def terms(self) -> int:
        """In a word."""
        return 1

    @property
    def element(self) -> str:
        """Of the sums."""
        return "i32" if self.src_type in (*INT8, "s32") else "float"

    @property
    def takes_src_as_it_lies(self) -> bool:
        return False

    @property
    def shift(self) -> int:
        """What `words` adds to each element."""
        return 0

    def words(self, row: View, count: int) -> Vector:
        """Up to a vector of words, from the first elements of a row of src."""
        return widened(row.load(Spot([0], count)), self.src_type)

    def weights(self, first: Pointer, count: int, dtype: str) -> Vector:
        """The words of so many columns."""
        return widened(first.load(count), dtype)

    def add_product(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return a.fma(b, total) if total.is_float else a * b + total


class _Packed(Multiplier):
    """Several terms to a word. src runs along the depth, and the weights lie in whole panels of words."""

    @property
    def terms(self) -> int:
        return 4 if self.src_type in INT8 else 2

    def words(self, row: View, count: int) -> Vector:
        return self._elements(row, count).reinterpreted("i32")

    def weights(self, first: Pointer, count: int, dtype: str) -> Vector:
        return first.to("i32").load()

    def _elements(self, row: View, count: int) -> Vector:
        return row.base.load(count, lanes=self.terms * row.base.fn.isa.lanes)


class ShortDots(_Packed):
    """int8 without VNNI. The instruction that multiplies bytes saturates, so they are widened to 16 bits."""

    name, spare_registers, cycles = "s16 dot", 2, 1.0
    unrolls = False  # LLVM would add neighbouring steps to each other first, and spill the tile to hold them.

    @property
    def terms(self) -> int:
        return 2

    def words(self, row: View, count: int) -> Vector:
        return widened(self._elements(row, count), self.src_type, "i16").reinterpreted("i32")

    def weights(self, first: Pointer, count: int, dtype: str) -> Vector:
        return widened(first.load(lanes=2 * first.fn.isa.lanes), dtype, "i16").reinterpreted("i32")

    def add_product(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return dots.of_shorts(total, a, b)


class ByteDots(_Packed):
    """VNNI takes u8 only, so s8 is moved into that range, and the move undone like a zero point."""

    name = "VNNI"

    @property
    def takes_src_as_it_lies(self) -> bool:
        return not self.shift

    @property
    def shift(self) -> int:
        return 128 * (self.src_type == "s8")

    def words(self, row: View, count: int) -> Vector:
        return super().words(row, count) ^ self.shift * 0x01010101  # On bytes, this can send LLVM 22 into a loop.

    def add_product(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return dots.of_bytes(total, a, b)


class Bf16Dots(_Packed):
    name = "bf16 dot"

    @property
    def takes_src_as_it_lies(self) -> bool:
        return True

    def add_product(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return dots.of_bf16(total, a, b)


class Amx(_Packed):
    name, cycles, granule = "AMX", 0.1, amx.SIDE

    def add_product(self, total: Vector, a: Vector, b: Vector) -> Vector:
        """Only the weights' own sums are worked out in vectors."""
        return dots.of_bytes(total, a, b)


def choose_multiplier(isa: Isa, src: str, weights: str, *, k: int, n: int) -> Multiplier:
    """The number of rows has no say, so packed weights serve every batch size."""
    is_int8, is_bf16 = src in INT8 and weights == "s8", src == weights == "bf16"
    if (is_int8 or is_bf16) and isa.has_amx and k >= Amx(src).terms * amx.SIDE // 2 and n >= amx.SIDE:
        return Amx(src)
    if is_int8:
        return ByteDots(src) if isa.has_vnni else ShortDots(src)
    # Processors with AMX take longer over bf16 dot products than over the same in f32.
    return Bf16Dots(src) if is_bf16 and isa.has_bf16_dots and not isa.has_amx else Multiplier(src)


def paired(first: Vector, second: Vector) -> Vector:
    """Two vectors of stored bf16 as one of words."""
    return first.cast("zext", "i32") | second.cast("zext", "i32") << 16


def widened(stored: Vector, dtype: str, element: str = "i32") -> Vector:
    """Integers keep their value, and floats stay as they are."""
    return stored if stored.is_float else stored.cast("zext" if dtype == "u8" else "sext", element)
