"""Multiplies many rows on AMX, with src rounded to bf16. That errs no more than quantizing by blocks to 8 bits may.

Integer sums would have to leave the tile registers to apply each block's scales, which takes as long as the whole
product does with VNNI. So the weights are scaled first, and each is split into a sum of two bf16 numbers. Those hold 16
significant bits, which is exact for 4-bit weights with 16-bit scales.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

from dnnl_cpu_numba.ir import Int, Pointer, Span, Spot, Vector, View, amx
from dnnl_cpu_numba.ir.conversions import from_f32
from dnnl_cpu_numba.kernels.narrow.arithmetic import NarrowTile
from dnnl_cpu_numba.kernels.narrow.in_floats import InFloats
from dnnl_cpu_numba.kernels.narrow.operands import WeightsPanel
from dnnl_cpu_numba.runtime.program import JobFunction

AMX_PIECE = 2 * amx.SIDE
LEAST_AMX_ROWS = 160  # Fewer rows do not repay splitting the weights.
_SRC, _WEIGHTS = 4, 6
_SUMS = {(i, j): 2 * i + j for i in range(2) for j in range(2)}
_UPPER_HALF = 0xFFFF0000


class OnAmx(InFloats):
    """A widened piece holds the high bf16 parts of the weights, in pairs along k, followed by the low parts."""

    box_rows, cached_bytes = 256, 64 << 10

    def __str__(self) -> str:
        return f"{self.operands.weights.desc.dtype} as two bf16 by AMX, with src in bf16"

    @property
    def height(self) -> int:
        return 2 * amx.SIDE

    @property
    def least_row_bytes(self) -> int:
        return 2 * self.operands.k

    def prepare(self, v: JobFunction, src: View, row: Pointer) -> None:
        for first, count in v.vectors(Span(0, self.operands.k), self.operands.k):
            (row.to("i16") + first).store(from_f32(src.load(Spot([first], count)), "bf16"))

    def widen(self, v: JobFunction, panel: WeightsPanel, piece: Int, widened: Pointer) -> None:
        scales, evens, width = panel.scales(piece), dict[int, tuple[Vector, Vector]](), self.operands.width
        for term, j, weight in self.weights(v, panel, piece):
            parts = _split(weight * (scales[j] if scales else 1))
            if not term % 2:
                evens[j] = parts
                continue
            for part, (even, odd) in enumerate(zip(evens[j], parts, strict=True)):
                place = widened.to("i32") + ((part * amx.SIDE + term // 2) * width + j * v.lanes)
                place.store(even.shifted_down(16) | odd & _UPPER_HALF)

    def multiplying_bands(self, v: JobFunction) -> AbstractContextManager[None]:
        return amx.configured(v)

    def multiply_band(self, v: JobFunction, tile: NarrowTile) -> None:
        width = self.operands.width
        places = {total: tile.totals + (i * width + j) * amx.SIDE for (i, j), total in _SUMS.items()}
        for total, place in places.items():
            amx.load(total, place, 4 * width)
        with v.loop(tile.pieces.length) as number:
            tile.prefetch(number)
            terms = tile.rows + (tile.pieces.start + number) * 2 * AMX_PIECE
            for part in range(2):
                weights = (tile.widened + number * self.widened_bytes).to("i32") + part * amx.SIDE * width
                for (i, j), total in _SUMS.items():
                    if not j and not part:
                        amx.load(_SRC + i, terms + i * amx.SIDE * self.row_bytes, self.row_bytes, streams=True)
                    if not i:
                        amx.load(_WEIGHTS + j, weights + j * amx.SIDE, 4 * width)
                    amx.add_product(v, total, _SRC + i, _WEIGHTS + j, "bf16")
        for total, place in places.items():
            amx.store(total, place, 4 * width)


def _split(weight: Vector) -> tuple[Vector, Vector]:
    """Split f32 weights into a high and a low bf16 part. Each part is in the upper half of a word."""
    greater = weight.cast("bitcast", "i32") & _UPPER_HALF
    return greater, (weight - greater.cast("bitcast", "float")).cast("bitcast", "i32") + 0x8000
