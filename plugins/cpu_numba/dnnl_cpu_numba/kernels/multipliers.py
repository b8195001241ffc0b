"""The multiply instructions of a GEMM. Each step along the depth takes one 32-bit word from a row of src."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from dnnl_cpu_numba.ir import Pointer, Spot, Vector, View, amx, dots
from dnnl_cpu_numba.isa import Isa

INT8 = ("s8", "u8")


@dataclass(frozen=True)
class Multiplier:
    """Multiplies one f32 or s32 term in each step. Narrower types are widened first."""

    src_type: str

    name: ClassVar[str] = ""
    spare_registers: ClassVar[int] = 1
    """The registers that a tile needs in addition to its accumulators and a row of weights."""
    cycles: ClassVar[float] = 0.5
    """The estimated cycles for one step of one accumulator."""
    unrolls: ClassVar[bool] = True
    granule: ClassVar[int] = 1
    """The steps of each tap are padded to a multiple of this."""

    @property
    def terms(self) -> int:
        """The number of terms in a word."""
        return 1

    @property
    def element(self) -> str:
        """The LLVM type of the accumulators."""
        return "i32" if self.src_type in (*INT8, "s32") else "float"

    @property
    def takes_src_as_it_lies(self) -> bool:
        return False

    @property
    def shift(self) -> int:
        """The offset that `words` adds to each element of src."""
        return 0

    def words(self, row: View, count: int) -> Vector:
        """Convert the first `count` elements of a row of src to at most one vector of words."""
        return widened(row.load(Spot([0], count)), self.src_type)

    def weights(self, first: Pointer, count: int, dtype: str) -> Vector:
        """Load one step's words for `count` columns."""
        return widened(first.load(count), dtype)

    def add_product(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return a.fma(b, total) if total.is_float else a * b + total


class _Packed(Multiplier):
    """Multiplies several terms in each word. src is contiguous along k, and the weights are in whole panels."""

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
    """int8 without VNNI. The instruction that multiplies bytes saturates, so the bytes are widened to 16 bits."""

    name, spare_registers, cycles = "s16 dot", 2, 1.0
    unrolls = False  # LLVM would first add neighbouring steps to each other, and spill accumulators to hold them.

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
    """int8 with VNNI, which takes a u8 src only. An s8 src gets 128 added, which is then undone like a zero point."""

    name = "VNNI"

    @property
    def takes_src_as_it_lies(self) -> bool:
        return not self.shift

    @property
    def shift(self) -> int:
        return 128 * (self.src_type == "s8")

    def words(self, row: View, count: int) -> Vector:
        return super().words(row, count) ^ self.shift * 0x01010101  # On bytes, this xor can make LLVM 22 loop forever.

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
        """Multiply with VNNI. Only the zero point's column sums use this, since the tiles use AMX instructions."""
        return dots.of_bytes(total, a, b)


def choose_multiplier(isa: Isa, src: str, weights: str, *, k: int, n: int) -> Multiplier:
    """Choose the instructions for a GEMM. The row count plays no part, so packed weights serve every batch size."""
    is_int8, is_bf16 = src in INT8 and weights == "s8", src == weights == "bf16"
    if (is_int8 or is_bf16) and isa.has_amx and k >= Amx(src).terms * amx.SIDE // 2 and n >= amx.SIDE:
        return Amx(src)
    if is_int8:
        return ByteDots(src) if isa.has_vnni else ShortDots(src)
    # On processors with AMX, bf16 dot products are slower than the same products in f32.
    return Bf16Dots(src) if is_bf16 and isa.has_bf16_dots and not isa.has_amx else Multiplier(src)


def paired(first: Vector, second: Vector) -> Vector:
    """Pack two vectors of bf16 bits into one vector of words, with `first` in the low halves."""
    return first.cast("zext", "i32") | second.cast("zext", "i32") << 16


def widened(stored: Vector, dtype: str, element: str = "i32") -> Vector:
    """Extend integers to `element`, according to the sign of `dtype`. Floats are returned unchanged."""
    return stored if stored.is_float else stored.cast("zext" if dtype == "u8" else "sext", element)
