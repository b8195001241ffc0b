"""Control flow, mutable variables and constant tables for generated kernels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dnnl_cpu_numba.ir.function import Function
from dnnl_cpu_numba.ir.index import Affine, Int, Span, is_multiple
from dnnl_cpu_numba.ir.pointer import Pointer
from dnnl_cpu_numba.ir.vector import Vector, literal

Condition = bool | str
"""A bool if the condition is known while emitting, and otherwise the name of an LLVM i1 value."""

_RELATIONS = {"<": ("slt", operator.lt), "==": ("eq", operator.eq), "!=": ("ne", operator.ne)}


class Variable:
    """A vector that changes across iterations; LLVM keeps it in a register."""

    def __init__(self, initial: Vector) -> None:
        self._like = initial
        self._slot = initial.fn.alloca(initial.type, 64)
        self.value = initial

    @property
    def value(self) -> Vector:
        like = self._like
        return Vector(like.fn, like.fn.value(f"load {like.type}, ptr {self._slot}"), like.element, like.lanes)

    @value.setter
    def value(self, vector: Vector) -> None:
        vector.fn.do(f"store {vector}, ptr {self._slot}")

    def add_product(self, a: Vector, b: Vector) -> None:
        self.value = a.fma(b, self.value) if a.is_float else a * b + self.value


class Builder(Function):
    @property
    def lanes(self) -> int:
        return self.isa.lanes

    def splat(self, value: float | Affine, element: str = "float") -> Vector:
        if not isinstance(value, Affine):
            return Vector(self, "poison", element, self.lanes).like(value)
        return self.whole(value, element, self.lanes)

    def whole(self, value: Int, element: str, lanes: int) -> Vector:
        """Broadcast an index to a vector of `lanes` elements."""
        if isinstance(value, int):
            return Vector(self, "poison", element, lanes).like(value)
        scalar = Vector(self, self.pure(f"bitcast i64 {value} to <1 x i64>"), "i64", 1)
        return scalar.converted(element).shuffle([0] * lanes)

    def first_lanes(self, count: Int) -> Vector:
        """Return a mask in which the first `count` lanes are set."""
        return Vector.constant(self, range(self.lanes), "i32") < self.whole(count, "i32", self.lanes)

    def stack(self, count: int, element: str = "i64") -> Pointer:
        """Allocate an uninitialised array on the stack. It lasts for one job."""
        return Pointer(self, self.alloca(f"[{count} x {element}]", 64), element)

    def lookup(self, values: Sequence[int], position: Int) -> Int:
        if isinstance(position, int) or len(set(values)) == 1:
            return values[position if isinstance(position, int) else 0]
        return self.table(values)[position]

    def table(self, values: Sequence[float], element: str = "i64") -> Pointer:
        """Emit a constant array that the kernel can index at run time."""
        name = self.fresh(f"@{self.name}.table")
        items = ", ".join(f"{element} {literal(value, element)}" for value in values)
        self.declarations[f"{name} = private constant [{len(values)} x {element}] [{items}]"] = None
        return Pointer(self, name, element)

    def all_of(self, *conditions: Condition) -> Condition:
        if False in conditions:
            return False
        unknown: list[Condition] = [each for each in conditions if each is not True]
        return functools.reduce(lambda a, b: self.pure(f"and i1 {a}, {b}"), unknown) if unknown else True

    def is_within(self, position: Int, extent: Int) -> Condition:
        """Whether 0 <= position < extent."""
        if isinstance(position, int) and isinstance(extent, int):
            return 0 <= position < extent
        return self.pure(f"icmp ult i64 {position}, {extent}")

    def compare(self, a: Int, relation: str, b: Int) -> Condition:
        """Compare two signed integers. `relation` is "<", "==" or "!="."""
        (predicate, holds), difference = _RELATIONS[relation], a - b
        if isinstance(difference, int):
            return bool(holds(difference, 0))
        return self.pure(f"icmp {predicate} i64 {a}, {b}")

    def hidden(self, index: Int) -> Int:
        """Return the same index, but hide from LLVM that it advances with a loop. This costs nothing at run time.

        LLVM then skips its search for the best induction pointers, which is slow in a loop with dozens of addresses.
        """
        if isinstance(index, int):
            return index
        return Affine.of(self, self.pure(f'call i64 asm "", "=r,0"(i64 {index}) memory(none)'))

    def minimum(self, a: Int, b: Int) -> Int:
        return self.select(self.compare(a, "<", b), a, b)

    def maximum(self, a: Int, b: Int) -> Int:
        return self.select(self.compare(a, "<", b), b, a)

    def overlap(self, a: Span, b: Span) -> Span:
        """Intersect two spans. If they are disjoint, the result stops before it starts, and its loop does not run."""
        return Span(self.maximum(a.start, b.start), self.minimum(a.stop, b.stop))

    def select(self, condition: Condition, a: Int, b: Int) -> Int:
        if isinstance(condition, bool):
            return a if condition else b
        return Affine.of(self, self.pure(f"select i1 {condition}, i64 {a}, i64 {b}"))

    @contextmanager
    def loop(self, start: Int, stop: Int | None = None) -> Iterator[Int]:
        """Emit `for i in range(start, stop)`, or `range(start)`. `start` must not be negative."""
        if stop is None:
            start, stop = 0, start
        count = stop - start
        if isinstance(count, int) and count == 1:
            yield start
            return
        first, last, enters = str(start), str(stop), self.compare(start, "<", stop)
        body, latch, done, name = self.fresh("loop"), self.fresh("latch"), self.fresh("done"), self.fresh("%i")
        before = self.block
        self._branch(enters, body, done)
        self.start(body)
        self.do(f"{name} = phi i64 [{first}, %{before}], [{name}.next, %{latch}]")
        with self.scope():
            yield Affine.of(self, name)
        self.fall_into(latch)
        self.do(f"{name}.next = add nuw nsw i64 {name}, 1")
        self._branch(self.value(f"icmp ne i64 {name}.next, {last}"), body, done)
        self.start(done)

    @contextmanager
    def loops(self, spans: Sequence[Span]) -> Iterator[list[Int]]:
        """Emit nested loops, with the last span innermost."""
        with ExitStack() as nest:
            yield [nest.enter_context(self.loop(*span)) for span in spans]

    def vectors(self, span: Span, extent: int, *, width: int = 0, unroll: int = 1) -> Iterator[tuple[Int, int]]:
        """Loop over a span of an axis in groups of `width` elements, and yield each group's start and size.

        The width is one vector by default. The span must start at a multiple of it, so only the last group of the whole
        axis can be short.
        """
        width = width or self.lanes
        if extent >= width:
            for group in self.unrolled(span.length // width, unroll):
                yield span.start + group * width, width
        if rest := extent % width:
            for _ in self.when(self.compare(span.stop, "==", extent)):
                yield extent - rest, rest

    def unrolled(self, count: Int, times: int) -> Iterator[Int]:
        """Emit a loop of `count` iterations that is unrolled `times` times, followed by the remainder."""
        rounds = count // times
        if isinstance(rounds, Affine) or rounds:
            with self.loop(rounds) as round:
                yield from (round * times + copy for copy in range(times))
        if isinstance(count, int):
            yield from range(count - count % times, count)
        elif not is_multiple(count, times):
            with self.loop(rounds * times, count) as position:
                yield position

    def set_bits(self, bits: Int) -> Iterator[Int]:
        """Emit a loop over the positions of the set bits, lowest first."""
        rest = self.stack(1)
        rest[0] = bits
        with self.repeat() as go_on:
            left = rest[0]
            go_on(self.compare(0, "<", left))
            rest[0] = Affine.of(self, self.pure(f"and i64 {left}, {left - 1}"))
            yield Affine.of(self, self.call("i64", "cttz.i64", ("i64", str(left)), ("i1", "true")))

    def when(self, condition: Condition) -> Iterator[None]:
        """Emit an `if`, written `for _ in v.when(condition)`. A condition that is known to be false emits nothing."""
        if isinstance(condition, bool):
            yield from [None] * condition
            return
        taken, done = self.fresh("then"), self.fresh("done")
        self._branch(condition, taken, done)
        self.start(taken)
        with self.scope():
            yield
        self.fall_into(done)

    def either(self, condition: Condition) -> Iterator[bool]:
        """Emit an if/else. Yield True while the first branch is emitted, and False during the second."""
        return map(bool, self.cases(self.select(condition, 1, 0), (1, 0)))

    def cases(self, value: Int, options: Sequence[int]) -> Iterator[int]:
        """Emit a branch for each option, and yield the option as a constant. `value` must be among the options."""
        if isinstance(value, int) or len(options) == 1:
            yield value if isinstance(value, int) else options[0]
            return
        done = self.fresh("done")
        for option in options[:-1]:
            taken, otherwise = self.fresh("case"), self.fresh("else")
            self._branch(self.value(f"icmp eq i64 {value}, {option}"), taken, otherwise)
            self.start(taken)
            with self.scope():
                yield option
            self.do(f"br label %{done}")
            self.start(otherwise)
        with self.scope():
            yield options[-1]
        self.fall_into(done)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Condition], None]]:
        """Emit an endless loop. Yield a function `go_on(condition)`, which breaks out if the condition is false."""
        body, done = self.fresh("repeat"), self.fresh("done")

        def go_on(condition: Condition) -> None:
            rest = self.fresh("rest")
            self._branch(condition, rest, done)
            self.start(rest)

        self.fall_into(body)
        with self.scope():
            yield go_on
        self.do(f"br label %{body}")
        self.start(done)

    def leave(self) -> None:
        """Emit a `return`."""
        self.do("ret void")
        self.start(self.fresh("unreached"))

    def _branch(self, condition: Condition, taken: str, otherwise: str) -> None:
        spelled = str(condition).lower() if isinstance(condition, bool) else condition
        self.do(f"br i1 {spelled}, label %{taken}, label %{otherwise}")
