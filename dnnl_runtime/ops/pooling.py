"""Pooling over the axes after batch and channels."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dnnl_runtime import api
from dnnl_runtime.api import Engine, EngineLike, PrimitiveDesc
from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.ops.operands import Array, Tensor, as_array, split_post_ops, with_rank
from dnnl_runtime.ops.recipe import run
from dnnl_runtime.problems import WindowAxis
from dnnl_runtime.problems.window import MAX_EXTENT, Padding, PerAxis, rounded_up, window_axes


def max_pool(
    x: Tensor,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    engine: EngineLike = "cpu",
) -> Array:
    """Take the maximum of each window. The stride defaults to the kernel, and `ceil_mode` rounds the output size up."""
    window = _window(kernel, stride, padding, dilation)
    return run(_describe, engine, {"src": as_array("x", x)}, algorithm="max", ceil_mode=ceil_mode, **window)


def avg_pool(
    x: Tensor,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    engine: EngineLike = "cpu",
) -> Array:
    """Average each window. The stride defaults to the kernel, and `ceil_mode` rounds the output size up.

    The part of a window that reaches beyond the padding never counts in the average.
    """
    src, window = as_array("x", x), _window(kernel, stride, padding, 1)
    post_ops = []
    if ceil_mode and count_include_pad:
        correction = _overhang_correction(_axes(src.shape, **window))
        is_wide = src.dtype in (np.float64, np.int32, np.uint32, np.int64, np.uint64)
        post_ops.append(("mul", correction if is_wide else correction.astype(np.float32)))
    chain, arrays = split_post_ops(post_ops, lambda operand: with_rank(operand, src.ndim))
    algorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    return run(
        _describe, engine, {"src": src, **arrays}, chain=chain, algorithm=algorithm, ceil_mode=ceil_mode, **window
    )


def _window(kernel: PerAxis, stride: PerAxis | None, padding: Padding, dilation: PerAxis) -> dict[str, Any]:
    strides = kernel if stride is None else stride
    return {"kernel": kernel, "strides": strides, "padding": padding, "dilations": dilation}


def _describe(
    engine: Engine, src: MemoryDesc, algorithm: str, ceil_mode: bool, post_ops: Any, **window: Any
) -> PrimitiveDesc:
    if ceil_mode:
        window["padding"] = [(axis.before, rounded_up(axis).after) for axis in _axes(src.dims, **window)]
    return api.pooling_forward(engine, src, algorithm=algorithm, post_ops=post_ops, **window)


def _axes(dims: tuple[int, ...], **window: Any) -> tuple[WindowAxis, ...]:
    """Return the window of each axis. The kernel may exceed the input, because `ceil_mode` allows that."""
    check(3 <= len(dims) <= 5, f"x has shape {dims}, expected batch, channels and 1 to 3 spatial axes")
    axes = window_axes([MAX_EXTENT] * (len(dims) - 2), **window)
    return tuple(axis._replace(input=size) for axis, size in zip(axes, dims[2:], strict=True))


@functools.lru_cache(maxsize=64)
def _overhang_correction(axes: tuple[WindowAxis, ...]) -> Array:
    """Return a factor for each output that takes the overhang of `ceil_mode` out of the average's divisor.

    The factor is the kernel's volume divided by the part of it that lies within the padded input.
    """
    factors = []
    for axis in axes:
        starts = np.arange(rounded_up(axis).output) * axis.stride
        factors.append(axis.kernel / np.minimum(axis.kernel, axis.before + axis.input + axis.after - starts))
    return np.asarray(functools.reduce(np.multiply.outer, factors))
