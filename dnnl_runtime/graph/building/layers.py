"""The layers whose rules are the same in every format. Images have their channels on axis 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.building.algebra import full, positions, where
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.definition.schemas.windows import padded_axes, sliding_axes
from dnnl_runtime.graph.sizes.layouts import Dims, unmerged_rows
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.window import WindowAxis


def matmul(a: Traced, b: Traced, bias: Traced | None = None, *, dtype: DataType | None = None) -> Traced:
    """Multiply as `np.matmul` does. The result has the type of `a` by default.

    Exporters often merge the leading axes before a product and split them after it. Those reshapes would hide fusions
    from the compiler, so the product is built on the original axes.
    """
    product = op("MatMul", a, b, bias, dtype=dtype or a.dtype)
    if not bias or bias.rank == 1:
        a, b = _unmerged(a, b)
    is_swapped = b.kind == "StaticTranspose" and b.attrs["order"] == (*range(b.rank - 2), b.rank - 1, b.rank - 2)
    if not is_swapped and a is product.inputs[0] and b is product.inputs[1]:
        return product
    weights = b.inputs[0] if is_swapped else b
    return op("MatMul", a, weights, bias, dtype=product.dtype, transpose_b=is_swapped).reshape(product.shape)


def _unmerged(a: Traced, b: Traced) -> tuple[Traced, Traced]:
    if a.rank == b.rank == 2 and (dims := unmerged_rows(a.before_reshape.shape, a.shape[1])):
        return a.reshape(dims), b
    if a.rank == b.rank == 3 and same(a.shape[0], b.shape[0]):
        for batch in (a.before_reshape.shape[:-2], b.before_reshape.shape[:-2]):
            if len(batch) > 1 and same(math.prod(batch), a.shape[0]):
                return a.reshape((*batch, *a.shape[1:])), b.reshape((*batch, *b.shape[1:]))
    return a, b


def attention(
    query: Traced,
    key: Traced,
    value: Traced,
    mask: Traced | None,
    scale: float | None = None,
    causal: str = "none",
    *,
    window: int = 0,
    lengths: Traced | None = None,
) -> Traced:
    """Attention on tensors of [batch, heads, length, depth]. The keywords are those of the primitive."""
    scale = 1 / math.sqrt(int(query.shape[-1]) or 1) if scale is None else scale
    attrs: dict[str, Any] = {"scale": scale, "causal": causal, "window": window, "has_lengths": lengths is not None}
    return op("Attention", query, key, value, mask, lengths, **attrs)


def convolution(x: Traced, weights: Traced, bias: Traced | None, **attrs: Any) -> Traced:
    x, attrs = without_border(x, attrs)
    attrs.update(data_format="NCX", weights_format="OIX")
    return op("Convolution", x, weights, bias, **attrs)


def without_border(x: Traced, attrs: dict[str, Any]) -> tuple[Traced, dict[str, Any]]:
    """Fold a preceding Pad that adds zeros around the image into the convolution's own padding."""
    if x.kind != "Pad" or attrs.get("auto_pad", "None") != "None" or not _is_border_of_zeros(**x.attrs):
        return x, attrs
    sides = ("pads_begin", "pads_end")
    return x.inputs[0], attrs | {
        side: tuple(map(sum, zip(attrs[side], x.attrs[side][2:], strict=True))) for side in sides
    }


def _is_border_of_zeros(pads_begin: Dims, pads_end: Dims, mode: str, value: float) -> bool:
    if is_symbolic(*pads_begin, *pads_end):
        return False
    is_spatial = not any((*pads_begin[:2], *pads_end[:2]))
    return mode == "constant" and not value and is_spatial and min(*pads_begin, *pads_end) >= 0


