"""Ops that slide a window: convolutions, pooling, resampling and LRN."""

from __future__ import annotations

import math
from functools import partial

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.logical_tensor import Dims
from dnnl_runtime.graph.definition.schemas.base import (
    DATA_FORMAT,
    Attrs,
    Schema,
    flag,
    inverse,
    number,
    one_of,
    per_axis,
    permuted,
    reals,
    whole,
    wholes,
)
from dnnl_runtime.graph.definition.schemas.elementwise import check_broadcasts, check_per_channel
from dnnl_runtime.graph.definition.schemas.products import product_type
from dnnl_runtime.graph.sizes.symbols import is_symbolic, scaled
from dnnl_runtime.layout import RUNTIME_DIM
from dnnl_runtime.problems.algorithms import as_f32
from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS
from dnnl_runtime.problems.window import WindowAxis, check_axes, padded_by, rounded_up, rounding_up, window_axes


def channels_first(attrs: Attrs, rank: int) -> Dims:
    """The transposition from an op's `data_format` to NCX, which primitives take."""
    return tuple(range(rank)) if attrs["data_format"] == "NCX" else (0, rank - 1, *range(1, rank - 1))


def outputs_first(attrs: Attrs, rank: int) -> Dims:
    """The transposition from an op's `weights_format` to OIX."""
    letters = attrs["weights_format"].replace("X", "X" * (rank - 2))
    return (letters.index("O"), letters.index("I"), *range(letters.index("X"), letters.rindex("X") + 1))


def padded_axes(attrs: Attrs, inputs: Dims, kernel: int | Dims) -> tuple[WindowAxis, ...]:
    """The window on each spatial axis, with the padding that the op states or `auto_pad` implies."""

    each = partial(_each_axis, len(inputs))
    kernel = each("kernel", kernel)
    strides, dilations = each("strides", attrs["strides"]), each("dilations", attrs.get("dilations", 1))
    check(min(strides) > 0, f"strides is {strides}, expected values of 1 or more")
    if attrs["auto_pad"] != "None":
        rule = None if attrs["auto_pad"] == "VALID" else attrs["auto_pad"].lower()
        return tuple(padded_by(rule, axis) for axis in map(WindowAxis, inputs, kernel, strides, dilations))
    begins, ends = each("pads_begin", attrs["pads_begin"]), each("pads_end", attrs["pads_end"])
    return tuple(map(WindowAxis, inputs, kernel, strides, dilations, begins, ends))


def sliding_axes(attrs: Attrs, inputs: Dims, kernel: int | Dims) -> tuple[WindowAxis, ...]:
    """Like `padded_axes`, but validated, and with the extra padding that `rounding_type="ceil"` needs."""
    axes = padded_axes(attrs, inputs, kernel)
    if attrs.get("rounding_type") == "ceil":
        axes = tuple((rounding_up if is_symbolic(axis.input) else rounded_up)(axis) for axis in axes)
    _, kernel, strides, dilations, _, _ = zip(*axes, strict=True)
    window_axes([RUNTIME_DIM] * len(axes), kernel, strides, dilations, 0)
    check_axes(axes)
    return axes


def transposed_axes(attrs: Attrs, inputs: Dims, kernel: Dims) -> tuple[WindowAxis, ...]:
    """Return the windows of the forward convolution that maps a transposed convolution's result to `inputs`.

    The `input` of each axis is therefore the extent of that result.
    """
    padding = attrs.get("output_padding", 0)
    if isinstance(padding, tuple) and not any(padding[len(inputs) :]):  # oneDNN's default is twelve zeros.
        padding = padding[: len(inputs)]
    extras, axes = _each_axis(len(inputs), "output_padding", padding), []
    for axis, extra in zip(padded_axes({**attrs, "auto_pad": "None"}, inputs, kernel), extras, strict=True):
        check(extra >= 0, f"output_padding is {extras}, which must not be negative")
        whole = (axis.input - 1) * axis.stride + axis.reach + extra
        if attrs["auto_pad"] != "None":
            cut = 0 if attrs["auto_pad"] == "VALID" else whole - axis.input * axis.stride
            before = max(cut + (attrs["auto_pad"] == "SAME_LOWER"), 0) // 2
            axis = axis._replace(before=before, after=cut - before)
        axes.append(axis._replace(input=whole - axis.before - axis.after, after=axis.after - extra))
        check(axes[-1].input >= 0, f"the pads cut more than the whole result, of {whole} elements")
    return tuple(axes)


