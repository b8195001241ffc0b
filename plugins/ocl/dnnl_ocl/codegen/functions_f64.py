"""The eltwise algorithms in f64: built-in functions of OpenCL C, or formulas made of those."""

from __future__ import annotations

import math
from collections.abc import Callable

from dnnl_runtime.plugin import formula

Value = formula.Value

BUILT_INS = {"abs": "fabs", "exp": "exp", "log": "log", "round": "rint", "sqrt": "sqrt"}
"""The algorithms that are a single built-in function in both f32 and f64."""
_NAMED_ALIKE = ("ceil", "cos", "erf", "erfc", "expm1", "floor", "log1p", "sin", "tanh", "trunc")
EXPRESSIONS = {
    **{name: f"{built_in}({{x}})" for name, built_in in BUILT_INS.items()},
    **{name: f"{name}({{x}})" for name in _NAMED_ALIKE},
    "logistic": "1.0 / (1.0 + exp(-{x}))",
    "sign": "{x} != {x} ? {x} : sign({x}) + 0.0",
}


def _mish(x: Value) -> Value:
    """With e = exp(x), tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2)."""
    grown = x.at_most(20).function("exp")
    n = grown * (grown + 2)
    return x * (n / (n + 2))


def _scaled_power(x: Value, factor: float, exponent: float) -> Value:
    """Return `factor * x**exponent`.

    The power alone may overflow or underflow where the result does not, so the factor is applied between its halves.
    """
    if exponent == 2:
        return x * factor * x
    if abs(factor) == 1 or -0.5 <= exponent <= 1:
        return x.apply("pow", exponent) * factor
    is_odd = exponent % 2 == 1
    half = x.apply("pow", math.trunc(exponent / 2) if is_odd else exponent / 2)
    even = half * factor * half
    return even if not is_odd else even * x if exponent > 0 else even / x


def _soft_relu(x: Value, sharpness: float) -> Value:
    scaled = x * sharpness
    return formula.where(scaled > 0, x, 0) + (-abs(scaled)).function("exp").function("log1p") / sharpness


FORMULAS: dict[str, Callable[[Value, float, float], Value]] = {
    "clip": lambda x, a, b: x.at_least(a).at_most(b),
    "clip_v2": lambda x, a, b: x.at_least(a).at_most(b),
    "elu": lambda x, a, b: formula.where(x > 0, x, x.function("expm1") * a),
    # Both forms of GELU are written to avoid cancellation at large negative x.
    "gelu_erf": lambda x, a, b: x * 0.5 * (x * -math.sqrt(0.5)).function("erfc"),
    "gelu_tanh": lambda x, a, b: x * (x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi)).function("logistic"),
    "hardsigmoid": lambda x, a, b: (x * a + b).at_least(0).at_most(1),
    "hardswish": lambda x, a, b: x * x.function("hardsigmoid", a, b),
    "linear": lambda x, a, b: x * a + b,
    "mish": lambda x, a, b: _mish(x),
    "pow": _scaled_power,
    "relu": lambda x, a, b: formula.where(x > 0, x, x * a) if a else x.at_least(0),  # 0 * -inf would be NaN.
    "soft_relu": lambda x, a, b: _soft_relu(x, a),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: x * (x * a).function("logistic"),
}
