"""Transcendental functions of vectors, accurate to a few units in the last place. All of them propagate NaN."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps

import numpy as np

from dnnl_cpu_numba.ir.shuffles import joined
from dnnl_cpu_numba.ir.vector import Vector

_LN2 = math.log(2)
_LN2_HEAD = round(_LN2 * 2**12) / 2**12  # It has few bits, so its product with an exponent is exact.
_ROUNDER = 1.5 * 2**23  # Adding it leaves a float's nearest integer in the low bits.
_EXP_UNDERFLOW = -104.0
_EXP_SUBNORMAL = -87.33
_TAIL_SCALE = 0.3


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Evaluate a polynomial by Horner's rule. The first coefficient is the constant term."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _libm_in_f64(in_f32: Callable[[Vector], Vector]) -> Callable[[Vector], Vector]:
    """Make a function call libm's function of the same name for f64, since the polynomials are fitted to f32."""
    return wraps(in_f32)(lambda x: x.through_libm(in_f32.__name__) if x.element == "double" else in_f32(x))


@_libm_in_f64
def exp(x: Vector) -> Vector:
    vanishes = x < _EXP_UNDERFLOW  # These lanes are zeroed separately, because arithmetic that underflows is slow.
    return _exp_or_zero(x.at_most(89), vanishes)


def scaled_exp(x: Vector) -> Vector:
    """Compute e**x for x <= 0. In f32 the result is scaled by 2**32, to keep the digits that a subnormal would lose."""
    if x.element == "double":
        return exp(x)
    bias = 127 + 32
    biased, rest = _reduced(x.at_least(-bias * _LN2), _ROUNDER + bias)  # At the lower clamp, the factor 2**n is 0.
    return polynomial(rest, _exp_coefficients()) * (biased.cast("bitcast", "i32") << 23).cast("bitcast", "float")


def normal_exp(x: Vector) -> Vector:
    """Compute e**x in f32 for x <= 0, or 0 where that would be subnormal."""
    vanishes = x < _EXP_SUBNORMAL
    if _has_scalef(x):
        return _exp_or_zero(x, vanishes)
    whole, rest = _reduced(x.replace(vanishes, 0))
    return (polynomial(rest, _exp_coefficients()) * _power_of_two(whole.cast("bitcast", "i32"))).replace(vanishes, 0)


def exp_of_negative(x: Vector) -> Vector:
    return exp(x) if x.element == "double" else _exp_or_zero(x, x < _EXP_UNDERFLOW)


def _exp_or_zero(x: Vector, vanishes: Vector) -> Vector:
    if _has_scalef(x):
        whole, rest = _reduced(x)
        return _scaled(polynomial(rest, _exp_coefficients()), whole - _ROUNDER, vanishes)
    whole, rest = _reduced(x.replace(vanishes, 0))
    exponent, near = _as_integer(whole), polynomial(rest, _exp_coefficients())
    half = exponent >> 1  # Applied as two factors, 2**n can reach the subnormals and infinity.
    return (near * _power_of_two(half) * _power_of_two(exponent - half)).replace(vanishes, 0)


@_libm_in_f64
def expm1(x: Vector) -> Vector:
    return exp(x).where(x > 20, moderate_expm1(x.at_most(20)).intrinsic("copysign", x))


def moderate_expm1(x: Vector) -> Vector:
    """e**x - 1 without cancellation, for x up to 88."""
    if x.element == "double":
        return expm1(x)
    return _bounded_expm1(x.at_least(-20))


def _bounded_expm1(x: Vector) -> Vector:
    whole, rest = _reduced(x)
    excess = (rest * rest).fma(polynomial(rest, _excess_coefficients()), rest)
    scale = _power_of_two(whole.cast("bitcast", "i32"))  # The shift drops the bits of the rounder.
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
    """Compute log(1 + x).

    The ratio undoes the rounding of 1 + x (Goldberg, "What every computer scientist should know").
    """
    rounded = x + 1
    return x.where(rounded.equals(1) | x.equals(math.inf), log(rounded) * (x / (rounded - 1)))


@_libm_in_f64
def erf(x: Vector) -> Vector:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(11)]
    far = normal_cdf(abs(x) * -math.sqrt(2)).fma(-2, 1).intrinsic("copysign", x)
    return (x * polynomial(x * x, series)).where(abs(x) < 1, far)