def resampled_extents(attrs: Attrs, inputs: Dims) -> Dims:
    sizes, scales = attrs["sizes"], attrs["scales"]
    check(bool(sizes) != bool(scales), "it needs either sizes or scales")
    check(len(sizes or scales) == len(inputs), f"{sizes or scales} is not one number for each of {len(inputs)} axes")
    check(all(each > 0 for each in sizes or scales) and math.inf not in scales, f"{sizes or scales} must be positive")
    return sizes or tuple(map(scaled, inputs, scales))


def _each_axis(count: int, name: str, value: int | Dims) -> Dims:
    values = (value,) * count if isinstance(value, int) else value
    check(len(values) == count, f"{name} is {value}, but src has {count} spatial axes")
    return values


def _src_order(attrs: Attrs, src: Dims) -> Dims:
    check(3 <= len(src) <= 5, f"src has dims {src}, expected batch, channels and 1 to 3 spatial axes")
    return channels_first(attrs, len(src))


def _convolution_shape(
    attrs: Attrs, src: Dims, weights: Dims, bias: Dims | None = None, *, transposed: bool = False
) -> Dims:
    order, groups = _src_order(attrs, src), attrs["groups"]
    both = f"src has dims {src} as {attrs['data_format']} and weights {weights} as {attrs['weights_format']}"
    check(len(weights) == len(src), f"{both}; they need the same rank")
    check(0 not in weights, f"weights have dims {weights}, and must not be empty")
    batch, channels, *inputs = permuted(src, order)
    oc, ic, *kernel = permuted(weights, outputs_first(attrs, len(src)))
    if transposed and ic == channels and groups > 0:  # The groups lie along I, as in ONNX and PyTorch.
        oc, ic = oc * groups, ic // groups
    check(groups > 0 and oc % groups == 0, f"groups is {groups}, which does not divide the {oc} output channels")
    check(channels == groups * ic, f"{both}; src has {channels} channels, but the weights take {groups * ic}")
    check(bias in (None, (oc,)), f"bias has dims {bias}, expected {(oc,)}")
    axes = (transposed_axes if transposed else sliding_axes)(attrs, tuple(inputs), tuple(kernel))
    return permuted((batch, oc, *(axis.input if transposed else axis.output for axis in axes)), inverse(order))


def _integer_convolution_shape(
    attrs: Attrs, src: Dims, weights: Dims, src_zps: Dims = (), weights_zps: Dims = ()
) -> Dims:
    check_broadcasts("src_zps", src_zps, src)
    check_broadcasts("weights_zps", weights_zps, weights)
    return _convolution_shape(attrs, src, weights)


def _checked_gradient(diff_dst: Dims, dst: Dims, result: Dims) -> Dims:
    check(diff_dst == dst, f"diff_dst has dims {diff_dst}, but the forward op gives {dst}")
    return result


def _data_gradient_shape(attrs: Attrs, diff_dst: Dims, weights: Dims) -> Dims:
    """Infer the dims of diff_src. The weights are those of the forward convolution, so their O and I swap roles."""
    src = attrs["dst_shape"] or _convolution_shape(_swapped(attrs), diff_dst, weights, transposed=True)
    return _checked_gradient(diff_dst, _convolution_shape(attrs, src, weights), src)


def _transposed_data_gradient_shape(attrs: Attrs, diff_dst: Dims, weights: Dims) -> Dims:
    order, groups = _src_order(attrs, diff_dst), attrs["groups"]
    check(len(weights) == len(diff_dst), f"diff_dst has dims {diff_dst} and weights {weights}; they need the same rank")
    oc, ic, *kernel = permuted(weights, outputs_first(attrs, len(weights)))
    if groups > 0 and oc == diff_dst[order[1]]:
        oc, ic = oc // groups, ic * groups
    return _convolution_shape({**attrs, "weights_format": "OIX"}, diff_dst, (ic, oc, *kernel))


def _weights_gradient_shape(attrs: Attrs, src: Dims, diff_dst: Dims, *, transposed: bool = False) -> Dims:
    weights: Dims = attrs["weights_shape"]
    return _checked_gradient(diff_dst, _convolution_shape(attrs, src, weights, transposed=transposed), weights)


def _swapped(attrs: Attrs) -> Attrs:
    return {**attrs, "weights_format": attrs["weights_format"].translate(str.maketrans("IO", "OI"))}


