"""Ops that compute nothing: new shapes for the same elements, and the marks of a graph's borders."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.logical_tensor import Dims
from dnnl_runtime.graph.schemas.base import Attrs, Schema, flag, normalized_axis, permuted, wholes


def transposition(attrs: Attrs, rank: int) -> Dims:
    order = tuple(normalized_axis("order", axis, rank) for axis in attrs["order"])
    check(sorted(order) == list(range(rank)), f"order is {attrs['order']}, expected each of {rank} axes once")
    return order


def _transpose_shape(attrs: Attrs, src: Dims) -> Dims:
    return permuted(src, transposition(attrs, len(src)))


def _reshape_shape(attrs: Attrs, src: Dims) -> Dims:
    shape: Dims = attrs["shape"]
    check(min(shape, default=0) >= -1 and shape.count(-1) <= 1, f"shape is {shape}; only one dim may be negative, -1")
    dims = list(shape)
    if attrs["special_zero"]:
        check(0 not in shape[len(src) :], f"shape {shape} copies a dim that src, with dims {src}, does not have")
        dims = [dim or src[axis] for axis, dim in enumerate(shape)]
    if -1 in dims:
        check(0 not in dims, f"shape {shape} is empty whatever its -1 stands for")
        dims[dims.index(-1)] = math.prod(src) // -math.prod(dims)
    check(math.prod(dims) == math.prod(src), f"shape {shape} does not hold the {math.prod(src)} elements of src {src}")
    return tuple(dims)


SCHEMAS = {
    "StaticReshape": Schema(attributes={"shape": wholes(), "special_zero": flag(False)}, shape=_reshape_shape),
    "StaticTranspose": Schema(attributes={"order": wholes()}, shape=_transpose_shape),
    "End": Schema(shape=None, outputs=0),
    "Wildcard": Schema(inputs=None, shape=None, outputs=None),
}