def average_pool(x: Traced, counts_pads: bool, **attrs: Any) -> Traced:
    """Average pooling with the attributes of MaxPool. The extra padding of ceil mode never counts in the divisor."""
    if max(attrs["dilations"]) == 1:
        del attrs["dilations"]
        return op("AvgPool", x, exclude_pad=not counts_pads, **attrs)
    geometry = {"auto_pad": "None", **attrs}, x.shape[2:], tuple(attrs["kernel"])
    axes, wide = sliding_axes(*geometry), x.widened()
    if not counts_pads:
        return (window_sums(wide, axes) / window_sums(full((1, 1, *x.shape[2:]), 1, wide.dtype), axes)).to(x.dtype)
    if any(a.output != b.output for a, b in zip(axes, padded_axes(*geometry), strict=True)):
        raise Unimplemented("runtimes disagree on a dilated window that ends beyond counted pads")
    return (window_sums(wide, axes) / math.prod(attrs["kernel"])).to(x.dtype)


def places_of_taps(axes: Sequence[WindowAxis]) -> Traced:
    """Return a [taps, windows] tensor of the row-major pixel index that each tap reads; image size in the padding."""
    dims = (*(axis.kernel for axis in axes), *(axis.output for axis in axes))
    image = math.prod(axis.input for axis in axes)
    dtype = DataType.s32 if image * len(axes) < 2**31 else DataType.s64
    places, stride = constant(0, dtype), 1
    for number, axis in reversed([*enumerate(axes)]):
        origins = positions(dims, len(axes) + number, dtype) * axis.stride - axis.before
        pixels = origins + positions(dims, number, dtype) * axis.dilation
        places = places + where((pixels >= 0) & (pixels < axis.input), pixels * stride, image)
        stride *= axis.input
    return places.apply("Minimum", image).reshape((math.prod(dims[: len(axes)]), math.prod(dims[len(axes) :])))


def window_sums(x: Traced, axes: Sequence[WindowAxis]) -> Traced:
    """Sum each window, as a depthwise convolution whose weights are ones."""
    channels = int(x.shape[1])
    _, kernel, strides, dilations, begins, ends = zip(*axes, strict=True)
    window = {"strides": strides, "dilations": dilations, "pads_begin": begins, "pads_end": ends}
    return convolution(x, full((channels, 1, *kernel), 1, x.dtype), None, groups=channels, algorithm="direct", **window)


def batch_norm(x: Traced, gamma: Traced | None, beta: Traced | None, *moments: Traced, epsilon: float) -> Traced:
    """Batch normalization for inference. `moments` are the mean and the variance."""
    vectors = *_affine(x, gamma, beta, x.shape[1:2]), *(as_parameter(x, each) for each in moments)
    are_known = all(each.array is not None and same(each.shape, x.shape[1:]) for each in vectors)
    if x.rank == 2 and x.dtype == "f32" and are_known:  # As arithmetic, it can be the post-ops of a dense layer.
        gamma, beta, mean, variance = vectors
        rows = x.before_reshape if same(x.before_reshape.shape[-1:], x.shape[1:]) else x
        return ((rows - mean) * (gamma / (variance + epsilon).apply("Sqrt")) + beta).reshape(x.shape)
    return op("BatchNormInference", x, *vectors, epsilon=epsilon, data_format="NCX")


def group_norm(x: Traced, groups: int, gamma: Traced | None, beta: Traced | None, epsilon: float) -> Traced:
    affine = _affine(x, gamma, beta, x.shape[1:2]) if gamma or beta else ()
    attrs = {"groups": groups, "epsilon": epsilon, "use_affine": bool(affine), "keep_stats": False}
    return x.apply("GroupNorm", *affine, data_format="NCX", **attrs)


def layer_norm(x: Traced, axis: int, gamma: Traced | None, beta: Traced | None, epsilon: float) -> Traced:
    """Normalize over all axes from `axis` on."""
    affine = _affine(x, gamma, beta, x.shape[axis:]) if gamma or beta else ()
    return op("LayerNorm", x, *affine, begin_norm_axis=axis, epsilon=epsilon, use_affine=bool(affine), keep_stats=False)


def as_parameter(x: Traced, vector: Traced) -> Traced:
    """Convert a norm's scale, shift or statistic to the type that the op takes: f64 if x is f64, and else f32."""
    return vector.to(DataType.f64 if x.dtype == "f64" else DataType.f32)


def _affine(x: Traced, gamma: Traced | None, beta: Traced | None, dims: Dims) -> list[Traced]:
    return [as_parameter(x, given or full(dims, neutral, DataType.f32)) for given, neutral in ((gamma, 1), (beta, 0))]
