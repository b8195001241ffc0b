"""The values of formulas: numbers and masks, with operators so that formulas read like arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from dnnl_runtime.device import Arguments, Storage
from dnnl_runtime.formula.index import Index, Int, Point, bounds, least
from dnnl_runtime.formula.node import Node, rewrite
from dnnl_runtime.layout import DataType

if TYPE_CHECKING:
    from dnnl_runtime.problems import EltwiseOp

FLOATS = ("f32", "f64")
STORAGE_KINDS = {
    "f64": "f64",
    "f32": "f32",
    "f16": "f32",
    "s64": "s64",
    "s32": "s32",
    "u16": "s32",
    "s8": "s32",
    "u8": "s32",
}
"""The types that a compiler loads and stores, each with its kind of `Value`. Formulas convert all other types."""


class Buffer(NamedTuple):
    """Elements of one of the `STORAGE_KINDS`, from `start` bytes into an argument."""

    argument: str
    storage: str
    start: int = 0

    @property
    def itemsize(self) -> int:
        return int(self.storage[1:]) // 8

    def locate(self, args: Arguments) -> tuple[Storage, int]:
        """Return the buffer's storage and its byte offset in that storage."""
        argument = args[self.argument]
        return argument.storage, argument.byte_offset + self.start if argument.desc.offset0 else self.start


class Value(Node):
    """A number or a condition, of the kind "f32", "f64", "s32", "s64", "u64" or "mask". Integers wrap around.

    No compiler sees "u64", which `formula.unsigned` rewrites as "s64". The ops are:

    - "constant", in `data`; "index", the number `args[0]`; "less", of two indices;
    - "load": from the `Buffer` in `data`, at `args[0]`; where the mask `args[1]` is false it reads nothing and gives 0;
    - "add", "sub", "mul", "div", and "min" and "max", which pass NaN on; "function", with an `EltwiseOp` in `data`;
    - "scaled_exp": e**x for x up to 0, times a constant from 1 to 2**32 that the compiler chooses, for use in ratios;
    - "pow" of floats, and "fmod", as in C. Integers are never divided by 0 or -1, and their "div" cuts toward zero;
    - "and", "or", "xor", "mul_high" (unsigned), and "shl" and "shr" (unsigned), by `data` bits;
    - "lt", "le", "eq" and "ne", of which only the last holds for NaN; "where";
    - "convert", which rounds to nearest, cuts a float into an integer, and wraps an integer; "bitcast";
    - "leaf": see `leaf`. No stage has one;
    - "reduce": `args[0]` combined over `bound` by the op in `data`, in any order.
    """

    @property
    def is_float(self) -> bool:
        return self.kind in FLOATS

    def rebuilt(self, args: Sequence[Any], bound: Sequence[Index]) -> Any:
        if self.op == "less":
            return less(*args)
        return reduce(self.data, bound, *args) if self.op == "reduce" else super().rebuilt(args, bound)

    def like(self, number: Number) -> Value:
        return number if isinstance(number, Value) else constant(number, self.kind)

    def is_constant(self, number: float) -> bool:
        return self.op == "constant" and self.data == number

    def apply(self, op: str, other: Number, kind: str | None = None) -> Value:
        other = self.like(other)
        if other.kind != self.kind:
            raise TypeError(f"{op} of {self.kind} and {other.kind}")
        return Value.make(op, self, other, kind=kind or self.kind)

    def __add__(self, other: Number) -> Value:
        return self if other == 0 else self.apply("add", other)

    def __sub__(self, other: Number) -> Value:
        return self if other == 0 else self.apply("sub", other)

    def __mul__(self, other: Number) -> Value:
        return self if self.like(other).is_constant(1) else self.apply("mul", other)

    def __truediv__(self, other: Number) -> Value:
        return self if self.like(other).is_constant(1) else self.apply("div", other)

    def __radd__(self, other: float) -> Value:
        return self + other

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self * -1

    def __abs__(self) -> Value:
        return self.function("abs")

    def __and__(self, other: Number) -> Value:
        return (
            other if self is TRUE and isinstance(other, Value) else self if other is TRUE else self.apply("and", other)
        )

    def __or__(self, other: Number) -> Value:
        return self.apply("or", other)

    def __xor__(self, other: Number) -> Value:
        return self.apply("xor", other)

    def __invert__(self) -> Value:
        """Negate a mask."""
        return self ^ TRUE

    def __lshift__(self, bits: int) -> Value:
        return Value.make("shl", self, data=bits, kind=self.kind)

    def __rshift__(self, bits: int) -> Value:
        return Value.make("shr", self, data=bits, kind=self.kind)

    def __lt__(self, other: Number) -> Value:
        return self.apply("lt", other, "mask")

    def __le__(self, other: Number) -> Value:
        return self.apply("le", other, "mask")

    def __gt__(self, other: Number) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Number) -> Value:
        return self.like(other) <= self

    def equals(self, other: Number) -> Value:
        return self.apply("eq", other, "mask")

    def differs(self, other: Number) -> Value:
        return self.apply("ne", other, "mask")

    def is_nan(self) -> Value:
        return self.differs(self)

    def at_least(self, floor: Number) -> Value:
        return self.apply("max", floor)

    def at_most(self, ceiling: Number) -> Value:
        return self.apply("min", ceiling)

    def function(self, algorithm: str | EltwiseOp, alpha: float = 1, beta: float = 0) -> Value:
        from dnnl_runtime.problems import EltwiseOp  # Imported late, since a saved model runs without `problems`.

        op = EltwiseOp(algorithm, float(alpha), float(beta)) if isinstance(algorithm, str) else algorithm
        return Value.make("function", self, data=op, kind=self.kind)

    def scaled_exp(self) -> Value:
        return Value.make("scaled_exp", self, kind=self.kind)

    def to(self, kind: str) -> Value:
        if self.kind == "mask":
            return where(self, constant(1, kind), 0)
        return self if kind == self.kind else Value.make("convert", self, kind=kind)

    def bitcast(self, kind: str) -> Value:
        return Value.make("bitcast", self, kind=kind)

    def as_index(self, limit: Int) -> Int:
        """Use an integer value as an index, clamped to 0 .. limit so that no address goes out of bounds."""
        if isinstance(limit, Index):
            return least(Index.make("lookup", self.at_least(0), data=math.inf), limit)
        return Index.make("lookup", self.at_least(0).at_most(limit), data=limit)

    def only(self, mask: Value, otherwise: Number = 0) -> Value:
        """Return this value where the mask holds, else `otherwise`. Loads that use the mask's variables are masked."""

        def is_at_risk(node: Node) -> bool:
            return not mask.vars or (not mask.vars.isdisjoint(node.vars) and mask.vars.isdisjoint(node.bound))

        def guarded(old: Node, new: Any) -> Any:
            return new.rebuilt([new.args[0], new.args[1] & mask], ()) if old.op == "load" else new

        if mask.op == "constant":
            return self if mask.data else self.like(otherwise)
        return where(mask, rewrite(self, guarded, is_at_risk), otherwise)


