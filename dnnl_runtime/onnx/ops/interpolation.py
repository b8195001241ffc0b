"""Interpolation of images at coordinates that come from data. A tap is one of the pixels that a point reads."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from dnnl_runtime.graph.building.algebra import along, arange, move_axis, where
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.layout import DataType

_CUBIC_SLOPE = -0.75


class Taps(NamedTuple):
    """The taps along one image axis. Both tensors have the coordinates' dims, with the taps on an axis that was 1."""

    pixels: Traced
    """Pixel indices, as whole numbers in the coordinates' type. Those outside the image read zeros."""
    weights: Traced


def linear_taps(coordinates: Traced, axis: int) -> Taps:
    before, steps = coordinates.apply("Floor"), along(arange(2, coordinates.dtype), axis, coordinates.rank)
    fraction = coordinates - before
    return Taps(before + steps, where(steps.equals(0), 1 - fraction, fraction))


def cubic_taps(coordinates: Traced, axis: int) -> Taps:
    """Return the four taps of Keys' cubic convolution."""
    before, steps = coordinates.apply("Floor"), along(arange(4, coordinates.dtype) - 1, axis, coordinates.rank)
    distance = (coordinates - before - steps).apply("Abs")
    return Taps(before + steps, cubic_weight(distance, _CUBIC_SLOPE))


def cubic_weight(distance: Traced, a: float) -> Traced:
    """Evaluate Keys' cubic convolution kernel, whose slope at 1 is `a`, for distances from 0 to 2."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (distance - 1) * (distance - 2) * (distance - 2) * a
    return where(distance <= 1, near, far)


def weights_of(taps: Sequence[Taps]) -> Traced:
    return functools.reduce(Traced.__mul__, (each.weights for each in taps))


def pixels_at(x: Traced, images: Traced, pixels: Sequence[Traced], groups: Traced | None = None) -> Traced:
    """Gather the given pixels of the given images, with the channels on a new last axis. The indices broadcast.

    `groups` holds group numbers along its last axis. The channels are then split into that many groups, and each group
    reads its own pixels.
    """
    count = groups.shape[-1] if groups else 1
    total = math.prod((x.shape[0], *x.shape[2:], count))
    dtype = DataType.s32 if total * x.rank < 2**31 else DataType.s64
    stride = total // x.shape[0]
    rows = images.to(dtype) * stride + groups.to(dtype) if groups else images.to(dtype) * stride
    for each, extent in zip(pixels, x.shape[2:], strict=True):
        stride //= extent
        # Outside pixels index past the end, where Gather gives zeros. A weight of 0 on a real pixel could leak a NaN.
        rows = rows + where((each >= 0) & (each < extent), each.to(dtype) * stride, total)
    # Flattening a channels-first image in this order forces a copy, so a pixel's channels then load as vectors.
    flat = move_axis(x, 1, x.rank - 1).reshape((x.size,))
    return op("Gather", op("StaticReshape", flat, shape=(total, x.shape[1] // count)), rows, axis=0)


def with_channel_axis(x: Traced) -> Traced:
    return x.reshape((*x.shape, 1))
