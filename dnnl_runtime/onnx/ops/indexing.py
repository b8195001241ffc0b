"""Reading elements at indices. All come down to Gather on one axis."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import is_symbolic
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.algebra import along, axis_of, full, pick, positions, reduce, where
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.folding import holds_symbols
from dnnl_runtime.onnx.values import Value, op


def require_inside(call: Call, indices: Value, extent: int) -> None:
    """Gather gives zeros for an index outside the axis, which to ONNX is an error."""
    source = indices.before_views
    if not indices.size or (source.array is not None and _are_inside(source, extent)):
        return
    complaint = "an index is outside its axis" + ("" if is_symbolic(extent) else f", which has {extent} elements")
    check(extent and indices.array is None, complaint)
    # The same zeros make the test.
    call.require(reduce("Min", op("Gather", full((extent,), True, DataType.boolean), indices)), complaint)


def _are_inside(indices: Value, extent: int) -> bool:
    array = indices.on_host()
    least, most = (each if holds_symbols(array) else int(each) for each in (array.min(), array.max()))
    return bool(-extent <= least and most < extent)


def normalized(call: Call, indices: Value, extent: int) -> Value:
    """Checked, and counted from the start."""
    require_inside(call, indices, extent)
    return indices.to(DataType.s64) % extent


def element_offsets(dims: Dims, indices: Value, axis: int) -> Value:
    """Where in a row-major tensor each index points, if it replaces its own position on the axis."""
    fits = indices.rank == len(dims) and all(a == axis or n <= dims[a] for a, n in enumerate(indices.shape))
    check(fits, f"the indices have dims {indices.shape}, which do not fit in {dims}")
    offsets = indices * math.prod(dims[axis + 1 :])
    for other in range(len(dims)):
        if other != axis:
            offsets = offsets + positions(indices.shape, other, indices.dtype) * math.prod(dims[other + 1 :])
    return offsets


def tuple_offsets(call: Call, dims: Dims, tuples: Value, batch_axes: int = 0) -> Value:
    """The row-major number of each tuple of indices along the last axis, among `dims`: the batch's, then theirs."""
    shape = tuples.shape[:-1]
    offsets = full(shape, 0, DataType.s64)
    for axis, extent in enumerate(dims):
        if axis < batch_axes:
            index = positions(shape, axis, DataType.s64)
        else:
            index = normalized(call, pick(tuples, len(shape), axis - batch_axes), extent)
        offsets = offsets * extent + index
    return offsets


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """The indices are s64, and neither negative nor too large."""
    return op("Gather", x.reshape((x.size,)), element_offsets(x.shape, indices, axis))


@converts("Gather")
def _gather(call: Call, x: Value, indices: Value) -> Value:
    axis = axis_of(call["axis"], x.rank)
    require_inside(call, indices, x.shape[axis])
    if indices.array is not None and not indices.rank:  # A view will do.
        index = indices.number()
        return pick(x, axis, index + x.shape[axis] if index < 0 else index)
    return op("Gather", x, indices, axis=axis)


@converts("GatherElements")
def _gather_elements(call: Call, x: Value, indices: Value) -> Value:
    axis = axis_of(call["axis"], x.rank)
    return take_along(x, normalized(call, indices, x.shape[axis]), axis)


@converts("GatherND")
def _gather_nd(call: Call, x: Value, tuples: Value) -> Value:
    batch_axes = call["batch_dims"] or 0
    both = f"the data has dims {x.shape} and the indices {tuples.shape}"
    check(0 <= batch_axes < tuples.rank, f"batch_dims is {batch_axes}, but {both}")
    indexed = batch_axes + int(tuples.shape[-1])
    check(indexed <= x.rank and x.shape[:batch_axes] == tuples.shape[:batch_axes], f"{both}, which do not fit")
    rows = x.reshape((math.prod(x.shape[:indexed]), *x.shape[indexed:]))
    return op("Gather", rows, tuple_offsets(call, x.shape[:indexed], tuples, batch_axes))


@converts("ReverseSequence")
def _reverse_sequence(call: Call, x: Value, lengths: Value) -> Value:
    batch, time = axis_of(call["batch_axis"], x.rank), axis_of(call["time_axis"], x.rank)
    check(batch != time and lengths.shape == (x.shape[batch],), f"the lengths {lengths.shape} do not fit {x.shape}")
    call.require(reduce("Min", (lengths >= 0) & (lengths <= x.shape[time])), "a length is outside the time axis")
    steps, lengths = positions(x.shape, time, DataType.s64), along(lengths, batch, x.rank)
    return take_along(x, where(steps < lengths, lengths - steps - 1, steps).expand(x.shape), time)
