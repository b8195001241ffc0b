"""Reductions along some axes of a tensor, for each position on the others."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable, Vector, View
from dnnl_cpu_numba.kernels.nests import Loop, loops_along, single_pass, views_of
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling
from dnnl_cpu_numba.runtime.program import Program, Step, Tensor

_MOST_F32_TERMS = 256


@dataclass(frozen=True)
class Line:
    """The elements that reduce together: those of one line across the lanes, or of a line in each lane."""

    v: Step
    views: dict[Tensor, View]
    reduced: list[Loop]
    position: list[Int]
    side_by_side: int
    """The number of lines if each has a lane, else 0."""

    @property
    def vectors(self) -> int:
        *outer, last = (loop.extent for loop in self.reduced)
        return math.prod(outer) * (last if self.side_by_side else -(-last // self.v.lanes))

    @property
    def result(self) -> Spot:
        """Where a tensor that lacks the reduced axes has its values for these lines."""
        return Spot([*self.position, *[0] * len(self.reduced)], self.side_by_side or 1, len(self.position) - 1)

    def each_spot(self) -> Iterator[Spot]:
        """A loop in the kernel."""
        v, (*outer, last) = self.v, self.reduced
        with v.loops([Span(0, loop.extent) for loop in outer]) as index:
            if self.side_by_side:
                with v.loop(last.extent) as i:
                    yield self.result._replace(at=[*self.position, *index, i])
            else:
                for i, count in v.vectors(Span(0, last.extent), last.extent):
                    yield Spot([*self.position, *index, i], count)

    def fold(
        self, term: Callable[[Spot], Vector], combine: Callable[[Vector, Vector], Vector], start: Vector
    ) -> Vector:
        """Each line's result in its lane, or one line's in all lanes. `start` must change nothing."""
        total = Variable(start)
        for spot in self.each_spot():
            value = term(spot).cast("fpext", start.element)
            total.value = combine(total.value, value if self.side_by_side else value.first(spot.lanes, start))
        return total.value if self.side_by_side else total.value.fold(combine)

    def sum(self, term: Callable[[Spot], Vector]) -> Vector:
        element = "double" if self.vectors > _MOST_F32_TERMS else "float"
        return self.fold(term, operator.add, self.v.splat(0, element)).cast("fptrunc", "float")


def each_line(program: Program, tensors: Sequence[Tensor], axes: Sequence[int]) -> Iterator[Line]:
    """A step that visits all lines. Lanes follow the first tensor's innermost axis; no tensor may have blocks."""
    others = [axis for axis in range(tensors[0].desc.ndims) if axis not in axes]
    kept, reduced = loops_along(tensors, others), loops_along(tensors, axes)
    side_by_side = bool(kept) and (not reduced or kept[-1].strides[0] < reduced[-1].strides[0])
    kept, reduced = (loops or [single_pass(len(tensors))] for loops in (kept, reduced))

    length = math.prod(loop.extent for loop in reduced)
    granule = program.isa.lanes if side_by_side else 1
    tiling = Tiling.of([loop.extent for loop in kept], max(JOB_ELEMENTS // length, 1), (granule,))
    v = program.step(tiling.boxes)
    views = views_of(v, tensors, [*kept, *reduced])
    *outer, last = tiling.box(v, v.job)
    with v.loops(outer) as index:
        for position, count in v.vectors(last, kept[-1].extent, width=granule):
            yield Line(v, views, reduced, [*index, position], count if side_by_side else 0)
