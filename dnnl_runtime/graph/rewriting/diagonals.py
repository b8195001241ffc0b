"""Recognising causal masks and sliding windows, so that attention can skip the keys that they hide."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same

_LARGEST_OFFSET = 2**24  # A few sums of such numbers and positions cannot overflow s32.
_MOST_DEPTH = 5
_COMPARISONS = {"LessEqual": (1, 0), "Less": (1, 1), "GreaterEqual": (-1, 0), "Greater": (-1, 1)}
"""Each comparison of a with b, as the (sign, gap) for which it means sign * (a - b) + gap <= 0."""


class Linear(NamedTuple):
    """The function `rows * row + columns * column + offset` of a score's position."""

    rows: int
    columns: int
    offset: int

    def plus(self, other: Linear, sign: int) -> Linear:
        return Linear(*(a + sign * b for a, b in zip(self, other, strict=True)))


def constraints(editor: Editor, condition: LogicalTensor, dims: Dims, holds: bool) -> list[Linear] | None:
    """Return linear functions that are all <= 0 exactly where the condition equals `holds`, or None."""

    def of(tensor: LogicalTensor, depth: int) -> list[Linear] | None:
        if not (op := editor.dag.producer(tensor)) or not depth:
            return None
        if op.kind in (("Minimum", "Multiply") if holds else ("Maximum",)):
            first, second = (of(each, depth - 1) for each in op.inputs)
            return first + second if first and second else None
        sides = [_linear(editor, each, dims) for each in op.inputs] if op.kind in _COMPARISONS else [None, None]
        if not (sides[0] and sides[1]):
            return None
        sign, gap = _COMPARISONS[op.kind]
        sign, gap = (sign, gap) if holds else (-sign, 1 - gap)
        return [Linear(0, 0, gap).plus(sides[0].plus(sides[1], -1), sign)]

    return of(condition, _MOST_DEPTH)


def causal_window(limits: Iterable[Linear], dims: Dims) -> tuple[str, int | None] | None:
    """Return the `causal` and `window` that keep exactly the scores which meet these constraints, or None."""
    limits, (queries, keys) = sorted(limits, key=lambda each: each.rows), dims[-2:]
    if [each[:2] for each in limits] not in ([(-1, 1)], [(-1, 1), (1, -1)]):
        return None
    lead = -limits[0].offset
    causal = "top_left" if same(lead, 0) else "bottom_right" if same(lead, keys - queries) else None
    window = lead - limits[1].offset + 1 if limits[1:] else None
    return (causal, window) if causal and (window is None or (not is_symbolic(window) and window > 0)) else None


def counted_axis(editor: Editor, tensor: LogicalTensor, dims: Dims) -> int | None:
    """Return the axis of the scores (negative) along which the tensor holds 0, 1, 2 and so on, or None."""
    op, shape = editor.dag.producer(tensor), tensor.shape
    if not op or tensor.dtype not in ("s32", "s64"):
        return None
    if op.kind == "TypeCast":
        return counted_axis(editor, op.inputs[0], dims)
    if op.kind == "GenIndex":
        axis = op.attrs["axis"] % len(shape) - len(shape)
        return axis if same(shape[axis], dims[axis]) else None
    long = [axis for axis in range(-len(shape), 0) if not same(shape[axis], 1)]
    if op.kind == "StaticReshape" and len(long) == 1 and same(shape[long[0]], dims[long[0]]):
        own = op.inputs[0].shape
        axis = counted_axis(editor, op.inputs[0], own)
        return long[0] if axis and same(own[axis], shape[long[0]]) else None
    return None


def _linear(editor: Editor, tensor: LogicalTensor, dims: Dims, depth: int = _MOST_DEPTH) -> Linear | None:
    op, value = editor.dag.producer(tensor), editor.scalar(tensor)
    if tensor.dtype not in ("s32", "s64") or not depth:
        return None
    if value is not None:
        return Linear(0, 0, int(value)) if abs(value) <= _LARGEST_OFFSET else None
    if (axis := counted_axis(editor, tensor, dims)) in (-2, -1):
        return Linear(int(axis == -2), int(axis == -1), 0)
    if op and op.kind == "Size":
        value = op.attrs["value"]
        return Linear(0, 0, value) if is_symbolic(value) or abs(value) <= _LARGEST_OFFSET else None
    if op and op.kind == "TypeCast":
        return _linear(editor, op.inputs[0], dims, depth - 1)
    if op and op.kind in ("Add", "Subtract"):
        first, second = (_linear(editor, each, dims, depth - 1) for each in op.inputs)
        return first.plus(second, 1 if op.kind == "Add" else -1) if first and second else None
    return None
