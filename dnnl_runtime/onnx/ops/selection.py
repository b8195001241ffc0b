"""Ops whose output size depends on the data. One stage counts the elements, and the next stage gets that size."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import (
    arange,
    axis_of,
    concat,
    full,
    move_axis,
    narrow,
    pick,
    stack,
    where,
)
from dnnl_runtime.graph.building.traced import Traced, op, op_with_outputs
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.graph.sizes.symbols import smaller
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts

S64 = DataType.s64


@converts("NonZero")
def _non_zero(call: Call, x: Traced) -> Traced:
    flags = (x if x.dtype == "boolean" else x.differs(0)).reshape((x.size,))
    flat, rows = _places(call, flags)[0], []
    if not x.rank or not flat.size:
        return full((x.rank, flat.size), 0, S64)
    for axis, extent in enumerate(x.shape):
        row = flat.apply("TruncDivide", math.prod(x.shape[axis + 1 :])) if axis < x.rank - 1 else flat
        rows.append(row % extent if axis else row)
    return stack(rows, 0)


@converts("Compress")
def _compress(call: Call, x: Traced, condition: Traced) -> Traced:
    check(condition.rank == 1, f"the condition has dims {condition.shape}, expected a vector")
    x, axis = (x.reshape((x.size,)), 0) if call["axis"] is None else (x, axis_of(call["axis"], x.rank))
    (places,) = _places(call, narrow(condition, 0, 0, smaller(condition.size, x.shape[axis])))
    return op("Gather", x, places, axis=axis) if places.size else full(replaced(x.shape, axis, 0), 0, x.dtype)


@converts("Unique")
def _unique(call: Call, x: Traced) -> Results:
    x, axis = (x.reshape((x.size,)), 0) if call["axis"] is None else (x, axis_of(call["axis"], x.rank))
    length = x.shape[axis]
    if not length:
        return x, *[full((0,), 0, S64)] * 3
    order, is_first = _sorted(_keys(move_axis(x, axis, 0).reshape((length, x.size // length))))
    starts, running, order = _places(call, is_first, _running_count(is_first), order)
    firsts, inverse = op("Gather", order, starts), _put(order, running - 1)
    counts = concat([narrow(starts, 0, 1, starts.size - 1), starts.like(length).reshape((1,))], 0) - starts
    if not call["sorted"]:
        firsts, by_first = _ascending(firsts)
        counts, inverse = (
            op("Gather", counts, by_first),
            op("Gather", _put(by_first, arange(firsts.size, S64)), inverse),
        )
    return op("Gather", x, firsts, axis=axis), firsts, inverse, counts


def _running_count(flags: Traced) -> Traced:
    return op("CumSum", flags.to(S64), axis=0)


def _places(call: Call, flags: Traced, *others: Traced) -> list[Traced]:
    """Return the indices of the true flags, followed by `others` as computed by the stage that counts the flags."""
    if not flags.size:
        return [full((0,), 0, S64), *others]
    running = _running_count(flags)
    targets, count, *rest = call.computed(where(flags, running - 1, flags.size), pick(running, 0, -1), *others)
    room, numbers = full((count.number(),), 0, S64), arange(flags.size, S64)
    # Scatter skips the targets of the false flags, which lie past the end.
    return [op("Scatter", room, targets, numbers, axis=0, distinct=True) if room.size else room, *rest]


def _put(permutation: Traced, values: Traced) -> Traced:
    return op("Scatter", full(values.shape, 0, values.dtype), permutation, values, axis=0, distinct=True)


def _ascending(line: Traced) -> list[Traced]:
    """Sort stably, and return the values and their original indices."""
    return op_with_outputs(2, "TopK", [line], {"k": line.size, "axis": 0, "largest": False})


def _sorted(line: Traced) -> tuple[Traced, Traced]:
    """Return the sorting order, and flags for the sorted elements that start a new value. All NaNs are equal."""
    if line.dtype.is_float:
        line = line.widened() + 0  # This turns -0 into 0.
    values, order = _ascending(line.to(DataType.u8) if line.dtype == "boolean" else line)
    earlier, later = narrow(values, 0, 0, line.size - 1), narrow(values, 0, 1, line.size - 1)
    changes = later.differs(earlier) & earlier.equals(earlier) if line.dtype.is_float else later.differs(earlier)
    return order, concat([full((1,), True, DataType.boolean), changes], 0)


def _keys(rows: Traced) -> Traced:
    """Compute for each row a number that sorts as the row does. Each round ranks the entries and merges pairs."""
    count, width = rows.shape
    if not width:
        return full((count,), 0, S64)
    while width > 1:
        order, is_first = _sorted(rows.reshape((total := count * width,)))
        ranks = _put(order, _running_count(is_first)).reshape((count, width))
        if width % 2:
            ranks = concat([ranks, full((count, 1), 0, S64)], 1)
        pairs = ranks.reshape((count, width := (width + 1) // 2, 2))
        rows = pick(pairs, 2, 0) * (total + 1) + pick(pairs, 2, 1)
    return rows.reshape((count,))
