"""Eltwise, binary and reorder."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import Array, boxes, part, widen
from dnnl_reference.functions import binary, eltwise
from dnnl_runtime.plugin import Binary, Eltwise, Reorder


class ReferenceEltwise(Reference[Eltwise]):
    family = Eltwise

    def compute(self, problem: Eltwise, tensors: Tensors) -> Results:
        for box in boxes(tensors["dst"].shape):
            yield box, eltwise(problem.function, widen(part(tensors["src"], box)))


class ReferenceBinary(Reference[Binary]):
    family = Binary

    def resolve(self, problem: Binary) -> Binary:
        return problem.resolved()

    def compute(self, problem: Binary, tensors: Tensors) -> Results:
        types = (problem.src0.dtype, problem.src1.dtype)
        outgrows_f64 = "s64" in types and not any(dtype.is_float for dtype in types) and problem.algorithm != "div"
        load = _python_integers if outgrows_f64 else widen
        for box in boxes(tensors["dst"].shape):
            yield box, binary(problem.algorithm, load(part(tensors["src0"], box)), load(part(tensors["src1"], box)))


class ReferenceReorder(Reference[Reorder]):
    family = Reorder

    def compute(self, problem: Reorder, tensors: Tensors) -> Results:
        for box in boxes(tensors["dst"].shape):
            yield box, part(tensors["src"], box)  # Not widened, so that s64 and NaN payloads survive.


def _python_integers(array: Array) -> Array:
    """They neither round nor wrap."""
    return array.astype(np.int64).astype(object)
