"""Scan and scatter. Both combine elements in their order along an axis, and their integers wrap around."""

from __future__ import annotations

from typing import Unpack

from dnnl_runtime.api.descriptors.common import axis_of, describe, descriptor, inferred
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import InvalidArguments, choose
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Scan, Scatter
from dnnl_runtime.problems.accumulation import SCAN_ALGORITHMS, SCATTER_ALGORITHMS


@descriptor
def scan(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    algorithm: str = "sum",
    axis: int = -1,
    exclusive: bool = False,
    reverse: bool = False,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a cumulative "sum" or "mul" along an axis, like NumPy's `cumsum` and `cumprod`.

    With `exclusive`, each result leaves out the element at its own position. With `reverse`, the scan starts at the
    end.
    """
    axis, algorithm = axis_of(axis, src), choose("scan algorithm", algorithm, SCAN_ALGORITHMS, "scan_")
    dst = dst or inferred(src.dims, src.dtype)
    problem = Scan(src=src, dst=dst, axis=axis, algorithm=algorithm, exclusive=bool(exclusive), reverse=bool(reverse))
    return describe(problem, engine, options)


@descriptor
def scatter(
    engine: EngineLike,
    src: MemoryDesc | None,
    indices: MemoryDesc,
    updates: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    algorithm: str = "replace",
    axis: int = 0,
    distinct: bool = False,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a copy of src with updates written at the indices.

    For example, along axis 0 of a matrix, dst[indices[i, j], j] = updates[i, j]. `indices` broadcasts to the dims of
    `updates`, so one index can place a whole row. A negative index counts from the end, and an update whose index is
    out of range is skipped.

    With "replace", the last update to an element wins. The algorithms "sum", "mul", "max" and "min" combine the updates
    with the old element. With `distinct`, you promise that no two updates go to one element, so they can run in
    parallel.

    If src is None, dst is updated in place. The cost then depends only on the updates, which suits a key-value cache.
    """
    if not (whole := src or dst):
        raise InvalidArguments("without src, scatter needs the dst that it updates")
    axis, algorithm = axis_of(axis, whole), choose("scatter algorithm", algorithm, SCATTER_ALGORITHMS, "scatter_")
    dst = dst or inferred(whole.dims, whole.dtype)
    problem = Scatter(
        src=src, indices=indices, updates=updates, dst=dst, axis=axis, algorithm=algorithm, distinct=bool(distinct)
    )
    return describe(problem, engine, options)
