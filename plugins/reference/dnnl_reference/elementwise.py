"""Eltwise, binary, PReLU, sum, reorder and reduction."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dnnl_reference import exact
from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array, boxes, part, python_integers, widen
from dnnl_reference.functions import binary, derivative
from dnnl_reference.rounding import highest, lowest, store
from dnnl_reference.terms import unrounded
from dnnl_runtime.plugin import Binary, Eltwise, EltwiseBackward, Prelu, PreluBackward, Reduction, Reorder, Select, Sum


class _Pointwise(Reference[Eltwise | Binary | Select | Reorder]):
    def compute(self, problem: Eltwise | Binary | Select | Reorder, tensors: Tensors) -> Results:
        sources = [tensors[name] for name in problem.tensors if name != "dst"]
        for box in boxes(tensors["dst"].shape):
            yield box, unrounded(problem, *(part(source, box) for source in sources))


class ReferenceEltwise(_Pointwise):
    family = Eltwise


class ReferenceBinary(_Pointwise):
    family = Binary


class ReferenceSelect(_Pointwise):
    family = Select


class ReferenceReorder(_Pointwise):
    family = Reorder


class ReferenceEltwiseBackward(Reference[EltwiseBackward]):
    family = EltwiseBackward

    def compute(self, problem: EltwiseBackward, tensors: Tensors) -> Results:
        data = tensors["dst" if problem.use_dst else "src"]
        for box in boxes(data.shape):
            slope = derivative(problem.function, widen(part(data, box)), problem.real_type, of_dst=problem.use_dst)
            yield box, widen(part(tensors["diff_dst"], box)) * slope


class ReferencePrelu(Reference[Prelu]):
    family = Prelu

    def compute(self, problem: Prelu, tensors: Tensors) -> Results:
        for box in boxes(tensors["dst"].shape):
            x, slopes = part(tensors["src"], box), part(tensors["weights"], box)
            if problem.keeps_integers:
                yield box, exact.binary("prelu", x, slopes)
            else:
                yield box, binary("prelu", widen(x), widen(slopes))


class ReferencePreluBackward(Reference[PreluBackward]):
    family = PreluBackward

    def compute(self, problem: PreluBackward, tensors: Tensors) -> Results:
        src, weights, diff_dst = (widen(tensors[name]) for name in ("src", "weights", "diff_dst"))
        shared = tuple(axis for axis, extent in enumerate(weights.shape) if extent == 1)
        store(tensors["diff_weights"], np.where(src > 0, 0, diff_dst * src).sum(shared, keepdims=True))
        return whole(np.where(src > 0, diff_dst, diff_dst * weights))


class ReferenceSum(Reference[Sum]):
    family = Sum

    def compute(self, problem: Sum, tensors: Tensors) -> Results:
        for box in boxes(tensors["dst"].shape):
            pairs = [(part(tensors[f"srcs[{i}]"], box), factor) for i, factor in enumerate(problem.factors)]
            if problem.keeps_integers:
                terms = (exact.binary("mul", src, factor) for src, factor in pairs)
                yield box, functools.reduce(functools.partial(exact.binary, "add"), terms)
            else:
                yield box, np.asarray(np.sum([factor * widen(src) for src, factor in pairs], axis=0))


class ReferenceReduction(Reference[Reduction]):
    family = Reduction

    def compute(self, problem: Reduction, tensors: Tensors) -> Results:
        return whole(reduced(problem, tensors["src"], problem.axes))


def reduced(problem: Reduction, src: Array, axes: tuple[int, ...]) -> Array:
    """Return the reduction before its attributes are applied. The reduced axes are kept, with size 1."""
    algorithm, dtype, p = problem.algorithm, problem.src.dtype, problem.p
    src = widen(src) if dtype.is_float else python_integers(src)

    def reduce(function: Any, values: Array, initial: float) -> Array:
        return np.asarray(function.reduce(values, axes, keepdims=True, initial=initial))

    if algorithm == "max":
        return reduce(np.maximum, src, -np.inf if dtype.is_float else lowest(dtype))
    if algorithm == "min":
        return reduce(np.minimum, src, np.inf if dtype.is_float else highest(dtype))
    if algorithm == "mul":
        of_integers = _wrapping_product if problem.attrs.wrap else _bounded_product
        return reduce(np.multiply if dtype.is_float else of_integers, src, 1)
    if algorithm in ("sum", "mean"):
        total, terms = reduce(np.add, src, 0), math.prod(src.shape[axis] for axis in axes)
        if algorithm == "sum":
            return total
        return exact.binary("div", total, terms) if problem.keeps_integers else widen(total) / terms
    total = reduce(np.add, np.abs(src) ** p, 0)
    total = np.maximum(total, problem.epsilon) if algorithm.endswith("max") else total + problem.epsilon
    return total if "power" in algorithm else total ** (1 / p)


# Products are clamped far beyond every type's range, because more digits would only cost time.
_bounded_product = np.frompyfunc(lambda a, b: max(min(a * b, 2**1023), -(2**1023)), 2, 1, identity=1)
_wrapping_product = np.frompyfunc(lambda a, b: a * b % 2**64, 2, 1, identity=1)
