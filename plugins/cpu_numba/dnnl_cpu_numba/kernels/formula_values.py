"""Evaluates the nodes of a formula as vectors. A value that is the same in all lanes has one lane, or is an Int."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from dnnl_cpu_numba.ir import Affine, Int, Pointer, Variable, Vector, dot, maths
from dnnl_cpu_numba.ir import Spot as Run
from dnnl_cpu_numba.ir.function import Function
from dnnl_cpu_numba.ir.shuffles import picked_bytes
from dnnl_cpu_numba.ir.view import View
from dnnl_cpu_numba.kernels.functions import eltwise
from dnnl_cpu_numba.runtime.program import JobFunction
from dnnl_runtime.plugin import formula

ELEMENTS = {"f32": "float", "f64": "double", "s32": "i32", "s64": "i64", "mask": "i1"}
STORED = {**ELEMENTS, "f16": "half", "u16": "i16", "s8": "i8", "u8": "i8"}
_TABLE_BYTES = 256

ARITHMETIC: dict[str, Callable[[Vector, Vector], Vector]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "fmod": Vector.fmod,
    "pow": lambda x, y: x.intrinsic("pow", y),
    "min": maths.minimum,
    "max": maths.maximum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "lt": operator.lt,
    "le": operator.le,
    "eq": Vector.equals,
    "ne": Vector.differs,
    "mul_high": Vector.mul_high,
}


def operation(node: formula.Node, x: Vector, *others: Vector) -> Vector:
    """Emit a node whose arguments are all values, not indices. They are given as vectors of equal length."""
    match node.op:
        case "where":
            return others[0].where(x, others[1])
        case "function":
            return eltwise(node.data, x)
        case "scaled_exp":
            return maths.scaled_exp(x)
        case "fma":
            return x.fma(*others)
        case "convert":
            return x.converted(ELEMENTS[node.kind])
        case "bitcast":
            return x.cast("bitcast", ELEMENTS[node.kind])
        case "shl":
            return x << int(node.data)
        case "shr":
            return x.shifted_down(node.data)
    return ARITHMETIC[node.op](x, *others)


def constant(node: formula.Node, fn: Function, lanes: int) -> Vector:
    return Vector(fn, "poison", ELEMENTS[node.kind], lanes).like(node.data)


class Binding(NamedTuple):
    start: Int
    lanes: Int = 0
    """The number of valid lanes if the variable is vectorized, and otherwise 0."""


Spot: TypeAlias = Mapping[formula.Index, Binding]


def lane_of(node: Any, spot: Spot) -> formula.Index | None:
    return next((each for each in getattr(node, "vars", ()) if spot[each].lanes != 0), None)


def _at_first_lane(spot: Spot, lane: formula.Index | None) -> Spot:
    return {**spot, lane: Binding(spot[lane].start)} if lane else spot


def _still_part(offset: formula.Int, moving: frozenset[formula.Index]) -> formula.Int:
    factors = formula.terms(offset)[0] if moving else {}
    return sum((atom * factor for atom, factor in factors.items() if moving.isdisjoint(atom.vars)), 0)


class Values(formula.Evaluator[Binding]):
    def __init__(self, v: JobFunction, local: Mapping[str, int]) -> None:
        super().__init__()
        self.v = v
        self._local = {name: v.stack(count, "float") for name, count in local.items()}
        self.innermost: frozenset[formula.Index] = frozenset()
        """The variables of a product's innermost loop, while that loop is being emitted."""

    def compute(self, node: formula.Node, spot: Spot) -> Any:
        lanes = self.v.lanes if lane_of(node, spot) else 1
        if isinstance(node, formula.Index):
            return self._index(node, spot) if lanes == 1 else self._indices(node, spot)
        match node.op:
            case "constant":
                return self.vector(node, spot, 1)
            case "load":
                return self._load(node, spot)
            case "index":
                return self._index_vector(node.args[0], spot, lanes).converted(ELEMENTS[node.kind])
            case "less":
                a, b = self._comparable(node.args, spot, lanes)
                return a < b
            case "add" if node.kind in ("f32", "f64") and any(arg.op == "mul" for arg in node.args):
                product, addend = sorted(node.args, key=lambda arg: arg.op != "mul")
                a, b, c = (self.vector(arg, spot, lanes) for arg in (*product.args, addend))
                return a.fma(b, c)
        return operation(node, *(self.vector(arg, spot, lanes) for arg in node.args))

    def vector(self, node: formula.Node, spot: Spot, lanes: int) -> Vector:
        if node.op == "constant":
            return constant(node, self.v, lanes)
        value: Vector = self.get(node, spot)
        return value if value.lanes == lanes else value.shuffle([0] * lanes)

    # Indices

    def _index(self, node: formula.Index, spot: Spot) -> Int:
        if node.op in ("var", "size"):
            return spot[node].start if node.op == "var" else self.v.size(node)
        args = [self.get(arg, spot) for arg in node.args]
        match node.op:
            case "linear":
                return dot(args, node.data[0]) + int(node.data[1])
            case "lookup":
                return Affine.of(self.v, args[0].converted("i64").scalar())
            case "least":
                return self.v.minimum(*args)
        return args[0] * args[1] if node.op == "product" else args[0] // args[1]  # type: ignore[no-any-return]

    def _indices(self, node: formula.Index, spot: Spot) -> Vector:
        lanes, element = self.v.lanes, _index_element(node)
        if node.op == "var":
            return self.v.whole(spot[node].start, element, lanes) + Vector.constant(self.v, range(lanes), element)
        if node.op == "lookup":
            return self.vector(node.args[0], spot, lanes).converted(element)
        if node.op in ("least", "quotient"):
            a, b = self._comparable(node.args, spot, lanes)
            return (a.at_most(b) if node.op == "least" else a.quotient(b)).converted(element)
        args = [self._index_vector(arg, spot, lanes).converted(element) for arg in node.args]
        if node.op == "product":
            return args[0] * args[1]
        return sum((arg * factor for arg, factor in zip(args, node.data[0], strict=True)), args[0].like(node.data[1]))

    def _index_vector(self, index: formula.Int, spot: Spot, lanes: int) -> Vector:
        value = self.get(index, spot)
        return value if isinstance(value, Vector) else self.v.whole(value, _index_element(index), lanes)

    def _comparable(self, indices: tuple[formula.Int, ...], spot: Spot, lanes: int) -> list[Vector]:
        element = max(map(_index_element, indices))
        return [self._index_vector(index, spot, lanes).converted(element) for index in indices]

    # Memory

    def _load(self, node: formula.Node, spot: Spot) -> Vector:
        v, buffer, place = self.v, node.data, _Place(self, node, spot)
        if place.lanes == 16 and "avx512f" in v.isa.features and _reads_byte_table(node):
            words = self.base(buffer).to("i32")
            table = [(words + first).load() for first in range(0, _TABLE_BYTES // 4, v.lanes)]
            stored = picked_bytes(table, self.get(node.args[0], spot))
        elif place.condition is True and not isinstance(place.stride, Affine):
            stored = place.load(place.stride)
        else:
            loaded = Variable(Vector(v, "zeroinitializer", STORED[buffer.storage], place.lanes))
            for _ in v.when(place.condition):
                for stride in place.strides():
                    loaded.value = place.load(stride)
            stored = loaded.value
        return stored.cast("zext", "i32") if buffer.storage[0] == "u" else stored.converted(ELEMENTS[node.kind])

    def prepare_store(self, node: formula.Node, spot: Spot) -> Callable[[], None]:
        """Compute a store's value now, and return a function that emits the store."""
        place = _Place(self, node, spot)
        value = self.vector(node.args[2], spot, place.lanes).converted(STORED[node.data.storage])

        def store() -> None:
            for _ in self.v.when(place.condition):
                for stride in place.strides():
                    place.store(stride, value)

        return store

    def point_to(self, load: formula.Node, spot: Spot) -> None:
        """Emit the loop-invariant part of a load's address before the innermost loop. LLVM would not hoist it."""
        still = _still_part(load.args[0], self.innermost)
        self.base(load.data) + self.get(still, _at_first_lane(spot, lane_of(still, spot)))

    def base(self, buffer: formula.Buffer) -> Pointer:
        return self._local.get(buffer.argument) or self.v.address(buffer).to(STORED[buffer.storage])


class _Place:
    """The addresses and mask of one load or store. They are computed here, before any branch."""

    def __init__(self, values: Values, node: formula.Node, spot: Spot) -> None:
        self._v, (offset, guard), lane = values.v, node.args[:2], lane_of(node, spot)
        self.lanes, self._base = self._v.lanes if lane else 1, values.base(node.data)
        self._first: Pointer
        self._count = spot[lane].lanes if lane else 1
        is_masked = lane_of(guard, spot) is not None
        self._mask = values.vector(guard, spot, self.lanes) if is_masked else None
        self.condition = True if is_masked or guard is formula.TRUE else values.vector(guard, spot, 1).scalar()
        stride = formula.lane_stride(offset, lane, self.lanes) if lane and isinstance(offset, formula.Index) else 0
        self.stride: Int | None = None if stride is None else values.get(stride, spot)
        if stride is None:
            self._offsets = values.get(offset, spot)
        else:
            spot = _at_first_lane(spot, lane)
            still = _still_part(offset, values.innermost)
            self._first = self._base + values.get(still, spot) + values.get(offset - still, spot)

    def strides(self) -> Any:
        """Yield the stride between lanes. One that is known only at run time gets branches for 1, 0 and the rest."""
        if not isinstance(self.stride, Affine):
            yield self.stride
            return
        for case in self._v.cases(self._v.minimum(self.stride, 2), (1, 0, 2)):
            yield self.stride if case == 2 else case

    def load(self, stride: Int | None) -> Vector:
        if self.lanes == 1:
            return self._first.load_one()
        if stride == 0 and self._mask is None:
            return self._first.broadcast()
        if self._is_plain(stride):
            return View(self._first, (stride,), None).load(Run([0], self._count))  # type: ignore[arg-type]
        return (
            self._first.load_where(self._lanes())
            if stride == 1
            else self._origin(stride).gather(self._spread(stride), self._lanes())
        )

    def store(self, stride: Int | None, value: Vector) -> None:
        if self.lanes == 1:
            self._first.store(value)
        elif self._is_plain(stride):
            View(self._first, (stride,), None).store(Run([0], self._count), value)  # type: ignore[arg-type]
        elif stride == 1:
            self._first.store_where(value, self._lanes())
        else:
            self._origin(stride).scatter(self._spread(stride), value, self._lanes())

    def _is_plain(self, stride: Int | None) -> bool:
        return isinstance(stride, int) and isinstance(self._count, int) and self._mask is None

    def _lanes(self) -> Vector:
        inside = self._v.first_lanes(self._count)
        return inside if self._mask is None else inside & self._mask

    def _origin(self, stride: Int | None) -> Pointer:
        return self._base if stride is None else self._first

    def _spread(self, stride: Int | None) -> Vector:
        if stride is None:
            return self._offsets  # type: ignore[no-any-return]
        return Vector.constant(self._v, range(self.lanes), "i64") * self._v.whole(stride, "i64", self.lanes)


def _reads_byte_table(load: formula.Node) -> bool:
    """Whether the data may send the load to any of the first 256 bytes of its buffer, and to no other."""
    offset, guard = load.args
    is_lookup = isinstance(offset, formula.Index) and offset.op == "lookup" and offset.data == _TABLE_BYTES - 1
    return is_lookup and guard is formula.TRUE and load.data.itemsize == 1


def _index_element(index: formula.Int) -> str:
    low, high = formula.bounds(index)
    return "i32" if low >= -(2**31) and high < 2**31 else "i64"
