"""The two matmuls of attention. A job packs their operands on its stack, in the format that its multiplier takes."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, cast

from dnnl_cpu_numba.ir import Int, Pointer, Span, Variable, Vector, View, amx, dots, transpose
from dnnl_cpu_numba.ir.conversions import to_f32
from dnnl_cpu_numba.kernels.attention_shares import broadcasting
from dnnl_cpu_numba.kernels.multipliers import Amx, Multiplier, paired
from dnnl_cpu_numba.kernels.tiling import ceil_div, is_open
from dnnl_cpu_numba.runtime.program import Extent, JobFunction, TensorRef

_HEIGHT = 6


class AttentionBlocks(NamedTuple):
    most_rows: int
    """The most queries in a job, rounded up to whole bands."""
    height: int
    """The number of queries in a band, the rows that are multiplied together."""
    block: int
    """The number of keys that are packed at a time."""


class AttentionPanels:
    """A job's packed queries, keys and values, and the products between them.

    Keys and values are laid out as [vector of columns][step][lanes] and padded to whole vectors. If the last band is
    not full, its extra rows hold stale data, and nothing reads their sums.
    """

    def __init__(
        self, v: JobFunction, multiplier: Multiplier, key: TensorRef, value: TensorRef, blocks: AttentionBlocks
    ) -> None:
        most_rows, height, block = blocks
        self._v, self._multiplier, self._key, self._value, self._height = v, multiplier, key, value, height
        self._terms, self._is_amx = multiplier.terms, isinstance(multiplier, Amx)
        self._word = "i32" if self._terms > 1 else "float"
        self._depth, self._width = key.desc.dims[3], value.desc.dims[3]
        self._padded_steps = ceil_div(self._depth, self._terms * v.lanes) * v.lanes
        self.padded_width = ceil_div(self._width, v.lanes) * v.lanes
        self._queries = self._rows(most_rows, self._padded_steps, self._word)
        self.scores, self._shares = self._rows(height, block), self._rows(height, block // self._terms, self._word)
        self.weighted = self._rows(height, self.padded_width)
        self._keys = self._columns(block, self._padded_steps)
        self._values = self._columns(self.padded_width, block // self._terms)
        self._clear(self._shares, Span(0, height))

    @staticmethod
    def height_for(multiplier: Multiplier, queries: Extent) -> int:
        """Choose the number of queries in a band."""
        if isinstance(multiplier, Amx):
            return 2 * amx.SIDE
        if is_open(queries):
            return _HEIGHT
        return min(range(_HEIGHT, 1, -1), key=lambda height: ceil_div(queries, height) * (height + 0.5))

    def ready(self) -> AbstractContextManager[None]:
        return amx.configured(self._v) if self._is_amx else nullcontext()

    def vectors(self, keys: Int) -> Int:
        """Count the vectors that `keys` keys take in a row of scores, with padding."""
        granule = self._terms * self._multiplier.granule if self._is_amx else self._v.lanes
        return ceil_div(keys, granule) * (granule // self._v.lanes)

    def take_queries(self, query: TensorRef, head: list[Int], rows: Span, factor: float) -> float:
        """Pack the queries, multiplied by `factor`, and return the part of the factor that is still to be applied.

        In bf16 only a power of two is applied here, since any other factor would round the queries.
        """
        v, view = self._v, self._v.view(query)
        early = factor if self._terms == 1 or not factor else math.ldexp(0.5, math.frexp(factor)[1])
        with v.loop(rows.length) as row:
            for first in range(0, self._padded_steps * self._terms, v.lanes):
                x, count = v.splat(0), min(self._depth - first, v.lanes)
                if count > 0:
                    x = to_f32(view.at([*head, rows.start + row, first]).load(count), query.desc.dtype) * early
                    x = x if count == v.lanes else x.where(v.first_lanes(count), 0)
                self._store_terms(self._queries, row, first, x)
        self._clear(self._queries, Span(rows.length, ceil_div(rows.length, self._height) * self._height))
        return factor / early if early else 1.0

    def pack(self, head: list[Int], keys: Span) -> None:
        v, key, value = self._v, broadcasting(self._v, self._key), broadcasting(self._v, self._value)
        last, padded = keys.stop - 1, self.vectors(keys.length)
        # The padding repeats the last key. Its scores are dropped later.
        with v.loop(padded) as vector:
            starts = [key.at([*head, v.minimum(keys.start + vector * v.lanes + n, last), 0]) for n in range(v.lanes)]
            for first, count in v.vectors(Span(0, self._depth), self._depth, width=v.lanes * self._terms):
                for number, words in enumerate(transpose([self._words_along(each + first, count) for each in starts])):
                    self._keys.at([vector, first // self._terms + number]).store(words)
        with v.loop(padded * v.lanes // self._terms) as step:
            numbers = [keys.start + step * self._terms + term for term in range(self._terms)]
            for first, count in v.vectors(Span(0, self._width), self._width, unroll=4):
                rows = [value.at([*head, v.minimum(n, last), first]).load(count) for n in numbers]
                rows = [row.when(v.compare(n, "<", keys.stop), 0) for row, n in zip(rows, numbers, strict=True)]
                words = paired(*rows) if self._terms > 1 else to_f32(rows[0], self._value.desc.dtype)
                self._values.at([first // v.lanes, step]).store(words)

    def score(self, first_row: Int, keys: Int) -> None:
        """Multiply a band of queries by the packed keys, and store the result in `scores`."""
        steps = self._padded_steps if self._is_amx else ceil_div(self._depth, self._terms)
        queries = self._queries.shifted(first_row * self._queries.strides[0])
        self._multiply(queries, self._keys, self.scores, steps, self.vectors(keys))

    def store_shares(self, row: Int, key: Int, shares: Vector) -> None:
        self._store_terms(self._shares, row, key, shares)

    def weigh(self, keys: Int) -> None:
        """Multiply the band's softmax weights by the packed values, and store the result in `weighted`."""
        steps = self.vectors(keys) * (self._v.lanes // self._terms) if self._is_amx else ceil_div(keys, self._terms)
        self._multiply(self._shares, self._values, self.weighted, steps, self.padded_width // self._v.lanes)

    def _multiply(self, left: View, right: View, result: View, steps: Int, vectors: Int) -> None:
        v, most = self._v, 2 if self._is_amx else self._v.isa.tile_vectors
        counts = (
            sorted({min(vectors, most), (vectors - 1) % most + 1}) if isinstance(vectors, int) else range(1, most + 1)
        )
        with v.loop(ceil_div(vectors, most)) as panel:
            columns, sums = right.shifted(panel * most * right.strides[0]), result.shifted(panel * most * v.lanes)
            for count in v.cases(v.minimum(vectors - panel * most, most), counts[::-1]):
                (self._on_amx if self._is_amx else self._in_vectors)(left, columns, sums, steps, count)

    def _in_vectors(self, left: View, right: View, result: View, steps: Int, count: int) -> None:
        v = self._v
        sums = {(i, j): Variable(v.splat(0)) for i in range(self._height) for j in range(count)}
        for step in v.unrolled(steps, 2):
            row = [right.at([j, step]).load() for j in range(count)]
            for i in range(self._height):
                a = left.at([i, step]).broadcast()
                for j, b in enumerate(row):
                    sums[i, j].value = self._multiplier.add_product(sums[i, j].value, a, b)
        for (i, j), total in sums.items():
            result.at([i, j * v.lanes]).store(total.value)

    def _on_amx(self, left: View, right: View, result: View, steps: Int, count: int) -> None:
        v, sums = self._v, {(i, j): 2 * i + j for i in range(2) for j in range(count)}
        for total in sums.values():
            amx.zero(v, total)
        with v.loop(steps // amx.SIDE) as turn:
            for (i, j), total in sums.items():
                if not j:
                    amx.load(4 + i, left.at([i * amx.SIDE, turn * amx.SIDE]), 4 * left.strides[0])
                if not i:
                    amx.load(6 + j, right.at([j, turn * amx.SIDE]), 4 * amx.SIDE)
                amx.add_product(v, total, 4 + i, 6 + j, "bf16")
        for (i, j), total in sums.items():
            amx.store(total, result.at([i * amx.SIDE, j * amx.SIDE]), 4 * cast(int, result.strides[0]))

    def _words_along(self, first: Pointer, count: int) -> Vector:
        if self._terms == 1:
            return to_f32(first.load(count), self._key.desc.dtype)
        return first.load(count, lanes=2 * self._v.lanes).reinterpreted("i32")

    def _store_terms(self, rows: View, row: Int, term: Int, x: Vector) -> None:
        if self._terms == 1:
            rows.at([row, term]).store(x)
        else:
            (rows.at([row, 0]).to("i16") + term).store(dots.to_bf16(x))

    def _clear(self, rows: View, span: Span) -> None:
        """Zero some rows. Stale bytes could be subnormal numbers, which are slow to multiply."""
        v = self._v
        with v.loop(span.start * rows.strides[0] // v.lanes, span.stop * rows.strides[0] // v.lanes) as vector:
            (rows.base + vector * v.lanes).store(v.splat(0, self._word))

    def _rows(self, count: int, words: int, element: str = "float") -> View:
        """Allocate rows on the stack, an odd number of vectors apart so that they spread over the cache sets."""
        stride = (words // self._v.lanes | 1) * self._v.lanes
        return View(self._v.stack(count * stride, element), (stride, 1), None)

    def _columns(self, count: int, steps: int) -> View:
        stride = (steps | 1) * self._v.lanes
        return View(self._v.stack(count // self._v.lanes * stride, self._word), (stride, self._v.lanes), None)
