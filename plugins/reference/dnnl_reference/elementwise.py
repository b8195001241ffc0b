"""Eltwise, binary, PReLU, sum, reorder and reduction."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array, boxes, part, python_integers, widen
from dnnl_reference.functions import binary, derivative, divide_integers, eltwise
from dnnl_reference.rounding import convert, highest, lowest, store
from dnnl_runtime.plugin import Binary, Eltwise, EltwiseBackward, Prelu, PreluBackward, Reduction, Reorder, Select, Sum


class ReferenceEltwise(Reference[Eltwise]):
    family = Eltwise

    def compute(self, problem: Eltwise, tensors: Tensors) -> Results:
        op = problem.function
        outgrows_f64 = problem.src.dtype == "s64" and op.algorithm == "relu" and not op.alpha
        for box in boxes(tensors["dst"].shape):
            src = part(tensors["src"], box)
            yield box, eltwise(op, src if outgrows_f64 else widen(src))


class ReferenceEltwiseBackward(Reference[EltwiseBackward]):
    family = EltwiseBackward

    def compute(self, problem: EltwiseBackward, tensors: Tensors) -> Results:
        data = tensors["dst" if problem.use_dst else "src"]
        for box in boxes(data.shape):
            slope = derivative(problem.function, widen(part(data, box)), of_dst=problem.use_dst)
            yield box, widen(part(tensors["diff_dst"], box)) * slope


class ReferenceBinary(Reference[Binary]):
    family = Binary

    def compute(self, problem: Binary, tensors: Tensors) -> Results:
        sources = tensors["src0"], tensors["src1"]
        has_s64 = any(desc.dtype == "s64" for desc in problem.tensors.values())
        outgrows_f64 = has_s64 and problem.has_integer_sources and problem.algorithm not in ("div", "pow")
        load = python_integers if outgrows_f64 or problem.divides_integers or problem.attrs.wrap else widen
        combine = divide_integers if problem.divides_integers else binary
        for box in boxes(tensors["dst"].shape):
            yield box, combine(problem.algorithm, *(load(part(source, box)) for source in sources))


class ReferenceSelect(Reference[Select]):
    family = Select

    def compute(self, problem: Select, tensors: Tensors) -> Results:
        for box in boxes(tensors["dst"].shape):
            chosen, otherwise, condition = (part(tensors[name], box) for name in ("src0", "src1", "src2"))
            dtype = problem.dst.dtype  # Each is converted by itself, so that no third type rounds it.
            ready = [widen(x) if problem.attrs.changes_values else convert(x, dtype) for x in (chosen, otherwise)]
            yield box, np.where(widen(condition) != 0, *ready)


class ReferencePrelu(Reference[Prelu]):
    family = Prelu

    def compute(self, problem: Prelu, tensors: Tensors) -> Results:
        for box in boxes(tensors["dst"].shape):
            yield box, binary("prelu", widen(part(tensors["src"], box)), widen(part(tensors["weights"], box)))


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
            terms = [factor * widen(part(tensors[f"srcs[{i}]"], box)) for i, factor in enumerate(problem.factors)]
            yield box, np.asarray(np.sum(terms, axis=0))


class ReferenceReorder(Reference[Reorder]):
    family = Reorder

    def compute(self, problem: Reorder, tensors: Tensors) -> Results:
        for box in boxes(tensors["dst"].shape):
            yield box, part(tensors["src"], box)  # Not widened, so that s64 and NaN payloads survive.


class ReferenceReduction(Reference[Reduction]):
    family = Reduction

    def compute(self, problem: Reduction, tensors: Tensors) -> Results:
        algorithm, dtype, p = problem.algorithm, problem.src.dtype, problem.p
        src = widen(tensors["src"]) if dtype.is_float else python_integers(tensors["src"])

        def reduce(function: Any, values: Array, initial: float) -> Array:
            return np.asarray(function.reduce(values, problem.axes, keepdims=True, initial=initial))

        if algorithm == "max":
            return whole(reduce(np.maximum, src, -np.inf if dtype.is_float else lowest(dtype)))
        if algorithm == "min":
            return whole(reduce(np.minimum, src, np.inf if dtype.is_float else highest(dtype)))
        if algorithm == "mul":
            of_integers = _wrapping_product if problem.attrs.wrap else _bounded_product
            return whole(reduce(np.multiply if dtype.is_float else of_integers, src, 1))
        if algorithm in ("sum", "mean"):
            total = reduce(np.add, src, 0)
            terms = math.prod(src.shape[axis] for axis in problem.axes)
            return whole(total if algorithm == "sum" else widen(total) / terms)
        total = reduce(np.add, np.abs(src) ** p, 0)
        total = np.maximum(total, problem.epsilon) if algorithm.endswith("max") else total + problem.epsilon
        return whole(total if "power" in algorithm else total ** (1 / p))


# Past every type's range, further digits would only cost time.
_bounded_product = np.frompyfunc(lambda a, b: max(min(a * b, 2**1023), -(2**1023)), 2, 1, identity=1)
_wrapping_product = np.frompyfunc(lambda a, b: a * b % 2**64, 2, 1, identity=1)
