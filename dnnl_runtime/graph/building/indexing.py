"""Advanced indexing, expressed as a Gather on one axis. The caller checks that the indices are in range."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import along, full, positions
from dnnl_runtime.graph.building.bounds import bounds
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.layout import DataType


def flat_index(dims: Sequence[int], indices: Sequence[Traced]) -> Traced:
    """Return the row-major offset of the element at these indices. A negative index counts from the end."""
    flat = constant(0, DataType.s64)
    for axis, (extent, index) in enumerate(zip(dims, indices, strict=True)):
        place = index.to(DataType.s64) % extent if extent and bounds(index)[0] < 0 else index.to(DataType.s64)
        flat = flat * extent + place if axis else place
    return flat


def take(x: Traced, axis: int, indices: Sequence[Traced]) -> Traced:
    """NumPy's `x[:, i, j]`, where the axes from `axis` on get one tensor of indices each."""
    end = axis + len(indices)
    flat = indices[0] if len(indices) == 1 else flat_index(x.shape[axis:end], indices)
    return op("Gather", x.reshape((*x.shape[:axis], math.prod(x.shape[axis:end]), *x.shape[end:])), flat, axis=axis)


def take_along(x: Traced, indices: Traced, axis: int) -> Traced:
    """Gather as `np.take_along_axis` does: each index replaces its own coordinate on the axis."""
    fits = indices.rank == x.rank and all(a == axis or n <= x.shape[a] for a, n in enumerate(indices.shape))
    check(fits, f"the indices have dims {indices.shape}, which do not fit in {x.shape}")
    return take(x, 0, [indices if a == axis else positions(indices.shape, a) for a in range(x.rank)])


def summed_at(updates: Traced, axis: int, indices: Traced, extent: int) -> Traced:
    """The gradient of a Gather: each slice along the axis is added at its index, in a tensor of zeros."""
    zeros = full(replaced(updates.shape, axis, extent), 0, updates.dtype)
    return op("Scatter", zeros, along(indices, axis, updates.rank), updates, axis=axis, algorithm="sum")