def _pooling_gradient_shape(attrs: Attrs, *inputs: Dims) -> Dims:
    src: Dims = attrs.get("src_shape") or inputs[0]
    return _checked_gradient(inputs[-1], _pooling_shape(attrs, src), src)


def _resampling_shape(attrs: Attrs, src: Dims, diff_dst: Dims | None = None) -> Dims:
    order = _src_order(attrs, src)
    dims = permuted(src, order)
    dst = permuted((*dims[:2], *resampled_extents(attrs, dims[2:])), inverse(order))
    return dst if diff_dst is None else _checked_gradient(diff_dst, dst, src)


def _lrn_shape(attrs: Attrs, src: Dims) -> Dims:
    check_per_channel(attrs, src)
    return src


def _pooling_shape(attrs: Attrs, src: Dims) -> Dims:
    order = _src_order(attrs, src)
    dims = permuted(src, order)
    axes = sliding_axes(attrs, dims[2:], attrs["kernel"])
    return permuted((*dims[:2], *(axis.output for axis in axes)), inverse(order))


_WINDOW = {
    "strides": per_axis(1),
    "pads_begin": per_axis(0),
    "pads_end": per_axis(0),
    "auto_pad": one_of("None", "VALID", "SAME_UPPER", "SAME_LOWER"),
    **DATA_FORMAT,
}
_POOLING = {"kernel": per_axis(), **_WINDOW, "rounding_type": one_of("floor", "ceil")}

_MAX_POOLING = {**_POOLING, "dilations": per_axis(1)}
_AVG_POOLING = {**_POOLING, "exclude_pad": flag()}
_CONVOLUTION = {**_WINDOW, "dilations": per_axis(1), "groups": whole(1), "weights_format": one_of("XIO", "OIX")}
_TRANSPOSED = {**_CONVOLUTION, "weights_format": one_of("XOI", "IOX"), "output_padding": per_axis(0)}
_RESAMPLING = {
    "mode": one_of("nearest", "linear", "bilinear", "trilinear"),
    "coordinate_transformation_mode": one_of("half_pixel"),
    "sizes": wholes(()),
    "scales": reals((), as_f32),
    **DATA_FORMAT,
}
_PRODUCT, _GRADIENTS = ("src", "weights", "bias"), ("src", "diff_dst")

SCHEMAS = {
    "Convolution": Schema(
        _PRODUCT,
        {**_CONVOLUTION, "algorithm": one_of(*CONVOLUTION_ALGORITHMS)},
        _convolution_shape,
        product_type,
        optional_inputs=1,
    ),
    "IntegerConvolution": Schema(
        ("src", "weights", "src_zps", "weights_zps"),
        _CONVOLUTION,
        _integer_convolution_shape,
        product_type,
        optional_inputs=2,
    ),
    "ConvolutionBackwardData": Schema(
        ("diff_dst", "weights"),
        {**_CONVOLUTION, "output_padding": per_axis(0), "dst_shape": wholes(())},
        _data_gradient_shape,
    ),
    "ConvolutionBackwardWeights": Schema(
        _GRADIENTS, {**_CONVOLUTION, "weights_shape": wholes()}, _weights_gradient_shape
    ),
    "ConvTranspose": Schema(
        _PRODUCT, _TRANSPOSED, partial(_convolution_shape, transposed=True), product_type, optional_inputs=1
    ),
    "ConvTransposeBackwardData": Schema(("diff_dst", "weights"), _TRANSPOSED, _transposed_data_gradient_shape),
    "ConvTransposeBackwardWeights": Schema(
        _GRADIENTS, {**_TRANSPOSED, "weights_shape": wholes()}, partial(_weights_gradient_shape, transposed=True)
    ),
    "MaxPool": Schema(attributes=_MAX_POOLING, shape=_pooling_shape),
    "MaxPoolBackward": Schema(_GRADIENTS, _MAX_POOLING, _pooling_gradient_shape),
    "AvgPool": Schema(attributes=_AVG_POOLING, shape=_pooling_shape),
    "AvgPoolBackward": Schema(("diff_dst",), {**_AVG_POOLING, "src_shape": wholes()}, _pooling_gradient_shape),
    "Interpolate": Schema(attributes=_RESAMPLING, shape=_resampling_shape),
    "InterpolateBackward": Schema(_GRADIENTS, _RESAMPLING, _resampling_shape),
    "LRN": Schema(
        attributes={"size": whole(), "alpha": number(1e-4), "beta": number(0.75), "k": number(1.0), **DATA_FORMAT},
        shape=_lrn_shape,
    ),
}
