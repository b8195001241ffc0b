"""The derivatives of the eltwise functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from dnnl_runtime.formula import FALSE, TRUE, Value, where
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import EltwiseOp

_GELU_GAIN, _GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715


def logistic(x: Value) -> Value:
    return x.function("logistic")


def _corners(x: Value, a: float, b: float) -> tuple[Value, Value]:
    """Return the masks of a * x + b <= 0 and of a * x + b >= 1.

    The thresholds are rounded to the precision of x, so that in f32 the usual a = 1/6 and b = 1/2 give exactly ±3.
    """
    if not a:
        return TRUE if b <= 0 else FALSE, TRUE if b >= 1 else FALSE
    foot, top = (float(DataType(x.kind).numpy.type((level - b) / abs(a))) for level in (0, 1))
    rising = x * math.copysign(1, a)
    return rising <= foot, rising >= top


def _hardsigmoid(x: Value, a: float, b: float) -> Value:
    below, above = _corners(x, a, b)
    return where(below | above, 0, x.like(a))


def _hardswish(x: Value, a: float, b: float) -> Value:
    below, above = _corners(x, a, b)
    return where(below, 0, where(above, 1, x * (2 * a) + b))


def _gelu_erf(x: Value) -> Value:
    cdf = where(abs(x) < 2.0**-54, 0.5, x.function("gelu_erf") / x)
    return cdf + x * (x * x * -0.5).function("exp") * (1 / math.sqrt(2 * math.pi))


def _gated(x: Value, inner: Value, slope: Value | float) -> Value:
    """Return the derivative of x * logistic(inner), where `slope` is the derivative of `inner`."""
    return logistic(inner) * (1 + x * logistic(-inner) * slope)


def _swish(x: Value, a: float) -> Value:
    inner = (x * a).at_least(-200).at_most(200)  # x * a may overflow, and the derivative is 0 or 1 long before ±200.
    return _gated(inner, inner, 1)


def _gelu_tanh(x: Value) -> Value:
    x = x.at_least(-20).at_most(20)  # The cube must not overflow, and the derivative is 0 or 1 long before ±20.
    square = x * x
    return _gated(x, x * (square * _GELU_CUBIC + 1) * _GELU_GAIN, (square * (3 * _GELU_CUBIC) + 1) * _GELU_GAIN)


def _mish(x: Value) -> Value:
    squashed = x.function("soft_relu").function("tanh")
    return squashed + x * logistic(x) * _tanh(x.function("soft_relu"))


def _tanh(x: Value) -> Value:
    """Return 1 - tanh(x) ** 2, in a form that avoids cancellation for large x."""
    return logistic(x * 2) * logistic(x * -2) * 4


def _within(x: Value, inside: Value) -> Value:
    return inside.to(x.kind)


_OF_SRC: dict[str, Callable[[Value, float, float], Value]] = {
    "abs": lambda x, a, b: _within(x, x > 0) - _within(x, x < 0),
    "ceil": lambda x, a, b: x.like(0),
    "clip": lambda x, a, b: _within(x, (x > a) & (x <= b)),
    "clip_v2": lambda x, a, b: _within(x, (x > a) & (x < b)),
    "cos": lambda x, a, b: -x.function("sin"),
    "elu": lambda x, a, b: where(x > 0, 1, x.function("exp") * a),
    "erf": lambda x, a, b: (x * -x).function("exp") * (2 / math.sqrt(math.pi)),
    "exp": lambda x, a, b: x.function("exp"),
    "expm1": lambda x, a, b: x.function("exp"),
    "floor": lambda x, a, b: x.like(0),
    "gelu_erf": lambda x, a, b: _gelu_erf(x),
    "gelu_tanh": lambda x, a, b: _gelu_tanh(x),
    "hardsigmoid": _hardsigmoid,
    "hardswish": _hardswish,
    "linear": lambda x, a, b: x.like(a),
    "log": lambda x, a, b: 1 / x,
    "log1p": lambda x, a, b: 1 / (x + 1),
    "logistic": lambda x, a, b: logistic(x) * logistic(-x),
    "mish": lambda x, a, b: _mish(x),
    "pow": lambda x, a, b: x.function("pow", a * b, b - 1) if b else x.like(0),
    "relu": lambda x, a, b: where(x > 0, 1, x.like(a)),
    "sign": lambda x, a, b: x.like(0),
    "sin": lambda x, a, b: x.function("cos"),
    "soft_relu": lambda x, a, b: logistic(x * a),
    "sqrt": lambda x, a, b: 0.5 / x.function("sqrt"),
    "square": lambda x, a, b: x * 2,
    "swish": lambda x, a, b: _swish(x, a),
    "tanh": lambda x, a, b: _tanh(x),
    "trunc": lambda x, a, b: x.like(0),
}

_OF_DST: dict[str, Callable[[Value, float, float], Value]] = {
    "clip_v2": _OF_SRC["clip_v2"],
    "elu": lambda y, a, b: where(y > 0, 1, y + a),
    "exp": lambda y, a, b: y,
    "logistic": lambda y, a, b: y * (1 - y),
    "relu": _OF_SRC["relu"],
    "sqrt": lambda y, a, b: 0.5 / y,
    "tanh": lambda y, a, b: (1 - y) * (1 + y),
}


def derivative(op: EltwiseOp, x: Value, *, of_dst: bool = False) -> Value:
    """Return the function's derivative at `x`. With `of_dst`, `x` is the function's output instead of its input."""
    return (_OF_DST if of_dst else _OF_SRC)[op.algorithm](x, op.alpha, op.beta)
