"""Random keywords for the fused primitive, with shared operands, several results and runtime dims."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc
from dnnl_runtime.problems import DimOf, Term
from dnnl_runtime.problems.algorithms import COMPARISONS
from dnnl_runtime.problems.fused import Normalizing, Padding, Reducing, Softmaxing
from dnnl_runtime.problems.terms import Extent
from dnnl_runtime.testing.cases.draw import INT8, WIDE, Draw, Keywords

_MOST_ELEMENTS = 50_000


def fused(draw: Draw) -> Keywords:
    """Draw a fused problem. The extra key "actual" holds the descriptors that fill in its runtime dims."""
    return _TermDrawer(draw).keywords()


class _TermDrawer:
    """Builds a random expression. Each step appends terms that read the last term or an earlier one."""

    def __init__(self, draw: Draw) -> None:
        self._draw, self._terms, self._lengths = draw, list[Term](), list[int]()
        self._descs: dict[str, list[MemoryDesc]] = {"srcs": [], "sizes": [], "dsts": []}
        self._actual: dict[str, MemoryDesc] = {}

    def keywords(self) -> Keywords:
        draw, share = self._draw, 0.5 * self._draw.chance(0.3)
        dims = [self._extent(max(extent, 1), draw.chance(share)) for extent in draw.dims(draw.randint(1, 3), 1000)]
        made = [self._input(dims, DataType.of(draw.dtype(*INT8, *WIDE)))]
        moves = (self._transpose, self._reshape, self._slice, self._concat, self._pad, self._gather, self._expand)
        steps = (*(self._eltwise, self._binary, self._reduce) * 3, self._select, self._convert, self._along, *moves)
        for _ in range(draw.randint(2, 7)):
            x = made[-1] if draw.random() < 0.8 else draw.choice(made)
            is_small = math.prod(map(self._length, self._terms[x].dims)) < _MOST_ELEMENTS
            draw.choice(steps if is_small else (self._eltwise, self._reduce))(x, self._terms[x])
            made.append(len(self._terms) - 1)
        results = sorted({made[-1], *draw.sample(made[1:], draw.choice((0, 0, 1, 2)))})
        for number in results:
            self._argument("dsts", self._terms[number].dims, self._terms[number].dtype)
        return {**self._descs, "terms": self._terms, "results": results, "actual": self._actual}

    # Extents and arguments

    def _extent(self, length: int, is_open: bool) -> Extent:
        if is_open and length not in self._lengths:
            self._actual[f"sizes[{len(self._lengths)}]"] = MemoryDesc((length,), "u8", strides=(0,))
            self._descs["sizes"].append(MemoryDesc((RUNTIME_DIM,), "u8", strides=(0,)))
            self._lengths.append(length)
        return DimOf(f"sizes[{self._lengths.index(length)}]", 0) if is_open else length

    def _length(self, extent: Extent) -> int:
        return extent if isinstance(extent, int) else self._actual[extent.argument].dims[0]

    def _resized(self, term: Term, axis: int, length: int) -> list[Extent]:
        """Return the term's dims with another length on one axis. A runtime dim stays a runtime dim."""
        return _replaced(term.dims, axis, self._extent(length, isinstance(term.dims[axis], DimOf)))

    def _argument(self, field: str, dims: Sequence[Extent], dtype: DataType) -> int:
        descs, lengths = self._descs[field], list(map(self._length, dims))
        desc = self._draw.desc(lengths, dtype, is_input=field == "srcs")
        if any(isinstance(extent, DimOf) for extent in dims):
            tag = desc.tag if desc.tag and not desc.inner_blocks else "abx"
            self._actual[f"{field}[{len(descs)}]"] = MemoryDesc(lengths, dtype, tag)
            desc = MemoryDesc([extent if isinstance(extent, int) else RUNTIME_DIM for extent in dims], dtype, tag)
        descs.append(desc)
        return len(descs) - 1

    def _add(self, op: str, operands: Sequence[int], dims: Sequence[Extent], parameter: Any, dtype: Any = None) -> int:
        dtype = DataType.of(dtype or self._terms[operands[0]].dtype)
        self._terms.append(Term(op, tuple(operands), dtype, parameter, tuple(dims)))
        return len(self._terms) - 1

    def _input(self, dims: Sequence[Extent], dtype: DataType) -> int:
        return self._add("input", (), dims, self._argument("srcs", dims, dtype), dtype)

    def _partner(self, term: Term) -> int:
        """Return a second operand: an earlier term of the same dims and type, or a new input that broadcasts."""
        draw = self._draw
        alike = [n for n, each in enumerate(self._terms) if (each.dims, each.dtype) == (term.dims, term.dtype)]
        dims = [extent if draw.random() < 0.6 else 1 for extent in term.dims[draw.randrange(len(term.dims)) :]]
        return draw.choice(alike) if draw.random() < 0.5 else self._input(dims, term.dtype)

    def _axis(self, term: Term) -> int:
        return self._draw.randrange(len(term.dims))

    # Arithmetic

    def _eltwise(self, x: int, term: Term) -> None:
        is_whole = not term.dtype.is_float
        self._add("eltwise", [x], term.dims, self._draw.whole_function() if is_whole else self._draw.function())

    def _binary(self, x: int, term: Term) -> None:
        algorithm = self._draw.choice(("add", "sub", "mul", "max", "min", *["div"] * term.dtype.is_float))
        wraps = not term.dtype.is_float and algorithm in ("add", "sub", "mul") and self._draw.chance(0.4)
        self._add("wrapping_" * wraps + "binary", self._draw.sample([x, self._partner(term)], 2), term.dims, algorithm)

    def _select(self, x: int, term: Term) -> None:
        """Add a select whose condition compares two values, two indices, or an index and a size."""
        draw, other = self._draw, self._partner(term)
        sides = [x, other]
        if draw.random() < 0.6:
            sides = [self._add("index", (), term.dims, self._axis(term), "s32") for _ in sides]
            sides[1] = self._add("size", (), (), draw.choice(term.dims), "s32") if draw.random() < 0.4 else sides[1]
        condition = self._add("binary", sides, term.dims, draw.choice(COMPARISONS), "boolean")
        self._add("select", [x, other, condition], term.dims, None)

    def _convert(self, x: int, term: Term) -> None:
        self._add("convert", [x], term.dims, None, self._draw.dtype(*INT8, *WIDE))

    def _reduce(self, x: int, term: Term) -> None:
        """Add a reduction. Usually its result is then combined with its source, as in x - mean(x)."""
        draw, axes = self._draw, tuple(sorted({self._axis(term) for _ in range(self._draw.choice((1, 1, 2)))}))
        algorithm = draw.choice(("sum", "sum", "max", "min", *("mean", "norm_lp_sum") * term.dtype.is_float))
        wraps = algorithm == "sum" and not term.dtype.is_float and draw.chance(0.4)
        reducing = Reducing(algorithm, axes, draw.choice((1, 2)) * algorithm.startswith("norm"), wraps)
        statistic = self._add("reduce", [x], [1 if a in axes else n for a, n in enumerate(term.dims)], reducing)
        if draw.random() < 0.6:
            self._add("binary", [x, statistic], term.dims, draw.choice(("sub", "mul")))

    def _along(self, x: int, term: Term) -> None:
        draw, axis, dtype = self._draw, self._axis(term), term.dtype if term.dtype.is_float else "f32"
        if draw.random() < 0.5:
            self._add("softmax", [x], term.dims, Softmaxing(draw.choice(("accurate", "log")), (axis,)), dtype)
        else:
            normalizing = Normalizing(tuple(range(axis, len(term.dims))), 2.0**-7, draw.random() < 0.5)
            self._add("normalize", [x], term.dims, normalizing, dtype)

    # Movement

    def _expand(self, x: int, term: Term) -> None:
        self._add("expand", [x], [*[2] * (len(term.dims) < 4), *(3 if n == 1 else n for n in term.dims)], None)

    def _transpose(self, x: int, term: Term) -> None:
        order = tuple(self._draw.sample(range(len(term.dims)), len(term.dims)))
        self._add("transpose", [x], [term.dims[axis] for axis in order], order)

    def _reshape(self, x: int, term: Term) -> None:
        """Reshape one or two axes into one or two others."""
        draw, axis = self._draw, self._axis(term)
        taken = term.dims[axis : axis + draw.randint(1, 2)]
        length, is_open = math.prod(map(self._length, taken)), any(isinstance(each, DimOf) for each in taken)
        inner = draw.choice([n for n in (1, 2, 3, 4, 8) if not length % n])
        given = [self._extent(length // inner, is_open), *[inner] * (inner > 1)]
        rest = term.dims[axis + len(taken) :]
        runs = (*[(1, 1)] * axis, (len(taken), len(given)), *[(1, 1)] * len(rest))
        self._add("reshape", [x], [*term.dims[:axis], *given, *rest], runs)

    def _slice(self, x: int, term: Term) -> None:
        draw, axis = self._draw, self._axis(term)
        length, step = self._length(term.dims[axis]), draw.choice((1, 1, 2, -1))
        start = draw.randrange(length)
        count = draw.randint(1, len(range(length)[start::step]))
        move = (self._extent(start, isinstance(term.dims[axis], DimOf) and start > 0), step)
        moves = tuple(move if each == axis else (0, 1) for each in range(len(term.dims)))
        self._add("slice", [x], self._resized(term, axis, count), moves)

    def _concat(self, x: int, term: Term) -> None:
        axis = self._axis(term)
        other = self._input(_replaced(term.dims, axis, self._draw.extent(17)), term.dtype)
        parts = self._draw.choice(([x, other], [other, x], [x, other, x]))
        length = sum(self._length(self._terms[each].dims[axis]) for each in parts)
        self._add("concat", parts, self._resized(term, axis, length), axis)

    def _pad(self, x: int, term: Term) -> None:
        draw, axis = self._draw, self._axis(term)
        before, after, length = draw.randrange(4), draw.randint(1, 3), self._length(term.dims[axis])
        mode = draw.choice(("constant", "edge", *("reflect", "wrap") * (length > 3)))
        padding = Padding(tuple(before * (each == axis) for each in range(len(term.dims))), mode, draw.choice((0, 2)))
        self._add("pad", [x], self._resized(term, axis, before + length + after), padding)

    def _gather(self, x: int, term: Term) -> None:
        draw, axis = self._draw, self._axis(term)
        dims = [draw.extent(9) for _ in range(draw.randint(1, 1 + (len(term.dims) < 4)))]
        indices = self._input(dims, DataType.s64 if draw.chance(0.4) else DataType.s32)
        self._add("gather", [x, indices], [*term.dims[:axis], *dims, *term.dims[axis + 1 :]], axis)


def _replaced(dims: Sequence[Extent], axis: int, extent: Extent) -> list[Extent]:
    return [*dims[:axis], extent, *dims[axis + 1 :]]
