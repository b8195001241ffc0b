"""Pooling. A vector holds channels."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable, Vector, View, maths
from dnnl_cpu_numba.kernels.borders import each_region
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import WindowAxis

_VECTORS = 4  # Independent vectors hide each other's latency.
_MOST_UNROLLED_TAPS = 27
_MOST_F32_TERMS = 256


class Reducer(ABC):
    """How the inputs of a window become one value."""

    @abstractmethod
    def initial(self, v: JobFunction) -> Vector: ...

    @abstractmethod
    def combine(self, total: Vector, x: Vector) -> Vector: ...

    def conclude(self, v: JobFunction, total: Vector, taps: Int) -> Vector:
        """Turn the total into the result. `taps` counts the taps that lie inside the input."""
        return total


@dataclass(frozen=True)
class Maximum(Reducer):
    of_nothing: float

    def initial(self, v: JobFunction) -> Vector:
        return v.splat(-math.inf)

    def combine(self, total: Vector, x: Vector) -> Vector:
        return maths.maximum(total, x)

    def conclude(self, v: JobFunction, total: Vector, taps: Int) -> Vector:
        return total.where(v.splat(taps) > 0, self.of_nothing)


@dataclass(frozen=True)
class Average(Reducer):
    taps: int
    counts_padding: bool

    def initial(self, v: JobFunction) -> Vector:
        return v.splat(0, "double" if self.taps > _MOST_F32_TERMS else "float")

    def combine(self, total: Vector, x: Vector) -> Vector:
        return total + x.cast("fpext", total.element)

    def conclude(self, v: JobFunction, total: Vector, taps: Int) -> Vector:
        return (total / v.splat(self.taps if self.counts_padding else taps, total.element)).cast("fptrunc", "float")


@dataclass(frozen=True)
class WindowOperands:
    """src is [input..., channel], and the epilogue's tensors [output..., channel]."""

    axes: tuple[WindowAxis, ...]
    reducer: Reducer
    src: TensorRef
    epilogue: Epilogue

    def __str__(self) -> str:
        return "windows with channels in lanes"

    def emit(self, program: KernelDraft) -> None:
        dims, width = self.epilogue.dst.desc.dims, _VECTORS * program.isa.lanes
        all_taps = math.prod(axis.kernel for axis in self.axes)
        tiling = Tiling.of(dims, max(4 * JOB_ELEMENTS // all_taps, 1), (width,))
        v = program.step(tiling.boxes)
        views = {tensor: v.view(tensor) for tensor in (self.src, *self.epilogue.tensors)}
        *box, channels = tiling.box(v, v.job)
        for outputs, taps in each_region(v, list(self.axes), box):
            count = math.prod(v.maximum(span.length, 0) for span in taps)
            for unrolls in v.either(all_taps <= _MOST_UNROLLED_TAPS and v.compare(count, "==", all_taps)):
                with v.loops(outputs) as output:
                    for channel, size in v.vectors(channels, dims[-1], width=width):
                        spots = [Spot([*output, channel + j], min(v.lanes, size - j)) for j in range(0, size, v.lanes)]
                        totals = self._reduce(v, views, spots, self._each_tap(v, taps, unrolls))
                        for spot, total in zip(spots, totals, strict=True):
                            value = self.reducer.conclude(v, total, all_taps if unrolls else count)
                            self.epilogue.finish(value, views, spot)

    def _each_tap(self, v: JobFunction, taps: list[Span], unrolls: bool) -> Iterator[Sequence[Int]]:
        if unrolls:
            yield from itertools.product(*(range(axis.kernel) for axis in self.axes))
        else:
            with v.loops(taps) as tap:
                yield tap

    def _reduce(
        self, v: JobFunction, views: dict[TensorRef, View], spots: list[Spot], taps: Iterator[Sequence[Int]]
    ) -> list[Vector]:
        totals = [Variable(self.reducer.initial(v)) for _ in spots]
        for tap in taps:
            for ((*output, channel), count, _), total in zip(spots, totals, strict=True):
                at = [o * a.stride + t * a.dilation - a.before for a, o, t in zip(self.axes, output, tap, strict=True)]
                total.value = self.reducer.combine(total.value, views[self.src].load(Spot([*at, channel], count)))
        return [total.value for total in totals]
