"""The steps that converters have in common, in NumPy's words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.sizes.layouts import Dims, replaced
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.folding import limits
from dnnl_runtime.onnx.values import Operand, Value, constant, op


def axis_of(axis: int, rank: int) -> int:
    check(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return int(axis) % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    check(len(set(found)) == len(found), f"the axes {found} hold one twice")
    return found


def along(vector: Value, axis: int, rank: int) -> Value:
    """So that it broadcasts over the other axes."""
    return vector.reshape(replaced((1,) * rank, axis, vector.size))


def full(shape: Iterable[int], number: float, dtype: DataType) -> Value:
    return constant(number, dtype).expand(shape)


def arange(count: int, dtype: DataType = DataType.s32) -> Value:
    """The count may be a symbol."""
    return op("GenIndex", full((count,), 0, DataType.s32), axis=0).to(dtype)


def positions(shape: Dims, axis: int, dtype: DataType = DataType.s32) -> Value:
    """Each element's index on the axis, ready to broadcast to the shape."""
    return along(arange(shape[axis], dtype), axis, len(shape))


def where(condition: Value, chosen: Value, otherwise: Operand) -> Value:
    return op("Select", condition, chosen, chosen.like(otherwise))


def is_nan(x: Value) -> Value:
    return x.apply("NotEqual", x)


def narrow(x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    if same((start, count, step), (0, x.shape[axis], 1)):
        return x
    starts, steps = replaced((0,) * x.rank, axis, start), replaced((1,) * x.rank, axis, step)
    return op("Slice", x, shape=replaced(x.shape, axis, count), starts=starts, steps=steps)


def pick(x: Value, axis: int, index: int) -> Value:
    """One slice, without its axis."""
    return narrow(x, axis, index, 1).reshape(replaced(x.shape, axis))


def flip(x: Value, axis: int) -> Value:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1) if x.size else x


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op("Concat", *parts, axis=axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([part.reshape((*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source]
    return x.transpose((*order[:destination], source, *order[destination:]))


def euclidean_norm(x: Value, axes: Iterable[int]) -> Value:
    """Of floats, with the axes kept. Over no axes, it is the absolute value."""
    axes = tuple(axes)
    if not x.size:
        return reduce("Sum", x, axes, keep=True)
    return op("ReduceL2", x, axes=axes, keep_dims=True) if axes else x.apply("Abs")


def reduce(name: str, x: Value, axes: Iterable[int] | None = None, *, keep: bool = False) -> Value:
    """`name` is Sum, Prod, Mean, Max or Min. Without `axes`, all are reduced; with none, nothing is."""
    axes = tuple(range(x.rank) if axes is None else axes)
    if not axes:
        return x
    if x.size:
        return op(f"Reduce{name}", x, axes=axes, keep_dims=keep)
    low, high = limits(x.dtype)
    of_nothing = {"Sum": 0, "Prod": 1, "Mean": float("nan"), "Max": low, "Min": high}[name]
    return full([1 if a in axes else n for a, n in enumerate(x.shape) if keep or a not in axes], of_nothing, x.dtype)
