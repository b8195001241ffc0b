"""Convolutions, and the attributes that all windows share."""

from __future__ import annotations

import math
from typing import Any

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import full, narrow
from dnnl_runtime.graph.building.layers import convolution, places_of_taps
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.shapes import extents
from dnnl_runtime.problems.window import WindowAxis


def window(call: Call, x: Traced) -> dict[str, Any]:
    """Translate the node's strides, dilations and padding to the attributes of a graph op."""
    count = x.rank - 2
    check(count > 0, f"the input has dims {x.shape}, expected batch, channels and spatial axes")
    if count > 3:
        raise Unimplemented(f"it has {count} spatial axes, and up to 3 are supported")
    return window_on(call, count)


def window_on(call: Call, count: int) -> dict[str, Any]:
    """As `window`, for any number of spatial axes."""
    pads = call["pads"] or [0] * 2 * count
    attrs = {name: call[name] or [1] * count for name in ("strides", "dilations")}
    check(len(pads) == 2 * count and min(pads) >= 0, f"pads is {pads}, expected {2 * count} numbers of 0 or more")
    for name, values in attrs.items():
        check(len(values) == count and min(values) > 0, f"{name} is {values}, expected {count} numbers of 1 or more")
    auto_pad = call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") if call["auto_pad"] else "NOTSET"
    padding = {"pads_begin": pads[:count], "pads_end": pads[count:], "auto_pad": auto_pad.replace("NOTSET", "None")}
    return {**attrs, **padding, "data_format": "NCX"}


def convolution_attrs(call: Call, x: Traced, weights: Traced) -> dict[str, Any]:
    check(weights.rank == x.rank, f"the input has dims {x.shape} and the weights {weights.shape}")
    kernel = tuple(call["kernel_shape"] or weights.shape[2:])
    check(kernel == weights.shape[2:], f"kernel_shape is {kernel}, but the weights have dims {weights.shape}")
    return {**window(call, x), "groups": call["group"], "weights_format": "OIX"}


@converts("Conv")
def _conv(call: Call, x: Traced, weights: Traced, bias: Traced | None = None) -> Traced:
    return convolution(x, weights, bias, algorithm=call.algorithm, **convolution_attrs(call, x, weights))


@converts("ConvTranspose")
def _conv_transpose(call: Call, x: Traced, weights: Traced, bias: Traced | None = None) -> Traced:
    attrs, count = convolution_attrs(call, x, weights), x.rank - 2
    check(x.shape[1] == weights.shape[0], f"the input has dims {x.shape}, but the weights {weights.shape}")
    extras, wanted = list(call["output_padding"] or [0] * count), (call["output_shape"] or [])[-count:]
    check(len(extras) == count and len(wanted) in (0, count), f"output_padding and output_shape need {count} numbers")
    mode, strides = attrs["auto_pad"], attrs["strides"]
    if mode.startswith("SAME") and not wanted:
        wanted = [extent * stride for extent, stride in zip(x.shape[2:], strides, strict=True)]
    if mode != "None":
        attrs.update(auto_pad="None", pads_begin=[0] * count, pads_end=[0] * count)
    for axis, extent in enumerate(wanted):
        reach = (int(weights.shape[2 + axis]) - 1) * attrs["dilations"][axis] + 1
        surplus = (x.shape[2 + axis] - 1) * strides[axis] + reach + extras[axis] - extent
        if surplus < 0 and mode.startswith("SAME"):
            raise Unimplemented(f"runtimes disagree on {mode} where the result is longer than the windows reach")
        cut = max(surplus, 0)
        before = cut // 2 if mode == "SAME_UPPER" else cut - cut // 2
        attrs["pads_begin"][axis], attrs["pads_end"][axis] = before, cut - before
        extras[axis] += cut - surplus
    attrs.update(weights_format="IOX", output_padding=extras)
    return op("ConvTranspose", x, weights, bias, **attrs)


@converts("Col2Im")
def _col2im(call: Call, columns: Traced, image_shape: Traced, block_shape: Traced) -> Traced:
    image, block = extents(image_shape), fixed(extents(block_shape))
    check(
        0 < len(image) == len(block) and all(block), f"image_shape is {image} and block_shape {block}, which do not fit"
    )
    attrs = window_on(call, len(image))
    geometry = (attrs[name] for name in ("strides", "dilations", "pads_begin", "pads_end"))
    axes = list(map(WindowAxis, image, block, *geometry))
    check(all(axis.output > 0 for axis in axes), f"a block of {block} does not fit in an image of {image}")
    taps, windows = (places := places_of_taps(axes)).shape
    # Two inequalities become guards. An equality with a product of open dims would specialize all of them.
    fits = columns.rank == 3 and not columns.shape[1] % taps and windows <= columns.shape[2] <= windows
    check(fits, f"the input has dims {columns.shape}, expected (batch, channels * {taps}, {windows})")
    planes = columns.shape[0], columns.shape[1] // taps
    zeros = full((*planes, math.prod(image)), 0, columns.dtype)
    updates = narrow(columns, 2, 0, windows).reshape((*planes, places.size))
    algorithm = "max" if columns.dtype == "boolean" else "sum"
    sums = op(
        "Scatter", zeros.widened(), places.reshape((1, 1, places.size)), updates.widened(), axis=2, algorithm=algorithm
    )
    return sums.to(columns.dtype).reshape((*planes, *image))
