"""Weights that are computed at compile time: with a batch norm folded in, or rounded to a narrower type."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.graph.backends.numerics import limits, magnitude, overflows, underflows
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.layout import DataType

Array = NDArray[Any]


class Unfoldable(Exception):
    """Raised when folding this batch norm, or narrowing this product, would put weights out of their type's range."""

    def __init__(self, op: Op) -> None:
        self.op = op


def rounded(product: Op, dtype: DataType, weights: Array) -> dict[str, Array]:
    if overflows(size := magnitude(weights), dtype) or underflows(size, dtype):
        raise Unfoldable(product)
    return {"weights": weights.astype(dtype.numpy)}


def fold_batch_norm(
    norm: Op,
    dtype: DataType,
    weights: Array,
    gamma: Array,
    beta: Array,
    mean: Array,
    variance: Array,
    bias: Array | None = None,
) -> dict[str, Array]:
    """Return weights of `dtype` and an f32 bias, computed in f64. The weights have their output channels first."""
    with np.errstate(all="ignore"):
        gain = gamma / np.sqrt(variance.astype(np.float64) + norm.attrs["epsilon"])
        shift = (((0 if bias is None else bias) - mean.astype(np.float64)) * gain + beta).astype(np.float32)
        exact = weights * gain.reshape(-1, *(1,) * (weights.ndim - 1))
        scaled = exact.astype(dtype.numpy)
    loses_digits = dtype == "f16" and underflows(magnitude(exact), dtype)
    if loses_digits or not (np.isfinite(scaled).all() and np.isfinite(shift).all()):
        raise Unfoldable(norm)
    # A weight that underflowed to zero would turn an infinite input into NaN.
    vanished = (scaled == 0) & (exact != 0)
    scaled[vanished] = np.copysign(float(limits(dtype).smallest_subnormal), exact[vanished])
    return {"weights": scaled, "bias": shift}
