"""Transcendental functions of vectors, to a few units in the last place. NaN goes through all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps

import numpy as np

from dnnl_cpu_numba.ir.vector import Vector

_LN2 = math.log(2)
_LN2_HEAD = round(_LN2 * 2**12) / 2**12  # So short that its product with an exponent is exact.
_ROUNDER = 1.5 * 2**23  # Adding it leaves a float's nearest integer in the low bits.
_EXP_UNDERFLOW = -104.0
_TAIL_SCALE = 0.3


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _libm_in_f64(in_f32: Callable[[Vector], Vector]) -> Callable[[Vector], Vector]:
    """The polynomials are fitted to f32, so f64 goes to C's function of the same name."""
    return wraps(in_f32)(lambda x: x.through_libm(in_f32.__name__) if x.element == "double" else in_f32(x))


@_libm_in_f64
def exp(x: Vector) -> Vector:
    vanishes = x < _EXP_UNDERFLOW  # Kept out of the arithmetic, where underflow is slow.
    exponent, excess = _split_exp(x.replace(vanishes, 0).at_most(89))
    half = exponent >> 1  # Two factors reach the subnormals and infinity, which one cannot.
    return ((excess + 1) * _power_of_two(half) * _power_of_two(exponent - half)).replace(vanishes, 0)


@_libm_in_f64
def expm1(x: Vector) -> Vector:
    return exp(x).where(x > 20, moderate_expm1(x.at_most(20)).intrinsic("copysign", x))


def moderate_expm1(x: Vector) -> Vector:
    """e**x - 1 without cancellation, for x up to 88."""
    if x.element == "double":
        return expm1(x)
    exponent, excess = _split_exp(x.at_least(-20))
    scale = _power_of_two(exponent)
    return scale.fma(excess, scale - 1)


@_libm_in_f64
def log(x: Vector) -> Vector:
    subnormal = x < 2**-126
    bits = (x * 2**24).where(subnormal, x).cast("bitcast", "i32")
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    mantissa = (bits - (exponent << 23)).cast("bitcast", "float")  # From sqrt(1/2) to sqrt(2).
    whole = (exponent - 24).where(subnormal, exponent).cast("sitofp", "float")
    result = whole.fma(_LN2, _log1p(mantissa - 1, terms=5))
    return result.where(x < math.inf, x).replace(x.equals(0), -math.inf).replace(x < 0, math.nan)


@_libm_in_f64
def log1p(x: Vector) -> Vector:
    """The ratio undoes the rounding of 1 + x (Goldberg, "What every computer scientist should know")."""
    rounded = x + 1
    return x.where(rounded.equals(1) | x.equals(math.inf), log(rounded) * (x / (rounded - 1)))


@_libm_in_f64
def erf(x: Vector) -> Vector:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(11)]
    far = normal_cdf(abs(x) * -math.sqrt(2)).fma(-2, 1).intrinsic("copysign", x)
    return (x * polynomial(x * x, series)).where(abs(x) < 1, far)


@_libm_in_f64
def tanh(x: Vector) -> Vector:
    grown = moderate_expm1(2 * abs(x).at_most(10))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def logistic(x: Vector) -> Vector:
    small = exp(-abs(x))
    return small.where(x < 0, 1) / (1 + small)


def softplus(x: Vector) -> Vector:
    """log(1 + e**x)."""
    small = exp(-abs(x))
    return x.at_least(0) + (log1p(small) if x.element == "double" else _log1p(small, terms=8))


def normal_cdf(x: Vector) -> Vector:
    """(1 + erf(x / sqrt 2)) / 2, which keeps its relative accuracy in the lower tail."""
    if x.element == "double":
        return (x * -math.sqrt(0.5)).through_libm("erfc") * 0.5
    t = 1 / abs(x).fma(_TAIL_SCALE, 1)
    tail = exp(x * x * -0.5) * (t * polynomial(t - 0.5, _tail_coefficients()))
    return tail.where(x < 0, 1 - tail)


def maximum(a: Vector, b: Vector) -> Vector:
    return a.at_least(b).replace(b.is_nan(), b) if a.is_float else a.at_least(b)


def minimum(a: Vector, b: Vector) -> Vector:
    return a.at_most(b).replace(b.is_nan(), b) if a.is_float else a.at_most(b)


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """n and p such that e**x = 2**n * (1 + p)."""
    shifted = x.fma(1 / _LN2, _ROUNDER)
    whole = shifted - _ROUNDER
    rest = whole.fma(_LN2_HEAD - _LN2, whole.fma(-_LN2_HEAD, x))
    excess = (rest * rest).fma(polynomial(rest, [1 / math.factorial(n) for n in range(2, 8)]), rest)
    return shifted.cast("bitcast", "i32") - x.like(_ROUNDER).cast("bitcast", "i32"), excess


def _power_of_two(exponent: Vector) -> Vector:
    return ((exponent + 127) << 23).cast("bitcast", "float")


def _log1p(x: Vector, terms: int) -> Vector:
    """2 atanh(x / (2 + x)) as a series, which converges quickly for x from -0.3 to 1."""
    half = x / x.fma(0.5, 1)
    square = half * half
    return (half * square).fma(polynomial(square, [1 / ((2 * n + 1) * 4**n) for n in range(1, terms)]), half)


@cache
def _tail_coefficients() -> list[float]:
    """The normal tail over e**(-x*x/2) * t is smooth in t = 1 / (1 + 0.3 x); this interpolates it in t - 1/2."""

    def smooth(u: float) -> float:
        x = (1 / (u + 0.5) - 1) / _TAIL_SCALE
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / (u + 0.5)

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth), 8, domain=[-0.32, 0.5])
    return [float(coefficient) for coefficient in fit.convert(kind=np.polynomial.Polynomial).coef]
