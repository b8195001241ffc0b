"""Sine and cosine of vectors. For f32 they are computed in f64, so that they round as the C library's do."""

from __future__ import annotations

import math
from typing import cast

from dnnl_cpu_numba.ir.builder import Builder, Variable
from dnnl_cpu_numba.ir.maths import polynomial
from dnnl_cpu_numba.ir.vector import Vector

_LARGEST_REDUCED = 2.0**22
_PI_HEAD = round(math.pi * 2**28) / 2**28  # It has few bits, so its product with a count of half turns is exact.
_PI_TAIL = math.pi - _PI_HEAD + math.sin(math.pi)  # sin(math.pi) is the rounding error of math.pi.
_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]


def sin(x: Vector) -> Vector:
    return _sinusoid(x, "sin")


def cos(x: Vector) -> Vector:
    return _sinusoid(x, "cos")


def _sinusoid(x: Vector, name: str) -> Vector:
    """Compute sin or cos as plus or minus the sine of the distance to the function's nearest zero."""
    if x.element != "float":
        return x.through_libm(name)
    is_far, lead = abs(x) > _LARGEST_REDUCED, 0.5 * (name == "cos")
    angle = abs(x).replace(is_far, 0).converted("double")
    half_turns = angle.fma(1 / math.pi, lead).intrinsic("nearbyint")
    zero = half_turns - lead
    rest = zero.fma(-_PI_TAIL, zero.fma(-_PI_HEAD, angle))
    unsigned = (rest * polynomial(rest * rest, _SERIES)).converted("float")
    sign = (half_turns.converted("float") + 1.5 * 2**23).cast("bitcast", "i32") << 31
    if name == "sin":
        sign ^= x.cast("bitcast", "i32") & -(2**31)
    result = Variable((unsigned.cast("bitcast", "i32") ^ sign).cast("bitcast", "float"))
    for _ in cast(Builder, x.fn).when(is_far.any()):
        result.value = x.through_libm(name).where(is_far, result.value)
    return result.value
