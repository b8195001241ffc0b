"""Views, and copies that only move elements. A graph does not distinguish between the two."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch

from dnnl_runtime.graph.building.algebra import arange, concat, flip, narrow, pad, pick, split, stack, swap_axes, tile
from dnnl_runtime.graph.building.indexing import summed_at
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.torch.aten.convolution import cropped_gradient
from dnnl_runtime.torch.aten.numbers import cast, rounded
from dnnl_runtime.torch.aten.rehearsal import rehearse
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


@converts("slice.Tensor")
def _slice(call: AtenCall, x: Traced, axis: int, start: int | None, end: int | None, step: int) -> Traced:
    return narrow(x, axis, from_front(start, x.shape[axis]), call.dims[axis], step)


@converts("split.Tensor", "unsafe_split.Tensor", "split_with_sizes")
def _split(call: AtenCall, x: Traced, sizes: Any, axis: int) -> list[Traced]:
    return split(x, axis, [call.dims_of_result(at)[axis] for at in range(len(call.dtypes))])


@converts("cat")
def _concatenate(call: AtenCall, parts: Sequence[Traced], axis: int) -> Traced:
    return concat([cast(part, call.dtype) for part in parts], axis)


@converts("stack")
def _stack(call: AtenCall, parts: Sequence[Traced], axis: int) -> Traced:
    return stack([cast(part, call.dtype) for part in parts], axis % len(call.dims))


@converts("repeat")
def _repeat(call: AtenCall, x: Traced, counts: Sequence[int]) -> Traced:
    return tile(x.reshape((1,) * (len(counts) - x.rank) + x.shape), counts)


@converts("flip")
def _flip(call: AtenCall, x: Traced, axes: Sequence[int]) -> Traced:
    return reduce(flip, axes if x.shape else (), x)


@converts("roll")
def _roll(call: AtenCall, x: Traced, shifts: Sequence[int], axes: Sequence[int]) -> Traced:
    require(axes, "it rolls the flattened tensor")
    for shift, axis in zip(shifts, axes, strict=True):
        if moved := shift % x.shape[axis]:
            x = concat(split(x, axis, [x.shape[axis] - moved, moved])[::-1], axis)
    return x


def _pad(mode: str, call: AtenCall, x: Traced, pads: Sequence[int], value: float = 0) -> Traced:
    """Pad a tensor. PyTorch lists the amounts starting from the last axis."""
    require(mode == "constant" or min(pads) >= 0, "it both crops and repeats")
    if all(same(amount, 0) for amount in pads):
        return x
    rehearse(torch.constant_pad_nd, x, (0, 1), value)
    dtype, pads = call.dtype, [*pads, *[0] * (2 * x.rank - len(pads))]
    require(dtype.is_float or dtype.bounds[0] <= value <= dtype.bounds[1], f"{value} does not fit in {dtype}")
    value = rounded(value, dtype) if dtype.is_float else int(bool(value) if dtype == "boolean" else value)
    begins, ends = tuple(pads[-2::-2]), tuple(pads[::-2])
    return cropped_gradient(x, begins, ends) or pad(x, begins, ends, mode, value)


def _repeated_border_gradient(mode: str, call: AtenCall, gradient: Traced, x: Traced, pads: Sequence[int]) -> Traced:
    require(min(pads) >= 0, "it both crops and repeats")
    gradient = gradient.widened()
    for axis, before, after in zip(reversed(range(x.rank)), pads[::2], pads[1::2], strict=False):
        sources = pad(arange(x.shape[axis]), [before], [after], mode)
        gradient = summed_at(gradient, axis, sources, x.shape[axis])
    return gradient.to(call.dtype)


def from_front(index: int | None, extent: int) -> int:
    return 0 if index is None else max(index + extent, 0) if index < 0 else index


converts("alias", "clone", "detach", "lift_fresh_copy")(lambda call, x, *_: x)
converts("view.default", "_unsafe_view", "squeeze", "unsqueeze")(lambda call, x, *_: x.reshape(call.dims))
converts("expand")(lambda call, x, *_: x.expand(call.dims))
converts("permute")(lambda call, x, order: x.transpose(order))
converts("transpose.int", "t")(lambda call, x, *axes: swap_axes(x, *axes) if x.rank > 1 else x)
converts("select.int")(lambda call, x, axis, index: pick(x, axis, index))
converts("unbind.int")(lambda call, x, axis: [pick(x, axis, at) for at in range(len(call.dtypes))])
converts("constant_pad_nd")(partial(_pad, "constant"))
for name, mode in {"reflection": "reflect", "replication": "edge"}.items():
    converts(*(f"{name}_pad{rank}d" for rank in (1, 2, 3)))(partial(_pad, mode))
    converts(*(f"{name}_pad{rank}d_backward" for rank in (1, 2, 3)))(partial(_repeated_border_gradient, mode))
