"""Ops that read elements by index. All of them become a Gather on one axis."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import along, axis_of, pick, positions, where
from dnnl_runtime.graph.building.indexing import flat_index, take_along
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts


def tuple_offsets(call: Call, dims: Dims, tuples: Traced, batch_axes: int = 0) -> Traced:
    """Convert the index tuples along the last axis to row-major offsets into `dims`, which start with the batch's."""
    shape = tuples.shape[:-1]
    indices = [positions(shape, axis) for axis in range(batch_axes)]
    for number, extent in enumerate(dims[batch_axes:]):
        indices.append(pick(tuples, -1, number))
        call.checks.indices(indices[-1], extent)
    return flat_index(dims, indices).expand(shape)


@converts("Gather")
def _gather(call: Call, x: Traced, indices: Traced) -> Traced:
    axis = axis_of(call["axis"], x.rank)
    call.checks.indices(indices, x.shape[axis])
    if indices.array is not None and not indices.rank:  # A constant scalar index needs only a view.
        return pick(x, axis, indices.number())
    return op("Gather", x, indices, axis=axis)


@converts("GatherElements")
def _gather_elements(call: Call, x: Traced, indices: Traced) -> Traced:
    axis = axis_of(call["axis"], x.rank)
    call.checks.indices(indices, x.shape[axis])
    return take_along(x, indices, axis)


@converts("GatherND")
def _gather_nd(call: Call, x: Traced, tuples: Traced) -> Traced:
    batch_axes = call["batch_dims"] or 0
    both = f"the data has dims {x.shape} and the indices {tuples.shape}"
    check(0 <= batch_axes < tuples.rank, f"batch_dims is {batch_axes}, but {both}")
    indexed = batch_axes + int(tuples.shape[-1])
    check(indexed <= x.rank and x.shape[:batch_axes] == tuples.shape[:batch_axes], f"{both}, which do not fit")
    rows = x.reshape((math.prod(x.shape[:indexed]), *x.shape[indexed:]))
    return op("Gather", rows, tuple_offsets(call, x.shape[:indexed], tuples, batch_axes))


@converts("ReverseSequence")
def _reverse_sequence(call: Call, x: Traced, lengths: Traced) -> Traced:
    batch, time = axis_of(call["batch_axis"], x.rank), axis_of(call["time_axis"], x.rank)
    check(batch != time and lengths.shape == (x.shape[batch],), f"the lengths {lengths.shape} do not fit {x.shape}")
    call.checks.within(lengths, 0, x.shape[time], "a length is outside the time axis")
    steps, lengths = positions(x.shape, time, DataType.s64), along(lengths, batch, x.rank)
    return take_along(x, where(steps < lengths, lengths - steps - 1, steps).expand(x.shape), time)