@_libm_in_f64
def tanh(x: Vector) -> Vector:
    grown = _bounded_expm1(2 * abs(x).at_most(10))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def logistic(x: Vector) -> Vector:
    small = exp_of_negative(-abs(x))
    return small.where(x < 0, 1) / (1 + small)


def softplus(x: Vector) -> Vector:
    """log(1 + e**x)."""
    small = exp_of_negative(-abs(x))
    return x.at_least(0) + (log1p(small) if x.element == "double" else _log1p(small, terms=8))


def normal_cdf(x: Vector) -> Vector:
    """(1 + erf(x / sqrt 2)) / 2, which keeps its relative accuracy in the lower tail."""
    if x.element == "double":
        return (x * -math.sqrt(0.5)).through_libm("erfc") * 0.5
    t = 1 / abs(x).fma(_TAIL_SCALE, 1)
    tail = exp_of_negative(x * x * -0.5) * (t * polynomial(t - 0.5, _tail_coefficients()))
    return tail.where(x < 0, 1 - tail)


def maximum(a: Vector, b: Vector) -> Vector:
    return a.at_least(b).replace(b.is_nan(), b) if a.is_float else a.at_least(b)


def minimum(a: Vector, b: Vector) -> Vector:
    return a.at_most(b).replace(b.is_nan(), b) if a.is_float else a.at_most(b)


def _reduced(x: Vector, rounder: float = _ROUNDER) -> tuple[Vector, Vector]:
    """Reduce the argument of exp: find n and r such that e**x = 2**n * e**r, and return (rounder + n, r)."""
    shifted = x.fma(1 / _LN2, rounder)
    whole = shifted - rounder
    return shifted, whole.fma(_LN2_HEAD - _LN2, whole.fma(-_LN2_HEAD, x))


def _as_integer(shifted: Vector) -> Vector:
    return shifted.cast("bitcast", "i32") - shifted.like(_ROUNDER).cast("bitcast", "i32")


def _has_scalef(x: Vector) -> bool:
    return "avx512f" in x.fn.isa.features and x.fn.isa.lanes == 16 and x.lanes >= 16


def _scaled(x: Vector, exponent: Vector, vanishes: Vector) -> Vector:
    """Compute x * 2**exponent with AVX-512's scalef. Lanes in `vanishes` become 0."""
    parts = []
    for a, n, mask in zip(*(each.split(16) for each in (x, exponent, vanishes ^ 1)), strict=True):
        kept = ("i16", x.fn.pure(f"bitcast {mask} to i16"))
        name = x.fn.call(a.type, "x86.avx512.mask.scalef.ps.512", a.typed, n.typed, a.like(0).typed, kept, ("i32", "4"))
        parts.append(Vector(x.fn, name, "float", 16))
    return joined(parts)


def _power_of_two(exponent: Vector) -> Vector:
    return ((exponent + 127) << 23).cast("bitcast", "float")


def _log1p(x: Vector, terms: int) -> Vector:
    """Compute log(1 + x) as the series of 2 atanh(x / (2 + x)), which converges quickly for x from -0.3 to 1."""
    half = x / x.fma(0.5, 1)
    square = half * half
    return (half * square).fma(polynomial(square, [1 / ((2 * n + 1) * 4**n) for n in range(1, terms)]), half)


def _interpolated(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, domain=[low, high])
    return [float(coefficient) for coefficient in fit.convert(kind=np.polynomial.Polynomial).coef]


def _exp_series(x: float, first: int) -> float:
    """Sum the Taylor series of e**x from the term of degree `first` on, divided by x**first."""
    return sum(x**n / math.factorial(first + n) for n in range(16))


@cache
def _exp_coefficients() -> list[float]:
    return [1.0, *_interpolated(lambda x: _exp_series(x, 1), 4, -_LN2 / 2, _LN2 / 2)]


@cache
def _excess_coefficients() -> list[float]:
    return _interpolated(lambda x: _exp_series(x, 2), 4, -_LN2 / 2, _LN2 / 2)


@cache
def _tail_coefficients() -> list[float]:
    """Fit a polynomial in t - 1/2 to the normal tail divided by t * e**(-x*x/2), where t = 1 / (1 + 0.3 x)."""

    def smooth(u: float) -> float:
        x = (1 / (u + 0.5) - 1) / _TAIL_SCALE
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / (u + 0.5)

    return _interpolated(smooth, 8, -0.32, 0.5)
