"""Pooling, and the indices of maxima."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from dnnl_runtime.graph.building.algebra import along, reduce, where
from dnnl_runtime.graph.building.layers import average_pool, places_of_taps
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.definition.schemas.windows import sliding_axes
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.convolution import per_axis, window
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


def _max_pool(rank: int, call: AtenCall, x: Traced, *geometry: Any) -> list[Traced]:
    x, attrs = batched(rank, x), pooling_attrs(rank, *geometry)
    peaks = op("MaxPool", x, **attrs)
    if 1 not in call.used:
        return [peaks.reshape(call.dims)]
    places = places_of_taps(sliding_axes(peaks.attrs, x.shape[2:], attrs["kernel"]))
    return [peaks.reshape(call.dims), _indices_of(peaks, _taps(x, places), places, x).reshape(call.dims)]


def _average_pool(rank: int, call: AtenCall, x: Traced, *geometry: Any) -> Traced:
    kernel, strides, pads, rounds_up, counts_pads, divisor = geometry
    require(divisor is None, "it has a divisor of its own")
    attrs = pooling_attrs(rank, kernel, strides, pads, (1,), rounds_up)
    return average_pool(batched(rank, x), counts_pads=counts_pads and any(pads), **attrs).reshape(call.dims)


@converts("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_average_pool(call: AtenCall, x: Traced, sizes: Dims) -> Traced:
    require(x.dtype.is_float, f"it pools {x.dtype}")
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if not any(extent % size for extent, size in pairs):
        kernel = fixed(extent // size for extent, size in pairs)
        return _average_pool(len(sizes), call, x, kernel, kernel, (0,), False, False, None)
    x = x.widened()
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        x = adaptive_sums(x, axis, size) / along(adaptive_lengths(x.shape[axis], size), axis, x.rank)
    return x.to(call.dtype)


@converts("adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_max_pool(call: AtenCall, x: Traced, sizes: Dims) -> list[Traced]:
    """Pool over windows of varying size. A short window is padded by repeating its last pixel."""
    x, rank = batched(len(sizes), x), len(sizes)
    places = constant(0, DataType.s32)
    for axis, (extent, size) in enumerate(zip(fixed(x.shape[2:]), fixed(sizes), strict=True)):
        pixels, ends = _adaptive_windows(extent, size)
        own = constant(np.minimum(pixels, ends - 1), DataType.s32)
        dims = [1] * 2 * rank
        dims[axis], dims[rank + axis] = own.shape
        places = places * extent + own.reshape(dims)
    places = places.reshape((math.prod(places.shape[:rank]), math.prod(sizes)))
    peaks = reduce("Max", taps := _taps(x, places), [2])
    return [peaks.reshape(call.dims), _indices_of(peaks, taps, places, x).reshape(call.dims)]


def adaptive_sums(x: Traced, axis: int, size: int) -> Traced:
    """Sum each of the `size` windows into which adaptive pooling divides the axis."""
    pixels, ends = _adaptive_windows(*fixed((x.shape[axis], size)))
    outside = int(x.shape[axis])  # Gather gives 0 there.
    return reduce(
        "Sum", op("Gather", x, constant(np.where(pixels < ends, pixels, outside), DataType.s32), axis=axis), [axis]
    )


def adaptive_lengths(extent: int, size: int) -> Traced:
    pixels, ends = _adaptive_windows(*fixed((extent, size)))
    return constant(ends - pixels[0], DataType.f32)


def _adaptive_windows(extent: int, size: int) -> tuple[Any, Any]:
    """Return the pixel indices from each window's start, as [taps, windows], and the end of each window."""
    starts, ends = np.arange(size) * extent // size, -(np.arange(1, size + 1) * -extent // size)
    return np.arange((ends - starts).max())[:, None] + starts, ends


def _taps(x: Traced, places: Traced) -> Traced:
    return op("Gather", x.reshape((*x.shape[:2], math.prod(x.shape[2:]))), places, axis=2)


def _indices_of(peaks: Traced, taps: Traced, places: Traced, x: Traced) -> Traced:
    """Return each maximum's index within its plane. As in PyTorch, that is the last NaN, or else the first maximum."""
    plane = math.prod(x.shape[2:])
    is_peak = taps.equals(peaks.reshape((*x.shape[:2], 1, places.shape[1])))
    ranks = where(taps.differs(taps), -1 - places, where(is_peak, places, plane))
    best = reduce("Min", ranks, [2])
    return where(best < 0, -1 - best, best).to(DataType.s64)


def batched(rank: int, x: Traced) -> Traced:
    """Add a batch axis if there is none, since PyTorch also pools single images."""
    require(x.dtype.is_float, f"it pools {x.dtype}")
    return x.reshape((1,) * (rank + 2 - x.rank) + x.shape)


def pooling_attrs(
    rank: int, kernel: Dims, strides: Dims, pads: Dims, dilations: Dims, rounds_up: bool
) -> dict[str, Any]:
    own = {"kernel": per_axis(rank, kernel), "rounding_type": "ceil" if rounds_up else "floor"}
    return window(rank, strides or kernel, pads, dilations) | own


for rank in (2, 3):
    converts(f"max_pool{rank}d_with_indices")(partial(_max_pool, rank))
    converts(f"avg_pool{rank}d")(partial(_average_pool, rank))
