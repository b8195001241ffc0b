"""Non-causal attention, with vectors along the keys.

A job takes some queries of one head. It packs a block of keys and values on its stack. For each band of its queries it
then computes the scores, an online softmax and the weighted values. In this form masks and results are accessed by
rows, and both matmuls can use any GEMM multiplier. Blocks have a fixed size, so the result does not depend on the
number of threads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable, Vector, maths
from dnnl_cpu_numba.ir.conversions import to_f32
from dnnl_cpu_numba.kernels.attention_panels import AttentionBlocks, AttentionPanels
from dnnl_cpu_numba.kernels.attention_shares import broadcasting, divisor, share
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.multipliers import Multiplier
from dnnl_cpu_numba.kernels.tiling import ROW_JOBS_PER_THREAD, ceil_div, clamped, unravel
from dnnl_cpu_numba.runtime.program import Extent, JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import formula

_LEAST_ROWS, _MOST_ROWS = 48, 192
"""The number of queries in a job. Fewer would not repay packing the keys."""
_MOST_KEYS, _NARROW_HEAD = 256, 64
"""Wider heads get half the rows and keys, so that a job takes about 256 KiB of the stack."""


@dataclass(frozen=True)
class RowAttention:
    query: TensorRef
    key: TensorRef
    value: TensorRef
    mask: TensorRef | None
    scoring: Epilogue
    """The operations on a scaled score before the mask is applied. Its dst is not used."""
    scales: tuple[float, float]
    """The factors before and after the product of query and key."""
    softmax: str | None
    epilogue: Epilogue
    multiplier: Multiplier
    threads: int

    def __str__(self) -> str:
        return f"{self.multiplier.name} tiles with keys in lanes, {self.blocks.block} keys at a time".lstrip()

    @property
    def blocks(self) -> AttentionBlocks:
        height = AttentionPanels.height_for(self.multiplier, self.query.sized_dims[2])
        parts = ceil_div(max(self.key.desc.dims[3], self.value.desc.dims[3]), _NARROW_HEAD)
        return AttentionBlocks(_MOST_ROWS // parts // height * height, height, _MOST_KEYS // parts)

    def emit(self, program: KernelDraft) -> None:
        (batch, heads, queries, _), rows = self.query.sized_dims, self._rows_of_a_job()
        v = program.step(batch * heads * ceil_div(queries, rows))
        image, head, part = unravel(v.job, [v.size(batch), heads, v.size(ceil_div(queries, rows))])
        own = Span(part * v.size(rows), v.minimum((part + 1) * v.size(rows), v.size(queries)))
        _QueriesJob(v, self, [image, head], own).emit()

    def _rows_of_a_job(self) -> Extent:
        (batch, heads, queries, _), (most_rows, height, _) = self.query.sized_dims, self.blocks
        bands, all_heads = _at_least_one(ceil_div(queries, height)), _at_least_one(batch * heads)
        wanted = ceil_div(ROW_JOBS_PER_THREAD * self.threads, all_heads)
        parts = clamped(wanted, ceil_div(bands, most_rows // height), queries // _LEAST_ROWS)
        return _at_least_one(ceil_div(bands, _at_least_one(parts))) * height


def _at_least_one(extent: Extent) -> Extent:
    """Clamp an extent that is used as a divisor, since an open extent may turn out to be 0."""
    return formula.greatest(extent, 1)


class _QueriesJob:
    def __init__(self, v: JobFunction, kernel: RowAttention, head: list[Int], queries: Span) -> None:
        most_rows, height, self._block = kernel.blocks
        self._v, self._kernel, self._head, self._queries, self._height = v, kernel, head, queries, height
        group = kernel.query.desc.dims[1] // kernel.key.desc.dims[1]
        self._keys, self._shared_head = v.size(kernel.key.sized_dims[2]), [head[0], head[1] // group]
        self._panels = AttentionPanels(v, kernel.multiplier, kernel.key, kernel.value, kernel.blocks)
        self._width = self._panels.padded_width
        self._sums = v.stack(most_rows * self._width, "float")
        self._peaks, self._totals = (v.stack(most_rows * v.lanes, "float") for _ in range(2))
        self._decays = v.stack(height * v.lanes, "float")
        operands = [*kernel.scoring.tensors[1:], *filter(None, [kernel.mask])]
        self._operands = {tensor: broadcasting(v, tensor) for tensor in operands}

    def emit(self) -> None:
        v, kernel, panels, count = self._v, self._kernel, self._panels, self._queries.length
        self._late = kernel.scales[1] * panels.take_queries(kernel.query, self._head, self._queries, kernel.scales[0])
        with v.loop(count) as row:
            (self._peaks + row * v.lanes).store(v.splat(-math.inf))
            (self._totals + row * v.lanes).store(v.splat(0))
            for column in range(0, self._width, v.lanes):
                (self._sums + row * self._width + column).store(v.splat(0))
        with panels.ready(), v.loop(ceil_div(self._keys, self._block)) as block:
            keys = Span(block * self._block, v.minimum((block + 1) * self._block, self._keys))
            panels.pack(self._shared_head, keys)
            with v.loop(ceil_div(count, self._height)) as band:
                self._emit_band(Span(band * self._height, v.minimum((band + 1) * self._height, count)), keys)
        self._emit_results()

    def _emit_band(self, rows: Span, keys: Span) -> None:
        v, panels = self._v, self._panels
        panels.score(rows.start, keys.length)
        with v.loop(rows.length) as number:
            self._emit_scores(number, rows.start + number, keys)
        with v.loop(rows.length) as number:
            self._emit_shares(number, rows.start + number, keys)
        panels.weigh(keys.length)
        with v.loop(rows.length) as number:
            decay = (self._decays + number * v.lanes).load()
            for column in range(0, self._width, v.lanes):
                place = self._sums + (rows.start + number) * self._width + column
                place.store(place.load().fma(decay, panels.weighted.at([number, column]).load()))

    def _emit_scores(self, number: Int, row: Int, keys: Span) -> None:
        """Scale and mask a row of scores in place, and update the row's running maximum."""
        v, kernel, peak = self._v, self._kernel, Variable(self._v.splat(-math.inf))
        # A NaN score reaches the total through its softmax weight. Only "nan_as_zero" needs it in the maximum too.
        larger = maths.maximum if kernel.softmax == "nan_as_zero" else Vector.at_least

        def emit(key: Int, exists: Vector | None) -> None:
            def load(tensor: TensorRef) -> Vector:
                return self._load(tensor, [*self._head, self._queries.start + row, keys.start + key], exists)

            place = self._panels.scores.at([number, key])
            score = kernel.scoring.apply(place.load() * self._late, load)
            if mask := kernel.mask:
                score = (
                    score + load(mask) if mask.desc.dtype.is_float else score.where(load(mask).differs(0), -math.inf)
                )
            place.store(score := score if exists is None else score.where(exists, -math.inf))
            peak.value = larger(peak.value, score)

        whole = keys.length // v.lanes
        for vector in v.unrolled(whole, 2):
            emit(vector * v.lanes, None)
        with v.loop(whole, self._panels.vectors(keys.length)) as vector:
            emit(vector * v.lanes, v.first_lanes(keys.length - vector * v.lanes))
        old = (self._peaks + row * v.lanes).load()
        (self._peaks + row * v.lanes).store(new := larger(old, peak.value.fold(larger)))
        (self._decays + number * v.lanes).store(share(old, new, kernel.softmax))

    def _emit_shares(self, number: Int, row: Int, keys: Span) -> None:
        v, panels, total = self._v, self._panels, Variable(self._v.splat(0))
        peak, totals = (self._peaks + row * v.lanes).load(), self._totals + row * v.lanes
        for vector in v.unrolled(panels.vectors(keys.length), 2):
            shares = share(panels.scores.at([number, vector * v.lanes]).load(), peak, self._kernel.softmax)
            panels.store_shares(number, vector * v.lanes, shares)
            total.value += shares
        totals.store(totals.load().fma((self._decays + number * v.lanes).load(), total.value))

    def _load(self, tensor: TensorRef, at: list[Int], exists: Vector | None) -> Vector:
        """Load a vector of a mask or score operand along the keys, where its stride is 1 or 0."""
        v, view = self._v, self._operands[tensor]
        first = view.at(at)
        stored = Variable(Vector.constant(v, [0] * v.lanes, first.element))
        for repeats in v.either(v.compare(view.strides[-1], "==", 0)):
            stored.value = (
                first.broadcast() if repeats else first.load() if exists is None else first.load_where(exists)
            )
        return to_f32(stored.value, str(view.dtype))

    def _emit_results(self) -> None:
        v, epilogue, width = self._v, self._kernel.epilogue, self._kernel.value.desc.dims[3]
        views = {tensor: v.view(tensor) for tensor in epilogue.tensors}
        with v.loop(self._queries.length) as row:
            total = (self._totals + row * v.lanes).load().fold(Vector.__add__)
            by = divisor(total, v.compare(0, "<", self._keys), self._kernel.softmax)
            for column, lanes in v.vectors(Span(0, width), width):
                spot = Spot([*self._head, self._queries.start + row, column], lanes)
                epilogue.finish((self._sums + row * self._width + column).load() / by, views, spot)