Number: TypeAlias = Value | float


def constant(number: float, kind: str = "f32") -> Value:
    if kind in ("s32", "s64"):
        half = 1 << int(kind[1:]) - 1
        number = (int(number) + half) % (2 * half) - half
    elif kind == "u64":
        number = int(number) % 2**64
    return Value.make("constant", data=float(number) if kind in FLOATS else int(number), kind=kind)


TRUE, FALSE = constant(1, "mask"), constant(0, "mask")


def leaf(name: str | int, *varies_with: Index, kind: str = "f32") -> Value:
    """Make a placeholder for a value that a hand-written kernel supplies, such as a sum in a register.

    The node's `data` is `name`.
    """
    return Value.make("leaf", *varies_with, data=name, kind=kind)


def number_of(index: Int, kind: str = "f32") -> Value:
    return constant(index, kind) if isinstance(index, int) else Value.make("index", index, kind=kind)


def less(a: Int, b: Int) -> Value:
    low, high = bounds(a - b)
    return TRUE if high < 0 else FALSE if low >= 0 else Value.make("less", a, b, kind="mask")


def within(index: Int, extent: Int) -> Value:
    return less(-1, index) & less(index, extent)


def all_of(masks: Sequence[Value]) -> Value:
    return FALSE if FALSE in masks else masks[0] & all_of(masks[1:]) if masks else TRUE


def where(mask: Value, chosen: Number, otherwise: Number) -> Value:
    """Select by a mask. A plain number takes the kind of the other side, or f32 if both are plain."""
    like = next((side for side in (chosen, otherwise) if isinstance(side, Value)), constant(0))
    chosen, otherwise = like.like(chosen), like.like(otherwise)
    if chosen.kind != otherwise.kind:
        raise TypeError(f"a choice between {chosen.kind} and {otherwise.kind}")
    if mask.op == "constant":
        return chosen if mask.data else otherwise
    return Value.make("where", mask, chosen, otherwise, kind=like.kind)


def identity(op: str, kind: str) -> Value:
    """Return the identity element of a reduction."""
    low, high = (-math.inf, math.inf) if kind in FLOATS else DataType(kind).bounds
    return constant({"add": 0, "mul": 1, "min": high, "max": low}[op], kind)


def reduce(op: str, over: Point, term: Value) -> Value:
    """Reduce `term` over loop variables by "add", "mul", "min" or "max". Plain ints in `over` are ignored."""
    bound = [each for each in over if isinstance(each, Index)]
    if any(each.extent == 0 for each in bound):
        return identity(op, term.kind)
    return Value.make("reduce", term, data=op, kind=term.kind, bound=bound) if bound else term


def total(over: Point, term: Value) -> Value:
    return reduce("add", over, term)
