"""The gradients of pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from dnnl_runtime.graph.building.algebra import along, full
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.pooling import adaptive_lengths, adaptive_sums, batched, pooling_attrs
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


@torch.library.custom_op("dnnl::max_pool_backward", mutates_args=())
def _without_indices(
    gradient: torch.Tensor,
    x: torch.Tensor,
    rank: int,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    rounds_up: bool,
) -> torch.Tensor:
    """Max pooling backward that finds the maxima again. This body runs only if the op falls back to PyTorch."""
    name, geometry = f"max_pool{rank}d_with_indices", (kernel, strides, pads, dilations, rounds_up)
    _, indices = getattr(torch.ops.aten, name)(x, *geometry)
    return getattr(torch.ops.aten, f"{name}_backward")(gradient, x, *geometry, indices)  # type: ignore[no-any-return]


max_pool_backward = torch.ops.dnnl.max_pool_backward.default


@converts("dnnl.max_pool_backward")
def _of_maxima(call: AtenCall, gradient: Traced, x: Traced, rank: int, *geometry: Any) -> Traced:
    attrs = pooling_attrs(rank, *geometry)
    return op("MaxPoolBackward", batched(rank, x), batched(rank, gradient), **attrs).reshape(call.dims)


def _at_indices(rank: int, call: AtenCall, gradient: Traced, x: Traced, *rest: Any) -> Traced:
    planes, plane = math.prod(x.shape[:-rank]), math.prod(x.shape[-rank:])
    indices, updates = (each.reshape((planes, math.prod(each.shape[-rank:]))) for each in (rest[-1], gradient))
    zeros = full((planes, plane), 0, gradient.dtype)
    return op("Scatter", zeros, indices, updates, axis=1, algorithm="sum").reshape(call.dims)


def _of_averages(rank: int, call: AtenCall, gradient: Traced, x: Traced, *geometry: Any) -> Traced:
    kernel, strides, pads, rounds_up, counts_pads, divisor = geometry
    require(divisor is None, "it has a divisor of its own")
    require(not (rounds_up and counts_pads and any(pads)), "it rounds up, and counts its padding")
    attrs = pooling_attrs(rank, kernel, strides, pads, (1,), rounds_up)
    del attrs["dilations"]
    attrs |= {"src_shape": batched(rank, x).shape, "exclude_pad": not (counts_pads and any(pads))}
    return op("AvgPoolBackward", batched(rank, gradient), **attrs).reshape(call.dims)


def _of_adaptive_averages(rank: int, call: AtenCall, gradient: Traced, x: Traced) -> Traced:
    """Compute the gradient by adaptive pooling in the opposite direction, which sums just the right windows."""
    gradient = gradient.to(DataType.f32)
    for axis in range(x.rank - rank, x.rank):
        lengths = adaptive_lengths(x.shape[axis], gradient.shape[axis])
        gradient = adaptive_sums(gradient / along(lengths, axis, x.rank), axis, x.shape[axis])
    return gradient.to(call.dtype)


for rank in (2, 3):
    converts(f"max_pool{rank}d_with_indices_backward", f"adaptive_max_pool{rank}d_backward")(partial(_at_indices, rank))
    converts(f"avg_pool{rank}d_backward")(partial(_of_averages, rank))
    converts(f"_adaptive_avg_pool{rank}d_backward")(partial(_of_adaptive_averages, rank))
