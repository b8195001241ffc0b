"""Pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_runtime.device import check_room
from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.definition.schemas.windows import padded_axes, sliding_axes
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.onnx.algebra import euclidean_norm, full, reduce
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.convolutions import window
from dnnl_runtime.onnx.values import Value, constant, op
from dnnl_runtime.problems.window import WindowAxis


def _pooling_attrs(call: Call, x: Value) -> dict[str, Any]:
    attrs = window(call, x)
    # With auto_pad, the standard's formulas give the same size in either mode.
    rounding = "ceil" if call["ceil_mode"] and attrs["auto_pad"] == "None" else "floor"
    return {**attrs, "kernel": call["kernel_shape"], "rounding_type": rounding}


@converts("MaxPool")
def _max_pool(call: Call, x: Value) -> Value:
    return op("MaxPool", x, **_pooling_attrs(call, x))


@converts("AveragePool")
def _average_pool(call: Call, x: Value) -> Value:
    attrs, counts_pads = _pooling_attrs(call, x), bool(call["count_include_pad"])
    if max(attrs["dilations"]) == 1 and not (counts_pads and attrs["rounding_type"] == "ceil"):
        del attrs["dilations"]
        return op("AvgPool", x, exclude_pad=not counts_pads, **attrs)
    geometry = attrs, fixed(x.shape[2:]), tuple(attrs["kernel"])
    axes, wide = sliding_axes(*geometry), x.widened()
    stated = padded_axes(*geometry)
    if counts_pads and axes != stated and max(attrs["dilations"]) > 1:
        raise Unimplemented("ONNX's tests and ONNX Runtime disagree on a dilated window that ends beyond counted pads")
    taps = [_taps(*pair, counts_pads) for pair in zip(axes, stated, strict=True)]
    return (_window_sums(wide, axes) / constant(functools.reduce(np.multiply.outer, taps), wide.dtype)).to(x.dtype)


@converts("LpPool")
def _lp_pool(call: Call, x: Value) -> Value:
    attrs = _pooling_attrs(call, x)
    axes = sliding_axes(attrs, fixed(x.shape[2:]), tuple(attrs["kernel"]))
    return _window_sums(_powers(call, x), axes).apply("Power", 1 / call["p"]).to(x.dtype)


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call, x: Value) -> Value:
    return reduce("Max" if call.node.op_type == "GlobalMaxPool" else "Mean", x, range(2, x.rank), keep=True)


@converts("GlobalLpPool")
def _global_lp_pool(call: Call, x: Value) -> Value:
    if call["p"] == 2:
        return euclidean_norm(x, range(2, x.rank))
    return reduce("Sum", _powers(call, x), range(2, x.rank), keep=True).apply("Power", 1 / call["p"]).to(x.dtype)


def _powers(call: Call, x: Value) -> Value:
    check(call["p"] > 0, f"p is {call['p']}, expected 1 or more")
    return x.widened().apply("Abs").apply("Power", call["p"])


def _window_sums(x: Value, axes: Sequence[WindowAxis]) -> Value:
    """A depthwise convolution with ones."""
    channels = int(x.shape[1])
    _, kernel, strides, dilations, begins, ends = zip(*axes, strict=True)
    shared: dict[str, Any] = {"data_format": "NCX", "weights_format": "OIX", "groups": channels, "algorithm": "direct"}
    attrs: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads_begin": begins, "pads_end": ends}
    return op("Convolution", x, full((channels, 1, *kernel), 1, x.dtype), **attrs | shared)


def _taps(axis: WindowAxis, stated: WindowAxis, counts_pads: bool) -> Any:
    """How many elements each window averages. What ceil_mode adds to the stated padding never counts."""
    check_room(16 * axis.output * axis.kernel)
    places = np.add.outer(np.arange(axis.output) * axis.stride, np.arange(axis.kernel) * axis.dilation) - axis.before
    low, high = (-stated.before, axis.input + stated.after) if counts_pads else (0, axis.input)
    return ((low <= places) & (places < high)).sum(axis=1)
