"""The eltwise algorithms on vectors. All of them propagate NaN."""

from __future__ import annotations

import math
from collections.abc import Callable

from dnnl_cpu_numba.ir import Vector, maths, trigonometry
from dnnl_runtime.plugin import EltwiseOp

_GELU_GAIN = math.sqrt(8 / math.pi)


def _relu(x: Vector, slope: float) -> Vector:
    return x.where(x > 0, x * slope) if slope else x.at_least(0)  # 0 * -inf would be NaN.


def _hardsigmoid(x: Vector, slope: float, offset: float) -> Vector:
    return x.fma(slope, offset).at_least(0).at_most(1)


def _mish(x: Vector) -> Vector:
    """With e = exp(x), tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2)."""
    grown = maths.exp(x.at_most(20))
    n = grown * (grown + 2)
    return x * (n / (n + 2))


def _power(x: Vector, exponent: float) -> Vector:
    if exponent in (0, 1, 2, 3, -1):
        return math.prod([x] * int(exponent), start=x.like(1)) if exponent >= 0 else 1 / x
    if abs(exponent) == 0.5:
        root = abs(x.intrinsic("sqrt")).replace(x.equals(-math.inf), math.inf)  # This matches pow for -0 and -inf.
        return root if exponent > 0 else 1 / root
    return x.intrinsic("pow", exponent)


def _scaled_power(x: Vector, factor: float, exponent: float) -> Vector:
    """Compute factor * x**exponent as half * factor * half, since the power alone may overflow or underflow."""
    if abs(factor) == 1 or -0.5 <= exponent <= 1:
        return _power(x, exponent) * factor
    is_odd = exponent % 2 == 1
    half = _power(x, math.trunc(exponent / 2) if is_odd else exponent / 2)
    even = half * factor * half
    return even if not is_odd else even * x if exponent > 0 else even / x


def _soft_relu(x: Vector, sharpness: float) -> Vector:
    scaled = x * sharpness
    return x.where(scaled > 40, maths.softplus(scaled) / sharpness)  # The product may overflow where x does not.


_ELTWISE: dict[str, Callable[[Vector, float, float], Vector]] = {
    "abs": lambda x, a, b: abs(x),
    "ceil": lambda x, a, b: x.intrinsic("ceil"),
    "clip": lambda x, a, b: x.at_least(a).at_most(b),
    "clip_v2": lambda x, a, b: x.at_least(a).at_most(b),
    "cos": lambda x, a, b: trigonometry.cos(x),
    "elu": lambda x, a, b: x.where(x > 0, maths.moderate_expm1(x.at_most(0)) * a),
    "erf": lambda x, a, b: maths.erf(x),
    "exp": lambda x, a, b: maths.exp(x),
    "expm1": lambda x, a, b: maths.expm1(x),
    "floor": lambda x, a, b: x.intrinsic("floor"),
    "gelu_erf": lambda x, a, b: x * maths.normal_cdf(x),
    # (1 + tanh(u)) / 2 is logistic(2u), which does not cancel in the negative tail.
    "gelu_tanh": lambda x, a, b: x * maths.logistic(x * (x * x).fma(0.044715 * _GELU_GAIN, _GELU_GAIN)),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x, a, b: x * _hardsigmoid(x, a, b),
    "linear": lambda x, a, b: x.fma(a, b),
    "log": lambda x, a, b: maths.log(x),
    "log1p": lambda x, a, b: maths.log1p(x),
    "logistic": lambda x, a, b: maths.logistic(x),
    "mish": lambda x, a, b: _mish(x),
    "pow": _scaled_power,
    "relu": lambda x, a, b: _relu(x, a),
    "round": lambda x, a, b: x.intrinsic("nearbyint"),
    "sign": lambda x, a, b: abs(x).replace(x > 0, 1).replace(x < 0, -1),
    "sin": lambda x, a, b: trigonometry.sin(x),
    "soft_relu": lambda x, a, b: _soft_relu(x, a),
    "sqrt": lambda x, a, b: x.intrinsic("sqrt"),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: x * maths.logistic(x * a),
    "tanh": lambda x, a, b: maths.tanh(x),
    "trunc": lambda x, a, b: x.intrinsic("trunc"),
}

CHEAP_ELTWISE = frozenset(
    (
        "abs",
        "ceil",
        "clip",
        "clip_v2",
        "floor",
        "hardsigmoid",
        "hardswish",
        "linear",
        "relu",
        "round",
        "square",
        "trunc",
    )
)
"""The algorithms that take only a few instructions, and so are worth unrolling."""


def eltwise(op: EltwiseOp, x: Vector) -> Vector:
    return _ELTWISE[op.algorithm](x, op.alpha, op.beta)
