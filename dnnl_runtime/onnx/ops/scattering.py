"""Ops that write elements by index. All of them become a Scatter on one axis."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import along, axis_of, full, positions
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.indexing import tuple_offsets

_ALGORITHMS = {"none": "replace", "add": "sum", "mul": "mul", "max": "max", "min": "min"}
_HALF = 1 << 32


@converts("ScatterElements", "Scatter")
def _scatter_elements(call: Call, x: Traced, indices: Traced, updates: Traced) -> Traced:
    axis = axis_of(call["axis"], x.rank)
    check(indices.shape == updates.shape, f"the indices have dims {indices.shape}, but the updates {updates.shape}")
    call.checks.indices(indices, x.shape[axis])
    return _scatter(call, x, indices, updates, axis)


@converts("ScatterND")
def _scatter_nd(call: Call, x: Traced, tuples: Traced, updates: Traced) -> Traced:
    check(tuples.rank and tuples.shape[-1] <= x.rank, f"indices with dims {tuples.shape} do not fit {x.shape}")
    indexed, rest = x.shape[: int(tuples.shape[-1])], x.shape[int(tuples.shape[-1]) :]
    expected = (*tuples.shape[:-1], *rest)
    check(updates.shape == expected, f"the updates have dims {updates.shape}, expected {expected}")
    count, width = math.prod(tuples.shape[:-1]), math.prod(rest)
    rows, targets = x.reshape((math.prod(indexed), width)), tuple_offsets(call, indexed, tuples).reshape((count, 1))
    return _scatter(call, rows, targets, updates.reshape((count, width)), 0).reshape(x.shape)


def _scatter(call: Call, x: Traced, indices: Traced, updates: Traced, axis: int) -> Traced:
    reduction = call.choice("reduction", *_ALGORITHMS, "mean")
    if reduction == "mean":
        return _mean(x, indices, updates, axis)
    return op("Scatter", x, indices, updates, axis=axis, algorithm=_ALGORITHMS[reduction])


def _mean(x: Traced, indices: Traced, updates: Traced, axis: int) -> Traced:
    """Average each old element with its updates. Sums use a wider type, since they could overflow their own."""
    check(x.dtype != "boolean", "booleans have no mean")
    if x.dtype == "u64":  # Shifted down by 2**63, the values fit s64, and their mean shifts equally.
        x, updates = ((each - 2**63).wrapped(DataType.s64) for each in (x, updates))
        return _mean(x, indices, updates, axis).wrapped(DataType.u64) + 2**63

    def summed(old: Traced, new: Traced) -> Traced:
        return op("Scatter", old, indices, new, axis=axis, algorithm="sum")

    wide = DataType.f64 if x.dtype.is_float else DataType.s64
    counts = summed(full(x.shape, 1, wide), full(updates.shape, 1, wide))
    if x.dtype.is_float:
        return (summed(x.to(wide), updates.to(wide)) / counts).to(x.dtype)
    # The upper and lower 32 bits are summed separately, and then divided as in long division, which rounds down.
    old, new = (_divided(each.to(wide), constant(_HALF, wide)) for each in (x, updates))
    upper, lower = map(summed, old, new)
    whole, rest = _divided(upper, counts)
    return (whole * _HALF + (rest * _HALF + lower).apply("TruncDivide", counts)).to(x.dtype)


def _divided(x: Traced, divisor: Traced) -> tuple[Traced, Traced]:
    """The quotient rounded down, and the remainder."""
    rest = x % divisor
    return (x - rest).apply("TruncDivide", divisor), rest


@converts("TensorScatter")
def _tensor_scatter(call: Call, cache: Traced, update: Traced, starts: Traced | None = None) -> Traced:
    axis = axis_of(call["axis"], cache.rank)
    fits = axis and update.rank == cache.rank and replaced(update.shape, axis) == replaced(cache.shape, axis)
    check(fits and update.shape[axis] <= cache.shape[axis], f"an update {update.shape} does not fit {cache.shape}")
    room, length = cache.shape[axis], update.shape[axis]
    if not update.size:
        return cache
    targets = positions(update.shape, axis, DataType.s64)
    if starts:
        check(starts.shape == cache.shape[:1], f"write_indices has dims {starts.shape}, expected {cache.shape[:1]}")
        firsts = along(starts, 0, cache.rank)
        if call.choice("mode", "linear", "circular") == "circular":
            targets = (targets + firsts % room) % room
        else:
            targets = targets + firsts
            call.checks.within(starts, 0, room - length, "an update leaves the cache")
    return op("Scatter", cache, targets, update, axis=axis)
