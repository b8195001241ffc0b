"""64-bit integers, kept as sums of multiples so that most address arithmetic folds in Python."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from dnnl_cpu_numba.ir.function import Function


class Affine:
    """constant + sum of factor * atom, where an atom names a value of the running kernel.

    Arithmetic that cancels every atom gives a plain int.
    """

    __slots__ = ("constant", "fn", "terms")

    def __init__(self, fn: Function, terms: dict[str, int], constant: int = 0) -> None:
        self.fn, self.terms, self.constant = fn, terms, constant

    @staticmethod
    def of(fn: Function, name: str) -> Affine:
        return Affine(fn, {name: 1})

    def _with(self, terms: dict[str, int], constant: int) -> Int:
        terms = {atom: factor for atom, factor in terms.items() if factor}
        return Affine(self.fn, terms, constant) if terms else constant

    def __add__(self, other: Int) -> Int:
        if isinstance(other, int):
            return Affine(self.fn, self.terms, self.constant + other)
        terms = self.terms | {atom: self.terms.get(atom, 0) + factor for atom, factor in other.terms.items()}
        return self._with(terms, self.constant + other.constant)

    __radd__ = __add__

    def __sub__(self, other: Int) -> Int:
        return self + other * -1

    def __rsub__(self, other: int) -> Int:
        return self * -1 + other

    def __mul__(self, other: Int) -> Int:
        if isinstance(other, int):
            return self._with({atom: factor * other for atom, factor in self.terms.items()}, self.constant * other)
        return Affine.of(self.fn, self.fn.pure(f"mul i64 {self}, {other}"))

    __rmul__ = __mul__

    def __floordiv__(self, divisor: Int) -> Int:
        """Divide without a sign. Like `%`, this is only for values that are not negative."""
        if isinstance(divisor, int) and is_multiple(self, divisor):
            return self._with({atom: f // divisor for atom, f in self.terms.items()}, self.constant // divisor)
        return Affine.of(self.fn, self.fn.pure(f"udiv i64 {self}, {divisor}"))

    def __rfloordiv__(self, dividend: int) -> Int:
        return Affine.of(self.fn, self.fn.pure(f"udiv i64 {dividend}, {self}"))

    def __mod__(self, divisor: Int) -> Int:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: int) -> Int:
        return dividend - dividend // self * self

    def __str__(self) -> str:
        """Return the value's LLVM name. Its arithmetic is emitted first, unless this scope has it already."""
        total = ""
        for atom, factor in self.terms.items():
            term = atom if factor == 1 else self.fn.pure(f"mul nsw i64 {atom}, {factor}")
            total = self.fn.pure(f"add nsw i64 {total}, {term}") if total else term
        return self.fn.pure(f"add nsw i64 {total}, {self.constant}") if self.constant else total


Int: TypeAlias = Affine | int


class Span(NamedTuple):
    """A range whose ends may be known only when the kernel runs."""

    start: Int
    stop: Int

    @property
    def length(self) -> Int:
        return self.stop - self.start


def dot(index: Iterable[Int], strides: Iterable[Int]) -> Int:
    total: Int = 0
    for position, stride in zip(index, strides, strict=True):
        total += position * stride
    return total


def is_multiple(value: Int, of: int) -> bool:
    """Whether `value` is known at compile time to be a multiple of `of`."""
    return value % of == 0 if isinstance(value, int) else math.gcd(value.constant, *value.terms.values()) % of == 0
