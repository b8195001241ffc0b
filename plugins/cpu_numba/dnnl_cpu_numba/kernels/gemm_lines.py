"""Copies rows of src into buffers of 32-bit words, when a tile cannot read them in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Span, dot
from dnnl_cpu_numba.kernels.gemm_job import GemmJob
from dnnl_cpu_numba.kernels.tiling import ceil_div

_WORD = 4


class Band(NamedTuple):
    """Evenly spaced rows of words. All strides are in bytes."""

    first: Pointer
    row_stride: Int
    origin: Sequence[Int]
    """The first tap and step."""
    strides: Sequence[Int]

    def at(self, row: Int, tap: Sequence[Int], step: Int) -> Pointer:
        within = [position - start for position, start in zip([*tap, step], self.origin, strict=True)]
        return (self.first + (self.row_stride * row + dot(within, self.strides))).to("i32")


class RowBuffers:
    """A stack buffer for one depth block of each row of a band. All of a job's columns reuse the copy."""

    def __init__(self, job: GemmJob) -> None:
        v, blocks = job.v, job.schedule.depth.blocks
        self._job, self._strides = job, [math.prod(blocks[axis + 1 :]) * _WORD for axis in range(len(blocks))]
        # Stores write whole vectors, so rows are padded. An odd count of vectors spreads them over the cache sets.
        self._row_stride = ((ceil_div(math.prod(blocks), v.lanes) + 1) | 1) * v.lanes * _WORD
        self._room = v.stack(job.schedule.height * self._row_stride, "i8")

    def copied(self, rows: Span, taps: list[Span], steps: Span, place: int = 0) -> Band:
        """Copy the rows to those of the buffer from `place` on."""
        job, v, product = self._job, self._job.v, self._job.product
        band, terms = self._band(taps, steps, place), product.multiplier.terms
        ks = Span(steps.start * terms, v.minimum(steps.stop * terms, product.k))
        with v.loop(rows.length) as row:
            start = job.row_offset(product.src, rows.start + row)
            with v.loops(taps) as tap:
                for k, count in v.vectors(ks, product.k, width=v.lanes * terms, unroll=2):
                    words = product.multiplier.words(job.src_at(start, tap, k), count)
                    band.at(row, tap, k // terms).store(words.reinterpreted("i32"))
        return band

    def copied_if_uneven(self, rows: Span, taps: list[Span], steps: Span, place: int, height: int) -> Band:
        """Read `height` evenly spaced rows in place, and copy any others, fewer or none. It needs whole words.

        A convolution's rows are evenly spaced until they reach the end of a row of the image.
        """
        job, v, src = self._job, self._job.v, self._job.product.src
        start = job.row_offset(src, v.minimum(rows.start, rows.stop - 1))
        distance = job.row_offset(src, v.minimum(rows.start + 1, rows.stop - 1)) - start
        in_step = v.stack(1)
        in_step[0] = 0
        with v.loop(rows.length) as row:
            in_step[0] += v.select(v.compare(job.row_offset(src, rows.start + row), "==", start + distance * row), 1, 0)
        is_uneven = v.compare(in_step[0], "<", height)
        for _ in v.when(is_uneven):
            self.copied(rows, taps, steps, place)
        band, nbytes, axes = self._band(taps, steps, place), src.desc.dtype.nbytes(1), job.product.axes
        in_src = job.src_at(start, band.origin[:-1], steps.start * job.product.multiplier.terms).base
        strides = [
            own if axis.kernel == 1 else v.select(is_uneven, own, v.size(stride) * axis.dilation * nbytes)
            for own, axis, stride in zip(band.strides, axes, src.sized_strides, strict=False)
        ]
        row_stride = v.select(is_uneven, band.row_stride, distance * nbytes)
        return Band(band.first.where(is_uneven, in_src), row_stride, band.origin, [*strides, _WORD])

    def _band(self, taps: list[Span], steps: Span, place: int) -> Band:
        first = self._room + place * self._row_stride
        return Band(first, self._row_stride, [span.start for span in (*taps, steps)], self._strides)
