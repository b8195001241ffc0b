"""Ops that convert between real numbers and integers, with real = scale * (stored - zero point)."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.logical_tensor import Dims
from dnnl_runtime.graph.definition.schemas.base import (
    Attrs,
    Schema,
    normalized_axis,
    one_of,
    reals,
    stated_type,
    whole,
    wholes,
)
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType


def parameter_dims(attrs: Attrs, src: Dims, name: str, dims: Dims) -> Dims:
    """Return the dims of scales or zero points at the rank of src. With groups, an axis has one value per group."""
    if same(math.prod(dims), 1):
        return (1,) * len(src)
    check(attrs["qtype"] != "per_tensor", f"{name} has dims {dims}, but qtype 'per_tensor' takes one number")
    if attrs["qtype"] == "per_channel":
        axis = normalized_axis("axis", attrs["axis"], len(src))
        check(dims == (src[axis],), f"{name} has dims {dims}, but axis {axis} of src has {src[axis]} elements")
        return tuple(dim if each == axis else 1 for each, dim in enumerate(src))
    groups = attrs["group_shape"]
    divides = len(groups) == len(src) and all(
        size > 0 and not dim % size for dim, size in zip(src, groups, strict=True)
    )
    check(divides, f"group_shape is {groups}, which does not divide the dims of src, {src}")
    expected = tuple(dim // size for dim, size in zip(src, groups, strict=True))
    check(dims == expected, f"{name} has dims {dims}, expected {expected}")
    return expected


def _static_shape(attrs: Attrs, src: Dims) -> Dims:
    for zero_point in attrs["zps"]:
        check(-(2**31) <= zero_point < 2**31, f"zps has {zero_point}, which s32 cannot hold")
    return _dynamic_shape(attrs, src, (len(attrs["scales"]),), (len(attrs["zps"]) or 1,))


def _dynamic_shape(attrs: Attrs, src: Dims, scales: Dims, zps: Dims = ()) -> Dims:
    parameter_dims(attrs, src, "scales", scales)
    parameter_dims(attrs, src, "zps", zps)
    return src


def _unpacked_shape(attrs: Attrs, src: Dims) -> Dims:
    check(src, "src is a scalar, expected an axis along which to unpack it")
    return (*src[:-1], 2 * src[-1])


_SPREAD = {"qtype": one_of("per_tensor", "per_channel"), "axis": whole(1)}
_STATIC = {**_SPREAD, "scales": reals(), "zps": wholes(())}
_GROUPED = {**_SPREAD, "qtype": one_of("per_tensor", "per_channel", "per_group"), "group_shape": wholes(())}
_INPUTS = ("src", "scales", "zps")

SCHEMAS = {
    "Quantize": Schema(attributes=_STATIC, shape=_static_shape, dtype=stated_type),
    "Dequantize": Schema(attributes=_STATIC, shape=_static_shape, dtype=lambda dtypes: DataType.f32),
    "DynamicQuantize": Schema(_INPUTS, _SPREAD, _dynamic_shape, stated_type, optional_inputs=1),
    "DynamicDequantize": Schema(_INPUTS, _GROUPED, _dynamic_shape, lambda dtypes: dtypes[1], optional_inputs=1),
    "Unpack": Schema(shape=_unpacked_shape, dtype=stated_type),
}
