"""Shuffle, concat, gather, pad and copy."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from dnnl_runtime.api.descriptors.common import (
    axis_of,
    backward_of,
    describe,
    descriptor,
    forward,
    inferred,
    sources,
)
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import DataType, MemoryDesc, integer, integers
from dnnl_runtime.problems import Concat, Copy, Gather, Pad, Shuffle, ShuffleBackward
from dnnl_runtime.problems.movement import PAD_MODES
from dnnl_runtime.problems.window import Padding, padding_pairs


@descriptor
def shuffle_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    group_size: int,
    axis: int = 1,
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a channel shuffle, which views the axis as [size / group_size, group_size] and transposes it.

    For example, 6 channels with `group_size=2` come out in the order 0, 2, 4, 1, 3, 5.
    """
    problem = Shuffle(
        src=src,
        dst=dst or inferred(src.dims, src.dtype),
        axis=axis_of(axis, src),
        group_size=integer("group_size", group_size),
        prop_kind=forward(prop_kind),
    )
    return describe(problem, engine, options)


@backward_of(Shuffle)
def shuffle_backward(
    engine: EngineLike,
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    *,
    group_size: int,
    axis: int = 1,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradient of a shuffle. Pass the same `group_size` as to the forward pass."""
    axis, group_size = axis_of(axis, diff_dst), integer("group_size", group_size)
    problem = ShuffleBackward(diff_dst=diff_dst, diff_src=diff_src, axis=axis, group_size=group_size)
    return describe(problem, engine, options)


@descriptor
def concat(
    engine: EngineLike,
    srcs: Sequence[MemoryDesc],
    dst: MemoryDesc | None = None,
    *,
    axis: int,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a concatenation along an axis. Execute it with `srcs=[...]`. In `scales`, source i is "srcs[i]"."""
    srcs = sources(srcs)
    axis = axis_of(axis, srcs[0])
    dst = dst or inferred(Concat.dst_dims(srcs, axis), srcs[0].dtype)
    return describe(Concat(srcs=srcs, dst=dst, axis=axis), engine, options)


@descriptor
def gather(
    engine: EngineLike,
    src: MemoryDesc,
    indices: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    axis: int = 0,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe NumPy's `take`. A negative index counts from the end, and one that is out of range gives zeros."""
    axis = axis_of(axis, src)
    dst = dst or inferred(Gather.dst_dims(src, indices, axis), src.dtype)
    return describe(Gather(src=src, indices=indices, dst=dst, axis=axis), engine, options)


@descriptor
def pad(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    padding: Padding,
    mode: str = "constant",
    value: float = 0,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the padding of a tensor. `padding` holds (before, after) for every axis, and a negative amount crops.

    `mode` is "constant", "edge", "reflect" or "wrap", as in NumPy. If src is a float, `value` is rounded to its type.
    If src is an integer, `value` must fit its type exactly.
    """
    check(isinstance(value, numbers.Real), f"value is {value!r}, expected a number")
    pairs = padding_pairs(padding, src.ndims)
    problem = Pad(
        src=src,
        dst=dst or MemoryDesc(Pad.dst_dims(src, pairs), src.dtype, "any"),
        padding=pairs,
        mode=choose("mode", mode, PAD_MODES),
        value=_held_by(src.dtype, value),
    )
    return describe(problem, engine, options)


@descriptor
def copy(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc,
    *,
    starts: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a strided slice: dst[i] = src[starts + i * steps] on each axis.

    Steps default to 1. Starts default to the first element, or to the last one where the step is negative.
    """
    steps = (1,) * src.ndims if steps is None else integers("steps", steps)
    if starts is None:
        starts = [extent - 1 if step < 0 else 0 for extent, step in zip(src.dims, steps, strict=False)]
    return describe(Copy(src=src, dst=dst, starts=integers("starts", starts), steps=steps), engine, options)


def _held_by(dtype: DataType, value: float) -> float:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            rounded = float(np.array(float(value)).astype(dtype.numpy))
        return math.nan if math.isnan(rounded) else rounded + 0.0  # Equal problems must have equal values.
    low, high = dtype.bounds
    check(low <= value < high + 1 and value == int(value), f"value is {value}, which {dtype} cannot hold")
    return int(value)
