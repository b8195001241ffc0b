"""Vector values with Python's operators, so that emitters read as arithmetic."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

from dnnl_cpu_numba.ir.function import Function

_SUFFIX = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}


class Vector:
    """`lanes` elements of an LLVM scalar type. Comparisons give vectors of i1, and are false for NaN."""

    __slots__ = ("element", "fn", "lanes", "name")

    def __init__(self, fn: Function, name: str, element: str, lanes: int) -> None:
        self.fn, self.name, self.element, self.lanes = fn, name, element, lanes

    @staticmethod
    def constant(fn: Function, values: Sequence[float], element: str) -> Vector:
        return Vector(fn, _constant_text(values, element), element, len(values))

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in _SUFFIX

    @property
    def typed(self) -> tuple[str, str]:
        return self.type, self.name

    @property
    def suffix(self) -> str:
        """The type as it is spelled in the names of intrinsics, such as v16f32."""
        return f"v{self.lanes}{_SUFFIX.get(self.element, self.element)}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, value: Operand) -> Vector:
        """Broadcast a number to a vector of this type. A vector is returned unchanged."""
        if isinstance(value, Vector):
            return value
        return Vector(self.fn, f"splat ({self.element} {literal(value, self.element)})", self.element, self.lanes)

    def _result(self, instruction: str, element: str | None = None) -> Vector:
        return Vector(self.fn, self.fn.pure(instruction), element or self.element, self.lanes)

    def _apply(self, on_floats: str, on_integers: str, other: Operand, element: str | None = None) -> Vector:
        operation = on_floats if self.is_float else on_integers
        return self._result(f"{operation} {self}, {self.like(other).name}", element)

    def __add__(self, other: Operand) -> Vector:
        return self._apply("fadd", "add", other)

    def __sub__(self, other: Operand) -> Vector:
        return self._apply("fsub", "sub", other)

    def __mul__(self, other: Operand) -> Vector:
        return self if other == 1 else self._apply("fmul", "mul", other)

    def __truediv__(self, other: Operand) -> Vector:
        return self if other == 1 else self._divided("fdiv", "sdiv", other)

    def fmod(self, divisor: Operand) -> Vector:
        return self._divided("frem", "srem", divisor)

    def _divided(self, on_floats: str, on_integers: str, divisor: Operand) -> Vector:
        """Divide, with a fence after a float result. The fence costs nothing at run time.

        Without it, LLVM takes 0 / 0 for 0 in lanes whose values it knows, and drops a mask that clears those lanes.
        """
        result = self._apply(on_floats, on_integers, divisor)
        return result.intrinsic("arithmetic.fence") if self.is_float else result

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Vector:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vector:
        return self.like(other) / self

    def __neg__(self) -> Vector:
        return self._result(f"fneg {self}")

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs")

    def __and__(self, other: Operand) -> Vector:
        return self._apply("", "and", other)

    def __or__(self, other: Operand) -> Vector:
        return self._apply("", "or", other)

    def __xor__(self, other: Operand) -> Vector:
        return self._apply("", "xor", other)

    def __lshift__(self, bits: int) -> Vector:
        return self._apply("", "shl", bits)

    def __rshift__(self, bits: int) -> Vector:
        return self._apply("", "ashr", bits)

    def shifted_down(self, bits: int) -> Vector:
        """Shift right and fill with zeros. `quotient` and `mul_high` are unsigned too."""
        return self._apply("", "lshr", bits)

    def quotient(self, divisor: Operand) -> Vector:
        return self._apply("", "udiv", divisor)

    def mul_high(self, other: Vector) -> Vector:
        bits = _bits(self.element)
        product = self.cast("zext", f"i{2 * bits}") * other.cast("zext", f"i{2 * bits}")
        return product.shifted_down(bits).cast("trunc", self.element)

    def __lt__(self, other: Operand) -> Vector:
        return self._apply("fcmp olt", "icmp slt", other, "i1")

    def __le__(self, other: Operand) -> Vector:
        return self._apply("fcmp ole", "icmp sle", other, "i1")

    def __gt__(self, other: Operand) -> Vector:
        return self._apply("fcmp ogt", "icmp sgt", other, "i1")

    def __ge__(self, other: Operand) -> Vector:
        return self._apply("fcmp oge", "icmp sge", other, "i1")

    def equals(self, other: Operand) -> Vector:
        return self._apply("fcmp oeq", "icmp eq", other, "i1")

    def differs(self, other: Operand) -> Vector:
        """Compare with `!=`, which is true if either side is NaN."""
        return self._apply("fcmp une", "icmp ne", other, "i1")

    def is_nan(self) -> Vector:
        return self.differs(self)

    def where(self, mask: Vector, otherwise: Operand) -> Vector:
        """Select this value in the lanes where the mask is set, and `otherwise` in the rest."""
        return self._result(f"select {mask}, {self}, {self.like(otherwise)}")

    def when(self, condition: bool | str, otherwise: Operand) -> Vector:
        """Select this whole vector if a scalar condition holds, and `otherwise` if not."""
        return self._result(f"select i1 {str(condition).lower()}, {self}, {self.like(otherwise)}")

    def any(self) -> str:
        """Return the scalar condition that some lane of this mask is set."""
        return self.fn.call("i1", f"vector.reduce.or.{self.suffix}", self.typed)

    def reduced(self, operation: str) -> Vector:
        """Reduce integer lanes with an LLVM operation such as "add" or "umax". The result has one lane."""
        name = self.fn.call(self.element, f"vector.reduce.{operation}.{self.suffix}", self.typed)
        return Vector(self.fn, self.fn.pure(f"bitcast {self.element} {name} to <1 x {self.element}>"), self.element, 1)

    def replace(self, mask: Vector, value: Operand) -> Vector:
        return self.like(value).where(mask, self)

    def at_least(self, floor: Operand) -> Vector:
        """Take the maximum in one instruction. A NaN in this vector is kept, and a NaN in `floor` is ignored."""
        return self.replace(self < floor, floor)

    def at_most(self, ceiling: Operand) -> Vector:
        return self.replace(self > ceiling, ceiling)

    def fma(self, factor: Operand, addend: Operand) -> Vector:
        """self * factor + addend, fused where the machine can."""
        return self.intrinsic("fmuladd", factor, addend)

    def intrinsic(self, name: str, *others: Operand) -> Vector:
        arguments = [self.typed, *(self.like(other).typed for other in others)]
        return Vector(self.fn, self.fn.call(self.type, f"{name}.{self.suffix}", *arguments), self.element, self.lanes)

    def through_libm(self, name: str) -> Vector:
        """Call a libm function on each lane. The Python interpreter has already loaded that library."""
        fn, element, result = self.fn, self.element, self
        symbol = name + "f" * (element == "float")
        fn.declarations[f"declare {element} @{symbol}({element}) nounwind"] = None
        for lane in range(self.lanes):
            argument = fn.pure(f"extractelement {self}, i32 {lane}")
            image = fn.pure(f"call {element} @{symbol}({element} {argument})")
            result = self._result(f"insertelement {result}, {element} {image}, i32 {lane}")
        return result

    def cast(self, operation: str, element: str) -> Vector:
        """An LLVM conversion such as fpext, sitofp or bitcast, lane by lane."""
        if element == self.element:
            return self
        return self._result(f"{operation} {self} to <{self.lanes} x {element}>", element)

    def reinterpreted(self, element: str) -> Vector:
        """Bitcast to another element type. The number of lanes changes with the element's size."""
        if element == self.element:
            return self
        lanes = self.lanes * _bits(self.element) // _bits(element)
        return Vector(self.fn, self.fn.pure(f"bitcast {self} to <{lanes} x {element}>"), element, lanes)

    def converted(self, element: str) -> Vector:
        """Convert the values to another element type, treating integers as signed."""
        if self.is_float != (element in _SUFFIX):
            return self.cast("fptosi" if self.is_float else "sitofp", element)
        wider, narrower = ("fpext", "fptrunc") if self.is_float else ("sext", "trunc")
        return self.cast(wider if _bits(element) > _bits(self.element) else narrower, element)

    def rounded(self) -> Vector:
        """Round to the nearest s32, ties to even. The values must be in range."""
        name = self.fn.call(f"<{self.lanes} x i32>", f"lrint.v{self.lanes}i32.{self.suffix}", self.typed)
        return Vector(self.fn, name, "i32", self.lanes)

    def scalar(self) -> str:
        """Extract the first lane, and return its LLVM name."""
        return self.fn.pure(f"extractelement {self}, i32 0")

    def shuffle(self, picks: Sequence[int], second: Vector | None = None) -> Vector:
        """Select lanes by index. Indices past this vector's end select from `second`, which is zero by default."""
        if second is None and list(picks) == list(range(self.lanes)):
            return self
        mask = Vector(self.fn, _shuffle_mask(tuple(picks)), "i32", len(picks))
        name = self.fn.pure(f"shufflevector {self}, {second or self.like(0)}, {mask}")
        return Vector(self.fn, name, self.element, len(picks))

    def split(self, lanes: int) -> list[Vector]:
        return [self.shuffle(range(first, first + lanes)) for first in range(0, self.lanes, lanes)]

    def fold(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """Reduce all lanes with `combine`, and leave the result in every lane."""
        total, distance = self, self.lanes // 2
        while distance:
            total = combine(total, total.shuffle([lane ^ distance for lane in range(self.lanes)]))
            distance //= 2
        return total


Operand: TypeAlias = Vector | float


def first_lanes(fn: Function, count: int, lanes: int) -> Vector:
    return Vector.constant(fn, [lane < count for lane in range(lanes)], "i1")


def _constant_text(values: Sequence[float], element: str) -> str:
    items = ", ".join(f"{element} {literal(value, element)}" for value in values)
    return f"<{items}>" if any(values) else "zeroinitializer"


@cache
def _shuffle_mask(picks: tuple[int, ...]) -> str:
    return _constant_text(picks, "i32")


def _bits(element: str) -> int:
    return int(_SUFFIX.get(element, element).lstrip("bfi"))


def literal(value: float, element: str) -> str:
    if element not in _SUFFIX:
        half = 1 << max(_bits(element), 2) - 1
        return str((int(value) + half) % (2 * half) - half)
    return "0x" + struct.pack(">d", ctypes.c_float(value).value if element == "float" else value).hex()
