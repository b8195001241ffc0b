"""Attention of one query for each head, as in generating text. It takes as long as reading the keys and values does.

A job takes one chunk of the keys of one head, for all the queries that share that head, and leaves a partial softmax:
the weighted sum of the values, the largest score, and the total of the weights. A second step joins the chunks. Their
size is fixed, so the result does not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_cpu_numba.ir import Affine, Int, Pointer, Span, Spot, Variable, Vector, View, lane_sums, maths
from dnnl_cpu_numba.ir.conversions import to_f32
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import even_block
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import formula

CHUNK = 64
_KEYS_AT_ONCE = 4
_LINE_BYTES = 64


def record_floats(width: int) -> int:
    """Those of a partial softmax. The peak and the total stand in a last cache line, which no other job writes."""
    return -(-width // 16) * 16 + 16


class _ChunkPlace(NamedTuple):
    image: Int
    chunk: Int
    head: Int
    """Of the keys."""


@dataclass(frozen=True)
class TokenAttention:
    query: TensorRef
    key: TensorRef
    value: TensorRef
    mask: TensorRef | None
    lengths: TensorRef | None
    partials: TensorRef
    """A record for each image, chunk and head of the query."""
    scales: tuple[float, float]
    """The factors before and after the product of query and key."""
    softmax: str | None
    window: int | None
    epilogue: Epilogue

    def __str__(self) -> str:
        return f"{self._group} queries for each head of the keys, {CHUNK} keys at a time"

    def emit(self, program: KernelDraft) -> None:
        heads = self.query.sized_dims[0] * self.key.desc.dims[1]
        self._emit_chunk(program.step(heads * self._chunks))
        self._emit_join(program.step(heads))

    @property
    def _group(self) -> int:
        return self.query.desc.dims[1] // self.key.desc.dims[1]

    @property
    def _chunks(self) -> formula.Int:
        return formula.ceil_div(self.key.sized_dims[2], CHUNK)

    # One chunk

    def _emit_chunk(self, v: JobFunction) -> None:
        place, (key, value) = self._place(v, v.job), (_broadcasting(v, each) for each in (self.key, self.value))
        keys = v.overlap(self._seen(v, place.image), Span(place.chunk * CHUNK, place.chunk * CHUNK + CHUNK))
        for _ in v.when(v.compare(keys.length, "<", 1)):
            v.leave()
        addends = self._emit_addends(v, place, keys) if self.mask else None
        # A thread mostly takes the next job next. An address past the end does no harm.
        after = self._place(v, v.job + 1)
        own, coming = (
            [each.at([at.image, at.head, first, 0]) for each in (key, value)]
            for at, first in ((place, keys.start), (after, after.chunk * CHUNK))
        )
        height = even_block(self._group, (v.isa.registers - _KEYS_AT_ONCE) // _KEYS_AT_ONCE)
        shares = v.stack(height * CHUNK, "float")
        for first, count in v.vectors(Span(0, self._group), self._group, width=height):
            heads = [place.head * self._group + first + each for each in range(count)]
            self._emit_scores(v, place, heads, own[0], coming[0], keys.length, shares)
            for number, head in enumerate(heads):
                row = addends and addends + (first + number) * CHUNK * self._has_mask_by_head
                self._emit_softmax(v, shares + number * CHUNK, row, keys.length, self._record(v, place, head))
            records = [self._record(v, place, head) for head in heads]
            self._emit_sums(v, records, own[1], coming[1], keys.length, shares)

    @property
    def _has_mask_by_head(self) -> bool:
        return bool(self.mask and self.mask.desc.dims[1] != 1)

    def _emit_addends(self, v: JobFunction, place: _ChunkPlace, keys: Span) -> Pointer:
        """The chunk's part of the mask as floats, with -inf for what it hides. The job ends if that is everything."""
        assert self.mask
        dtype, rows = self.mask.desc.dtype, self._group if self._has_mask_by_head else 1
        mask = _broadcasting(v, self.mask)
        addends, highest = v.stack(rows * CHUNK + v.lanes, "float"), Variable(v.splat(-math.inf))

        def copy(row: Int, key: Int, lanes: int) -> None:
            x = mask.load(Spot([place.image, place.head * self._group + row, 0, keys.start + key], lanes))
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
                    self._emit_nothing(v, place)
        return addends

    def _emit_nothing(self, v: JobFunction, place: _ChunkPlace) -> None:
        width = self.value.desc.dims[3]
        with v.loop(self._group) as member:
            record = self._record(v, place, place.head * self._group + member)
            for column, _ in v.vectors(Span(0, width), width):
                (record + column).store(v.splat(0))
            self._store_statistics(record, v.splat(-math.inf), v.splat(0))
        v.leave()

    def _emit_scores(
        self,
        v: JobFunction,
        place: _ChunkPlace,
        heads: list[Int],
        keys: Pointer,
        coming: Pointer,
        count: Int,
        out: Pointer,
    ) -> None:
        """A row of `out` for each head. A last vector repeats the last key."""
        depth, stride, query = self.key.desc.dims[3], v.size(self.key.sized_strides[2]), v.view(self.query)
        row = -(-depth // v.lanes) * v.lanes
        queries = v.stack(len(heads) * row, "float")
        for column, lanes in v.vectors(Span(0, depth), depth):
            for number, head in enumerate(heads):
                x = query.load(Spot([place.image, head, 0, column], lanes)) * self.scales[0]
                (queries + number * row + column).store(x if lanes == v.lanes else x.where(v.first_lanes(lanes), 0))
        products = v.stack(len(heads) * v.lanes * v.lanes, "float")
        with v.loop((count + v.lanes - 1) // v.lanes) as vector:
            with v.loop(v.lanes // _KEYS_AT_ONCE) as part:
                numbers = [vector * v.lanes + part * _KEYS_AT_ONCE + each for each in range(_KEYS_AT_ONCE)]
                starts = [keys + v.minimum(key, count - 1) * stride for key in numbers]
                for key in numbers:
                    _prefetch(coming + key * stride, self.key)
                sums = [[Variable(v.splat(0)) for _ in starts] for _ in heads]
                for column, lanes in v.vectors(Span(0, depth), depth, unroll=2):
                    own = [(queries + number * row + column).load() for number in range(len(heads))]
                    for position, start in enumerate(starts):
                        x = to_f32((start + column).load(lanes), self.key.desc.dtype)
                        for factor, of_head in zip(own, sums, strict=True):
                            of_head[position].add_product(factor, x)
                for number, of_head in enumerate(sums):
                    for position, each in enumerate(of_head):
                        (products + (number * v.lanes + part * _KEYS_AT_ONCE + position) * v.lanes).store(each.value)
            with v.loop(len(heads)) as member:
                vectors = [(products + (member * v.lanes + lane) * v.lanes).load() for lane in range(v.lanes)]
                (out + member * CHUNK + vector * v.lanes).store(lane_sums(vectors) * self.scales[1])

    def _emit_softmax(self, v: JobFunction, row: Pointer, addends: Pointer | None, count: Int, record: Pointer) -> None:
        """The scores in the row become weights, relative to the chunk's own peak."""
        vectors, peak, total = (count + v.lanes - 1) // v.lanes, Variable(v.splat(-math.inf)), Variable(v.splat(0))
        with v.loop(vectors) as vector:
            score = (row + vector * v.lanes).load()
            if addends and self.mask:
                addend = (addends + vector * v.lanes).load()
                score = score + addend if self.mask.desc.dtype.is_float else score.where(addend.equals(0), -math.inf)
            score = score.where(v.first_lanes(count - vector * v.lanes), -math.inf)
            (row + vector * v.lanes).store(score)
            peak.value = maths.maximum(peak.value, score)
        highest = peak.value.fold(maths.maximum)
        with v.loop(vectors) as vector:
            weight = self._weight((row + vector * v.lanes).load(), highest)
            (row + vector * v.lanes).store(weight)
            total.value += weight
        self._store_statistics(record, highest, total.value.fold(Vector.__add__))

    def _emit_sums(
        self, v: JobFunction, records: list[Pointer], values: Pointer, coming: Pointer, count: Int, weights: Pointer
    ) -> None:
        width, stride, dtype = self.value.desc.dims[3], v.size(self.value.sized_strides[2]), self.value.desc.dtype
        most = min((v.isa.registers - 1 - len(records)) // len(records), 8)
        for first, columns in v.vectors(Span(0, width), width, width=even_block(-(-width // v.lanes), most) * v.lanes):
            pieces = [(start, min(v.lanes, columns - start)) for start in range(0, columns, v.lanes)]
            sums = [[Variable(v.splat(0)) for _ in records] for _ in pieces]
            with v.loop(count) as key:
                _prefetch(coming + key * stride + first, self.value, columns)
                factors = [(weights + number * CHUNK + key).broadcast() for number in range(len(records))]
                for (start, lanes), of_piece in zip(pieces, sums, strict=True):
                    x = to_f32((values + key * stride + first + start).load(lanes), dtype)
                    for factor, each in zip(factors, of_piece, strict=True):
                        each.add_product(factor, x)
            for (start, _), of_piece in zip(pieces, sums, strict=True):
                for record, each in zip(records, of_piece, strict=True):
                    (record + first + start).store(each.value)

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
                    yield self._record(v, _ChunkPlace(image, chunk, 0), head)

            peak, total = Variable(v.splat(-math.inf)), Variable(v.splat(0))
            for record in records():
                peak.value = maths.maximum(peak.value, self._statistics(record).broadcast())
            for record in records():  # The weight of a chunk takes the place of its peak.
                statistics = self._statistics(record)
                statistics.store(weight := self._weight(statistics.broadcast(), peak.value), 1)
                total.add_product(weight, (statistics + 1).broadcast())
            if self.softmax == "plain":
                divisor = total.value.when(v.compare(0, "<", seen.stop), 1)
            else:
                divisor = total.value.replace(total.value.equals(0), 1)
            for first, columns in v.vectors(Span(0, width), width, width=4 * v.lanes):
                sums = {start: Variable(v.splat(0)) for start in range(0, columns, v.lanes)}
                for record in records():
                    for start, each in sums.items():
                        each.add_product(self._statistics(record).broadcast(), (record + first + start).load())
                for start, each in sums.items():
                    spot = Spot([image, head, 0, first + start], min(v.lanes, columns - start))
                    self.epilogue.finish(each.value / divisor, views, spot)

    # What both steps share

    def _weight(self, score: Vector, peak: Vector) -> Vector:
        exponent = score - peak.replace(peak.equals(-math.inf), 0)
        return maths.exp(exponent.where(peak < math.inf, -math.inf) if self.softmax == "nan_as_zero" else exponent)

    def _place(self, v: JobFunction, job: Int) -> _ChunkPlace:
        """Heads come last, since a cache has those of one token side by side."""
        shared, chunks = self.key.desc.dims[1], v.size(self._chunks)
        return _ChunkPlace(job // shared // chunks, job // shared % chunks, job % shared)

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
        return record + (record_floats(self.value.desc.dims[3]) - 16)

    def _store_statistics(self, record: Pointer, peak: Vector, total: Vector) -> None:
        self._statistics(record).store(peak, 1)
        (self._statistics(record) + 1).store(total, 1)


def _broadcasting(v: JobFunction, tensor: TensorRef) -> View:
    """With a stride of 0 wherever a runtime dim turns out to be 1. Booleans are read as bytes."""
    given = formula.Tensor(tensor.argument, tensor.desc)
    strides = [v.size(each) for each in given.broadcast(given.extents("strides"))]
    return v.view(tensor._replace(desc=tensor.desc.retyped("u8")) if given.dtype == "boolean" else tensor, strides)


def _prefetch(row: Pointer, tensor: TensorRef, count: int = 0) -> None:
    """A row, or so many elements of it. The first cache is too small for a chunk, and aliases at a cache's strides."""
    for start in range(0, count or tensor.desc.dims[3], _LINE_BYTES // tensor.desc.dtype.nbytes(1)):
        (row + start).prefetch(level=2)
