"""Multiplies integer weights by src that is quantized to 8 bits, with a scale for each block of a row.

The integer sum of a piece is exact. It uses the weights as they are stored, so the zero point times the sum of that
piece of src is subtracted afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Spot, Variable, Vector, View, dots
from dnnl_cpu_numba.ir.conversions import to_f32
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.narrow.arithmetic import NarrowArithmetic, NarrowTile
from dnnl_cpu_numba.kernels.narrow.operands import WeightsPanel
from dnnl_cpu_numba.runtime.program import JobFunction

_LARGEST = 127
_BITS_OF_LEAST_PEAK = 8 << 23  # 2 ** -119, whose inverse still fits f32 when it is multiplied by 127.


class LaneDot(NamedTuple):
    """A dot product instruction, which sums the products of the terms in each 32-bit lane."""

    name: str
    slot: int = 8
    """The width of a term in bits."""
    most_terms: int = 64
    """The most terms in a piece."""
    takes_signed: bool = False
    """Whether the instruction reads the weights as signed. src is always signed."""

    def add(self, total: Vector | None, weights: Vector, src: Vector) -> Vector:
        if self in (PAIRS, SHORTS):
            pairs = (dots.pairs_of_bytes if self == PAIRS else dots.pairs_of_shorts)(weights, src)
            return dots.in_order(total + pairs if total else pairs)
        add = dots.of_signed_bytes if self.takes_signed else dots.of_bytes
        return dots.in_order(add(total or src.like(0), weights, src))

    def whole(self, total: Vector) -> Vector:
        return dots.pairs_of_shorts(total, total.like(1)) if self == PAIRS else total


PAIRS = LaneDot("u8 pairs", most_terms=32)
"""For 4-bit weights. Each of its 16-bit sums takes half of 32 terms, and reaches at most 16 * 15 * 127 = 30,480."""
SHORTS = LaneDot("s16 dot", slot=16, most_terms=32)


def choose_dot(isa: Isa, bits: int) -> LaneDot | None:
    if isa.has_vnni or isa.has_signed_dots:
        return LaneDot("VNNI") if isa.has_vnni else LaneDot("s8 dot", most_terms=32, takes_signed=True)
    return None if isa.arch != "x86_64" else PAIRS if bits == 4 else SHORTS


class PieceParameters(NamedTuple):
    """The scales and zero points of one piece, with an entry for each vector of the panel."""

    scales: Sequence[Vector]
    zero_points: Sequence[Vector] | None
    """None if all weights have the same zero point. The prepared rows then include it in their corrections."""


@dataclass(frozen=True)
class InIntegers(NarrowArithmetic):
    """A prepared row holds the quantized integers, followed by a scale and a zero point correction for each piece."""

    dot: LaneDot
    block: int
    """The number of terms of src that share a scale. It is a multiple of the piece."""

    def __str__(self) -> str:
        return f"{self.operands.weights.desc.dtype} by {self.dot.name}, with src in 8 bits by blocks of {self.block}"

    @property
    def few_rows(self) -> int:
        return self.height - 1

    @property
    def height(self) -> int:
        return min(self.isa.tile_rows(self.operands.width // self.isa.lanes, spare=4), 8)

    @property
    def _steps(self) -> int:
        """The number of words in a piece of a prepared row."""
        return self.operands.piece * self.dot.slot // 32

    @property
    def widened_bytes(self) -> int:
        return 4 * self.operands.width * (self._steps + 2)

    @property
    def least_row_bytes(self) -> int:
        return 4 * self.operands.pieces * (self._steps + 2)

    def prepare(self, v: JobFunction, src: View, row: Pointer) -> None:
        length, count, planes = self.operands.piece, self.block // self.operands.piece, self._planes_of_a_word
        terms = 32 // self.operands.bits
        order = [
            word + term for word in range(0, length, terms) for p in range(planes) for term in range(p, terms, planes)
        ]
        zero_point = self._common_zero_point(v)

        def values(piece: Int) -> Vector:
            return to_f32(src.at([piece * length]).load(lanes=length), src.dtype or "")

        with v.loop(self.operands.k // self.block) as block:
            # The magnitudes are compared as integers, so that a NaN counts as the largest.
            peaks = Variable(v.whole(_BITS_OF_LEAST_PEAK, "i32", length))
            with v.loop(count) as part:
                peaks.value = peaks.value.intrinsic("umax", abs(values(block * count + part)).cast("bitcast", "i32"))
            peak = peaks.value.reduced("umax").cast("bitcast", "float")
            inverse, scale = (_LARGEST / peak).shuffle([0] * length), peak / _LARGEST + (peak - peak)
            with v.loop(count) as part:
                piece = block * count + part
                integers = (values(piece) * inverse).rounded()
                stored = integers.cast("trunc", f"i{self.dot.slot}").shuffle(order)
                (row.to(stored.element) + piece * length).store(stored)
                notes = self._notes(row, piece)
                notes.store(scale)
                (notes + 1).store(-(integers.reduced("add").converted("float") * zero_point) * scale)

    def multiply_rows(
        self, v: JobFunction, rows: Sequence[Pointer], panel: WeightsPanel, piece: Int, totals: Pointer
    ) -> None:
        stored = panel.piece(piece)
        sums = self._sums(v, rows, piece, lambda step, j: self._weights(stored, step, j))
        self._add_to(totals, sums, rows, piece, self._parameters(v, panel, piece))

    def widen(self, v: JobFunction, panel: WeightsPanel, piece: Int, widened: Pointer) -> None:
        stored, (scales, zero_points) = panel.piece(piece), self._parameters(v, panel, piece)
        vectors = [self._weights(stored, step, j) for step in range(self._steps) for j in panel.offsets]
        for number, vector in enumerate((*vectors, *scales, *(zero_points or ()))):
            (widened.to(vector.element) + number * v.lanes).store(vector)

    def multiply_band(self, v: JobFunction, tile: NarrowTile) -> None:
        width = self.operands.width
        rows = [tile.rows + i * self.row_bytes for i in range(self.height)]
        with v.loop(tile.pieces.length) as number:
            tile.prefetch(number)
            piece, widened = tile.pieces.start + number, tile.widened + number * self.widened_bytes
            sums = self._sums(v, rows, piece, lambda step, j: (widened.to("i32") + (step * width + j)).load())
            self._add_to(tile.totals, sums, rows, piece, self._widened_parameters(v, widened))

    def _notes(self, row: Pointer, piece: Int) -> Pointer:
        return (row + (piece * 8 + self.operands.pieces * self._steps * 4)).to("float")

    def _widened_parameters(self, v: JobFunction, widened: Pointer) -> PieceParameters:
        width, first = self.operands.width, widened.to("float") + self._steps * self.operands.width
        scales, zero_points = ([(first + (at + j)).load() for j in range(0, width, v.lanes)] for at in (0, width))
        return PieceParameters(scales, zero_points if self._zero_points_vary else None)

    def _add_to(
        self,
        totals: Pointer,
        sums: Sequence[Sequence[Vector]],
        rows: Sequence[Pointer],
        piece: Int,
        parameters: PieceParameters,
    ) -> None:
        for i, row in enumerate(rows):
            scale, excess = ((self._notes(row, piece) + number).broadcast() for number in range(2))
            for j, total in enumerate(sums[i]):
                addend = excess * parameters.zero_points[j] if parameters.zero_points else excess
                place = totals + (i * self.operands.width + j * total.lanes)
                place.store(total.converted("float").fma(scale, addend).fma(parameters.scales[j], place.load()))

    @property
    def _planes_of_a_word(self) -> int:
        """The number of steps in one word of weights. If there are two, the first takes every other term from 0."""
        return self.dot.slot // self.operands.bits

    @property
    def _shift(self) -> int:
        """The offset that `_weights` adds to each weight, to bring it into the range that the instruction takes."""
        is_too_wide = self.dot.takes_signed and self.operands.bits == 8
        return self.operands.signs - 128 * is_too_wide

    @property
    def _zero_points_vary(self) -> bool:
        return bool(self.operands.zero_points and self.operands.zero_points.desc.size > 1)

    def _common_zero_point(self, v: JobFunction) -> Vector | float:
        tensor = self.operands.zero_points
        if not tensor or self._zero_points_vary:
            return 1 if tensor else self._shift
        return v.view(tensor).load(Spot([0, 0], 1)).shuffle([0]) + self._shift

    def _parameters(self, v: JobFunction, panel: WeightsPanel, piece: Int) -> PieceParameters:
        zero_points = panel.zero_points(piece) if self._zero_points_vary else None
        shifted = [each + self._shift for each in zero_points] if zero_points and self._shift else zero_points
        return PieceParameters(panel.scales(piece) or [v.splat(1)] * len(panel.offsets), shifted)

    def _weights(self, stored: Pointer, step: int, offset: int) -> Vector:
        operands, (word, plane) = self.operands, divmod(step, self._planes_of_a_word)
        words = (stored.to("i32") + (word * operands.width + offset)).load()
        words = words ^ operands.in_each_field(abs(self._shift)) if self._shift else words
        if self._planes_of_a_word == 1:
            return words
        field = operands.in_each_field((1 << operands.bits) - 1, self.dot.slot)
        return (words.shifted_down(operands.bits) if plane else words) & field

    def _sums(
        self, v: JobFunction, rows: Sequence[Pointer], piece: Int, weights_at: Callable[[int, int], Vector]
    ) -> list[list[Vector]]:
        offsets, sums = range(0, self.operands.width, v.lanes), dict[tuple[int, int], Vector]()
        for step in range(self._steps):
            weights = {j: weights_at(step, j) for j in offsets}
            for i, row in enumerate(rows):
                terms = (row + (piece * self._steps + step) * 4).to("i32").broadcast()
                for j in offsets:
                    sums[i, j] = self.dot.add(sums.get((i, j)), weights[j], terms)
        return [[self.dot.whole(sums[i, j]) for j in offsets] for i in range(len(rows))]
