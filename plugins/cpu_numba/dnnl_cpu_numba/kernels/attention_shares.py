"""Helpers shared by the attention kernels: softmax arithmetic, and views that broadcast."""

from __future__ import annotations

import math

from dnnl_cpu_numba.ir import Condition, Vector, View, maths
from dnnl_cpu_numba.runtime.program import JobFunction, TensorRef
from dnnl_runtime.plugin import formula


def share(score: Vector, peak: Vector, softmax: str | None) -> Vector:
    """Compute the unnormalized softmax weight exp(score - peak). `peak` must be at least the score.

    A subnormal weight becomes 0, since on Intel each product with one would take over 100 cycles.
    """
    exponent = score - peak.replace(peak.equals(-math.inf), 0)
    return maths.normal_exp(exponent.where(peak < math.inf, -math.inf) if softmax == "nan_as_zero" else exponent)


def divisor(total: Vector, has_keys: Condition, softmax: str | None) -> Vector:
    """Return the softmax denominator.

    Only a plain softmax keeps a total of 0, and gives NaN, if all keys are masked.
    """
    return total.when(has_keys, 1) if softmax == "plain" else total.replace(total.equals(0), 1)


def broadcasting(v: JobFunction, tensor: TensorRef) -> View:
    """View a tensor with stride 0 along each runtime dim that turns out to be 1. Booleans are read as bytes."""
    given = formula.Tensor(tensor.argument, tensor.desc)
    strides = [v.size(each) for each in given.broadcast(given.extents("strides"))]
    return v.view(tensor._replace(desc=tensor.desc.retyped("u8")) if given.dtype == "boolean" else tensor, strides)
