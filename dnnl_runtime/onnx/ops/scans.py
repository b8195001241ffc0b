"""Running sums and products."""

from __future__ import annotations

import math

import numpy as np

from dnnl_runtime.graph.layouts import replaced
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.algebra import axis_of, concat, flip, full, narrow, where
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.values import Value, constant, op


@converts("CumSum", "CumProd")
def _cumulative(call: Call, x: Value, axis: Value) -> Value:
    is_sum, along = call.node.op_type == "CumSum", axis_of(axis.number(), x.rank)
    if not x.size:
        return x
    terms = (flip(x, along) if call["reverse"] else x).widened()
    if call["exclusive"]:
        terms = _delayed(terms, along, 0 if is_sum else 1)
    if is_sum or not x.dtype.is_float:
        result = _scan("Add" if is_sum else "Multiply", terms, along)
    else:
        result = _products_in_range(terms, along)
    return (flip(result, along) if call["reverse"] else result).to(x.dtype)


def _scan(kind: str, x: Value, axis: int) -> Value:
    """Hillis and Steele's scan: each round doubles the run of elements that a result covers."""
    count, run = x.shape[axis], 1
    while run < count:
        later = narrow(x, axis, run, count - run).apply(kind, narrow(x, axis, 0, count - run))
        x, run = concat([narrow(x, axis, 0, run), later], axis), run * 2
    return x


def _delayed(x: Value, axis: int, first: int) -> Value:
    return concat([full(replaced(x.shape, axis, 1), first, x.dtype), narrow(x, axis, 0, x.shape[axis] - 1)], axis)


def _products_in_range(x: Value, axis: int) -> Value:
    """The scan multiplies runs from the middle, which may overflow though no result does, as in 1e-30, 1e30, 1e30.

    So the factors are scaled by powers of two that keep each running product near 1, and the results are scaled back.
    """
    logs = x.apply("Abs").apply("Log") / math.log(2)
    exponents = _scan("Add", where(logs.apply("Abs") < math.inf, logs, 0), axis).apply("Round")
    return _scaled(_scan("Multiply", _scaled(x, _delayed(exponents, axis, 0) - exponents), axis), exponents)


def _scaled(x: Value, exponents: Value) -> Value:
    """x times 2 to the exponents, in two halves that the type holds. They come from a table, since Pow may round."""
    most = -np.finfo(x.dtype.numpy).minexp
    powers = constant(np.ldexp(1.0, np.arange(-most, most + 1)), x.dtype)
    indices = exponents.apply("Maximum", -2 * most).apply("Minimum", 2 * most).to(DataType.s32) + 2 * most
    half = indices.apply("TruncDivide", 2)
    return x * op("Gather", powers, half) * op("Gather", powers, indices - half)
