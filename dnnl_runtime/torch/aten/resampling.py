"""Nearest, linear and cubic interpolation, with their gradients.

The graph's `Interpolate` has fewer options, and at the border it skips a neighbour of weight 0, through which PyTorch
spreads NaN. So each axis in turn becomes a weighted sum of gathered neighbours, whose positions are worked out in f32
as PyTorch's are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import torch

from dnnl_runtime.graph.building.algebra import along, arange, clamp, concat, nearest_indices, take_nearest, where
from dnnl_runtime.graph.building.indexing import summed_at
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import larger
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

Taps: TypeAlias = list[tuple[Traced, Traced]]
"""For each neighbour, its index and its weight at each position of the result."""

_CUBIC = -0.75  # The parameter of Keys' cubic convolution.


def _interpolate(
    taps_at: Callable[[Traced, int], Taps],
    call: AtenCall,
    x: Traced,
    sizes: Dims,
    aligns: bool,
    *factors: float | None,
) -> Traced:
    require(call.dtype.is_float, f"it resamples {call.dtype}")
    for axis, (extent, size, factor) in reversed(list(enumerate(zip(x.shape[2:], sizes, factors, strict=True), 2))):
        taps = taps_at(_places(extent, size, factor, aligns), extent)
        terms = [take_nearest(x, axis, indices).widened() * along(weights, axis, x.rank) for indices, weights in taps]
        x = reduce(Traced.__add__, terms)
    return x.to(call.dtype)


def _gradient(
    taps_at: Callable[[Traced, int], Taps],
    call: AtenCall,
    gradient: Traced,
    sizes: Dims,
    dims: Dims,
    aligns: bool,
    *factors: float | None,
) -> Traced:
    gradient = gradient.widened()
    for axis, (extent, size, factor) in enumerate(zip(dims[2:], sizes, factors, strict=True), 2):
        taps = taps_at(_places(extent, size, factor, aligns), extent)
        terms = concat([gradient * along(weights, axis, gradient.rank) for _, weights in taps], axis)
        gradient = summed_at(terms, axis, nearest_indices(concat([each for each, _ in taps], 0), extent), extent)
    return gradient.to(call.dtype)


def _take_nearest(offset: float, call: AtenCall, x: Traced, sizes: Dims, *factors: float | None) -> Traced:
    for axis, (extent, size, factor) in enumerate(zip(x.shape[2:], sizes, factors, strict=True), 2):
        x = take_nearest(x, axis, _nearest_places(offset, extent, size, factor))
    return x


def _nearest_gradient(
    offset: float, call: AtenCall, gradient: Traced, sizes: Dims, dims: Dims, *factors: float | None
) -> Traced:
    gradient = gradient.widened()
    for axis, (extent, size, factor) in enumerate(zip(dims[2:], sizes, factors, strict=True), 2):
        # Unlike some of its forward kernels, PyTorch's backward kernel always ignores such a scale factor.
        is_ignored = not offset and factor and factor % 1 and size in (extent, 2 * extent)
        places = _nearest_places(offset, extent, size, None if is_ignored else factor)
        gradient = summed_at(gradient, axis, nearest_indices(places, extent), extent)
    return gradient.to(call.dtype)


def _nearest_places(offset: float, extent: int, size: int, factor: float | None) -> Traced:
    counts = arange(size, DataType.f32) + offset
    return (counts * _step(counts, extent, size, factor)).apply("Floor")


def _step(counts: Traced, extent: int, size: int, factor: float | None) -> Traced:
    return counts.like(1 / factor) if factor else counts.like(extent) / size


def _places(extent: int, size: int, factor: float | None, aligns_corners: bool) -> Traced:
    counts = arange(size, DataType.f32)
    if aligns_corners:
        return counts * (counts.like(extent - 1) / larger(size - 1, 1))
    return _fma(counts + 0.5, _step(counts, extent, size, factor), -0.5)


def _linear_taps(places: Traced, extent: int) -> Taps:
    """Return the two linear taps. If the size does not change, PyTorch ignores the scale factor."""
    is_kept, counts = places.like(places.size).equals(extent), arange(places.size, DataType.f32)
    left, share = _split(where(is_kept, counts, places.apply("Maximum", 0)), extent)
    return [(left, 1 - share), (where(is_kept, left, left + 1), share)]


def _cubic_taps(places: Traced, extent: int) -> Taps:
    left, share = _split(places, extent)
    outer, inner = [_CUBIC * each for each in (1, -5, 8, -4)], [_CUBIC + 2, -_CUBIC - 3, 0, 1]
    before, after = (_polynomial(outer, gap + 1) for gap in (share, 1 - share))
    first, second = (_polynomial(inner, gap) for gap in (share, 1 - share))
    return [(left - 1, before), (left, first), (left + 1, second), (left + 2, after)]


def _polynomial(coefficients: list[float], x: Traced) -> Traced:
    """Horner's rule from the highest coefficient, rounded as PyTorch's kernel does: all steps but the last are FMAs."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:-1]:
        total = _fma(total, x, coefficient)
    return total * x + coefficients[-1]


def _fma(a: Traced, b: Traced, c: float) -> Traced:
    return (a.to(DataType.f64) * b.to(DataType.f64) + c).to(DataType.f32)


def _split(places: Traced, extent: int) -> tuple[Traced, Traced]:
    """The index at or before each place, and how far the place lies beyond it."""
    left = places.apply("Floor").apply("Minimum", extent - 1)
    return left, clamp(places - left, left.like(0), left.like(1))


@torch.library.custom_op("dnnl::resampling_backward", mutates_args=())
def resampling_backward(
    gradient: torch.Tensor, name: str, dims: Sequence[int], aligns: Sequence[bool], factors: Sequence[float]
) -> torch.Tensor:
    """The gradient of the upsampling op `name`. PyTorch cannot trace its own backward op with dynamic sizes."""
    op = getattr(torch.ops.aten, f"{name}_backward")
    return op(gradient, gradient.shape[2:], dims, *aligns, *factors).contiguous()  # type: ignore[no-any-return]


@resampling_backward.register_fake
def _result(gradient: torch.Tensor, name: str, dims: Sequence[int], *_: Any) -> torch.Tensor:
    return gradient.new_empty(dims)


@converts("dnnl.resampling_backward")
def _any_gradient(
    call: AtenCall, gradient: Traced, name: str, dims: Dims, aligns: Sequence[bool], factors: Sequence[float | None]
) -> Traced:
    return _GRADIENTS[name](call, gradient, gradient.shape[2:], dims, *aligns, *(factors or [None] * len(dims[2:])))


_GRADIENTS: dict[str, Callable[..., Traced]] = {}
for name in ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"):
    taps_at = _cubic_taps if "cubic" in name else _linear_taps
    converts(f"{name}.default")(partial(_interpolate, taps_at))
    _GRADIENTS[name] = partial(_gradient, taps_at)
for rank in (1, 2, 3):
    for name, offset in {f"upsample_nearest{rank}d": 0.0, f"_upsample_nearest_exact{rank}d": 0.5}.items():
        converts(f"{name}.default")(partial(_take_nearest, offset))
        _GRADIENTS[name] = partial(_nearest_gradient, offset)
