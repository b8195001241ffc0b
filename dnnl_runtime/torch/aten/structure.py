"""Views, and copies that only move elements. In a graph the two are the same."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.builder import Builder, Tensor
from dnnl_runtime.torch.aten.numbers import cast, combine, counting, rounded
from dnnl_runtime.torch.aten.rehearsal import rehearse
from dnnl_runtime.torch.aten.table import converts, require


@converts("alias", "clone", "detach", "lift_fresh_copy")
def _same(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return x


@converts("view.default", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return b.reshape(x, b.dims)


@converts("expand")
def _expand(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return b.expand(x, b.dims)


@converts("permute")
def _permute(b: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    return b.transpose(x, [axis % len(order) for axis in order])


@converts("transpose.int", "t")
def swap_axes(b: Builder, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return b.transpose(x, order)


@converts("slice.Tensor")
def _slice(b: Builder, x: Tensor, axis: int, start: int | None, end: int | None, step: int) -> Tensor:
    return b.narrow(x, axis, _from_front(start, x.shape[axis]), b.dims[axis], step)


@converts("select.int")
def _select(b: Builder, x: Tensor, axis: int, index: int) -> Tensor:
    return b.reshape(b.narrow(x, axis, _from_front(index, x.shape[axis]), 1), b.dims)


@converts("split.Tensor", "unsafe_split.Tensor")
def _split_evenly(b: Builder, x: Tensor, size: int, axis: int) -> list[Tensor]:
    return _split(b, x, [b.dims_of_result(at)[axis] for at in range(b.result_count)], axis)


@converts("split_with_sizes")
def _split(b: Builder, x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    return [b.narrow(x, axis, sum(sizes[:at]), size) for at, size in enumerate(sizes)]


@converts("unbind.int")
def _unbind(b: Builder, x: Tensor, axis: int) -> list[Tensor]:
    return [_select(b, x, axis, at) for at in range(b.result_count)]


@converts("cat")
def _concatenate(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [cast(b, part, b.dtype) for part in parts]
    return b.op("Concat", *parts, axis=axis) if parts[1:] else parts[0]


@converts("stack")
def _stack(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return _concatenate(b, [b.reshape(part, replaced(b.dims, axis, 1)) for part in parts], axis)


@converts("slice_scatter")
def _replace_slice(
    b: Builder, x: Tensor, part: Tensor, axis: int, start: int | None, end: Any = None, step: int = 1
) -> Tensor:
    require(step == 1, "it writes with a step")
    start = _from_front(start, x.shape[axis])
    stop = start + part.shape[axis]
    before = [b.narrow(x, axis, 0, start)] if start > 0 else []
    after = [b.narrow(x, axis, stop, x.shape[axis] - stop)] if stop < x.shape[axis] else []
    return _concatenate(b, [*before, part, *after], axis)


@converts("select_scatter")
def _replace_index(b: Builder, x: Tensor, part: Tensor, axis: int, index: int) -> Tensor:
    return _replace_slice(b, x, b.reshape(part, replaced(x.shape, axis, 1)), axis, index)


@converts("repeat")
def _repeat(b: Builder, x: Tensor, counts: Sequence[int]) -> Tensor:
    dims = (1,) * (len(counts) - len(x.shape)) + x.shape
    spread = b.reshape(x, [n for dim in dims for n in (1, dim)])
    return b.reshape(b.expand(spread, [n for pair in zip(counts, dims, strict=True) for n in pair]), b.dims)


@converts("flip")
def _flip(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes if x.shape else ():
        x = b.narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@converts("roll")
def _roll(b: Builder, x: Tensor, shifts: Sequence[int], axes: Sequence[int]) -> Tensor:
    require(axes, "it rolls the flattened tensor")
    for shift, axis in zip(shifts, axes, strict=True):
        if moved := shift % x.shape[axis]:
            rest = x.shape[axis] - moved
            x = b.op("Concat", b.narrow(x, axis, rest, moved), b.narrow(x, axis, 0, rest), axis=axis)
    return x


def _pad(mode: str, b: Builder, x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    """PyTorch lists the pads from the last axis."""
    require(mode == "constant" or min(pads) >= 0, "it both crops and repeats")
    if all(same(pad, 0) for pad in pads):
        return x
    rehearse(torch.constant_pad_nd, x, (0, 1), value)
    require(b.dtype.is_float or b.dtype.bounds[0] <= value <= b.dtype.bounds[1], f"{value} does not fit in {b.dtype}")
    pads = [*pads, *[0] * (2 * len(x.shape) - len(pads))]
    value = rounded(value, b.dtype) if b.dtype.is_float else int(bool(value) if b.dtype == DataType.boolean else value)
    return b.op("Pad", x, pads_begin=pads[-2::-2], pads_end=pads[::-2], mode=mode, value=value)


def _triangle(keeps: str, b: Builder, x: Tensor, diagonal: int) -> Tensor:
    rows, columns = x.shape[-2:]
    edge = combine(b, "Add", b.reshape(counting(b, rows), (rows, 1)), diagonal, DataType.s64)
    return b.op("Select", b.op(keeps, counting(b, columns), edge), x, b.constant(0, b.dtype))


def _from_front(index: int | None, extent: int) -> int:
    return 0 if index is None else max(index + extent, 0) if index < 0 else index


converts("constant_pad_nd")(partial(_pad, "constant"))
converts(*(f"reflection_pad{rank}d" for rank in (1, 2, 3)))(partial(_pad, "reflect"))
converts(*(f"replication_pad{rank}d" for rank in (1, 2, 3)))(partial(_pad, "edge"))
converts("tril")(partial(_triangle, "LessEqual"))
converts("triu")(partial(_triangle, "GreaterEqual"))
