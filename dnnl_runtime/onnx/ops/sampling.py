"""Window functions, filter banks and grids. Their coordinates depend only on sizes, so NumPy computes them in f64."""

from __future__ import annotations

import math

import numpy as np

from dnnl_runtime.device import check_room
from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.casts import cast
from dnnl_runtime.onnx.ops.shapes import extents

_WINDOWS = {"HannWindow": (0, 1, 0), "HammingWindow": (4 / 46, 42 / 46, 0), "BlackmanWindow": (0, 0.36, 0.64)}
"""Each window as a polynomial in sin(angle / 2)**2. The usual sums of cosines lose digits near the window's ends."""


@converts(*_WINDOWS)
def _window(call: Call, size: Traced) -> Traced:
    count, coefficients = int(size.number()), _WINDOWS[call.node.op_type]
    check(count >= 0, f"size is {count}, expected 0 or more")
    check_room(32 * count)
    if call["alpha"] is not None:
        coefficients = (call["alpha"] - call["beta"], 2 * call["beta"], 0)
    with np.errstate(invalid="ignore"):  # A symmetric window of one element is NaN by its definition.
        squares = np.sin(np.arange(count) * math.pi / (count if call["periodic"] else count - 1)) ** 2
    return _as_asked(call, np.polyval(coefficients[::-1], squares))


@converts("MelWeightMatrix")
def _mel_weights(call: Call, bands: Traced, length: Traced, rate: Traced, lowest: Traced, highest: Traced) -> Traced:
    count, points, hertz = (int(each.number()) for each in (bands, length, rate))
    fits = count >= 0 and points > 0 and hertz > 0
    check(
        fits, f"num_mel_bins, dft_length and sample_rate are {count}, {points} and {hertz}, expected positive numbers"
    )
    rows, edges = points // 2 + 1, np.array([float(lowest.number()), float(highest.number())])
    is_inside = 0 <= edges[0] <= edges[1] and (points + 1) * edges[1] < rows * hertz
    check(is_inside, f"the bands reach from {edges[0]} to {edges[1]} Hz, expected a range within 0 to {hertz / 2}")
    check_room(40 * rows * (count + 2))
    low, high = 2595 * np.log10(1 + edges / 700)
    mels = low + np.arange(count + 2) * ((high - low) / (count + 2))
    corners = np.floor((points + 1) * (700 * (10 ** (mels / 2595) - 1)) / hertz)
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(rows)[:, None]
    slopes = np.where(
        bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    )
    return _as_asked(call, np.where(bins == peak, 1, np.maximum(slopes, 0)))


def _as_asked(call: Call, values: Array) -> Traced:
    dtype = call["output_datatype"] or DataType.f32
    return constant(values, dtype) if dtype.is_float else cast(constant(np.trunc(values), DataType.s32), dtype)


@converts("AffineGrid")
def _affine_grid(call: Call, theta: Traced, size: Traced) -> Traced:
    dims = extents(size)
    check(len(dims) in (4, 5), f"size is {dims}, expected batch, channels and 2 or 3 spatial extents")
    spatial = fixed(dims[2:])
    expected = (dims[0], len(spatial), len(spatial) + 1)
    check(theta.shape == expected, f"theta has dims {theta.shape}, expected {expected}")
    check_room(96 * math.prod(spatial))
    axes = np.meshgrid(*(_centres(extent, bool(call["align_corners"])) for extent in spatial), indexing="ij")
    points = np.stack([*reversed(axes), np.ones(spatial)], -1).reshape(-1, len(spatial) + 1)
    grid = op(
        "MatMul", constant(points.astype(theta.wide_dtype.numpy), theta.wide_dtype), theta.widened(), transpose_b=True
    )
    return grid.to(theta.dtype).reshape((theta.shape[0], *spatial, len(spatial)))


def _centres(extent: int, aligns_corners: bool) -> Array:
    """Return the pixel centres along one axis, from -1 to 1. As in ONNX Runtime, a lone aligned pixel is at 1."""
    if aligns_corners and extent == 1:
        return np.ones(1)
    return (2 * np.arange(extent) + 1 - extent) / (extent - aligns_corners)
