"""Lowering of the ops that only move elements. Most become views."""

from __future__ import annotations

import numpy as np

from dnnl_runtime import api
from dnnl_runtime.device import check_room
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.definition.schemas.structure import slice_steps, transposition
from dnnl_runtime.graph.lowering.orders import copy_for_reshape, gathered_order
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import among_ones, dense
from dnnl_runtime.graph.sizes.symbols import fixed, hint, is_symbolic
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.movement import index_type

_LEAST_INDICES = 4096  # Large enough that one table serves all usual lengths.
_MOST_INDICES = 2**31


def _reshape(site: Site) -> BufferView:
    """Return the source, which the site then views with the result's dims."""
    (src,) = site.inputs
    is_free = site.wanted_order is None and src.dtype.bits >= 8 and all(site.dims)
    layout = copy_for_reshape(src.layout, site.dims) if is_free else None
    return site.builder.convert(src, layout, site.name) if layout else src


def _slice(site: Site) -> BufferView:
    (src,), starts, steps = site.inputs, site.attrs["starts"], slice_steps(site.attrs)
    if not all(site.dims) or (src.dtype.bits >= 8 and all(step >= 0 for step in steps)):
        return site.builder.window(src, site.dims, starts, steps, site.name)
    dst = dense(site.dims, site.dtype)
    return site.call(api.copy, {"src": src}, {"dst": dst}, starts=fixed(starts), steps=fixed(steps))[0]


def _concat(site: Site) -> BufferView:
    srcs = [value for value in site.inputs if value.layout.size] or site.inputs[:1]
    if len(srcs) == 1:
        return srcs[0]
    # Mixed precision has narrowed some of the sources.
    if len({tensor.dtype for tensor in site.op.inputs}) < len({value.dtype for value in srcs}):
        srcs = [site.cast(value, site.dtype) for value in srcs]
    return site.run(api.concat, {f"srcs[{i}]": value for i, value in enumerate(srcs)}, axis=site.attrs["axis"])


def as_indices(site: Site, indices: BufferView) -> BufferView:
    """Convert integer indices to s32 or s64, which primitives take. Floats are left for the primitive to reject."""
    return indices if indices.dtype.is_float else site.cast(indices, index_type(indices.dtype))


def _gather(site: Site) -> BufferView:
    src, indices = site.inputs[0], as_indices(site, site.inputs[1])
    order = gathered_order(among_ones(src.layout.order, src.dims), site.attrs["axis"] % src.ndims, len(site.dims))
    dst = dense(site.dims, site.dtype, order)
    return site.call(api.gather, {"src": src, "indices": indices}, {"dst": dst}, axis=site.attrs["axis"])[0]


def _pad(site: Site) -> BufferView:
    begins, ends = fixed(site.attrs["pads_begin"]), fixed(site.attrs["pads_end"])
    if not any(begins + ends):
        return site.inputs[0]
    padding, mode, value = list(zip(begins, ends, strict=True)), site.attrs["mode"], site.attrs["value"]
    return site.run(api.pad, {"src": site.inputs[0]}, padding=padding, mode=mode, value=value)


def _index(site: Site) -> BufferView:
    """Lower `GenIndex` to a view of a constant table of 0, 1, 2 and so on."""
    axis = site.attrs["axis"] % site.rank
    count = length = site.dims[axis]
    if is_symbolic(length):
        count = _LEAST_INDICES
        while count < hint(length) or length > count:  # The second comparison becomes the guard.
            count *= 2
    if count > _MOST_INDICES:
        raise Unimplemented(f"it counts to {count}, and the limit is {_MOST_INDICES}")
    check_room(12 * count)  # 8 bytes each in NumPy's array, and 4 in the s32 copy.
    table = site.cast(site.literal(np.arange(count), DataType.s32), site.dtype)
    column = site.builder.window(table, (length,), (0,), (1,), site.name)
    return site.broadcast(column.with_axes(1, site.rank - 1 - axis), site.dims)


def _size(site: Site) -> BufferView:
    """Lower `Size`. Primitives see a symbol only as a dim, so its value is computed as a sum of that many ones."""
    if not is_symbolic(number := site.attrs["value"]):
        return site.literal(int(number), DataType.s64)
    ones = site.broadcast(site.literal([-1 if number < 0 else 1], DataType.s64), (abs(number),))
    return site.call(api.reduction, {"src": ones}, {"dst": dense((1,), DataType.s64)}, algorithm="sum")[0]


LOWERINGS: dict[str, Lowering] = {
    "Concat": _concat,
    "Expand": lambda site: site.broadcast(site.inputs[0], site.dims),
    "Gather": _gather,
    "GenIndex": _index,
    "Pad": _pad,
    "Size": _size,
    "Slice": _slice,
    "StaticReshape": _reshape,
    "StaticTranspose": lambda site: site.inputs[0].transposed(transposition(site.attrs, site.rank)),
}
