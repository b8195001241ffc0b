"""Scan and scatter. Their definitions fix the order and the type of each step, so f32 is not widened here."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array
from dnnl_reference.rounding import convert
from dnnl_runtime import DataType
from dnnl_runtime.plugin import Scan, Scatter

_FUNCTIONS: dict[str, np.ufunc] = {"sum": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class ReferenceScan(Reference[Scan]):
    family = Scan

    def compute(self, problem: Scan, tensors: Tensors) -> Results:
        function, direction = _FUNCTIONS[problem.algorithm], -1 if problem.reverse else 1
        terms = np.moveaxis(_running(tensors["src"], problem), problem.axis, 0)[::direction]
        if problem.exclusive:
            terms = np.concatenate([np.full_like(terms[:1], function.identity), terms[:-1]])
        results = np.moveaxis(function.accumulate(terms, 0)[::direction], 0, problem.axis)
        return whole(_wrapped(results, problem.dst.dtype))


class ReferenceScatter(Reference[Scatter]):
    family = Scatter

    def compute(self, problem: Scatter, tensors: Tensors) -> Results:
        src, updates, extent = (
            tensors.get("src", tensors["dst"]),
            tensors["updates"],
            tensors["dst"].shape[problem.axis],
        )
        indices = np.broadcast_to(tensors["indices"], updates.shape).astype(np.int64)
        is_inside = (indices >= -extent) & (indices < extent)
        places = list(np.nonzero(is_inside))
        places[problem.axis], updates = indices[is_inside], updates[is_inside]
        if problem.algorithm == "replace":
            # NumPy does not define the order of assignments to a repeated index, so find each element's last update.
            last = np.full(src.shape, -1)
            np.maximum.at(last, tuple(places), np.arange(updates.size))
            result = src.copy()
            result[last >= 0] = updates[last[last >= 0]]
            return whole(result)
        result = _running(src, problem).copy()
        _FUNCTIONS[problem.algorithm].at(result, tuple(places), _running(updates, problem))
        return whole(_wrapped(result, problem.dst.dtype))


def _running(values: Array, problem: Scan | Scatter) -> Array:
    """Convert the values to the type in which they are accumulated."""
    if (dtype := problem.dst.dtype).is_float:
        return convert(values, problem.real_type)
    return values if dtype == "boolean" else values.astype(np.uint64 if dtype == "u64" else np.int64)


def _wrapped(values: Array, dtype: DataType) -> Array:
    if dtype.is_float or dtype in ("boolean", "s64", "u64"):
        return values
    low, high = dtype.bounds
    return np.asarray((values - low) % (high - low + 1) + low)
