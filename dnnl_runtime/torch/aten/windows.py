"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from dnnl_runtime.graph.building.layers import average_pool, convolution
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


@converts("convolution")
def _convolve(call: AtenCall, x: Traced, weights: Traced, bias: Traced | None, *geometry: Any) -> Traced:
    strides, pads, dilations, is_transposed, output_padding, groups = geometry
    require(call.dtype.is_float, "it multiplies integers, whose sums PyTorch wraps")
    attrs = _window(x.rank - 2, strides, pads, dilations) | {"groups": groups}
    if is_transposed:
        extra = _each(x.rank - 2, output_padding)
        return op("ConvTranspose", x, weights, bias, weights_format="IOX", output_padding=extra, **attrs)
    return convolution(x, weights, bias, algorithm=call.options.algorithm, **attrs)


def _max_pool(rank: int, call: AtenCall, x: Traced, *geometry: Any) -> list[Traced]:
    return [_pool(partial(op, "MaxPool"), rank, x, *geometry)]


def _average_pool(rank: int, call: AtenCall, x: Traced, *geometry: Any) -> Traced:
    kernel, strides, pads, rounds_up, counts_pads, divisor = geometry
    require(divisor is None, "it has a divisor of its own")
    pool = partial(average_pool, counts_pads=counts_pads and any(pads))
    return _pool(pool, rank, x, kernel, strides, pads, (1,), rounds_up)


@converts("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_pool(call: AtenCall, x: Traced, sizes: Dims) -> Traced:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    require(not any(extent % size for extent, size in pairs), "its windows are of several sizes")
    kernel = fixed(extent // size for extent, size in pairs)
    return _average_pool(len(sizes), call, x, kernel, kernel, (0,), False, False, None)


def _pool(pool: Callable[..., Traced], rank: int, x: Traced, *geometry: Any) -> Traced:
    """PyTorch pools an image without a batch too."""
    kernel, strides, pads, dilations, rounds_up = geometry
    require(x.dtype.is_float, f"it pools {x.dtype}")
    batched, attrs = x.reshape((1,) * (rank + 2 - x.rank) + x.shape), _window(rank, strides or kernel, pads, dilations)
    pooled = pool(batched, kernel=_each(rank, kernel), rounding_type="ceil" if rounds_up else "floor", **attrs)
    return pooled.reshape(pooled.shape[-x.rank :])


def _window(rank: int, strides: Dims, pads: Dims, dilations: Dims) -> dict[str, Any]:
    given = {"strides": strides, "pads_begin": pads, "pads_end": pads, "dilations": dilations}
    return {"data_format": "NCX", **{name: _each(rank, values) for name, values in given.items()}}


def _each(rank: int, values: Dims) -> Dims:
    return fixed(values) * (rank // len(values))


for rank in (2, 3):
    converts(f"max_pool{rank}d_with_indices")(partial(_max_pool, rank))
    converts(f"avg_pool{rank}d")(partial(_average_pool, rank))
