"""Rows of src that a tile cannot read where they lie, copied into lines of words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Span, dot
from dnnl_cpu_numba.kernels.gemm_job import GemmJob
from dnnl_cpu_numba.kernels.tiling import ceil_div

_WORD = 4


class Band(NamedTuple):
    """Rows of words that lie evenly apart. All distances are in bytes."""

    first: Pointer
    row_stride: Int
    origin: Sequence[Int]
    """The first tap and step."""
    strides: Sequence[int]

    def at(self, row: Int, tap: Sequence[Int], step: Int) -> Pointer:
        within = [position - start for position, start in zip([*tap, step], self.origin, strict=True)]
        return (self.first + (self.row_stride * row + dot(within, self.strides))).to("i32")


class RowBuffers:
    """Room for one block of the depth of each row of a band. All the columns of a job share the cost of the copy."""

    def __init__(self, job: GemmJob) -> None:
        v, blocks = job.v, job.schedule.depth.blocks
        self._job, self._strides = job, [math.prod(blocks[axis + 1 :]) * _WORD for axis in range(len(blocks))]
        # Stores are whole vectors. An odd number of those also spreads the lines over the sets of the cache.
        self._row_stride = ((ceil_div(math.prod(blocks), v.lanes) + 1) | 1) * v.lanes * _WORD
        self._room = v.stack(job.schedule.height * self._row_stride, "i8")

    def copied(self, rows: Span, taps: list[Span], steps: Span) -> Band:
        job, v, product = self._job, self._job.v, self._job.product
        band, terms = self._band(taps, steps), product.multiplier.terms
        ks = Span(steps.start * terms, v.minimum(steps.stop * terms, product.k))
        with v.loop(rows.length) as row:
            start = job.row_offset(product.src, rows.start + row)
            with v.loops(taps) as tap:
                for k, count in v.vectors(ks, product.k, width=v.lanes * terms, unroll=2):
                    words = product.multiplier.words(job.src_at(start, tap, k), count)
                    band.at(row, tap, k // terms).store(words.reinterpreted("i32"))
        return band

    def copied_if_uneven(self, rows: Span, taps: list[Span], steps: Span) -> Band:
        """For a single tap of whole words: a band of the full height may serve as it lies."""
        job, v, src = self._job, self._job.v, self._job.product.src
        start = job.row_offset(src, rows.start)
        distance = job.row_offset(src, v.minimum(rows.start + 1, rows.stop - 1)) - start
        in_step = v.stack(1)
        in_step[0] = 0
        with v.loop(rows.length) as row:
            in_step[0] += v.select(v.compare(job.row_offset(src, rows.start + row), "==", start + distance * row), 1, 0)
        is_uneven = v.compare(in_step[0], "<", job.schedule.height)
        for _ in v.when(is_uneven):
            self.copied(rows, taps, steps)
        band = self._band(taps, steps)
        in_src = job.src_at(start, band.origin[:-1], steps.start * job.product.multiplier.terms).base
        row_stride = v.select(is_uneven, band.row_stride, distance * src.desc.dtype.nbytes(1))
        return band._replace(first=band.first.where(is_uneven, in_src), row_stride=row_stride)

    def _band(self, taps: list[Span], steps: Span) -> Band:
        return Band(self._room, self._row_stride, [span.start for span in (*taps, steps)], self._strides)
