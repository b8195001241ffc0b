"""Reading by index. `Gather` gives zeros where PyTorch raises an error, so every index is checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.builder import Builder, Tensor
from dnnl_runtime.torch.aten.numbers import cast, counting, demand_within
from dnnl_runtime.torch.aten.table import converts, require


@converts("embedding")
def _embed(b: Builder, table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return _take(b, table, 0, indices)


@converts("index_select")
def _take(b: Builder, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    _check_indices(b, x, axis, indices, from_end=False)
    return b.reshape(b.op("Gather", x, indices, axis=axis), b.dims)


@converts("gather")
def _gather(b: Builder, x: Tensor, axis: int, indices: Tensor, *_: Any) -> Tensor:
    _check_indices(b, x, axis, indices, from_end=False)
    rank = len(x.shape)
    places = [b.reshape(counting(b, n), replaced((1,) * rank, at, n)) for at, n in enumerate(indices.shape)]
    places[axis] = indices
    return _take_jointly(b, x, 0, places)


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(b: Builder, x: Tensor, entries: Sequence[Tensor | None]) -> Tensor:
    indices = {axis: each for axis, each in enumerate(entries) if each is not None}
    for axis, each in indices.items():
        _check_indices(b, x, axis, each, from_end=True)
    first = min(indices)
    if len(indices) == 1:
        return b.op("Gather", x, indices[first], axis=first)
    places = [_from_front(b, each, x.shape[axis]) for axis, each in indices.items()]
    if max(indices) - first >= len(indices):  # Indexed axes that are apart come first in the result.
        x, first = b.transpose(x, [*indices, *(axis for axis in range(len(x.shape)) if axis not in indices)]), 0
    return _take_jointly(b, x, first, places)


def _check_indices(b: Builder, x: Tensor, axis: int, indices: Tensor, *, from_end: bool) -> None:
    require(x.shape, "it indexes a scalar")
    require(indices.dtype in (DataType.s32, DataType.s64), f"the indices are {indices.dtype}")
    demand_within(b, indices, -x.shape[axis] if from_end else 0, x.shape[axis] - 1)


def _from_front(b: Builder, indices: Tensor, extent: int) -> Tensor:
    if b.bounds(indices)[0] >= 0:
        return indices
    return b.op("Mod", cast(b, indices, DataType.s64), cast(b, extent, DataType.s64))


def _take_jointly(b: Builder, x: Tensor, first: int, places: Sequence[Tensor]) -> Tensor:
    """Neighbouring axes as one. The places are checked, so nothing here can overflow unnoticed."""
    last = first + len(places)
    flat = cast(b, places[0], DataType.s64)
    for extent, place in zip(x.shape[first + 1 : last], places[1:], strict=True):
        flat = b.op("Add", b.op("Multiply", flat, cast(b, extent, DataType.s64)), cast(b, place, DataType.s64))
    merged = b.reshape(x, (*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:]))
    return b.op("Gather", merged, flat, axis=first)
