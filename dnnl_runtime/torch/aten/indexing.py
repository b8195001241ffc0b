"""Ops that read by index. `Gather` gives zeros where PyTorch raises an error, so every index is checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnl_runtime.graph.building.algebra import full, where
from dnnl_runtime.graph.building.indexing import summed_at, take, take_along
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


@converts("embedding")
def _embed(call: AtenCall, table: Traced, indices: Traced, *_: Any) -> Traced:
    return _take(call, table, 0, indices)


@converts("embedding_dense_backward")
def _table_gradient(
    call: AtenCall, gradient: Traced, indices: Traced, rows: int, padding: int, is_scaled_by_count: bool
) -> Traced:
    """Sum the gradient by index. The padding row gets an index outside the table, which Scatter skips."""
    indices = indices.reshape((indices.size,))
    gradient = gradient.reshape((indices.size, gradient.shape[-1])).widened()
    if is_scaled_by_count:
        counts = summed_at(full((indices.size, 1), 1, gradient.dtype), 0, indices, rows)
        gradient = gradient / op("Gather", counts, indices, axis=0)
    places = indices if padding == -1 else where(indices.differs(padding), indices, rows)
    return summed_at(gradient, 0, places, rows).to(call.dtype)


@converts("index_select")
def _take(call: AtenCall, x: Traced, axis: int, indices: Traced) -> Traced:
    check_indices(call, x, axis, indices, from_end=False)
    return op("Gather", x, indices, axis=axis).reshape(call.dims)


@converts("gather")
def _gather(call: AtenCall, x: Traced, axis: int, indices: Traced, *_: Any) -> Traced:
    check_indices(call, x, axis, indices, from_end=False)
    return take_along(x, indices, axis % x.rank)


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(call: AtenCall, x: Traced, entries: Sequence[Traced | None]) -> Traced:
    indices = {axis: each for axis, each in enumerate(entries) if each is not None}
    for axis, each in indices.items():
        check_indices(call, x, axis, each, from_end=True)
    first = min(indices)
    if max(indices) - first >= len(indices):  # Non-adjacent indexed axes come first in the result.
        x, first = x.transpose([*indices, *(axis for axis in range(x.rank) if axis not in indices)]), 0
    return take(x, first, list(indices.values()))


def check_indices(call: AtenCall, x: Traced, axis: int, indices: Traced, *, from_end: bool) -> None:
    require(x.shape, "it indexes a scalar")
    require(indices.dtype in ("s32", "s64"), f"the indices are {indices.dtype}")
    call.checks.indices(indices, x.shape[axis], from_end=from_end)
