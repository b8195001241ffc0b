"""Constant folding of the ops that work along one axis. Models may compute shapes with them, as with a CumSum.

An integer array has the dtype `object` while it holds symbols.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import fixed

_FUNCTIONS: dict[str, np.ufunc] = {"sum": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    """Convert narrow floats to f32 for accumulation. Integers keep their type, in which they wrap."""
    return array if array.dtype.kind in "biuO" or array.dtype == np.float64 else array.astype(np.float32)


def _scan(function: np.ufunc, attrs: Mapping[str, Any], shape: Dims, src: NDArray[Any]) -> NDArray[Any]:
    direction = -1 if attrs["reverse"] else 1
    terms = np.moveaxis(_widened(src), attrs["axis"], 0)[::direction]
    if attrs["exclusive"]:
        terms = np.concatenate([np.full_like(terms[:1], function.identity), terms[:-1]])
    return np.moveaxis(function.accumulate(terms, 0, terms.dtype)[::direction], 0, attrs["axis"])


def _scatter(
    attrs: Mapping[str, Any], shape: Dims, src: NDArray[Any], indices: NDArray[Any], updates: NDArray[Any]
) -> NDArray[Any]:
    """Scatter. An index outside the axis wraps around here, and is reported by the call's run-time check."""
    axis, combine, updates = attrs["axis"], _FUNCTIONS.get(attrs["algorithm"]), _widened(updates)
    result = _widened(src).astype(object if src.dtype == object else updates.dtype)
    targets = fixed(np.broadcast_to(indices, updates.shape).flat)
    for at, target in zip(np.ndindex(updates.shape), targets, strict=True):
        place = (*at[:axis], target % shape[axis], *at[axis + 1 :])
        result[place] = combine(result[place], updates[at], dtype=result.dtype) if combine else updates[at]
    return result


def _order(src: NDArray[Any], axis: int, *, largest: bool) -> NDArray[Any]:
    """Return a stable argsort, descending if `largest`. NaN counts as the largest value."""
    if not largest:
        return np.argsort(_widened(src), axis, kind="stable")
    return np.asarray(src.shape[axis] - 1 - np.flip(_order(np.flip(src, axis), axis, largest=False), axis))


def _position(largest: bool, attrs: Mapping[str, Any], shape: Dims, src: NDArray[Any]) -> NDArray[Any]:
    axis, last = attrs["axis"], attrs["last"]
    first = _order(np.flip(src, axis) if last else src, axis, largest=largest).take([0], axis)
    return (src.shape[axis] - 1 - first if last else first).reshape(shape)


def _top_k(attrs: Mapping[str, Any], shape: Dims, src: NDArray[Any]) -> list[NDArray[Any]]:
    axis = attrs["axis"]
    indices = _order(src, axis, largest=attrs["largest"]).take(np.arange(shape[axis]), axis)
    return [np.take_along_axis(src, indices, axis), indices]


ALONG_AN_AXIS: dict[str, Callable[..., Any]] = {
    "ArgMax": partial(_position, True),
    "ArgMin": partial(_position, False),
    "CumProd": partial(_scan, np.multiply),
    "CumSum": partial(_scan, np.add),
    "Scatter": _scatter,
    "TopK": _top_k,
}
