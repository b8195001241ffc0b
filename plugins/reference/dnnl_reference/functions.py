"""The eltwise and binary algorithms on f64 arrays. NaN passes through all but the comparisons."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dnnl_reference.boxes import Array
from dnnl_runtime.plugin import EltwiseOp

_CDF_RANGE = 40  # Beyond it, f64 holds only 0 and 1.
_CDF_STEP = 1 / 64
_CDF_NODES = np.arange(-_CDF_RANGE, _CDF_RANGE + _CDF_STEP, _CDF_STEP)
_CDF_TABLE = np.array([math.erfc(-node / math.sqrt(2)) / 2 for node in _CDF_NODES])
_GAUSS_LEGENDRE = ((0.5 - math.sqrt(0.15), 5 / 18), (0.5, 8 / 18), (0.5 + math.sqrt(0.15), 5 / 18))


def normal_cdf(x: Array) -> Array:
    """NumPy has no erf, so this takes the nearest tabulated value and integrates the density from there."""
    x = np.clip(x, -_CDF_RANGE, _CDF_RANGE)
    nearest = np.rint((np.nan_to_num(x) + _CDF_RANGE) / _CDF_STEP).astype(np.intp)
    node = _CDF_NODES[nearest]
    rest = x - node
    density = sum(weight * np.exp(-0.5 * np.square(node + at * rest)) for at, weight in _GAUSS_LEGENDRE)
    return np.asarray(_CDF_TABLE[nearest] + density * rest / math.sqrt(2 * math.pi))


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


_ELTWISE: dict[str, Callable[[Array, float, float], Array]] = {
    "abs": lambda x, a, b: np.abs(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: x * normal_cdf(x),
    # (1 + tanh(u)) / 2 is logistic(2u), which does not cancel in the negative tail.
    "gelu_tanh": lambda x, a, b: x * _logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "logistic": lambda x, a, b: _logistic(x),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(0, x)),
    "pow": lambda x, a, b: a * np.power(x, b),
    "relu": lambda x, a, b: np.where(x > 0, x, a * x) if a else np.maximum(x, 0),  # 0 * -inf would be NaN.
    "round": lambda x, a, b: np.rint(x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: np.square(x),
    "swish": lambda x, a, b: x * _logistic(a * x),
    "tanh": lambda x, a, b: np.tanh(x),
}

_BINARY: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}


def eltwise(op: EltwiseOp, x: Array) -> Array:
    return np.asarray(_ELTWISE[op.algorithm](x, op.alpha, op.beta))


def binary(algorithm: str, x: Array, y: Array) -> Array:
    """The result has the type of `x`; a comparison gives 1 or 0."""
    return np.asarray(_BINARY[algorithm](x, y), x.dtype)
