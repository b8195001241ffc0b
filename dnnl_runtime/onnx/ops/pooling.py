"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import arange, euclidean_norm, full, reduce, where
from dnnl_runtime.graph.building.layers import average_pool, places_of_taps, window_sums
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.definition.schemas.windows import sliding_axes, transposed_axes
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.ops.convolutions import window, window_on
from dnnl_runtime.onnx.ops.shapes import extents
from dnnl_runtime.problems.window import WindowAxis


def _pooling_attrs(call: Call, x: Traced) -> dict[str, Any]:
    attrs = window(call, x)
    # With auto_pad, the standard's formulas give the same size in either mode.
    rounding = "ceil" if call["ceil_mode"] and attrs["auto_pad"] == "None" else "floor"
    return {**attrs, "kernel": call["kernel_shape"], "rounding_type": rounding}


@converts("MaxPool")
def _max_pool(call: Call, x: Traced) -> Results:
    attrs = _pooling_attrs(call, x)
    peaks = op("MaxPool", x, **attrs)
    if not call.wants(1):
        return peaks
    axes = sliding_axes(attrs, x.shape[2:], tuple(attrs["kernel"]))
    return peaks, _indices_of(peaks, x, axes, is_column_major=bool(call["storage_order"]))


def _indices_of(peaks: Traced, x: Traced, axes: Sequence[WindowAxis], is_column_major: bool) -> Traced:
    """Return the flat index in `x` of each window's first maximum, or -1 for a window of only padding."""
    if not peaks.size:
        return full(peaks.shape, 0, DataType.s64)
    image, places = math.prod(x.shape[2:]), places_of_taps(axes)
    planes = x.reshape((*x.shape[:2], image))
    taps = op("Gather", planes, places, axis=2)
    is_peak = taps.equals(peaks.reshape((*x.shape[:2], 1, places.shape[1])))
    firsts = reduce("Min", where(is_peak | taps.differs(taps), places, image), [2]).to(DataType.s64)
    indices = firsts
    if is_column_major:
        indices, rest = firsts.like(0), firsts
        for extent in reversed(x.shape[2:]):
            indices, rest = indices * extent + rest % extent, rest.apply("TruncDivide", extent)
    starts = arange(math.prod(x.shape[:2]), DataType.s64).reshape((*x.shape[:2], 1)) * image
    return where(firsts < image, starts + indices, -1).reshape(peaks.shape)


@converts("MaxUnpool")
def _max_unpool(call: Call, x: Traced, indices: Traced, shape: Traced | None = None) -> Traced:
    kernel = call["kernel_shape"]
    check(0 < len(kernel) == x.rank - 2 and min(kernel) > 0, f"kernel_shape is {kernel}, which does not fit {x.shape}")
    check(indices.shape == x.shape, f"the indices have dims {indices.shape}, but the input {x.shape}")
    attrs = window_on(call, len(kernel))
    if shape:
        dims = extents(shape)
        check(len(dims) == x.rank, f"output_shape is {dims}, expected {x.rank} numbers")
    else:
        dims = [*x.shape[:2], *(axis.input for axis in transposed_axes(attrs, x.shape[2:], tuple(kernel)))]
    call.checks.indices(indices, math.prod(dims), from_end=False)
    zeros = full((math.prod(dims),), 0, x.dtype)
    return op("Scatter", zeros, indices.reshape((x.size,)), x.reshape((x.size,)), axis=0).reshape(dims)


@converts("AveragePool")
def _average_pool(call: Call, x: Traced) -> Traced:
    return average_pool(x, bool(call["count_include_pad"]), **_pooling_attrs(call, x))


@converts("LpPool")
def _lp_pool(call: Call, x: Traced) -> Traced:
    attrs = _pooling_attrs(call, x)
    axes = sliding_axes(attrs, x.shape[2:], tuple(attrs["kernel"]))
    return window_sums(_powers(call, x), axes).apply("Power", 1 / call["p"]).to(x.dtype)


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call, x: Traced) -> Traced:
    return reduce("Max" if call.node.op_type == "GlobalMaxPool" else "Mean", x, range(2, x.rank), keep=True)


@converts("GlobalLpPool")
def _global_lp_pool(call: Call, x: Traced) -> Traced:
    if call["p"] == 2:
        return euclidean_norm(x, range(2, x.rank))
    return reduce("Sum", _powers(call, x), range(2, x.rank), keep=True).apply("Power", 1 / call["p"]).to(x.dtype)


def _powers(call: Call, x: Traced) -> Traced:
    check(call["p"] > 0, f"p is {call['p']}, expected 1 or more")
    return x.widened().apply("Abs").apply("Power", call["p"])
