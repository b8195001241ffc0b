"""Pointers, and vector loads and stores that never touch memory outside the requested range.

Loads assume no alignment, because PyTorch maps weights from files at any offset.
"""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_cpu_numba.ir.function import Function
from dnnl_cpu_numba.ir.index import Affine, Int
from dnnl_cpu_numba.ir.vector import Vector, first_lanes

_BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "half": 2, "float": 4, "double": 8}


class Pointer:
    """A typed address. Its constant offset is kept separate, so that it becomes the displacement of an instruction."""

    __slots__ = ("_base", "_displacement", "element", "fn")

    def __init__(self, fn: Function, base: str, element: str, displacement: int = 0) -> None:
        self.fn, self.element, self._base, self._displacement = fn, element, base, displacement

    def __add__(self, elements: Int) -> Pointer:
        if isinstance(elements, int):
            return Pointer(self.fn, self._base, self.element, self._displacement + elements)
        base = self.fn.pure(f"getelementptr {self.element}, ptr {self._base}, i64 {elements - elements.constant}")
        return Pointer(self.fn, base, self.element, self._displacement + elements.constant)

    def __str__(self) -> str:
        if not self._displacement:
            return self._base
        return self.fn.pure(f"getelementptr {self.element}, ptr {self._base}, i64 {self._displacement}")

    def to(self, element: str) -> Pointer:
        return self if element == self.element else Pointer(self.fn, str(self), element)

    def where(self, condition: bool | str, otherwise: Pointer) -> Pointer:
        chosen = self.fn.pure(f"select i1 {str(condition).lower()}, ptr {self}, ptr {otherwise}")
        return Pointer(self.fn, chosen, self.element)

    def __getitem__(self, position: Int) -> Affine:
        """Load an entry of an i64 array."""
        return Affine.of(self.fn, self.fn.value(f"load i64, ptr {self + position}"))

    def __setitem__(self, position: Int, value: Int) -> None:
        self.fn.do(f"store i64 {value}, ptr {self + position}")

    def follow(self, position: Int, element: str) -> Pointer:
        """Load a pointer from an entry of a table."""
        return Pointer(self.fn, self.fn.value(f"load ptr, ptr {self + position}"), element)

    def load_one(self) -> Vector:
        return self._load(1)

    def broadcast(self) -> Vector:
        return self._load(1).shuffle([0] * self.fn.isa.lanes)

    def load(self, count: int | None = None, *, lanes: int = 0) -> Vector:
        """Load `count` elements, a whole vector by default, and zero the other lanes."""
        lanes = lanes or self.fn.isa.lanes
        if count is None or count == lanes or not self.fn.isa.has_masks:
            return self.pick(range(count or lanes), lanes)
        return self.load_where(first_lanes(self.fn, count, lanes))

    def load_where(self, mask: Vector) -> Vector:
        return self._masked_load("load", "p0", ("ptr", str(self)), _opaque(mask))

    def gather(self, offsets: Vector, mask: Vector) -> Vector:
        return self._masked_load("gather", f"v{mask.lanes}p0", self._spread(offsets), mask)

    def pick(self, positions: Sequence[int], lanes: int = 0) -> Vector:
        """Gather nearby elements with a single load of the range that contains them, and a shuffle."""
        span = max(positions) + 1
        return self._load(span).shuffle([*positions, *[span] * ((lanes or self.fn.isa.lanes) - len(positions))])

    def store(self, value: Vector, count: int | None = None) -> None:
        """Store the first `count` lanes, all by default."""
        if count is not None and count < value.lanes and self.fn.isa.has_masks:
            self.store_where(value, first_lanes(self.fn, count, value.lanes))
        else:  # AVX2 has masked stores too, but AMD's take tens of cycles.
            self.fn.do(f"store {value.shuffle(range(count or value.lanes))}, ptr {self}, align {_BYTES[self.element]}")

    def store_where(self, value: Vector, mask: Vector) -> None:
        name = f"masked.store.{value.suffix}.p0"
        self.fn.call("void", name, value.typed, ("ptr", str(self)), self._alignment, _opaque(mask).typed)

    def scatter(self, offsets: Vector, value: Vector, mask: Vector) -> None:
        name = f"masked.scatter.{value.suffix}.v{mask.lanes}p0"
        self.fn.call("void", name, value.typed, self._spread(offsets), self._alignment, mask.typed)

    def prefetch(self, *, write: bool = False, level: int = 1) -> None:
        """Emit a prefetch. The address may be invalid, since a prefetch never faults."""
        hints = (("i32", str(int(write))), ("i32", str(4 - level)), ("i32", "1"))
        self.fn.call("void", "prefetch.p0", ("ptr", str(self)), *hints)

    def _load(self, count: int) -> Vector:
        name = self.fn.value(f"load <{count} x {self.element}>, ptr {self}, align 1")
        return Vector(self.fn, name, self.element, count)

    def _masked_load(self, how: str, addressing: str, addresses: tuple[str, str], mask: Vector) -> Vector:
        zeros = Vector.constant(self.fn, [0] * mask.lanes, self.element)
        arguments = (addresses, ("i32", "1"), mask.typed, zeros.typed)
        name = self.fn.call(zeros.type, f"masked.{how}.{zeros.suffix}.{addressing}", *arguments)
        return Vector(self.fn, name, self.element, mask.lanes)

    def _spread(self, offsets: Vector) -> tuple[str, str]:
        return f"<{offsets.lanes} x ptr>", self.fn.pure(f"getelementptr {self.element}, ptr {self}, {offsets}")

    @property
    def _alignment(self) -> tuple[str, str]:
        return "i32", str(_BYTES[self.element])


def gather(pointers: Sequence[Pointer]) -> Vector:
    """Load one element from each pointer, and zero the remaining lanes."""
    fn, element = pointers[0].fn, pointers[0].element
    vector = Vector.constant(fn, [0] * fn.isa.lanes, element)
    for lane, pointer in enumerate(pointers):
        scalar = fn.value(f"load {element}, ptr {pointer}, align 1")
        vector = Vector(fn, fn.value(f"insertelement {vector}, {element} {scalar}, i32 {lane}"), element, vector.lanes)
    return vector


def scatter(pointers: Sequence[Pointer], value: Vector) -> None:
    for lane, pointer in enumerate(pointers):
        scalar = value.fn.value(f"extractelement {value}, i32 {lane}")
        value.fn.do(f"store {value.element} {scalar}, ptr {pointer}")


def _opaque(mask: Vector) -> Vector:
    """Hide an AVX2 mask from LLVM, which may load a whole vector, or abort, if it finds some lanes constant."""
    if mask.fn.isa.has_masks or "avx2" not in mask.fn.isa.features:
        return mask
    signs = mask.cast("sext", "i32")
    return Vector(mask.fn, mask.fn.pure(f'call {signs.type} asm "", "=x,0"({signs})'), "i32", mask.lanes) < 0
