"""Ops that compute nothing: they move or rename elements, or mark a graph's borders."""

from __future__ import annotations

import math
import numbers
from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.logical_tensor import Dims, extents_of
from dnnl_runtime.graph.definition.schemas.base import (
    Attribute,
    Attrs,
    Schema,
    flag,
    normalized_axis,
    one_of,
    permuted,
    whole,
    wholes,
)
from dnnl_runtime.graph.definition.schemas.elementwise import broadcast, common_type
from dnnl_runtime.graph.sizes.symbols import is_symbolic
from dnnl_runtime.layout import DataType


def transposition(attrs: Attrs, rank: int) -> Dims:
    order = tuple(normalized_axis("order", axis, rank) for axis in attrs["order"])
    check(sorted(order) == list(range(rank)), f"order is {attrs['order']}, expected each of {rank} axes once")
    return order


def _transpose_shape(attrs: Attrs, src: Dims) -> Dims:
    return permuted(src, transposition(attrs, len(src)))


def _reshape_shape(attrs: Attrs, src: Dims) -> Dims:
    shape: Dims = attrs["shape"]
    check(
        all(dim >= -1 for dim in shape) and shape.count(-1) <= 1, f"shape is {shape}; only one dim may be negative, -1"
    )
    dims = list(shape)
    if attrs["special_zero"]:
        check(0 not in shape[len(src) :], f"shape {shape} copies a dim that src, with dims {src}, does not have")
        dims = [dim or src[axis] for axis, dim in enumerate(shape)]
    if -1 in dims:
        check(0 not in dims, f"shape {shape} is empty whatever its -1 stands for")
        dims[dims.index(-1)] = math.prod(src) // -math.prod(dims)
    check(math.prod(dims) == math.prod(src), f"shape {shape} does not hold the {math.prod(src)} elements of src {src}")
    return tuple(dims)


def slice_steps(attrs: Attrs) -> Dims:
    return attrs["steps"] or (1,) * len(attrs["shape"])


def _slice_shape(attrs: Attrs, src: Dims) -> Dims:
    shape: Dims = attrs["shape"]
    starts, steps = attrs["starts"], slice_steps(attrs)
    check(len(src) == len(shape) == len(starts) == len(steps), f"shape, starts and steps need {len(src)} axes, as src")
    check(all(count >= 0 for count in shape), f"shape is {shape}, which must not be negative")
    for axis, (count, start, step) in enumerate(zip(shape, starts, steps, strict=True) if all(shape) else ()):
        last = start + (count - 1) * step
        is_inside = 0 <= start < src[axis] and 0 <= last < src[axis]
        check(is_inside, f"axis {axis} is read from {start} to {last}, outside its {src[axis]} elements")
    return shape


def _concat_shape(attrs: Attrs, *srcs: Dims) -> Dims:
    check(srcs, "it has no inputs")
    axis = normalized_axis("axis", attrs["axis"], len(srcs[0]))
    before, after = srcs[0][:axis], srcs[0][axis + 1 :]
    for dims in srcs:
        fits = len(dims) == len(srcs[0]) and (dims[:axis], dims[axis + 1 :]) == (before, after)
        check(fits, f"dims {srcs[0]} and {dims} differ on another axis than {axis}")
    return (*before, sum(dims[axis] for dims in srcs), *after)


def _gather_shape(attrs: Attrs, src: Dims, indices: Dims) -> Dims:
    axis = normalized_axis("axis", attrs["axis"], len(src))
    return (*src[:axis], *indices, *src[axis + 1 :])


def _pad_shape(attrs: Attrs, src: Dims) -> Dims:
    begins, ends = attrs["pads_begin"], attrs["pads_end"]
    check(len(begins) == len(ends) == len(src), f"pads_begin and pads_end need {len(src)} axes, as src")
    dims = tuple(map(sum, zip(begins, src, ends, strict=True)))
    check(all(dim >= 0 for dim in dims), f"the pads {begins} and {ends} cut more than all of src, {src}")
    return dims


def _index_shape(attrs: Attrs, src: Dims) -> Dims:
    normalized_axis("axis", attrs["axis"], len(src))
    return src


def _real(name: str, value: Any) -> float:
    """Parse a number without rounding it, since the type that it must fit is that of src."""
    check(isinstance(value, numbers.Real), f"{name} is {value!r}, expected a number")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _extent(name: str, value: Any) -> int:
    (number,) = extents_of(name, [value])
    check(is_symbolic(number) or -(2**63) <= number < 2**63, f"{name} is {number}, which s64 cannot hold")
    return number


SCHEMAS = {
    "Concat": Schema(None, {"axis": whole()}, _concat_shape, common_type),
    "Expand": Schema(attributes={"shape": wholes()}, shape=lambda attrs, src: broadcast("dims", src, attrs["shape"])),
    "Gather": Schema(("src", "indices"), {"axis": whole(0)}, _gather_shape),
    "GenIndex": Schema(attributes={"axis": whole()}, shape=_index_shape, dtype=lambda dtypes: DataType.s32),
    "Pad": Schema(
        attributes={
            "pads_begin": wholes(),
            "pads_end": wholes(),
            "mode": one_of("constant", "edge", "reflect", "wrap"),
            "value": Attribute(_real, 0),
        },
        shape=_pad_shape,
    ),
    "Size": Schema((), {"value": Attribute(_extent)}, lambda attrs: (), lambda dtypes: DataType.s64),
    "Slice": Schema(attributes={"shape": wholes(), "starts": wholes(), "steps": wholes(())}, shape=_slice_shape),
    "StaticReshape": Schema(attributes={"shape": wholes(), "special_zero": flag(False)}, shape=_reshape_shape),
    "StaticTranspose": Schema(attributes={"order": wholes()}, shape=_transpose_shape),
    "End": Schema(shape=None, outputs=(0,)),
    "Wildcard": Schema(inputs=None, shape=None, outputs=None),
}
