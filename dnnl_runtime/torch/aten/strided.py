"""`as_strided` and `as_strided_scatter`, for strides that cover the memory of a dense tensor exactly once.

Adaptive pooling to one pixel restrides its result in this way to keep channels last, and so does its gradient.
"""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.torch.aten.numbers import cast
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


@converts("as_strided.default")
def _read(call: AtenCall, x: Traced, dims: Dims, strides: Dims, offset: int | None) -> Traced:
    old_order, new_order = _orders_in_memory(call, x, dims, strides, offset)
    return _from_memory(x.transpose(old_order), dims, new_order)


@converts("as_strided_scatter")
def _write(call: AtenCall, x: Traced, source: Traced, dims: Dims, strides: Dims, offset: int | None) -> Traced:
    require(source.shape == tuple(dims), f"the source has dims {source.shape}")
    old_order, new_order = _orders_in_memory(call, x, dims, strides, offset)
    return _from_memory(cast(source, call.dtype).transpose(new_order), x.shape, old_order)


def _orders_in_memory(
    call: AtenCall, x: Traced, dims: Dims, strides: Dims, offset: int | None
) -> tuple[Sequence[int], Sequence[int]]:
    """Return the memory order of the operand's axes and that of the new axes, each outermost first."""
    arrangement, order, size = call.arrangement_of_operand(), sorted(range(len(dims)), key=strides.__getitem__), 1
    require(arrangement.is_dense, "its operand has gaps in memory")
    for axis in order:
        require(dims[axis] == 1 or strides[axis] == size, "its strides skip or repeat elements")
        size *= dims[axis]
    require(not offset and size == x.size, "it covers only a part of its operand")
    return arrangement.order, order[::-1]


def _from_memory(elements: Traced, dims: Dims, order: Sequence[int]) -> Traced:
    return elements.reshape(dims[axis] for axis in order).transpose(map(order.index, range(len(order))))
