"""Bands of the integer product on AMX. Each piece has its own scales, so its sums pass through memory to vectors."""

from __future__ import annotations

from contextlib import AbstractContextManager

from dnnl_cpu_numba.ir import Int, Pointer, amx
from dnnl_cpu_numba.kernels.narrow.arithmetic import NarrowTile
from dnnl_cpu_numba.kernels.narrow.in_integers import InIntegers
from dnnl_cpu_numba.runtime.program import JobFunction

_SRC, _WEIGHTS = 4, 6
_SUMS = {(i, j): 2 * i + j for i in range(2) for j in range(2)}
_ROWS_UNROLLED = 8


class OnAmx(InIntegers):
    def __str__(self) -> str:
        return f"{super().__str__()}, and many rows by AMX"

    @property
    def height(self) -> int:
        return 2 * amx.SIDE

    def multiplying_bands(self, v: JobFunction) -> AbstractContextManager[None]:
        return amx.configured(v, self.steps)

    def multiply_band(self, v: JobFunction, tile: NarrowTile) -> None:
        """The vector units scale the sums of one piece while AMX works on the next."""
        width, count = self.operands.width, tile.pieces.length
        room = v.stack(self.height * width, "i32")
        with v.loop(count + 1) as number:
            for _ in v.when(v.compare(number, "<", count)):
                tile.prefetch(number)
                self._multiply(v, tile, number)
            for _ in v.when(v.compare(0, "<", number)):
                self._scale(v, tile, number - 1, room)
            for _ in v.when(v.compare(number, "<", count)):
                for (i, j), total in _SUMS.items():
                    amx.store(total, room + (i * width + j) * amx.SIDE, 4 * width)

    def _multiply(self, v: JobFunction, tile: NarrowTile, number: Int) -> None:
        terms = tile.rows + (tile.pieces.start + number) * 4 * self.steps
        weights = tile.widened + number * self.widened_bytes
        for (i, j), total in _SUMS.items():
            amx.zero(v, total)
            if not j:
                amx.load(_SRC + i, terms + i * amx.SIDE * self.row_bytes, self.row_bytes)
            if not i:
                amx.load(_WEIGHTS + j, weights + j * 4 * amx.SIDE, 4 * self.operands.width)
            amx.add_product(v, total, _SRC + i, _WEIGHTS + j, "s8 by u8")

    def _scale(self, v: JobFunction, tile: NarrowTile, number: Int, room: Pointer) -> None:
        width, parameters = self.operands.width, self.widened_parameters(v, tile.widened + number * self.widened_bytes)
        with v.loop((tile.height + (_ROWS_UNROLLED - 1)) // _ROWS_UNROLLED) as turn:
            for i in (turn * _ROWS_UNROLLED + each for each in range(_ROWS_UNROLLED)):
                sums = [(room + (i * width + j)).load() for j in range(0, width, v.lanes)]
                notes = self.notes(tile.rows + i * self.row_bytes, tile.pieces.start + number)
                self.add_to(tile.totals + i * width, sums, notes, parameters)
