"""Convolution and its gradients."""

from __future__ import annotations

import functools
from typing import Any

from dnnl_runtime.graph.building.algebra import flip, swap_axes
from dnnl_runtime.graph.building.layers import convolution, without_border
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import fixed, is_symbolic
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

_INTEGERS = "it multiplies integers, whose sums PyTorch wraps"
_SIDES = ("pads_begin", "pads_end")


@converts("convolution")
def _convolve(call: AtenCall, x: Traced, weights: Traced, bias: Traced | None, *geometry: Any) -> Traced:
    strides, pads, dilations, is_transposed, output_padding, groups = geometry
    require(call.dtype.is_float, _INTEGERS)
    attrs = window(x.rank - 2, strides, pads, dilations) | {"groups": groups}
    if is_transposed:
        extra = per_axis(x.rank - 2, output_padding)
        return op("ConvTranspose", x, weights, bias, weights_format="IOX", output_padding=extra, **attrs)
    return convolution(x, weights, bias, algorithm=call.options.algorithm, **attrs)


@converts("convolution_backward")
def _gradients(call: AtenCall, gradient: Traced, x: Traced, weights: Traced, *rest: Any) -> list[Traced | None]:
    _, strides, pads, dilations, is_transposed, output_padding, groups, wanted = rest
    require(x.dtype.is_float, _INTEGERS)
    attrs: dict[str, Any] = window(x.rank - 2, strides, pads, dilations) | {"groups": groups, "weights_format": "OIX"}
    # A transposed convolution is the data gradient of a plain one, so x and the result trade roles.
    src, diff_dst = (gradient, x) if is_transposed else (x, gradient)
    if is_transposed:
        extras = zip(per_axis(x.rank - 2, output_padding), attrs["strides"], strict=True)
        require(all(extra < stride for extra, stride in extras), "its output padding is a whole stride or more")
    results: list[Traced | None] = [None, None, None]
    if wanted[0] and is_transposed:
        results[0] = convolution(gradient, weights, None, algorithm=call.options.algorithm, **attrs)
    elif wanted[0]:
        results[0] = _data_gradient(call, gradient, weights, x.shape, attrs)
    if wanted[1]:
        src, own = without_border(src, attrs)
        results[1] = op("ConvolutionBackwardWeights", src, diff_dst, weights_shape=fixed(weights.shape), **own)
    if wanted[2]:
        results[2] = op("ReduceSum", gradient, axes=(0, *range(2, gradient.rank)))
    return results


def _data_gradient(call: AtenCall, gradient: Traced, weights: Traced, dims: Dims, attrs: dict[str, Any]) -> Traced:
    """Compute the input's gradient. With stride 1 it is a forward convolution, into which later ops can fuse."""
    (outputs, inputs, *kernel), groups = fixed(weights.shape), attrs["groups"]
    reaches = zip(kernel, attrs["dilations"], attrs["pads_begin"], strict=True)
    pads = tuple((taps - 1) * dilation - pad for taps, dilation, pad in reaches)
    if max(attrs["strides"]) > 1 or min(pads) < 0:
        return op("ConvolutionBackwardData", gradient, weights, dst_shape=dims, **attrs)
    if groups == 1:
        turned = swap_axes(weights, 0, 1)
    else:
        turned = swap_axes(weights.reshape((groups, outputs // groups, inputs, *kernel)), 1, 2)
        turned = turned.reshape((groups * inputs, outputs // groups, *kernel))
    turned = functools.reduce(flip, [axis for axis, taps in enumerate(kernel, 2) if taps > 1], turned)
    return convolution(gradient, turned, None, algorithm=call.options.algorithm, **attrs | dict.fromkeys(_SIDES, pads))


def cropped_gradient(x: Traced, begins: Dims, ends: Dims) -> Traced | None:
    """Fold a crop of a convolution's data gradient into its padding, or return None if that is not possible.

    `begins` and `ends` are the negative amounts of the pad op that does the cropping.
    """
    is_forward = x.kind == "Convolution" and max(x.attrs["strides"]) == 1
    if not (is_forward or x.kind == "ConvolutionBackwardData") or is_symbolic(*begins, *ends):
        return None
    if any((*begins[:2], *ends[:2])) or max(*begins, *ends) > 0:
        return None
    attrs = dict(x.attrs)
    for side, amounts in zip(_SIDES, (begins, ends), strict=True):
        attrs[side] = tuple(pad + (n if is_forward else -n) for pad, n in zip(attrs[side], amounts[2:], strict=True))
    if not is_forward:
        attrs["dst_shape"] = tuple(
            dim + before + after for dim, before, after in zip(x.shape, begins, ends, strict=True)
        )
    return op(x.kind, *x.inputs, **attrs) if min(*attrs["pads_begin"], *attrs["pads_end"]) >= 0 else None


def window(rank: int, strides: Dims, pads: Dims, dilations: Dims) -> dict[str, Any]:
    given = {"strides": strides, "pads_begin": pads, "pads_end": pads, "dilations": dilations}
    return {"data_format": "NCX", **{name: per_axis(rank, values) for name, values in given.items()}}


def per_axis(rank: int, values: Dims) -> Dims:
    return fixed(values) * (rank // len(values))
