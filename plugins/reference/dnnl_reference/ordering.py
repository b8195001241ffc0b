"""Arg-reductions, top-k and sort, all by way of a stable sort."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array, widen, widen_integers
from dnnl_runtime import DataType
from dnnl_runtime.plugin import ArgReduction, TopK


class ReferenceArgReduction(Reference[ArgReduction]):
    family = ArgReduction

    def compute(self, problem: ArgReduction, tensors: Tensors) -> Results:
        src, axis = tensors["src"], problem.axis
        if src.size:
            order = order_of(np.flip(src, axis) if problem.last else src, axis, largest=problem.algorithm == "max")
            first = order.take([0], axis)
            yield from whole(src.shape[axis] - 1 - first if problem.last else first)


class ReferenceTopK(Reference[TopK]):
    family = TopK

    def compute(self, problem: TopK, tensors: Tensors) -> Results:
        src, axis = tensors["src"], problem.axis
        positions = order_of(src, axis, largest=problem.largest).take(np.arange(tensors["dst"].shape[axis]), axis)
        tensors["indices"][...] = positions
        return whole(np.take_along_axis(src, positions, axis))


def order_of(src: Array, axis: int, *, largest: bool) -> Array:
    """The positions from the best element to the worst. NumPy too sorts NaN above infinity."""
    numbers = widen(src) if DataType.of(src.dtype).is_float else widen_integers(src)
    if not largest:
        return np.argsort(numbers, axis, kind="stable")
    # Flipping before and after keeps equal elements in their order, which negating would not do for NaN.
    return np.asarray(src.shape[axis] - 1 - np.flip(np.argsort(np.flip(numbers, axis), axis, kind="stable"), axis))
