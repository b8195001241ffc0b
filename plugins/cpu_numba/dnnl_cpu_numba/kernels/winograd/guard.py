"""Keeps the error of each Winograd output within `TOLERANCE` times the sum of |x * w| over its own window.

An output is kept if that sum is provably large relative to the tile's noise. For ordinary data, the floor from `bounds`
proves this for nearly all outputs. For the others, the output's own magnitude may prove it, or else terms of the sum
are added until they do. If all the terms are not enough, the output is recomputed by direct convolution.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import Condition, Int, Pointer, Variable, Vector, View
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.kernels.winograd.bounds import GROUP, Bounds, filters_at
from dnnl_cpu_numba.runtime.program import TensorRef

TOLERANCE = 1e-4
_MARGIN = 1.5  # The second check needs a margin: it can count the whole sum, whereas the floor counts only part.


class Screening(NamedTuple):
    noise: Vector
    doubts: Int
    """A bit for each group of outputs whose floor is too low."""


class _Output(NamedTuple):
    """A vector of output channels at one pixel."""

    result: Pointer
    at: list[Int]
    """The image, the plane, the row and the column."""
    needed: Vector
    """The least sum of |x * w| for which the output's error is tolerable."""
    exists: Condition
    """Whether the pixel is inside the image. Tiles reach past its end."""


class NoiseGuard:
    """Checks and repairs the outputs of one tile, for one vector of filters."""

    def __init__(self, bounds: Bounds, src: TensorRef, weights: TensorRef, vector: Int, unit: Vector) -> None:
        self.v, self.plan, self.bounds = bounds.v, bounds.plan, bounds
        self.src, self.weights, self.vector, self.unit = src, weights, vector, unit

    def screen(self, sums: Pointer, activity: Pointer) -> Screening:
        """Make the first check, which uses only the floor and needs none of the results."""
        noise, deficit = self.bounds.measures(sums, self.unit)
        doubts: Int = 0
        for number, (first, *_) in enumerate(self.bounds.groups):
            needed = noise.fma(self.bounds.most_errors[first] / TOLERANCE, deficit)
            doubts += self.v.select(_any_fails([needed <= (activity + number).broadcast()]), 1 << number, 0)
        return Screening(noise * self.unit, doubts)

    def settle(self, screening: Screening, results: View, corner: Sequence[Int]) -> None:
        """Check the doubtful groups more closely, and recompute the results of those that fail again."""
        v, (image, plane, top, left), (_, height, width) = self.v, corner, self.plan.images.axes
        places = list(itertools.chain(*self.bounds.groups))
        rows, columns = (v.table(each) for each in zip(*places, strict=True))
        factors = v.table([self.bounds.most_errors[each] * _MARGIN / TOLERANCE for each in places], "float")

        def output(number: Int) -> _Output:
            i, j = rows[number], columns[number]
            exists = v.all_of(v.is_within(top + i, v.size(height.output)), v.is_within(left + j, v.size(width.output)))
            needed = screening.noise * (factors + number).broadcast()
            return _Output(results.at([i, j]), [image, plane, top + i, left + j], needed, exists)

        for group in v.set_bits(screening.doubts):
            outputs = [output(group * GROUP + n) for n in range(GROUP)]
            for _ in v.when(self._are_in_doubt(outputs)):
                self._sum_directly(outputs)

    def _are_in_doubt(self, outputs: Sequence[_Output]) -> Condition:
        v, ic = self.v, self.plan.images.ic
        surpluses = []
        for output in outputs:
            needed = output.needed
            is_large = abs(output.result.load()) - needed >= 0  # False if both are infinite.
            surpluses.append(Variable((-needed).replace(is_large, 0).when(output.exists, 0)))

        def fall_short() -> Condition:
            return _any_fails(each.value >= 0 for each in surpluses)

        width = min(v.lanes, ic)
        chunks, step, room = ic // width, v.stack(1), v.stack(2 * GROUP * v.lanes, "float")
        step[0] = 0
        with v.repeat() as go_on:
            go_on(fall_short())
            number = step[0]
            go_on(v.compare(number, "<", chunks * len(self._taps)))
            step[0] = number + 1
            sizes = room + number % 2 * GROUP * v.lanes  # At a fixed address, LLVM would broadcast by shuffles.
            tap, channel = self._tap(number // chunks), number % chunks * width
            for n, output in enumerate(outputs):
                pixel, is_inside = self._pixel(output, tap)
                (sizes + n * v.lanes).store(abs((pixel + channel).load(width)).when(is_inside, 0))
            for k in range(width):
                weight = abs(self._weight(channel + k, tap))
                for n, surplus in enumerate(surpluses):
                    surplus.add_product((sizes + (n * v.lanes + k)).broadcast(), weight)
        return fall_short()

    def _sum_directly(self, outputs: Sequence[_Output]) -> None:
        """Recompute outputs directly. The sum is nested three deep, so no level is long enough to lose small terms."""
        v, ic, run = self.v, self.plan.images.ic, 64
        totals = [Variable(v.splat(0)) for _ in outputs]
        with v.loop(len(self._taps)) as number:
            tap = self._tap(number)
            pixels = [self._pixel(output, tap) for output in outputs]
            of_tap = [Variable(v.splat(0)) for _ in outputs]
            with v.loop(ceil_div(ic, run)) as part:
                of_part = [Variable(v.splat(0)) for _ in outputs]
                with v.loop(part * run, v.minimum((part + 1) * run, ic)) as channel:
                    weight = self._weight(channel, tap)
                    for total, (pixel, _) in zip(of_part, pixels, strict=True):
                        total.add_product((pixel + channel).broadcast(), weight)
                for total, addend in zip(of_tap, of_part, strict=True):
                    total.value += addend.value
            for total, addend, (_, is_inside) in zip(totals, of_tap, pixels, strict=True):
                total.value += addend.value.when(is_inside, 0)
        for output, total in zip(outputs, totals, strict=True):
            output.result.store(total.value)

    @functools.cached_property
    def _taps(self) -> list[tuple[int, ...]]:
        """The taps from the centre outward. The centre is seldom padding, and trained filters are largest there."""
        kernel = [axis.kernel for axis in self.plan.images.axes]
        taps = itertools.product(*map(range, kernel))
        return sorted(taps, key=lambda tap: sum((2 * at + 1 - n) ** 2 for at, n in zip(tap, kernel, strict=True)))

    def _tap(self, number: Int) -> list[Int]:
        return [self.v.lookup(along_axis, number) for along_axis in zip(*self._taps, strict=True)]

    def _pixel(self, output: _Output, tap: Sequence[Int]) -> tuple[Pointer, Condition]:
        """Return the src pixel under a tap, and whether it is in the image. For padding, src's first pixel is used."""
        v, axes, (image, *position) = self.v, self.plan.images.axes, output.at
        at = [p * a.stride + t * a.dilation - v.size(a.before) for p, t, a in zip(position, tap, axes, strict=True)]
        is_inside = v.all_of(*(v.is_within(p, v.size(axis.input)) for p, axis in zip(at, axes, strict=True)))
        src = v.view(self.src)
        return src.at([image, 0, *at]).where(is_inside, src.base), is_inside

    def _weight(self, channel: Int, tap: Sequence[Int]) -> Vector:
        return filters_at(self.v, self.weights, self.vector, [channel, *tap]).load()


def _any_fails(masks: Iterable[Vector]) -> Condition:
    return (functools.reduce(operator.and_, masks) ^ True).any()
