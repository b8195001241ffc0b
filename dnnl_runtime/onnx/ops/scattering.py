"""Writing elements at indices. No kernel scatters, so each place looks for the updates that name it."""

from __future__ import annotations

import math

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.layouts import replaced
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.algebra import along, axis_of, concat, positions, reduce, where
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.folding import limits
from dnnl_runtime.onnx.integers import mean
from dnnl_runtime.onnx.ops.indexing import element_offsets, normalized, take_along, tuple_offsets
from dnnl_runtime.onnx.values import Value, op

MOST_COMPARISONS = 1 << 27


@converts("ScatterElements", "Scatter")
def _scatter_elements(call: Call, x: Value, indices: Value, updates: Value) -> Value:
    axis = axis_of(call["axis"], x.rank)
    check(indices.shape == updates.shape, f"the indices have dims {indices.shape}, but the updates {updates.shape}")
    offsets = element_offsets(x.shape, normalized(call, indices, x.shape[axis]), axis)
    return _scatter_rows(call, x.reshape((x.size, 1)), offsets, updates).reshape(x.shape)


@converts("ScatterND")
def _scatter_nd(call: Call, x: Value, tuples: Value, updates: Value) -> Value:
    check(tuples.rank and tuples.shape[-1] <= x.rank, f"indices with dims {tuples.shape} do not fit {x.shape}")
    indexed, rest = x.shape[: int(tuples.shape[-1])], x.shape[int(tuples.shape[-1]) :]
    expected = (*tuples.shape[:-1], *rest)
    check(updates.shape == expected, f"the updates have dims {updates.shape}, expected {expected}")
    rows = x.reshape((math.prod(indexed), math.prod(rest)))
    return _scatter_rows(call, rows, tuple_offsets(call, indexed, tuples), updates).reshape(x.shape)


def _scatter_rows(call: Call, rows: Value, targets: Value, updates: Value) -> Value:
    reduction = call.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    (height, width), count = rows.shape, targets.size
    if not updates.size:
        return rows
    if height * count * (1 if reduction == "none" else width) > MOST_COMPARISONS:
        raise Unimplemented(f"{count:,} updates to {height:,} places are more than is supported")
    pairs, updates = (height, count, 1), updates.reshape((count, width))
    is_hit = positions(pairs, 0, DataType.s64).equals(along(targets, 1, 3))
    if reduction == "none":
        last = reduce("Max", where(is_hit, positions(pairs, 1), -1), [1])
        return where(last < 0, rows, op("Gather", updates, last.reshape((height,))))

    low, high = limits(rows.dtype)
    terms = where(is_hit, updates, {"mul": 1, "max": low, "min": high}.get(reduction, 0))
    if reduction == "mean":
        check(rows.dtype != "boolean", "booleans have no mean")
        counts = reduce("Sum", is_hit.to(DataType.s64), [1], keep=True) + 1
        return _mean(concat([rows.reshape((height, 1, width)), terms], 1), counts)
    if reduction == "mul":
        # The old element comes first, so that a 0 there keeps the product of the updates from overflowing.
        return reduce("Prod", concat([rows.reshape((height, 1, width)), terms], 1), [1])
    if reduction == "add":
        return rows.apply("Add", op("ReduceSum", terms, axes=(1,), dtype=rows.wide_dtype), dtype=rows.dtype)
    name, kind = ("Max", "Maximum") if reduction == "max" else ("Min", "Minimum")
    return rows.apply(kind, reduce(name, terms, [1]))


def _mean(terms: Value, counts: Value) -> Value:
    if not terms.dtype.is_float:
        return mean(terms, [1], counts, floor=True)
    total = reduce("Sum", terms.to(DataType.f64), [1], keep=True)  # In the terms' own type it may overflow.
    return (total / counts.to(DataType.f64)).to(terms.dtype)


@converts("TensorScatter")
def _tensor_scatter(call: Call, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = axis_of(call["axis"], cache.rank)
    fits = axis and update.rank == cache.rank and replaced(update.shape, axis) == replaced(cache.shape, axis)
    check(fits and update.shape[axis] <= cache.shape[axis], f"an update {update.shape} does not fit {cache.shape}")
    room, length = cache.shape[axis], update.shape[axis]
    if not update.size:
        return cache
    sources = positions(cache.shape, axis, DataType.s64)
    if starts:
        check(starts.shape == cache.shape[:1], f"write_indices has dims {starts.shape}, expected {cache.shape[:1]}")
        firsts = along(starts, 0, cache.rank)
        if call.choice("mode", "linear", "circular") == "circular":
            sources = (sources - firsts % room) % room
        else:
            sources = sources - firsts
            call.require(reduce("Min", (starts >= 0) & (starts <= room - length)), "an update leaves the cache")
    written = take_along(update, (sources % length).expand(cache.shape), axis)
    return where((sources >= 0) & (sources < length), written, cache)
