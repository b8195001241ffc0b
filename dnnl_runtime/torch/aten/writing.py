"""Ops that write by index or into slices. `Scatter` skips an index where PyTorch raises, so each is checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch

from dnnl_runtime.graph.building.algebra import along, arange, concat, full, narrow, positions
from dnnl_runtime.graph.building.emitting import value_numbering
from dnnl_runtime.graph.building.indexing import flat_index
from dnnl_runtime.graph.building.traced import Operand, Traced, op
from dnnl_runtime.graph.sizes.layouts import Dims, replaced
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.indexing import check_indices
from dnnl_runtime.torch.aten.numbers import cast, combine
from dnnl_runtime.torch.aten.rehearsal import rehearse
from dnnl_runtime.torch.aten.structure import from_front
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


@converts("index_put.default", "_unsafe_index_put")
def _put(call: AtenCall, x: Traced, entries: Sequence[Traced | None], values: Traced, accumulates: bool) -> Traced:
    """Flatten the axes from the first indexed one to the last, and scatter along that. `x` is never transposed."""
    indices = {axis: each for axis, each in enumerate(entries) if each is not None}
    for axis, each in indices.items():
        check_indices(call, x, axis, each, from_end=True)
    first, end = min(indices), max(indices) + 1
    between = [axis for axis in range(first, end) if axis not in indices]
    before, after = x.shape[:first], x.shape[end:]
    common = reduce(Traced.expand, [each.shape for each in indices.values()], indices[first]).shape
    middle = (*common, *(x.shape[axis] for axis in between))
    if between:  # Non-adjacent indexed axes come first in the values.
        values = _spread(values, (*common, *before, *middle[len(common) :], *after))
        moved = range(len(common), len(common) + first)
        values = values.transpose([*moved, *(axis for axis in range(values.rank) if axis not in moved)])
    else:
        values = _spread(values, (*before, *common, *after))
    places = {axis: each.reshape((*each.shape, *(1,) * len(between))) for axis, each in indices.items()}
    places |= {axis: positions(middle, len(common) + number) for number, axis in enumerate(between)}
    flat = places[first] if len(places) == 1 else flat_index(x.shape[first:end], [places[a] for a in range(first, end)])
    rows = x.reshape((*before, math.prod(x.shape[first:end]), *after))
    updates = values.reshape((*before, math.prod(middle), *after))
    return _scatter(rows, along(flat.expand(middle), first, rows.rank), updates, first, accumulates).reshape(x.shape)


@converts("index_copy.default")
def _copy_slices(call: AtenCall, x: Traced, axis: int, indices: Traced, source: Traced) -> Traced:
    require(indices.dtype == "s64", f"the indices are {indices.dtype}")
    return _write_slices(call, x, axis, indices, source, adds=False)


@converts("index_add.default")
def _add_slices(call: AtenCall, x: Traced, axis: int, indices: Traced, source: Traced, alpha: float) -> Traced:
    require(source.dtype == x.dtype, f"the source is {source.dtype}")
    if not same(alpha, 1):
        rehearse(torch.add, x, x, alpha=alpha)
        source = combine("Multiply", source, cast(alpha, x.dtype), x.dtype)
    return _write_slices(call, x, axis, indices, source, adds=True)


@converts("index_fill.int_Scalar")
def _fill_slices(call: AtenCall, x: Traced, axis: int, indices: Traced, value: float) -> Traced:
    require(indices.dtype == "s64" and indices.rank < 2, f"the indices are {indices.dtype} with {indices.rank} axes")
    check_indices(call, x, axis, indices, from_end=True)
    axis %= x.rank
    updates = _number(x, value).expand(replaced(x.shape, axis, indices.size))
    return _scatter(x, along(indices, axis, x.rank), updates, axis, adds=False)


def _write_slices(call: AtenCall, x: Traced, axis: int, indices: Traced, source: Traced, *, adds: bool) -> Traced:
    check_indices(call, x, axis, indices, from_end=False)
    axis %= x.rank
    fits = indices.rank < 2 and source.shape == replaced(x.shape, axis, indices.size)
    require(fits, f"the source has dims {source.shape} and the indices {indices.shape}")
    return _scatter(x, along(indices, axis, x.rank), source, axis, adds)


def _write_elements(adds: bool, call: AtenCall, x: Traced, axis: int, indices: Traced, source: Operand) -> Traced:
    check_indices(call, x, axis, indices, from_end=False)
    updates = source if isinstance(source, Traced) else _number(x, source).expand(indices.shape)
    require(indices.rank == updates.rank == x.rank, "the indices or the source have another number of axes")
    for each, count in enumerate(indices.shape):
        require(count <= updates.shape[each], "there are more indices than elements of the source")
        updates = narrow(updates, each, 0, count)
    return _scatter(x, indices, updates, axis % x.rank, adds)


@converts("slice_scatter")
def _replace_slice(
    call: AtenCall, x: Traced, part: Traced, axis: int, start: int | None, end: Any = None, step: int = 1
) -> Traced:
    """Replace a slice. A concat can fuse with its parts, but only a scatter can update an input in place."""
    axis, part = axis % x.rank, cast(part, call.dtype)
    start, count = from_front(start, x.shape[axis]), part.shape[axis]
    if same(count, x.shape[axis]):
        return part
    if step != 1 or x.before_views in call.written:
        inner = part.before_reshape
        if inner.kind == "Scatter" and _updates_window(inner, narrow(x, axis, start, count, step)):
            return _through_window(inner, x, axis, start, count, step)
        indices = along(arange(count, DataType.s64) * step + start, axis, x.rank)
        return op("Scatter", x, indices, part, axis=axis, distinct=True)
    before = [narrow(x, axis, 0, start)] if start > 0 else []
    after = [narrow(x, axis, start + count, x.shape[axis] - start - count)] if start + count < x.shape[axis] else []
    return concat([*before, part, *after], axis)


@converts("select_scatter")
def _replace_index(call: AtenCall, x: Traced, part: Traced, axis: int, index: int) -> Traced:
    return _replace_slice(call, x, part.reshape(replaced(x.shape, axis, 1)), axis, index)


def _updates_window(scatter: Traced, window: Traced) -> bool:
    source, window, number = scatter.inputs[0].before_reshape, window.before_reshape, value_numbering()
    return source.before_views is window.before_views and number(source) == number(window)


def _through_window(scatter: Traced, x: Traced, axis: int, start: int, count: int, step: int) -> Traced:
    """`x[1, 3:5] = y` arrives as a write to `x[1]`, which is then written to `x`. One scatter does both."""
    source, indices, updates = scatter.inputs
    own_axis, inner = scatter.attrs["axis"], math.prod(x.shape[axis + 1 :])
    at = [indices if each == own_axis else positions(updates.shape, each) for each in range(source.rank)]
    in_window = flat_index(source.shape, at)
    line = in_window.apply("TruncDivide", inner)
    line = line.apply("TruncDivide", count) * x.shape[axis] + line % count * step + start
    flat = (line * inner + in_window % inner).expand(updates.shape)
    operands = (each.reshape((each.size,)) for each in (x, flat, updates))
    return op("Scatter", *operands, **{**scatter.attrs, "axis": 0}).reshape(x.shape)


def _scatter(x: Traced, indices: Traced, updates: Traced, axis: int, adds: bool) -> Traced:
    require(updates.dtype == x.dtype, f"it writes {updates.dtype} to {x.dtype}")
    require(not (adds and x.dtype in ("f16", "bf16")), "it adds 16-bit floats, which PyTorch rounds after each term")
    algorithm = ("max" if x.dtype == "boolean" else "sum") if adds else "replace"
    return op("Scatter", x, indices, updates, axis=axis, algorithm=algorithm)


def _spread(values: Traced, dims: Dims) -> Traced:
    while values.rank > len(dims) and same(values.shape[0], 1):
        values = values.reshape(values.shape[1:])
    spread = values.expand(dims)
    require(spread.shape == dims, f"the values have dims {values.shape}, which do not broadcast to {dims}")
    return spread


def _number(x: Traced, value: float) -> Traced:
    """Convert a fill value, and refuse one that does not fit the type, as eager mode does."""
    rehearse(torch.index_fill, full((2,), 0, x.dtype), 0, full((1,), 0, DataType.s64), value)
    return cast(value, x.dtype)


converts("scatter.src", "scatter.value")(partial(_write_elements, False))
converts("scatter_add.default")(partial(_write_elements, True))
