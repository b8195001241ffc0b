"""Convolution and deconvolution."""

from __future__ import annotations

from typing import Any, Unpack

from dnnl_runtime.api.descriptors.common import (
    backward_of,
    check_static,
    describe,
    descriptor,
    forward,
    padding_and_rule,
    product_type,
)
from dnnl_runtime.api.descriptors.options import Options, post_ops_of
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import (
    Convolution,
    ConvolutionBackwardData,
    ConvolutionBackwardWeights,
    ConvolutionDepthwise,
    Deconvolution,
    DeconvolutionBackwardData,
    DeconvolutionBackwardWeights,
    DepthwiseOp,
)
from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS
from dnnl_runtime.problems.window import Padding, PerAxis, ruled_window, transposed_extents


@descriptor
def convolution_forward(
    engine: EngineLike,
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    bias: MemoryDesc | None = None,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding | str = 0,
    algorithm: str = "auto",
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a convolution over 1 to 3 spatial axes.

    Weights are [oc, ic, kernel...], or [groups, oc / groups, ic / groups, kernel...]. A dilation of 1 means no gaps, as
    in PyTorch.

    `padding` holds (before, after) for each spatial axis, and `after` may be negative by less than a stride.
    "same_upper" and "same_lower" pad so that the output size is ceil(input / stride). If the total padding is odd, the
    extra element goes at the end or at the start, respectively.
    """
    stated, rule = padding_and_rule(padding)
    geometry = _geometry("src", src, weights, (strides, dilations, stated), algorithm, rule=rule)
    dims = Convolution.dst_dims(src, weights, geometry["axes"])
    dst = dst or MemoryDesc(dims, product_type(src.dtype, weights.dtype, options), "any")
    problem = Convolution(src=src, weights=weights, bias=bias, dst=dst, prop_kind=forward(prop_kind), **geometry)
    for op in post_ops_of(options):
        if isinstance(op, DepthwiseOp):
            check_static("a convolution with a depthwise post-op", problem.tensors)
            return describe(ConvolutionDepthwise.after(problem, op), engine, options)
    return describe(problem, engine, options)


@backward_of(Convolution)
def convolution_backward_data(
    engine: EngineLike,
    diff_src: MemoryDesc,
    weights: MemoryDesc,
    diff_dst: MemoryDesc,
    *,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    algorithm: str = "auto",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a convolution's gradient for src. `hint`, the forward descriptor, supplies what is omitted."""
    geometry = _geometry("diff_src", diff_src, weights, (strides, dilations, padding), algorithm)
    problem = ConvolutionBackwardData(diff_src=diff_src, weights=weights, diff_dst=diff_dst, **geometry)
    return describe(problem, engine, options)


@backward_of(Convolution)
def convolution_backward_weights(
    engine: EngineLike,
    src: MemoryDesc,
    diff_weights: MemoryDesc,
    diff_dst: MemoryDesc,
    *,
    diff_bias: MemoryDesc | None = None,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    algorithm: str = "auto",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradients of a convolution's weights and bias. They are overwritten, not accumulated."""
    geometry = _geometry("src", src, diff_weights, (strides, dilations, padding), algorithm)
    problem = ConvolutionBackwardWeights(
        src=src, diff_dst=diff_dst, diff_weights=diff_weights, diff_bias=diff_bias, **geometry
    )
    return describe(problem, engine, options)


@descriptor
def deconvolution_forward(
    engine: EngineLike,
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    bias: MemoryDesc | None = None,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    algorithm: str = "auto",
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a transposed convolution, which is the transpose of the convolution from dst to src.

    Weights are [(groups,) oc, ic, kernel...], where oc counts the channels of dst. An omitted dst gets the smallest
    size that fits. An explicit one may be up to stride - 1 larger on each spatial axis.
    """
    if dst is None:
        extents = transposed_extents(src.dims[2:], _kernel("src", src, weights), strides, dilations, padding)
        channels = weights.dims[0] * (weights.dims[1] if weights.ndims > src.ndims else 1)
        dst = MemoryDesc((src.dims[0], channels, *extents), product_type(src.dtype, weights.dtype, options), "any")
    geometry = _geometry("dst", dst, weights, (strides, dilations, padding), algorithm, like=src)
    problem = Deconvolution(src=src, weights=weights, bias=bias, dst=dst, prop_kind=forward(prop_kind), **geometry)
    return describe(problem, engine, options)


@backward_of(Deconvolution)
def deconvolution_backward_data(
    engine: EngineLike,
    diff_src: MemoryDesc,
    weights: MemoryDesc,
    diff_dst: MemoryDesc,
    *,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    algorithm: str = "auto",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a deconvolution's gradient for src. `hint`, the forward descriptor, supplies what is omitted."""
    geometry = _geometry("diff_dst", diff_dst, weights, (strides, dilations, padding), algorithm, like=diff_src)
    problem = DeconvolutionBackwardData(diff_src=diff_src, weights=weights, diff_dst=diff_dst, **geometry)
    return describe(problem, engine, options)


@backward_of(Deconvolution)
def deconvolution_backward_weights(
    engine: EngineLike,
    src: MemoryDesc,
    diff_weights: MemoryDesc,
    diff_dst: MemoryDesc,
    *,
    diff_bias: MemoryDesc | None = None,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    algorithm: str = "auto",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradients for the weights and the bias. `hint`, the forward descriptor, supplies what is omitted."""
    geometry = _geometry("diff_dst", diff_dst, diff_weights, (strides, dilations, padding), algorithm, like=src)
    problem = DeconvolutionBackwardWeights(
        src=src, diff_dst=diff_dst, diff_weights=diff_weights, diff_bias=diff_bias, **geometry
    )
    return describe(problem, engine, options)


def _geometry(
    name: str,
    image: MemoryDesc,
    weights: MemoryDesc,
    window: tuple[PerAxis, PerAxis, Padding],
    algorithm: str,
    like: MemoryDesc | None = None,
    rule: str | None = None,
) -> dict[str, Any]:
    """Return the window and algorithm fields that all passes share. The windows slide over `image`."""
    check(not like or like.ndims == image.ndims, f"{name} has dims {image.dims}, expected the rank of {like}")
    fields = ruled_window(image.dims[2:], _kernel(name, image, weights), *window, rule)
    named = algorithm.removeprefix("de") if isinstance(algorithm, str) else algorithm
    return fields | {"algorithm": choose("algorithm", named, CONVOLUTION_ALGORITHMS, "convolution_")}


def _kernel(name: str, image: MemoryDesc, weights: MemoryDesc) -> tuple[int, ...]:
    ranks = f"{name} has dims {image.dims} and weights {weights.dims}"
    check(3 <= image.ndims <= 5, f"{ranks}; {name} needs batch, channels and 1 to 3 spatial axes")
    check(weights.ndims - image.ndims in (0, 1), f"{ranks}; weights need the rank of {name}, or one more for groups")
    check(not weights.is_runtime, f"weights are {weights}, and take no runtime dims")
    check(weights.size, f"weights have dims {weights.dims}, and must not be empty")
    return weights.dims[2 - image.ndims :]
