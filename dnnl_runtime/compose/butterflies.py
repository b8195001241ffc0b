"""Complex arithmetic in formulas, and fully unrolled Fourier transforms of short lengths (butterflies)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dnnl_runtime.formula import Number, Value, where


@dataclass(frozen=True)
class Complex:
    """A complex value. Arithmetic on a constant 0 is folded away, which saves much of the work for real input."""

    real: Value
    imag: Value

    def __add__(self, other: Complex) -> Complex:
        return Complex(_sum(self.real, other.real), _sum(self.imag, other.imag))

    def __sub__(self, other: Complex) -> Complex:
        return self + other.scaled(-1)

    def __mul__(self, other: Complex) -> Complex:
        return self.scaled(other.real) + self.times_i().scaled(other.imag)

    def scaled(self, factor: Number) -> Complex:
        return Complex(_product(self.real, factor), _product(self.imag, factor))

    def times_i(self) -> Complex:
        return Complex(_product(self.imag, -1), self.real)

    def conjugate(self) -> Complex:
        return Complex(self.real, _product(self.imag, -1))

    def only(self, mask: Value) -> Complex:
        """Return this value where the mask holds. Elsewhere return 0, and skip the loads."""
        return Complex(*(part if part.is_constant(0) else part.only(mask) for part in (self.real, self.imag)))


def _sum(a: Value, b: Value) -> Value:
    if a.is_constant(0) or b.is_constant(0):
        return b if a.is_constant(0) else a
    return a - b.args[0] if _is_negated(b) else b - a.args[0] if _is_negated(a) else a + b


def _product(a: Value, factor: Number) -> Value:
    b = a.like(factor)
    if a.is_constant(0) or b.is_constant(0):
        return a.like(0)
    return _product(a.args[0], -b.data) if _is_negated(a) and b.op == "constant" else a * b


def _is_negated(x: Value) -> bool:
    return x.op == "mul" and x.args[1].is_constant(-1)


def root(turns: Value, order: Value, kind: str) -> Complex:
    """Return exp(-2 pi i turns / order), for integers with 0 <= turns < order.

    Whole quarter turns are subtracted in integer arithmetic. The remaining angle is small and has full precision, and
    multiples of a quarter turn give exact zeros.
    """
    quarters = (turns.to(kind) * 4 / order.to(kind)).function("round").to(turns.kind)
    return turned(quarters, (turns * 4 - quarters * order).to(kind) / order.to(kind))


def turned(quarters: Value, rest: Value) -> Complex:
    """Return exp(-i pi / 2 * (quarters + rest)), for an integer `quarters` and a float `rest` within about ±1/2."""
    (cos, sin), is_odd = _cos_and_sin(rest * (math.pi / 2)), (quarters & 1).differs(0)
    sign = where((quarters & 2).differs(0), cos.like(-1), 1)
    return Complex(where(is_odd, -sin, cos) * sign, where(is_odd, cos, sin) * -sign)


def _cos_and_sin(angle: Value) -> tuple[Value, Value]:
    """Return the cosine and sine of an angle within about ±pi/4.

    In that range, a short Taylor series is accurate to f32 and much faster than the general functions.
    """
    if angle.kind == "f64":
        return angle.function("cos"), angle.function("sin")
    square, cos, sin = angle * angle, angle.like(0), angle.like(0)
    for power in range(10, -1, -2):
        cos = _sum(_product(cos, square), cos.like((-1) ** (power // 2) / math.factorial(power)))
        sin = _sum(_product(sin, square), sin.like((-1) ** (power // 2) / math.factorial(power + 1)))
    return cos, sin * angle


def _known_root(turns: int, order: int, like: Value) -> Complex:
    angle = math.tau * (turns % order) / order
    parts = math.cos(angle), -math.sin(angle)
    return Complex(*(like.like(part if 4 * turns % order else round(part)) for part in parts))


def butterfly(x: Sequence[Complex]) -> list[Complex]:
    """Return the forward DFT of x. A composite length is split by the Cooley-Tukey algorithm."""
    count = len(x)
    if count <= 2:
        return [x[0] + x[1], x[0] - x[1]] if count == 2 else list(x)
    radix = next((each for each in (4, *range(2, count)) if each < count and not count % each), None)
    if radix is None:
        return _of_odd_prime(x)
    parts = [butterfly(x[first::radix]) for first in range(radix)]
    columns = [
        butterfly([part[k] * _known_root(first * k, count, x[0].real) for first, part in enumerate(parts)])
        for k in range(count // radix)
    ]
    return [column[row] for row in range(radix) for column in columns]


def _of_odd_prime(x: Sequence[Complex]) -> list[Complex]:
    """Return the DFT of an odd prime length.

    Symmetry saves most of the products: x[j] and x[-j] have the same cosine and opposite sines, and the outputs k and
    -k are the sum and the difference of the same two terms.
    """
    count, results = len(x), list(x)
    half = range(1, count // 2 + 1)
    sums, gaps = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
    results[0] = sum(sums, x[0])
    for k in half:
        roots = [_known_root(j * k, count, x[0].real) for j in half]
        even = sum((each.scaled(w.real) for each, w in zip(sums, roots, strict=True)), x[0])
        first, *others = (each.scaled(w.imag) for each, w in zip(gaps, roots, strict=True))
        odd = sum(others, first).times_i()
        results[k], results[-k] = even + odd, even - odd
    return results
