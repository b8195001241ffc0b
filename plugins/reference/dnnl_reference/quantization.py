"""Scales and zero points: real = scale * (stored - zero point)."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dnnl_reference import exact
from dnnl_reference.boxes import Array, widen
from dnnl_reference.rounding import convert, highest
from dnnl_runtime import DataType
from dnnl_runtime.plugin import Quant, scales_argument, zero_points_argument

_E4M3_EPSILON = 0.125


def spread(values: Array, shape: tuple[int, ...]) -> Array:
    """Repeat each value over its group, so that the values broadcast against a tensor of this shape."""
    values = widen(values)
    for axis, (count, extent) in enumerate(zip(values.shape, shape, strict=True)):
        if 1 < count < extent:
            values = np.repeat(values, extent // count, axis)
    return values


def parameters(tensors: Mapping[str, Array], name: str) -> tuple[Array, Array]:
    """The scales and the zero points of a tensor, ready to broadcast."""
    shape = tensors[name].shape
    ones = np.ones((1,) * len(shape))
    scales, zero_points = tensors.get(scales_argument(name), ones), tensors.get(zero_points_argument(name), 0 * ones)
    return spread(scales, shape), spread(zero_points, shape)


def dequantized(tensors: Mapping[str, Array], name: str) -> Array:
    scales, zero_points = parameters(tensors, name)
    if tensors[name].dtype == np.int64 and scales_argument(name) not in tensors:
        return exact.binary("sub", tensors[name], zero_points)
    return np.asarray(scales * (widen(tensors[name]) - zero_points))


def dynamic_scales(values: Array, quant: Quant, shape: tuple[int, ...], dtype: DataType) -> Array:
    """For each group of the values, the scale that makes it fit `dtype`."""
    split = [n for count, extent in zip(shape, values.shape, strict=True) for n in (count, extent // count)]
    peaks = np.abs(values).reshape(split).max(tuple(range(1, len(split), 2)))
    assert quant.dtype is not None
    if quant.mode == "dynamic_mx":
        return convert(peaks / 2.0 ** np.floor(np.log2(highest(dtype))), quant.dtype)
    return convert(np.clip(peaks / highest(dtype), _E4M3_EPSILON, highest(quant.dtype)), quant.dtype)
