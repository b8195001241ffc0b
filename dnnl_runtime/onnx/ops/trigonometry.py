"""Circular and hyperbolic functions that have no kernel, in terms of those that have one."""

from __future__ import annotations

import math
from collections.abc import Callable

from dnnl_runtime.graph.building.algebra import where
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.onnx.call import Call, converts

_HUGE = 1e17
"""A number whose square is finite in f32, and to which adding 1 changes nothing in f64."""


def _angle(sine: Traced, cosine: Traced) -> Traced:
    """Find the angle from its sine and a cosine of 0 or more.

    The first guess is within 0.08. Each round adds sin(error), which cubes the error.
    """
    angle = sine / (sine.apply("Abs") + cosine) * (math.pi / 2)
    for _ in range(3 if sine.dtype == "f64" else 2):
        angle = angle + (sine * angle.apply("Cos") - cosine * angle.apply("Sin"))
    return angle


def _atan(x: Traced) -> Traced:
    x = x.apply("Maximum", -_HUGE).apply("Minimum", _HUGE)
    radius = (x * x + 1).apply("Sqrt")
    return _angle(x / radius, radius.apply("Reciprocal"))


def _cosh(x: Traced) -> Traced:
    root = (x.apply("Abs") * 0.5).apply("Exp")  # exp(x) itself overflows a little before the result does.
    return root * 0.5 * root + (root * root).apply("Reciprocal") * 0.5


def _asinh(x: Traced) -> Traced:
    size = x.apply("Abs")
    moderate = (size + size * size / ((size * size + 1).apply("Sqrt") + 1)).apply("Log1p")
    return where(size > _HUGE, size.apply("Log") + math.log(2), moderate) * x.apply("Sign")


def _acosh(x: Traced) -> Traced:
    moderate = ((x - 1) + (x - 1).apply("Sqrt") * (x + 1).apply("Sqrt")).apply("Log1p")
    return where(x > _HUGE, x.apply("Log") + math.log(2), moderate)


_FORMULAS: dict[str, Callable[[Traced], Traced]] = {
    "Tan": lambda x: x.apply("Sin") / x.apply("Cos"),
    "Asin": lambda x: _angle(x, ((1 - x) * (x + 1)).apply("Sqrt")),
    "Acos": lambda x: _angle(((1 - x) * 0.5).apply("Sqrt"), ((x + 1) * 0.5).apply("Sqrt")) * 2,
    "Atan": _atan,
    "Sinh": lambda x: x.apply("Tanh") * _cosh(x),
    "Cosh": _cosh,
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": lambda x: (x.apply("Log1p") - (-x).apply("Log1p")) * 0.5,
}


@converts(*_FORMULAS)
def _by_formula(call: Call, x: Traced) -> Traced:
    return _FORMULAS[call.node.op_type](x.widened()).to(x.dtype)
