"""Layouts of 4-bit elements, seen as layouts of bytes."""

from __future__ import annotations

from dnnl_runtime.graph.sizes.layouts import Layout, replaced
from dnnl_runtime.layout import MemoryDesc


def in_bytes(source: Layout, target: Layout) -> tuple[MemoryDesc, MemoryDesc] | None:
    """Return both layouts as u8, or None unless both pack the same pairs of elements into their bytes."""
    if not (isinstance(source, MemoryDesc) and isinstance(target, MemoryDesc)) or target.is_any:
        return None
    axis = _paired_axis(source)
    if axis is None or axis != _paired_axis(target) or source.dtype != target.dtype:
        return None
    return _halved(source, axis), _halved(target, axis)


def _paired_axis(desc: MemoryDesc) -> int | None:
    digits = [digit for digit in desc.sub_axes if digit.extent > 1]
    odd = [digit for digit in digits if digit.stride % 2]
    if len(odd) != 1 or desc.offset0 % 2:
        return None
    ((axis, step, extent, stride),) = odd
    is_last = not desc.inner_blocks or desc.inner_blocks[-1] == (extent, axis)
    return axis if step == stride == 1 and is_last and not (extent % 2 or desc.dims[axis] % 2) else None


def _halved(desc: MemoryDesc, axis: int) -> MemoryDesc:
    blocks = [*desc.inner_blocks[:-1], *((size // 2, axis) for size, _ in desc.inner_blocks[-1:] if size > 2)]
    dims, strides = replaced(desc.dims, axis, desc.dims[axis] // 2), [(stride + 1) // 2 for stride in desc.strides]
    return MemoryDesc(dims, "u8", strides=strides, inner_blocks=blocks, offset0=desc.offset0 // 2)
