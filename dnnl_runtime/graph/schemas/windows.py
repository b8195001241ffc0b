"""Convolution and pooling: ops that slide a window."""

from __future__ import annotations

from dnnl_runtime.errors import check
from dnnl_runtime.graph.logical_tensor import Dims
from dnnl_runtime.graph.schemas.base import (
    DATA_FORMAT,
    Attrs,
    Schema,
    flag,
    inverse,
    one_of,
    per_axis,
    permuted,
    whole,
)
from dnnl_runtime.graph.schemas.products import product_type
from dnnl_runtime.problems.window import WindowAxis, window_axes


def channels_first(attrs: Attrs, rank: int) -> Dims:
    """The transposition from an op's `data_format` to NCX, which primitives take."""
    return tuple(range(rank)) if attrs["data_format"] == "NCX" else (0, rank - 1, *range(1, rank - 1))


def outputs_first(attrs: Attrs, rank: int) -> Dims:
    """The transposition from an op's `weights_format` to OIX."""
    return tuple(range(rank)) if attrs["weights_format"] == "OIX" else (rank - 1, rank - 2, *range(rank - 2))


def padded_axes(attrs: Attrs, inputs: Dims, kernel: int | Dims) -> tuple[WindowAxis, ...]:
    """The window on each spatial axis, with the padding that the op states or `auto_pad` implies."""

    def each(name: str, value: int | Dims) -> Dims:
        values = (value,) * len(inputs) if isinstance(value, int) else value
        check(len(values) == len(inputs), f"{name} is {value}, but src has {len(inputs)} spatial axes")
        return values

    kernel = each("kernel", kernel)
    strides, dilations = each("strides", attrs["strides"]), each("dilations", attrs.get("dilations", 1))
    check(min(strides) > 0, f"strides is {strides}, expected values of 1 or more")
    if attrs["auto_pad"] != "None":
        return tuple(
            _auto_padded(attrs["auto_pad"], axis) for axis in map(WindowAxis, inputs, kernel, strides, dilations)
        )
    begins, ends = each("pads_begin", attrs["pads_begin"]), each("pads_end", attrs["pads_end"])
    return tuple(map(WindowAxis, inputs, kernel, strides, dilations, begins, ends))


def sliding_axes(attrs: Attrs, inputs: Dims, kernel: int | Dims) -> tuple[WindowAxis, ...]:
    """`padded_axes`, validated and with the further padding that `rounding_type` "ceil" takes."""
    axes = padded_axes(attrs, inputs, kernel)
    if attrs.get("rounding_type") == "ceil":
        axes = tuple(map(_rounded_up, axes))
    _, kernel, strides, dilations, _, _ = zip(*axes, strict=True)
    return window_axes(inputs, kernel, strides, dilations, [(axis.before, axis.after) for axis in axes])


def _auto_padded(mode: str, axis: WindowAxis) -> WindowAxis:
    outputs = -(-axis.input // axis.stride)
    total = 0 if mode == "VALID" else max((outputs - 1) * axis.stride + axis.reach - axis.input, 0)
    before = (total + (mode == "SAME_LOWER")) // 2
    return axis._replace(before=before, after=total - before)


def _rounded_up(axis: WindowAxis) -> WindowAxis:
    """One more window if the last leaves a remainder, unless it would start past the input."""
    overhang = -(axis.input + axis.before + axis.after - axis.reach) % axis.stride
    starts_inside = axis.output * axis.stride < axis.before + axis.input
    return axis._replace(after=axis.after + overhang) if starts_inside else axis


def _src_order(attrs: Attrs, src: Dims) -> Dims:
    check(3 <= len(src) <= 5, f"src has dims {src}, expected batch, channels and 1 to 3 spatial axes")
    return channels_first(attrs, len(src))


def _convolution_shape(attrs: Attrs, src: Dims, weights: Dims, bias: Dims | None = None) -> Dims:
    order, groups = _src_order(attrs, src), attrs["groups"]
    both = f"src has dims {src} as {attrs['data_format']} and weights {weights} as {attrs['weights_format']}"
    check(len(weights) == len(src), f"{both}; they need the same rank")
    check(0 not in weights, f"weights have dims {weights}, and must not be empty")
    batch, channels, *inputs = permuted(src, order)
    oc, ic, *kernel = permuted(weights, outputs_first(attrs, len(src)))
    check(groups > 0 and oc % groups == 0, f"groups is {groups}, which does not divide the {oc} output channels")
    check(channels == groups * ic, f"{both}; src has {channels} channels, but the weights take {groups * ic}")
    check(bias in (None, (oc,)), f"bias has dims {bias}, expected {(oc,)}")
    axes = sliding_axes(attrs, tuple(inputs), tuple(kernel))
    return permuted((batch, oc, *(axis.output for axis in axes)), inverse(order))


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

SCHEMAS = {
    "Convolution": Schema(
        ("src", "weights", "bias"),
        {**_WINDOW, "dilations": per_axis(1), "groups": whole(1), "weights_format": one_of("XIO", "OIX")},
        _convolution_shape,
        product_type,
        optional_inputs=1,
    ),
    "MaxPool": Schema(attributes={**_POOLING, "dilations": per_axis(1)}, shape=_pooling_shape),
    "AvgPool": Schema(attributes={**_POOLING, "exclude_pad": flag()}, shape=_pooling_shape),
}
