"""Turns the terms of a `Fused` problem into functions from a position to a value, inlined into their readers."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from dnnl_runtime.compose.elementwise import reduction_value
from dnnl_runtime.compose.movement import gathered, repeated
from dnnl_runtime.compose.normalization import normalized, softmax_value
from dnnl_runtime.compose.pointwise import inlined, pointwise
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    FALSE,
    Index,
    Int,
    Point,
    Tensor,
    Value,
    all_of,
    constant,
    flat,
    number_of,
    terms,
    unravel,
    var,
    where,
    within,
)
from dnnl_runtime.formula.conversions import rounded
from dnnl_runtime.formula.index import size
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Fused, Term, problem_of_term
from dnnl_runtime.problems.fused import COMBINING_OPS
from dnnl_runtime.problems.terms import POINTWISE_OPS, Extent

_DEEPEST = 120  # Deeper formulas go through a temporary, since compilers recurse four Python frames per node.


class Subdivide(Exception):
    """Asks the caller to retry once for each replacement of a loop variable, which gives simpler formulas."""

    def __init__(self, variable: Index, replacements: Sequence[Int]) -> None:
        self.variable, self.replacements = variable, replacements


class Inliner:
    """Builds the values of terms at one point of a loop nest.

    A reduction must be computed only once for each of its results. So reductions are inlined only if they all depend on
    the same loop variables, `rows`. Any other is read from a temporary, which the callback `written` fills.
    """

    def __init__(
        self, task: Task[Fused], loops: Collection[Index], written: Callable[[int], Tensor], *, may_subdivide: bool
    ) -> None:
        self._task, self._terms, self._written = task, task.problem.terms, written
        self._loops = self._outside_reductions = frozenset(loops)
        self._may_subdivide = may_subdivide
        self._readers = Counter([*task.problem.results, *(n for term in self._terms for n in set(term.operands))])
        self._known: dict[tuple[int, tuple[Int, ...], frozenset[Index]], Value] = {}
        self.rows: frozenset[Index] | None = None

    def to_store(self, number: int, at: Point) -> Value:
        """Return the term's value without rounding it to its type, since the store will do that."""
        key, term = (number, tuple(at), self._outside_reductions), self._terms[number]
        if key not in self._known:
            if term.op in COMBINING_OPS and not self._takes_rows(term, at):
                self._known[key] = self._written(number)[at]
            else:
                self._known[key] = _OPS.get(term.op, Inliner._pointwise)(self, term, at)
        return self._known[key]

    def read(self, number: int, at: Point) -> Value:
        value, term = self.to_store(number, at), self._terms[number]
        if value.depth > _DEEPEST:
            return self._written(number)[at]
        if term.op in POINTWISE_OPS or term.op in COMBINING_OPS:
            value = rounded(value, term.dtype)
        return _settled(value) if self._readers[number] > 1 else value

    def _broadcast(self, number: int, at: Point) -> Value:
        dims = self._terms[number].dims
        return self.read(number, [0 if n == 1 else i for i, n in zip(at[len(at) - len(dims) :], dims, strict=True)])

    def _dims(self, number: int) -> list[Int]:
        return [as_index(extent) for extent in self._terms[number].dims]

    # Sources, and arithmetic

    def _input(self, term: Term, at: Point) -> Value:
        return self._task[f"srcs[{term.parameter}]"][at]

    def _index(self, term: Term, at: Point) -> Value:
        return number_of(at[term.parameter], term.dtype.value)

    def _size(self, term: Term, at: Point) -> Value:
        return number_of(as_index(term.parameter), term.dtype.value)

    def _pointwise(self, term: Term, at: Point) -> Value:
        operands = [self._broadcast(number, at) for number in term.operands]
        return pointwise(term, operands, [self._terms[number].dtype for number in term.operands])

    # Movement

    def _expand(self, term: Term, at: Point) -> Value:
        return self._broadcast(term.operands[0], at)

    def _transpose(self, term: Term, at: Point) -> Value:
        return self.read(term.operands[0], [at[term.parameter.index(axis)] for axis in range(len(at))])

    def _slice(self, term: Term, at: Point) -> Value:
        moves = zip(at, term.parameter, strict=True)
        return self.read(term.operands[0], [as_index(start) + i * step for i, (start, step) in moves])

    def _reshape(self, term: Term, at: Point) -> Value:
        sources, dims, positions = iter(self._dims(term.operands[0])), map(as_index, term.dims), iter(at)
        point: list[Int] = []
        for count, own_count in term.parameter:
            extents, own = [*itertools.islice(sources, count)], [*itertools.islice(dims, own_count)]
            position = flat([*itertools.islice(positions, own_count)], own)
            self._split(position, extents)
            point += unravel(position, extents)
        return self.read(term.operands[0], point)

    def _concat(self, term: Term, at: Point) -> Value:
        axis, extents = term.parameter, [self._dims(number)[term.parameter] for number in term.operands]
        starts = list(itertools.accumulate(extents[:-1], lambda a, b: a + b, initial=0))
        offsets = [at[axis] - start for start in starts]

        def part(position: int) -> Value:
            return self.read(term.operands[position], [*at[:axis], offsets[position], *at[axis + 1 :]])

        for position, (offset, extent) in enumerate(zip(offsets, extents, strict=True)):
            if offset == 0 or (isinstance(offset, Index) and offset.op == "var" and offset.extent == extent):
                return part(position)
        masks = {n: mask for n, mask in enumerate(map(within, offsets, extents)) if mask is not FALSE}
        if len(masks) > 1:
            self._cut(at[axis], starts, as_index(term.dims[axis]), extents)
        value = rounded(constant(0), term.dtype)
        for position, mask in masks.items():
            value = part(position).only(mask, value)
        return value

    def _pad(self, term: Term, at: Point) -> Value:
        (src,), (before, mode, filler) = term.operands, term.parameter
        extents, point = self._dims(src), [i - as_index(count) for i, count in zip(at, before, strict=True)]
        padded = [axis for axis, extent in enumerate(term.dims) if as_index(extent) != extents[axis]]
        if mode != "constant":
            return self.read(src, [repeated(mode, i, extents[a]) if a in padded else i for a, i in enumerate(point)])
        inside = all_of([within(point[axis], extents[axis]) for axis in padded])
        return self.read(src, point).only(inside, filler)

    def _gather(self, term: Term, at: Point) -> Value:
        (src, indices), axis = term.operands, term.parameter
        end = axis + len(self._terms[indices].dims)
        index = self.read(indices, at[axis:end])
        return gathered(lambda place: self.read(src, [*at[:axis], place, *at[end:]]), index, self._dims(src)[axis])

    def _split(self, position: Int, extents: Point) -> None:
        """Ask to split a loop variable that spans several source axes into one per axis, which avoids divisions."""
        if self._is_divisible(position) and len(extents) > 1 and all(isinstance(n, int) for n in extents):
            assert isinstance(position, Index)
            if position.extent == math.prod(extents) not in extents:
                digits = [var(f"{position.data}d{axis}", extent) for axis, extent in enumerate(extents)]
                raise Subdivide(position, [flat(digits, extents)])

    def _cut(self, position: Int, starts: Point, whole: Int, extents: Point) -> None:
        """Ask to split a loop that spans several parts of a concat into one loop per part, which avoids masks."""
        if self._is_divisible(position) and isinstance(position, Index) and position.extent == whole:
            parts = zip(starts, extents, strict=True)
            raise Subdivide(position, [start + var(f"{position.data}p", extent) for start, extent in parts])

    def _is_divisible(self, position: Int) -> bool:
        return self._may_subdivide and position in self._outside_reductions

    # Reductions

    def _takes_rows(self, term: Term, at: Point) -> bool:
        atoms = [atom for axis, i in enumerate(at) if axis not in term.parameter.axes for atom in terms(i)[0]]
        rows = frozenset(atom for atom in atoms if atom.vars)
        if not rows <= self._outside_reductions or self.rows not in (None, rows):
            return False
        self.rows = rows
        return True

    def _line(self, term: Term, at: Point) -> tuple[Value, list[Int]]:
        """Return the term's operand as a function of the reduced axes, and the loop variables of those axes.

        Where possible these are the variables of the enclosing loops, so that a compiler can share subexpressions.
        """
        point, extents, rows = list(at), self._dims(term.operands[0]), self.rows or ()
        for axis in term.parameter.axes:
            own = var(f"i{axis}", extents[axis])
            point[axis] = var(f"reduced{axis}", extents[axis]) if own in rows else own
        along, outside = [point[axis] for axis in term.parameter.axes], self._outside_reductions
        self._outside_reductions = outside.difference(along)
        line = _settled(self.read(term.operands[0], point))
        self._outside_reductions = outside
        return line, along

    def _reduce(self, term: Term, at: Point) -> Value:
        line, along = self._line(term, at)
        task = inlined(problem_of_term(term, [self._terms[term.operands[0]].dtype]), [])
        return task.bare(reduction_value(task, line, along))

    def _softmax(self, term: Term, at: Point) -> Value:
        (line, along), kind = self._line(term, at), self._real_kind(term)
        x = _settled(self.read(term.operands[0], at))
        return softmax_value(x.to(kind), line.to(kind), along, term.parameter.algorithm, term.parameter.inf_as_zero)

    def _normalize(self, term: Term, at: Point) -> Value:
        (line, along), kind, (_, epsilon, is_rms) = self._line(term, at), self._real_kind(term), term.parameter
        x = _settled(self.read(term.operands[0], at))
        return normalized(x.to(kind), line.to(kind), along, epsilon, is_rms, self._task.script.sizing)

    def _real_kind(self, term: Term) -> str:
        return "f64" if DataType.f64 in (term.dtype, self._terms[term.operands[0]].dtype) else "f32"


_OPS: dict[str, Callable[[Inliner, Term, Point], Value]] = {
    "input": Inliner._input,
    "index": Inliner._index,
    "size": Inliner._size,
    "expand": Inliner._expand,
    "transpose": Inliner._transpose,
    "slice": Inliner._slice,
    "reshape": Inliner._reshape,
    "concat": Inliner._concat,
    "pad": Inliner._pad,
    "gather": Inliner._gather,
    "reduce": Inliner._reduce,
    "softmax": Inliner._softmax,
    "normalize": Inliner._normalize,
}


def as_index(extent: Extent) -> Int:
    return extent if isinstance(extent, int) else size(extent.argument, "dims", extent.axis)


def _settled(value: Value) -> Value:
    """Return the value in a form that all its readers see with the same rounding.

    A compiler may contract a product into an FMA for one reader and round it for another. Then x - max(x) would not be
    0 at the maximum. The select added here changes no value, but prevents the contraction.
    """
    return where(value.is_nan(), math.nan, value) if value.is_float and value.op in ("mul", "function") else value
