"""Range analysis: the values that an integer tensor can hold, judging by the few ops that produce it."""

from __future__ import annotations

from dnnl_runtime.graph.building.folding import Array, can_fold, fold, holds_symbols
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.sizes.symbols import is_symbolic

_MOST_DEPTH = 8
_MOST_ELEMENTS = 1 << 20


def bounds(x: Traced) -> tuple[int, int]:
    """Return inclusive lower and upper bounds on the elements of an integer tensor. They may be symbols."""
    values = possible_values(x)
    return _bounds(x, _MOST_DEPTH) if values is None or not values.size else _extremes(values)


def may_hold(x: Traced, number: int) -> bool:
    if (values := possible_values(x)) is not None:
        return bool((values == number).any())
    least, greatest = _bounds(x, _MOST_DEPTH)
    return least <= number <= greatest


def possible_values(x: Traced) -> Array | None:
    """Return an array that contains every value of x, in any shape, if a few ops compute x from constants."""
    x = x.before_views
    return x.array if x.array is not None else _folded(x, _MOST_DEPTH)


def _extremes(array: Array) -> tuple[int, int]:
    return (array.min(), array.max()) if holds_symbols(array) else (int(array.min()), int(array.max()))


def _bounds(x: Traced, depth: int) -> tuple[int, int]:
    x, (low, high) = x.before_views, x.dtype.bounds
    if x.array is not None and x.array.size:
        return _extremes(x.array)
    if not depth or x.dtype == "boolean" or any(each.dtype.is_float for each in x.inputs):
        return low, high
    least, greatest = _exact_bounds(x, depth - 1) or (low, high)
    return (least, greatest) if low <= least and greatest <= high else (low, high)


def _exact_bounds(x: Traced, depth: int) -> tuple[int, int] | None:
    """Return the bounds of an op's result before it wraps or saturates, or None if they are unknown."""
    if x.kind == "GenIndex":
        return 0, x.shape[x.attrs["axis"]] - 1
    if x.kind in ("Gather", "ReduceMax", "ReduceMin", "TypeCast"):
        return _bounds(x.inputs[0], depth)
    if x.kind == "CumSum":
        least, greatest = _bounds(x.inputs[0], depth)
        return (0, greatest * x.shape[x.attrs["axis"]]) if least >= 0 else None
    if x.kind not in ("Add", "Subtract", "Multiply"):
        return None
    (a, b), (c, d) = (_bounds(each, depth) for each in x.inputs)
    if x.kind == "Multiply":
        return min(corners := (a * c, a * d, b * c, b * d)), max(corners)
    return (a + c, b + d) if x.kind == "Add" else (a - d, b - c)


def _folded(x: Traced, depth: int) -> Array | None:
    """Evaluate x, or return None. Unlike `Traced.on_host`, it takes large constants, but no symbols or inputs."""
    if x.array is not None:
        return None if holds_symbols(x.array) else x.array
    if not depth or not x.inputs or not can_fold(x.kind, x.inputs[0].dtype):
        return None
    if is_symbolic(*x.shape, *x.attrs.get("starts", ())) or x.size > _MOST_ELEMENTS:
        return None
    operands = []
    for each in x.inputs:
        if (operand := _folded(each, depth - 1)) is None:
            return None
        operands.append(operand)
    return fold(x.kind, x.attrs, operands, x.shape, x.dtype, x.position)
