"""How far a right implementation may be from the exact result, derived from its arithmetic.

Rounding errors act like independent noise, so a sum of n terms is off by about sqrt(n) roundings at the size of the
sum (Higham and Mary, "A new approach to probabilistic rounding error analysis"). Each limit here is for the worst
element, and is `HEADROOM` times the limit on the root mean square.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.problems import (
    BatchNormalization,
    Binary,
    Convolution,
    Eltwise,
    EltwiseOp,
    InnerProduct,
    Matmul,
    Pooling,
    Problem,
    Reorder,
    Softmax,
)
from dnnl_runtime.testing.data import Array, Product, terms

HEADROOM = 8
F32_EPSILON = 2.0**-23
F64_EPSILON = 2.0**-52
WINOGRAD_NORM = 2e-5
_FPMATH_EPSILON = {"strict": 0.0, "tf32": 2.0**-10, "f16": 2.0**-10, "bf16": 2.0**-7, "any": 2.0**-7}
# At most one operation that rounds, and no subtraction that could cancel.
_ARITHMETIC_FUNCTIONS = ("abs", "clip", "clip_v2", "relu", "round", "sqrt", "square")
_SAMPLE = 1 << 16


class Tolerance(NamedTuple):
    absolute: float = 0.0
    relative: float = 0.0

    def around(self, values: Array) -> Array:
        """The largest error of each value. Infinities and NaN have none: they must match."""
        return np.where(np.isfinite(values), self.absolute + self.relative * np.abs(values), 0)


EXACT = Tolerance()
ONE_OPERATION = Tolerance(relative=2 * HEADROOM * F32_EPSILON)  # OpenCL's division may be over two units off.


def of_function(op: EltwiseOp) -> Tolerance:
    """Polynomials are good to a few units, of the result or, where terms cancel, of 1."""
    if op.algorithm in _ARITHMETIC_FUNCTIONS:
        return ONE_OPERATION
    error = 8 * HEADROOM * F32_EPSILON
    return Tolerance(error * (1 + abs(op.beta)), error)


def of_problem(problem: Problem, inputs: Mapping[str, Array]) -> Tolerance:
    """For the outputs before the post-ops, and before they are rounded to their type."""
    match problem:
        case Reorder() | Pooling(algorithm="max"):
            return EXACT
        case Binary():
            return ONE_OPERATION
        case Eltwise():
            return of_function(problem.function)
        case Convolution() | InnerProduct() | Matmul():
            return _of_product(problem, inputs)
        case Pooling():
            taps = math.prod(axis.kernel for axis in problem.axes)
            return Tolerance(_of_sum(taps) * _rms(inputs["src"]))
        case Softmax():
            # exp turns the rounding of its argument, which may be near 16, into a relative error.
            error = _of_sum(problem.src.dims[problem.axis]) + 16 * HEADROOM * F32_EPSILON
            return Tolerance(error if problem.algorithm == "log" else 0.0, error)
        case BatchNormalization():
            return _of_normalization(problem, inputs["src"])
    raise Unimplemented(f"there is no error model for {problem.kind}")


def _of_sum(count: int, epsilon: float = F32_EPSILON) -> float:
    return HEADROOM * epsilon * (math.sqrt(count) + 2)


def _of_product(problem: Product, inputs: Mapping[str, Array]) -> Tolerance:
    count = terms(problem)
    size = math.sqrt(count) * _rms(inputs["src"]) * _rms(inputs["weights"])
    if "bias" in inputs:
        size += _rms(inputs["bias"])
    if not problem.src.dtype.is_float and not problem.weights.dtype.is_float:
        stays_integer = problem.bias is None and not problem.attrs.post_ops and not problem.dst.dtype.is_float
        return EXACT if stays_integer else Tolerance(_of_sum(0) * size, ONE_OPERATION.relative)
    error = _of_sum(count, F64_EPSILON if problem.src.dtype == "f64" else F32_EPSILON)
    error += 2 * HEADROOM * _FPMATH_EPSILON[problem.attrs.fpmath]
    if isinstance(problem, Convolution) and problem.algorithm != "direct":
        error = max(error, HEADROOM * WINOGRAD_NORM)
    return Tolerance(error * size)


def _of_normalization(problem: BatchNormalization, src: Array) -> Tolerance:
    if problem.use_global_stats or not src.size:
        error = 2 * _of_sum(1)
        return Tolerance(error * (1 + _rms(src)), error)
    # The mean's error is divided by the deviation, which can be small among few values.
    deviation = math.sqrt(min(src[:, c].astype(np.float64).var() for c in range(problem.channels)) + problem.epsilon)
    error = 2 * _of_sum(src.size // problem.channels)
    return Tolerance(error * (1 + _rms(src) / (deviation or 1)), error)


def _rms(values: Array) -> float:
    """From the first elements alone, since all are drawn alike."""
    sample = values.reshape(-1)[:_SAMPLE].astype(np.float64)
    return math.sqrt(np.mean(np.square(sample))) if sample.size else 0.0
