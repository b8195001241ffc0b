"""Convolution and pooling."""

from __future__ import annotations

from functools import partial
from typing import Any

from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.torch.aten.builder import Builder, Tensor
from dnnl_runtime.torch.aten.table import converts, require


@converts("convolution")
def _convolve(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: Dims,
    pads: Dims,
    dilations: Dims,
    is_transposed: bool,
    output_padding: Dims,
    groups: int,
) -> Tensor:
    require(b.dtype.is_float, "it multiplies integers, whose sums PyTorch wraps")
    rank = len(x.shape) - 2
    attrs = _window(rank, strides, pads)
    attrs.update(dilations=_each(rank, dilations), groups=groups)
    if is_transposed:
        extra = _each(rank, output_padding)
        return b.op("ConvTranspose", x, weights, bias, weights_format="IOX", output_padding=extra, **attrs)
    if (padding := b.origin(x, "Pad")) and _is_border_of_zeros(**padding.attrs):
        (x,) = padding.inputs
        for side in ("pads_begin", "pads_end"):
            attrs[side] = fixed(map(sum, zip(attrs[side], padding.attrs[side][2:], strict=True)))
    return b.op("Convolution", x, weights, bias, weights_format="OIX", algorithm=b.algorithm, **attrs)


def _max_pool(
    rank: int, b: Builder, x: Tensor, kernel: Dims, strides: Dims, pads: Dims, dilations: Dims, rounds_up: bool
) -> list[Tensor]:
    return [_pool("MaxPool", rank, b, x, kernel, strides, pads, rounds_up, dilations=_each(rank, dilations))]


def _average_pool(
    rank: int,
    b: Builder,
    x: Tensor,
    kernel: Dims,
    strides: Dims,
    pads: Dims,
    rounds_up: bool,
    counts_pads: bool,
    divisor: int | None,
) -> Tensor:
    require(divisor is None, "it has a divisor of its own")
    counts_pads = counts_pads and any(pads)
    require(not (counts_pads and rounds_up), "it counts the padding, but not what ceil_mode adds")
    return _pool("AvgPool", rank, b, x, kernel, strides, pads, rounds_up, exclude_pad=not counts_pads)


@converts("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_pool(b: Builder, x: Tensor, sizes: Dims) -> Tensor:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    require(not any(extent % size for extent, size in pairs), "its windows are of several sizes")
    kernel = fixed(extent // size for extent, size in pairs)
    return _pool("AvgPool", len(sizes), b, x, kernel, kernel, (0,), False, exclude_pad=True)


def _pool(
    kind: str, rank: int, b: Builder, x: Tensor, kernel: Dims, strides: Dims, pads: Dims, rounds_up: bool, **attrs: Any
) -> Tensor:
    require(b.dtype.is_float, f"it pools {b.dtype}")
    batched = b.reshape(x, (1,) * (rank + 2 - len(x.shape)) + x.shape)
    attrs |= _window(rank, strides or kernel, pads)
    pooled = b.op(kind, batched, kernel=_each(rank, kernel), rounding_type="ceil" if rounds_up else "floor", **attrs)
    return b.reshape(pooled, pooled.shape[-len(x.shape) :])


def _window(rank: int, strides: Dims, pads: Dims) -> dict[str, Any]:
    pads = _each(rank, pads)
    return {"strides": _each(rank, strides), "pads_begin": pads, "pads_end": pads, "data_format": "NCX"}


def _each(rank: int, values: Dims) -> Dims:
    return fixed(values) * (rank // len(values))


def _is_border_of_zeros(pads_begin: Dims, pads_end: Dims, mode: str, value: float) -> bool:
    is_spatial = not any((*pads_begin[:2], *pads_end[:2]))
    return mode == "constant" and not value and is_spatial and min(*pads_begin, *pads_end) >= 0


for rank in (2, 3):
    converts(f"max_pool{rank}d_with_indices")(partial(_max_pool, rank))
    converts(f"avg_pool{rank}d")(partial(_average_pool, rank))
