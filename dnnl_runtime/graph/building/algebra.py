"""Tensor operations that the converters of all formats share, mostly under NumPy's names."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.folding import limits
from dnnl_runtime.graph.building.traced import Operand, Traced, constant, op
from dnnl_runtime.graph.sizes.layouts import Dims, replaced
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType


def axis_of(axis: int, rank: int) -> int:
    check(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return int(axis) % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    check(len(set(found)) == len(found), f"the axes {found} hold one twice")
    return found


def along(vector: Traced, axis: int, rank: int) -> Traced:
    """Reshape a vector to lie along `axis` of a tensor with this rank, so that it broadcasts over the other axes."""
    return vector.reshape(replaced((1,) * rank, axis, vector.size))


def full(shape: Iterable[int], number: float, dtype: DataType) -> Traced:
    return constant(number, dtype).expand(shape)


def arange(count: int, dtype: DataType = DataType.s32) -> Traced:
    """Return 0, 1, ..., count - 1. The count may be a symbol."""
    return op("GenIndex", full((count,), 0, DataType.s32), axis=0).to(dtype)


def progression(count: int, start: Traced, step: Traced) -> Traced:
    values = arange(count, start.dtype)
    values = values if step.is_always(1) else values * step
    return values if start.is_always(0) else values + start


def positions(shape: Dims, axis: int, dtype: DataType = DataType.s32) -> Traced:
    """Each element's index on the axis, ready to broadcast to the shape."""
    return along(arange(shape[axis], dtype), axis, len(shape))


def where(condition: Traced, chosen: Traced, otherwise: Operand) -> Traced:
    return op("Select", condition, chosen, chosen.like(otherwise))


def relu(x: Traced) -> Traced:
    return x.apply("ReLU") if x.dtype.is_float else x.apply("Maximum", 0)


def absolute(x: Traced) -> Traced:
    return x.apply("Abs") if x.dtype.is_float else x.apply("Maximum", -x) if x.dtype.bounds[0] else x


def clamp(x: Traced, low: Traced | None, high: Traced | None) -> Traced:
    """Clamp x between optional bounds. Where `low` exceeds `high`, the result is `high`."""
    if x.dtype.is_float and x.dtype != "f64" and low and high and not low.rank + high.rank:
        least, most = (math.nan if each.array is None else float(each.array) for each in (low, high))
        if -math.inf < least <= most < math.inf:
            return x.apply("Clamp", min=least, max=most)
    x = x.apply("Maximum", low) if low else x
    return x.apply("Minimum", high) if high else x


def diagonals(x: Traced) -> Traced:
    """For matrices, each element's column minus its row."""
    return positions(x.shape[-2:], 1) - positions(x.shape[-2:], 0)


def narrow(x: Traced, axis: int, start: int, count: int, step: int = 1) -> Traced:
    if same(count, x.shape[axis]) and step > 0:
        return x
    starts, steps = replaced((0,) * x.rank, axis, start), replaced((1,) * x.rank, axis, step)
    return op("Slice", x, shape=replaced(x.shape, axis, count), starts=starts, steps=steps)


def split(x: Traced, axis: int, sizes: Sequence[int]) -> list[Traced]:
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def pick(x: Traced, axis: int, index: int) -> Traced:
    """Take the slice at `index` and drop its axis. A negative index counts from the end."""
    return narrow(x, axis, index + x.shape[axis] if index < 0 else index, 1).reshape(replaced(x.shape, axis))


def take_nearest(x: Traced, axis: int, indices: Traced) -> Traced:
    """Gather at whole-numbered indices of any type. An index outside the axis is clamped to the nearer end."""
    return op("Gather", x, nearest_indices(indices, x.shape[axis]), axis=axis)


def nearest_indices(places: Traced, extent: int) -> Traced:
    return places.to(DataType.s32).apply("Maximum", 0).apply("Minimum", extent - 1)


def flip(x: Traced, axis: int) -> Traced:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1) if x.size else x


def concat(parts: Sequence[Traced], axis: int) -> Traced:
    return parts[0] if len(parts) == 1 else op("Concat", *parts, axis=axis)


def stack(parts: Sequence[Traced], axis: int) -> Traced:
    return concat([part.reshape((*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def move_axis(x: Traced, source: int, destination: int) -> Traced:
    order = [axis for axis in range(x.rank) if axis != source]
    return x.transpose((*order[:destination], source, *order[destination:]))


def swap_axes(x: Traced, first: int = -2, second: int = -1) -> Traced:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return x.transpose(order)


def tile(x: Traced, counts: Sequence[int]) -> Traced:
    for axis, count in enumerate(counts):
        dims, extent = x.shape, x.shape[axis]
        x = x.reshape(replaced(dims, axis, 1, extent)).expand(replaced(dims, axis, count, extent))
        x = x.reshape(replaced(dims, axis, count * extent))
    return x


def repeat(x: Traced, axis: int, count: int) -> Traced:
    """Repeat each element `count` times in a row along the axis, as `np.repeat` does."""
    dims, extent = x.shape, x.shape[axis]
    x = x.reshape(replaced(dims, axis, extent, 1)).expand(replaced(dims, axis, extent, count))
    return x.reshape(replaced(dims, axis, extent * count))


def pad(x: Traced, begins: Sequence[int], ends: Sequence[int], mode: str, value: float = 0) -> Traced:
    """Pad each axis. A negative amount crops, and cropping happens before any padding is added."""
    is_needless = all(same(amount, 0) for amount in (*begins, *ends))
    return x if is_needless else op("Pad", x, pads_begin=begins, pads_end=ends, mode=mode, value=value)


def euclidean_norm(x: Traced, axes: Iterable[int]) -> Traced:
    """Return the L2 norm of floats, keeping the reduced axes. With no axes, it is the absolute value."""
    axes = tuple(axes)
    if not x.size:
        return reduce("Sum", x, axes, keep=True)
    return op("ReduceL2", x, axes=axes, keep_dims=True) if axes else x.apply("Abs")


def reduce(name: str, x: Traced, axes: Iterable[int] | None = None, *, keep: bool = False) -> Traced:
    """Reduce by `name`: Sum, Prod, Mean, Max or Min. `axes=None` reduces all axes, and empty `axes` reduces none."""
    axes = tuple(range(x.rank) if axes is None else axes)
    if not axes:
        return x
    if x.size:
        return op(f"Reduce{name}", x, axes=axes, keep_dims=keep)
    low, high = limits(x.dtype)
    of_nothing = {"Sum": 0, "Prod": 1, "Mean": float("nan"), "Max": low, "Min": high}[name]
    return full([1 if a in axes else n for a, n in enumerate(x.shape) if keep or a not in axes], of_nothing, x.dtype)
