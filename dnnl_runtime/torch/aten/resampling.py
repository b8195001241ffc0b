"""Linear and cubic interpolation. PyTorch decomposes the nearest modes into indexing before they get here.

The graph's `Interpolate` has fewer options, and at the border it skips a neighbour of weight 0, through which PyTorch
spreads NaN. So each axis in turn becomes a weighted sum of gathered neighbours, whose positions are worked out in f32
as PyTorch's are.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.graph.building.algebra import along
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

Taps: TypeAlias = list[tuple[NDArray[Any], NDArray[Any]]]
"""For each neighbour, its index and its weight at each position of the result."""

_CUBIC = -0.75  # The parameter of Keys's cubic convolution.


def _interpolate(
    taps_at: Callable[[NDArray[Any], int], Taps],
    call: AtenCall,
    x: Traced,
    sizes: Dims,
    aligns: bool,
    *factors: float | None,
) -> Traced:
    require(call.dtype.is_float, f"it resamples {call.dtype}")
    axes = list(enumerate(zip(fixed(x.shape[2:]), fixed(sizes), factors, strict=True), 2))
    for axis, (extent, size, factor) in reversed(axes):
        terms = []
        for indices, weights in taps_at(_places(extent, size, factor, aligns), extent):
            inside = constant(indices.clip(0, extent - 1).astype(np.int32), DataType.s32)
            terms.append(
                op("Gather", x, inside, axis=axis).widened() * along(constant(weights, DataType.f32), axis, x.rank)
            )
        x = reduce(Traced.__add__, terms)
    return x.to(call.dtype)


def _places(extent: int, size: int, factor: float | None, aligns_corners: bool) -> NDArray[Any]:
    counts = np.arange(size, dtype=np.float32)
    if aligns_corners:
        return counts * (np.float32(extent - 1) / np.float32(max(size - 1, 1)))
    step = np.float32(1 / factor) if factor else np.float32(extent) / np.float32(size)
    return (np.float64(step) * (counts + 0.5) - 0.5).astype(np.float32)


def _linear_taps(places: NDArray[Any], extent: int) -> Taps:
    if len(places) == extent:  # PyTorch then ignores the factor.
        return [(np.arange(extent), np.full(extent, weight)) for weight in (1, 0)]
    left, share = _split(places.clip(0), extent)
    return [(left, 1 - share), (left + 1, share)]


def _cubic_taps(places: NDArray[Any], extent: int) -> Taps:
    left, share = _split(places, extent)
    outer, inner = [_CUBIC * each for each in (1, -5, 8, -4)], [_CUBIC + 2, -_CUBIC - 3, 0, 1]
    rest = (1 - share).astype(np.float32)
    before, after = (_polynomial(outer, gap + 1) for gap in (share, rest))
    first, second = (_polynomial(inner, gap) for gap in (share, rest))
    return [(left - 1, before), (left, first), (left + 1, second), (left + 2, after)]


def _polynomial(coefficients: list[float], x: NDArray[Any]) -> NDArray[Any]:
    """Horner's rule from the highest coefficient, rounded as PyTorch's kernel does: all steps but the last are FMAs."""
    x, total = x.astype(np.float32), np.zeros(len(x), np.float32)
    for coefficient in coefficients[:-1]:
        total = (total.astype(np.float64) * x + coefficient).astype(np.float32)
    return np.asarray(total * x + coefficients[-1])


def _split(places: NDArray[Any], extent: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The index at or before each place, and how far the place lies beyond it."""
    left = np.minimum(np.floor(places), extent - 1).astype(np.float64)
    return left, (places - left).clip(0, 1)


converts("upsample_linear1d.default", "upsample_bilinear2d.default", "upsample_trilinear3d.default")(
    partial(_interpolate, _linear_taps)
)
converts("upsample_bicubic2d.default")(partial(_interpolate, _cubic_taps))
