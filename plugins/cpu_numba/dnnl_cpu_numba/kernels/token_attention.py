"""Attention with one query for each head, as in text generation. It is bound by reading the keys and values.

A job takes one chunk of the keys, for all the queries that share them. It leaves a partial softmax for each query: the
weighted sum of the values, the largest score, and the total of the weights. A second step merges the chunks. Their size
is fixed, so the result does not depend on the number of threads.

A core reads memory fastest as several sequential streams. So a job cuts its chunk into four runs of keys and advances
them together; software prefetches only slow that down. If the KV cache stores a token's heads next to each other, a job
takes all heads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_cpu_numba.ir import Affine, Int, Pointer, Span, Spot, Variable, Vector, lane_sums, maths
from dnnl_cpu_numba.ir.conversions import to_f32
from dnnl_cpu_numba.ir.pointer import scatter
from dnnl_cpu_numba.isa import CACHE_LINE_FLOATS
from dnnl_cpu_numba.kernels.attention_shares import broadcasting, divisor, share
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import ceil_div, even_block
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import formula

CHUNK = 128
_STREAMS = 4
_FEW_CHUNKS = 8
MOST_STACK_FLOATS = 1 << 15


def record_floats(width: int) -> int:
    """Count the floats of a partial softmax. Its maximum and total get a last cache line that no other job writes."""
    return (ceil_div(width, CACHE_LINE_FLOATS) + 1) * CACHE_LINE_FLOATS


def stack_floats(queries: int, depth: int) -> int:
    """Count the floats that a job keeps on its stack: each query, with its mask values, scores and softmax weights."""
    return queries * (depth + 3 * CHUNK)


class _ChunkPlace(NamedTuple):
    image: Int
    chunk: Int
    heads: Span
    """The heads of the keys that the job covers."""


class _KeyTile(NamedTuple):
    """Some queries that share a key head, and one key or value from each stream."""

    rows: list[Int]
    keys: list[Int]
    """The key indices, relative to the start of the chunk."""
    starts: list[Pointer]


@dataclass(frozen=True)
class TokenAttention:
    query: TensorRef
    key: TensorRef
    value: TensorRef
    mask: TensorRef | None
    lengths: TensorRef | None
    partials: TensorRef
    """A partial softmax for each batch entry, chunk and query head."""
    scales: tuple[float, float]
    """The factors before and after the product of query and key."""
    softmax: str | None
    window: int | None
    epilogue: Epilogue

    def __str__(self) -> str:
        return f"{self._group} queries for each head of the keys, {CHUNK} keys at a time"

    def emit(self, program: KernelDraft) -> None:
        batch = self.query.sized_dims[0]
        self._emit_chunk(program.step(batch * self._chunks * self._parts))
        self._emit_join(program.step(batch * self.key.desc.dims[1]))

    @property
    def _group(self) -> int:
        return self.query.desc.dims[1] // self.key.desc.dims[1]

    @property
    def _chunks(self) -> formula.Int:
        return formula.ceil_div(self.key.sized_dims[2], CHUNK)

    @property
    def _parts(self) -> formula.Int:
        """The jobs in a chunk. There is one, or one per head if heads lie apart or there are too few chunks."""
        shared = self.key.desc.dims[1]
        if self._most_heads == 1:
            return shared
        is_few = formula.least(formula.greatest(_FEW_CHUNKS - self.query.sized_dims[0] * self._chunks, 0), 1)
        return 1 + is_few * (shared - 1)

    @property
    def _most_heads(self) -> int:
        """The most key heads in one job."""
        _, shared, _, depth = self.key.desc.dims
        are_side_by_side = all(each.strides[1] == each.desc.dims[3] for each in (self.key, self.value))
        return shared if are_side_by_side and stack_floats(shared * self._group, depth) <= MOST_STACK_FLOATS else 1

    # One chunk

    def _emit_chunk(self, v: JobFunction) -> None:
        parts, chunks = v.size(self._parts), v.size(self._chunks)
        first, count = v.job % parts, self.key.desc.dims[1] // parts
        place = _ChunkPlace(v.job // parts // chunks, v.job // parts % chunks, Span(first, first + count))
        keys = v.overlap(self._seen(v, place.image), Span(place.chunk * CHUNK, place.chunk * CHUNK + CHUNK))
        for _ in v.when(v.compare(keys.length, "<", 1)):
            v.leave()
        # There is a row for each of the job's query heads.
        rows, width = place.heads.length * self._group, self.value.desc.dims[3]
        with v.loop(rows) as row:
            record = self._record(v, place, first * self._group + row)
            for column, _ in v.vectors(Span(0, width), width):
                (record + column).store(v.splat(0))
            self._store_statistics(record, v.splat(-math.inf), v.splat(0))
        addends = self._emit_addends(v, place, keys) if self.mask else None
        scores, weights = (v.stack(self._most_heads * self._group * CHUNK, "float") for _ in range(2))
        self._emit_scores(v, place, keys, scores)
        with v.loop(rows) as row:
            own = addends and addends + row * CHUNK * self._has_mask_by_head
            record = self._record(v, place, first * self._group + row)
            self._emit_softmax(v, scores + row * CHUNK, own, keys.length, weights + row * CHUNK, record)
        self._emit_sums(v, place, keys, weights)

    @property
    def _has_mask_by_head(self) -> bool:
        return bool(self.mask and self.mask.desc.dims[1] != 1)

    def _emit_addends(self, v: JobFunction, place: _ChunkPlace, keys: Span) -> Pointer:
        """Copy the chunk's mask as floats to add, with -inf for masked keys. The job may end if all are masked."""
        assert self.mask
        dtype, mask, first = self.mask.desc.dtype, broadcasting(v, self.mask), place.heads.start * self._group
        most, rows = (
            (self._most_heads * self._group, place.heads.length * self._group) if self._has_mask_by_head else (1, 1)
        )
        addends, highest = v.stack(most * CHUNK + v.lanes, "float"), Variable(v.splat(-math.inf))

        def copy(row: Int, key: Int, lanes: int) -> None:
            x = mask.load(Spot([place.image, first + row, 0, keys.start + key], lanes))
            x = x if dtype.is_float else v.splat(0).where(x.differs(0), -math.inf)
            (addends + row * CHUNK + key).store(x)
            highest.value = highest.value.at_least(x)

        whole = keys.length // v.lanes * v.lanes
        with v.loop(rows) as row:
            with v.loop(whole // v.lanes) as vector:
                copy(row, vector * v.lanes, v.lanes)
            with v.loop(whole, keys.length) as key:
                copy(row, key, 1)
        if not (self.softmax or dtype.is_float):
            for is_seen in v.either(highest.value.equals(0).any()):
                if not is_seen:
                    v.leave()
        return addends

    def _tiles(self, v: JobFunction, place: _ChunkPlace, keys: Span, tensor: TensorRef) -> Iterator[_KeyTile]:
        """Emit loops over the chunk in memory order, and yield each tile."""
        view, run = broadcasting(v, tensor), keys.length // _STREAMS
        height = even_block(self._group, (v.isa.registers - 1) // (_STREAMS + 1))
        for span, streams in ((Span(0, run), _STREAMS), (Span(_STREAMS * run, keys.length), 1)):
            with v.loop(*span) as key, v.loop(place.heads.length) as head:
                numbers = [key + stream * run for stream in range(streams)]
                starts = [view.at([place.image, place.heads.start + head, keys.start + n, 0]) for n in numbers]
                for first, count in v.vectors(Span(0, self._group), self._group, width=height):
                    yield _KeyTile([head * self._group + first + each for each in range(count)], numbers, starts)

    def _emit_scores(self, v: JobFunction, place: _ChunkPlace, keys: Span, scores: Pointer) -> None:
        depth, query = self.key.desc.dims[3], v.view(self.query)
        stride = -(-depth // v.lanes) * v.lanes
        queries = v.stack(self._most_heads * self._group * stride, "float")
        with v.loop(place.heads.length * self._group) as row:
            for column, lanes in v.vectors(Span(0, depth), depth):
                x = query.load(Spot([place.image, place.heads.start * self._group + row, 0, column], lanes))
                x = x * self.scales[0]
                (queries + row * stride + column).store(x if lanes == v.lanes else x.where(v.first_lanes(lanes), 0))
        for tile in self._tiles(v, place, keys, self.key):
            sums = [[Variable(v.splat(0)) for _ in tile.keys] for _ in tile.rows]
            for column, lanes in v.vectors(Span(0, depth), depth, unroll=4):
                factors = [(queries + row * stride + column).load() for row in tile.rows]
                for number, start in enumerate(tile.starts):
                    x = to_f32((start + column).load(lanes), self.key.desc.dtype)
                    for factor, of_row in zip(factors, sums, strict=True):
                        of_row[number].add_product(factor, x)
            vectors = [each.value for of_row in sums for each in of_row]
            targets = [scores + row * CHUNK + key for row in tile.rows for key in tile.keys]
            for first in range(0, len(vectors), v.lanes):
                scatter(targets[first : first + v.lanes], lane_sums(vectors[first : first + v.lanes]) * self.scales[1])

    def _emit_softmax(
        self, v: JobFunction, scores: Pointer, addends: Pointer | None, count: Int, weights: Pointer, record: Pointer
    ) -> None:
        """Compute the softmax weights, relative to the chunk's own maximum.

        They get a buffer of their own. If they were written in place, LLVM would use masked stores, slow on AMD.
        """
        vectors, peak, total = (count + v.lanes - 1) // v.lanes, Variable(v.splat(-math.inf)), Variable(v.splat(0))
        with v.loop(vectors) as vector:
            score = (scores + vector * v.lanes).load()
            if addends and self.mask:
                addend = (addends + vector * v.lanes).load()
                score = score + addend if self.mask.desc.dtype.is_float else score.where(addend.equals(0), -math.inf)
            score = score.where(v.first_lanes(count - vector * v.lanes), -math.inf)
            (weights + vector * v.lanes).store(score)
            peak.value = maths.maximum(peak.value, score)
        highest = peak.value.fold(maths.maximum)
        with v.loop(vectors) as vector:
            weight = share((weights + vector * v.lanes).load(), highest, self.softmax)
            (weights + vector * v.lanes).store(weight)
            total.value += weight
        self._store_statistics(record, highest, total.value.fold(Vector.__add__))

    def _emit_sums(self, v: JobFunction, place: _ChunkPlace, keys: Span, weights: Pointer) -> None:
        width = self.value.desc.dims[3]
        for tile in self._tiles(v, place, keys, self.value):
            factors = [[(weights + row * CHUNK + key).broadcast() for key in tile.keys] for row in tile.rows]
            records = [self._record(v, place, place.heads.start * self._group + row) for row in tile.rows]
            for column, lanes in v.vectors(Span(0, width), width, unroll=4):
                sums = [(record + column).load() for record in records]
                for number, start in enumerate(tile.starts):
                    x = to_f32((start + column).load(lanes), self.value.desc.dtype)
                    sums = [x.fma(of_row[number], each) for of_row, each in zip(factors, sums, strict=True)]
                for record, each in zip(records, sums, strict=True):
                    (record + column).store(each)

    # Joining the chunks

    def _emit_join(self, v: JobFunction) -> None:
        width, shared = self.value.desc.dims[3], self.key.desc.dims[1]
        image, seen = v.job // shared, self._seen(v, v.job // shared)
        chunks = Span(seen.start // CHUNK, (seen.stop + CHUNK - 1) // CHUNK)
        views = {tensor: v.view(tensor) for tensor in self.epilogue.tensors}
        with v.loop(self._group) as member:
            head = v.job % shared * self._group + member

            def records() -> Iterator[Pointer]:
                with v.loop(*chunks) as chunk:
                    yield self._record(v, _ChunkPlace(image, chunk, Span(0, 0)), head)

            peak, total = Variable(v.splat(-math.inf)), Variable(v.splat(0))
            for record in records():
                peak.value = maths.maximum(peak.value, self._statistics(record).broadcast())
            for record in records():  # A chunk's weight overwrites its maximum.
                statistics = self._statistics(record)
                statistics.store(weight := share(statistics.broadcast(), peak.value, self.softmax), 1)
                total.add_product(weight, (statistics + 1).broadcast())
            by = divisor(total.value, v.compare(0, "<", seen.stop), self.softmax)
            for first, columns in v.vectors(Span(0, width), width, width=4 * v.lanes):
                sums = {start: Variable(v.splat(0)) for start in range(0, columns, v.lanes)}
                for record in records():
                    for start, each in sums.items():
                        each.add_product(self._statistics(record).broadcast(), (record + first + start).load())
                for start, each in sums.items():
                    spot = Spot([image, head, 0, first + start], min(v.lanes, columns - start))
                    self.epilogue.finish(each.value / by, views, spot)

    # Helpers of both steps

    def _seen(self, v: JobFunction, image: Int) -> Span:
        count = v.size(self.key.sized_dims[2])
        if self.lengths:
            length = v.view(self.lengths, raw=True).at([image]).load_one().converted("i64").scalar()
            count = v.minimum(v.maximum(Affine.of(v, length), 0), count)
        return Span(v.maximum(count - self.window, 0) if self.window else 0, count)

    def _record(self, v: JobFunction, place: _ChunkPlace, head: Int) -> Pointer:
        number = (place.image * v.size(self._chunks) + place.chunk) * self.query.desc.dims[1] + head
        return v.view(self.partials, ()).base + number * record_floats(self.value.desc.dims[3])

    def _statistics(self, record: Pointer) -> Pointer:
        return record + (record_floats(self.value.desc.dims[3]) - CACHE_LINE_FLOATS)

    def _store_statistics(self, record: Pointer, peak: Vector, total: Vector) -> None:
        self._statistics(record).store(peak, 1)
        (self._statistics(record) + 1).store(total, 1)
