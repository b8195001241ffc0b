"""The eltwise and binary algorithms on f64 arrays. NaN passes through all but the comparisons."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dnnl_reference.boxes import Array
from dnnl_runtime import DataType
from dnnl_runtime.plugin import EltwiseOp

_CDF_RANGE = 40  # Beyond this, the normal CDF rounds to 0 or 1 in f64.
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


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _ramp(x: Array, a: float, b: float, dtype: DataType) -> Array:
    """Return -1 where a * x + b <= 0, 1 where it is >= 1, and 0 in between.

    The two corners, usually at x = ±3, are rounded to `dtype`.
    """
    if not a:
        return np.full_like(x, (b >= 1) - (b <= 0))
    foot, top = (float(dtype.numpy.type((level - b) / abs(a))) for level in (0, 1))
    rising = x * math.copysign(1, a)
    return np.where(rising <= foot, -1, np.where(rising >= top, 1, 0))


_ELTWISE: dict[str, Callable[[Array, float, float], Array]] = {
    "abs": lambda x, a, b: np.abs(x),
    "ceil": lambda x, a, b: np.ceil(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "cos": lambda x, a, b: np.cos(x),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "erf": lambda x, a, b: np.vectorize(math.erf, [np.float64])(x),
    "exp": lambda x, a, b: np.exp(x),
    "expm1": lambda x, a, b: np.expm1(x),
    "floor": lambda x, a, b: np.floor(x),
    "gelu_erf": lambda x, a, b: x * normal_cdf(x),
    # (1 + tanh(u)) / 2 is logistic(2u), which does not cancel in the negative tail.
    "gelu_tanh": lambda x, a, b: x * logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "log1p": lambda x, a, b: np.log1p(x),
    "logistic": lambda x, a, b: logistic(x),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(0, x)),
    "pow": lambda x, a, b: a * np.power(x, b),
    "relu": lambda x, a, b: np.where(x > 0, x, a * x) if a else np.maximum(x, 0),  # 0 * -inf would be NaN.
    "round": lambda x, a, b: np.rint(x),
    "sign": lambda x, a, b: np.sign(x),
    "sin": lambda x, a, b: np.sin(x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: np.square(x),
    "swish": lambda x, a, b: x * logistic(a * x),
    "tanh": lambda x, a, b: np.tanh(x),
    "trunc": lambda x, a, b: np.trunc(x),
}


def _gelu_tanh_slope(x: Array) -> Array:
    gain = math.sqrt(8 / math.pi)
    inner = gain * (x + 0.044715 * x * x * x)
    return np.asarray(logistic(inner) * (1 + x * logistic(-inner) * gain * (1 + 3 * 0.044715 * x * x)))


def _mish_slope(x: Array) -> Array:
    softplus = np.logaddexp(0, x)
    return np.asarray(np.tanh(softplus) + x * logistic(x) / np.cosh(softplus) ** 2)


_DERIVATIVES: dict[str, Callable[[Array, float, float], Array]] = {
    "abs": lambda x, a, b: np.where(x > 0, 1.0, np.where(x < 0, -1.0, 0.0)),
    "ceil": lambda x, a, b: np.zeros_like(x),
    "clip": lambda x, a, b: (a < x) & (x <= b),
    "clip_v2": lambda x, a, b: (a < x) & (x < b),
    "cos": lambda x, a, b: -np.sin(x),
    "elu": lambda x, a, b: np.where(x > 0, 1, a * np.exp(x)),
    "erf": lambda x, a, b: 2 / math.sqrt(math.pi) * np.exp(-x * x),
    "exp": lambda x, a, b: np.exp(x),
    "expm1": lambda x, a, b: np.exp(x),
    "floor": lambda x, a, b: np.zeros_like(x),
    "gelu_erf": lambda x, a, b: normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
    "gelu_tanh": lambda x, a, b: _gelu_tanh_slope(x),
    "linear": lambda x, a, b: np.full_like(x, a),
    "log": lambda x, a, b: 1 / x,
    "log1p": lambda x, a, b: 1 / (1 + x),
    "logistic": lambda x, a, b: logistic(x) * logistic(-x),
    "mish": lambda x, a, b: _mish_slope(x),
    "pow": lambda x, a, b: a * b * np.power(x, b - 1) if b else np.zeros_like(x),
    "relu": lambda x, a, b: np.where(x > 0, 1, a),
    "sign": lambda x, a, b: np.zeros_like(x),
    "sin": lambda x, a, b: np.cos(x),
    "soft_relu": lambda x, a, b: logistic(a * x),
    "sqrt": lambda x, a, b: 0.5 / np.sqrt(x),
    "square": lambda x, a, b: 2 * x,
    "swish": lambda x, a, b: logistic(a * x) * (1 + a * x * logistic(-a * x)),
    "tanh": lambda x, a, b: np.cosh(x) ** -2,
    "trunc": lambda x, a, b: np.zeros_like(x),
}

_DERIVATIVES_OF_DST: dict[str, Callable[[Array, float, float], Array]] = {
    "clip_v2": _DERIVATIVES["clip_v2"],
    "elu": lambda y, a, b: np.where(y > 0, 1, y + a),
    "exp": lambda y, a, b: y,
    "logistic": lambda y, a, b: y * (1 - y),
    "relu": _DERIVATIVES["relu"],
    "sqrt": lambda y, a, b: 0.5 / y,
    "tanh": lambda y, a, b: 1 - y * y,
}


def _trunc_div(x: Array, y: Array) -> Array:
    """Return the quotient that matches fmod.

    Truncating x / y would give one too many if that rounds up to an integer.
    """
    quotient = x / y
    return np.where(np.isfinite(quotient), np.copysign(np.rint((x - np.fmod(x, y)) / y), quotient), quotient)


_BINARY: dict[str, Callable[[Array, Array], Array]] = {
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
    "pow": np.float_power,
    "fmod": np.fmod,
    "mod": np.mod,
    "trunc_div": _trunc_div,
    "prelu": lambda x, y: np.where(x > 0, x, x * y),
}


def eltwise(op: EltwiseOp, x: Array) -> Array:
    return np.asarray(_ELTWISE[op.algorithm](x, op.alpha, op.beta))


def derivative(op: EltwiseOp, x: Array, dtype: DataType, *, of_dst: bool) -> Array:
    """Return the function's derivative at `x`, or with `of_dst` at the point where its value is `x`.

    `dtype` is the precision of alpha and beta.
    """
    if op.algorithm in ("hardsigmoid", "hardswish"):
        ramp = _ramp(x, op.alpha, op.beta, dtype)
        inside, outside = (op.alpha, 0.0) if op.algorithm == "hardsigmoid" else (2 * op.alpha * x + op.beta, ramp > 0)
        return np.where(ramp == 0, inside, outside)
    return np.asarray((_DERIVATIVES_OF_DST if of_dst else _DERIVATIVES)[op.algorithm](x, op.alpha, op.beta), np.float64)


def binary(algorithm: str, x: Array, y: Array) -> Array:
    """The result has the type of `x`; a comparison gives 1 or 0."""
    return np.asarray(_BINARY[algorithm](x, y), x.dtype)
