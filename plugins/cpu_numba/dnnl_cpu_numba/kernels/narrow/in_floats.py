"""Multiplies in f32: the narrow weights are converted to the numbers that they stand for, and src is not rounded."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from dnnl_cpu_numba.ir import Int, Pointer, Span, Spot, Variable, Vector, View
from dnnl_cpu_numba.ir.conversions import STORED_AS, to_f32
from dnnl_cpu_numba.kernels.narrow.arithmetic import NarrowArithmetic, NarrowTile
from dnnl_cpu_numba.kernels.narrow.operands import WeightsPanel
from dnnl_cpu_numba.runtime.program import JobFunction

_WHOLE = 2**23  # In this float, the lowest mantissa bit is worth 1.
_BITS_OF_WHOLE = 0x4B000000


class InFloats(NarrowArithmetic):
    def __str__(self) -> str:
        return f"{self.operands.weights.desc.dtype} widened to f32"

    @property
    def few_rows(self) -> int:
        return self.height // 2 + 1

    @property
    def rows_at_once(self) -> int:
        return 1 if self.operands.bits == 16 else 2

    @property
    def height(self) -> int:
        return min(self.isa.tile_rows(self.operands.width // self.isa.lanes), 12)

    @property
    def widened_bytes(self) -> int:
        return 4 * self.operands.piece * self.operands.width

    @property
    def least_row_bytes(self) -> int:
        return 4 * self.operands.k

    def prepare(self, v: JobFunction, src: View, row: Pointer) -> None:
        for first, count in v.vectors(Span(0, self.operands.k), self.operands.k):
            (row.to("float") + first).store(src.load(Spot([first], count)), count)

    def multiply_rows(
        self, v: JobFunction, rows: Sequence[Pointer], panel: WeightsPanel, piece: Int, totals: Pointer
    ) -> None:
        terms, sums = [row.to("float") + piece * self.operands.piece for row in rows], dict[tuple[int, ...], Vector]()
        for term, j, weight in self.weights(v, panel, piece):
            for i, first in enumerate(terms):
                factor, chain = (first + term).broadcast(), (i, j, term % 2)  # Two chains hide the FMA latency.
                sums[chain] = factor.fma(weight, sums[chain]) if chain in sums else factor * weight
        scales = panel.scales(piece)
        for i, (j, offset) in itertools.product(range(len(rows)), enumerate(panel.offsets)):
            whole, place = sums[i, j, 0] + sums[i, j, 1], totals + (i * self.operands.width + offset)
            place.store(whole.fma(scales[j], place.load()) if scales else whole + place.load())

    def widen(self, v: JobFunction, panel: WeightsPanel, piece: Int, widened: Pointer) -> None:
        scales = panel.scales(piece)
        for term, j, weight in self.weights(v, panel, piece):
            (widened.to("float") + (term * self.operands.width + j * v.lanes)).store(
                weight * (scales[j] if scales else 1)
            )

    def multiply_band(self, v: JobFunction, tile: NarrowTile) -> None:
        width, length, stride = self.operands.width, self.operands.piece, self.row_bytes // 4
        offsets, first = range(0, width, v.lanes), tile.rows.to("float") + tile.pieces.start * length
        sums = {(i, j): Variable(v.splat(0)) for i in range(self.height) for j in offsets}
        with v.loop(tile.pieces.length) as piece:
            tile.prefetch(piece)
            terms, lines = first + piece * length, tile.widened.to("float") + piece * length * width
            for term in v.unrolled(length, v.isa.tile_unroll):
                weights = {j: (lines + (term * width + j)).load() for j in offsets}
                for i in range(self.height):
                    factor = (terms + (term + i * stride)).broadcast()
                    for j in offsets:
                        sums[i, j].add_product(factor, weights[j])
        for (i, j), total in sums.items():
            place = tile.totals + (i * width + j)
            place.store(place.load() + total.value)

    def weights(self, v: JobFunction, panel: WeightsPanel, piece: Int) -> Iterator[tuple[int, int, Vector]]:
        """Yield (term, vector index, weights minus zero points) for each term of a piece and each vector."""
        operands, stored, dtype = self.operands, panel.piece(piece), self.operands.weights.desc.dtype
        if dtype.is_float:
            for term in range(operands.piece):
                for j, offset in enumerate(panel.offsets):
                    yield (
                        term,
                        j,
                        to_f32((stored.to(STORED_AS[dtype]) + (term * operands.width + offset)).load(), dtype),
                    )
            return
        zero_points, terms = panel.zero_points(piece), 32 // operands.bits
        for word in range(operands.piece // terms):
            for j, offset in enumerate(panel.offsets):
                words = (stored.to("i32") + (word * operands.width + offset)).load()
                for term, weight in enumerate(self._fields(words, zero_points[j] if zero_points else v.splat(0))):
                    yield word * terms + term, j, weight

    def _fields(self, words: Vector, zero_point: Vector) -> Iterator[Vector]:
        """Unpack the integers of each word to floats, and subtract the zero point.

        Each field is masked in place into the mantissa of 2**23, and one exact operation then leaves its value.
        """
        operands = self.operands
        is_small = not operands.zero_points or operands.zero_points.desc.dtype.bits == 8
        words = words ^ operands.in_each_field(operands.signs) if operands.signs else words
        for half in (words | _BITS_OF_WHOLE, words.shifted_down(16) | _BITS_OF_WHOLE):
            for shift in range(0, 16, operands.bits):
                field = (half & (_BITS_OF_WHOLE | (1 << operands.bits) - 1 << shift)).cast("bitcast", "float")
                excess = (_WHOLE >> shift) + operands.signs
                addend = -excess - zero_point if is_small else field.like(-excess)
                value = field.fma(2.0**-shift, addend) if shift else field + addend
                yield value if is_small else value - zero_point
