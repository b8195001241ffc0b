"""Two cheap bounds for each output of a tile: one from above on its error, and one from below on its sum of |x * w|.

The noise. The transforms mix all of a tile's inputs with all of a filter's taps, so each channel adds an error that
follows the size of its tile times the size of its filter, whatever lies in an output's own window. The errors of
different channels add up in squares. Where the sums show that channels work in step, their errors may do so too.

The floor. For any cap c and unit u, |x| * |w| / u >= min(|x|, c) - c * max(1 - |w| / u, 0). Over a window, the first
term sums to the window's *activity*, which all filters share, and the second to the filter's *deficit*, which all
windows of a tile share. Each channel of a tile has its own cap, and each filter its own unit.

Noise and deficit are sums over the channels of a tile's measure times a filter's, so the GEMM forms them as two more
points. Both are in the filter's unit.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dnnl_cpu_numba.ir import Int, Pointer, Span, Variable, Vector, dot, joined, lane_sums
from dnnl_cpu_numba.kernels.winograd.plan import WinogradPlan
from dnnl_cpu_numba.kernels.winograd.transforms import Line, Transform
from dnnl_cpu_numba.runtime.program import JobFunction, TensorRef

Square: TypeAlias = Sequence[Line]

GROUP = 4
# Any cap and unit give a valid floor. These give the highest on trained networks: about a quarter of the sum.
_CAP, _UNIT = 1.0, 0.6  # Multiples of a tile's root mean square, and of a filter's mean magnitude.
_UNIT_SAMPLE = 32  # The number of input channels from which a filter's unit is estimated.
# How much the noise is raised by three signs that errors will not average out: correlated channels, drifting sums and
# repeating weights. Ordinary data hardly shows them.
_IN_STEP, _DRIFTING, _REPEATING = 0.5, 0.5, 1.0
_PERIOD = 12  # Weights that repeat after 1, 2, 3, 4 or 6 channels also do after this many.
# Squares underflow long before the data does. With these minimums, the noise of tiny data is too high, never too low.
_LEAST_TILE_SQUARE, _LEAST_FILTER_SQUARE, _LEAST_UNIT = 2.0**-100, 2.0**-26, 2.0**-113
_LEAST_SUMS_SQUARE = 2.0**-100
_NEGLIGIBLE_NOISE = 2.0**-120  # Below this, the errors are subnormal.
_OVERFLOW_MARGIN = 2.0**28


class Sensitivity(NamedTuple):
    """Along one axis, the variance of output i's error is at most outputs[i]² * sum(inputs * d²) * sum(taps * g²).

    Its unit is one rounding. On uncorrelated data, sum(points * products²) is about the product of those two sums.
    """

    inputs: list[float]
    taps: list[float]
    points: list[float]
    outputs: list[float]

    @staticmethod
    def of(transform: Transform) -> Sensitivity:
        to_inputs, to_weights, to_outputs = (matrix**2 for matrix in transform.matrices())
        variances = np.einsum("ip,pd,pg->idg", to_outputs, to_inputs, to_weights)
        inputs = variances.max((0, 2)) / variances.max()
        variances /= inputs[:, None]
        taps = variances.max((0, 1)) / variances.max()
        points = inputs.sum() * taps.sum() / (to_inputs.sum(1) * to_weights.sum(1) * transform.span)
        return Sensitivity(*(each.tolist() for each in (inputs, taps, points, np.sqrt((variances / taps).max((1, 2))))))


class Measures(NamedTuple):
    """The noise and the deficit of one tile and a vector of filters, in the filters' units."""

    noise: Vector
    """Not finite if an input or a weight is not, or if a sum could overflow in any order."""
    deficit: Vector


class Bounds:
    def __init__(self, v: JobFunction, plan: WinogradPlan) -> None:
        self.v, self.plan = v, plan
        self.down, self.across = map(Sensitivity.of, plan.transforms)
        places = itertools.product(enumerate(self.down.outputs), enumerate(self.across.outputs))
        self.most_errors = {(i, j): a * b * self._most_error for (i, a), (j, b) in places}
        """For each output of a tile, the bound on its error as a multiple of the noise."""
        order = sorted(self.most_errors, key=self.most_errors.__getitem__, reverse=True)
        order += order[-1:] * (-len(order) % GROUP)
        self.groups = [order[first : first + GROUP] for first in range(0, len(order), GROUP)]
        """Outputs of similar sensitivity are checked together. The most sensitive come first."""

    @property
    def _most_error(self) -> float:
        """The error bound per unit of noise and sensitivity. It is fitted to hostile data; long sums round more."""
        return (4 + 0.4 * math.sqrt(self.plan.depth)) * 2.0**-24

    @property
    def floor_channels(self) -> int:
        """The input channels that count toward the floor. A subset will do: the noise grows only as their root."""
        worst = max(self.down.outputs) * max(self.across.outputs)
        wanted = max(worst * math.sqrt(self.plan.images.ic) / 8, 64)
        return min(math.ceil(wanted / self.plan.depth) * self.plan.depth, self.plan.images.ic)

    def choose_units(self, weights: TensorRef, vector: Int) -> Vector:
        """Choose the unit of each filter in a vector, from a sample of the input channels."""
        v, (_, ic, _, axes) = self.v, self.plan.images
        count, taps = min(ic, _UNIT_SAMPLE), list(itertools.product(*(range(axis.kernel) for axis in axes)))
        total = Variable(v.splat(0))
        with v.loop(count) as number:
            first = filters_at(v, weights, vector, [number * ic // count])
            total.value += _sum(abs((first + dot(tap, weights.desc.strides[2:])).load()) for tap in taps)
        return (total.value * (_UNIT / (count * len(taps)))).at_least(_LEAST_UNIT).where(total.value > 0, 1)

    def measure_tile(self, d: Square) -> list[Vector]:
        """Return a tile's factors of the noise and of the deficit, for a vector of channels. The second is the cap."""
        squares = _weighted_squares(list(itertools.chain(*d)), self.down.inputs, self.across.inputs)
        squares = (squares + _LEAST_TILE_SQUARE).where(_any_nonzero(d), 0)
        return [
            squares,
            squares.intrinsic("sqrt") * (_CAP / math.sqrt(sum(self.down.inputs) * sum(self.across.inputs))),
        ]

    def add_activity(self, pixel: Callable[[int], Pointer], cap: Callable[[Int], Vector], totals: Pointer) -> None:
        """Add each pixel's sum of min(|x|, cap) over the channels to its entry in `totals`."""
        v, channels = self.v, self.floor_channels
        for first in range(0, self.plan.points, v.lanes):
            pixels = [pixel(n) for n in range(first, min(first + v.lanes, self.plan.points))]
            sums = [Variable(v.splat(0)) for _ in pixels]
            for start, count in v.vectors(Span(0, channels), channels):
                channel = v.hidden(start)
                most = cap(channel)
                for total, each in zip(sums, pixels, strict=True):
                    total.value += abs((each + channel).load(count)).at_most(most)
            (totals + first).store((totals + first).load() + lane_sums([total.value for total in sums]))

    def store_activity(self, totals: Pointer, top: Int, left: Int, target: Pointer) -> None:
        """Store the activity of each group of outputs: the least sum of `totals` over any of the group's windows."""
        v, (down, across), (_, rows, columns) = self.v, self.plan.transforms, self.plan.images.axes
        offsets, windows = [i * across.span + j for i in range(down.taps) for j in range(across.taps)], []
        rows_left = v.minimum(v.size(rows.output) - top, down.size)
        columns_left = v.minimum(v.size(columns.output) - left, across.size)
        for first in range(0, down.size * across.span, v.lanes):
            places = zip(*(divmod(n, across.span) for n in range(first, first + v.lanes)), strict=True)
            i, j = (Vector.constant(v, each, "i32") for each in places)
            exists = (i < v.whole(rows_left, "i32", v.lanes)) & (j < v.whole(columns_left, "i32", v.lanes))
            windows.append(_sum((totals + first + each).load() for each in offsets).where(exists, math.inf))
        everything = joined([*windows, *windows[-1:] * ((1 << (len(windows) - 1).bit_length()) - len(windows))])
        members = (
            everything.shuffle([i * across.span + j for i, j in each]) for each in zip(*self.groups, strict=True)
        )
        target.store(functools.reduce(Vector.at_most, members))

    def measures(self, sums: Pointer, unit: Vector) -> Measures:
        """Compute a tile's noise and deficit from the GEMM's sums."""
        v, points = self.v, self.plan.points
        *products, squares, deficit = ((sums + n * v.lanes).load() for n in range(points + 2))
        inverse = 1 / unit
        in_step = _weighted_squares(products, self.down.points, self.across.points) * _IN_STEP * inverse * inverse
        # If the squares of the products underflow, assume that all channels are correlated.
        terms = self.plan.slabs * self.plan.depth
        in_step = in_step.at_least((squares * terms).where(squares * unit * unit < _LEAST_SUMS_SQUARE, 0))
        noise = squares.fma(0, in_step).at_least(squares).intrinsic("sqrt")  # This propagates a NaN in either.
        size = noise * unit * _OVERFLOW_MARGIN
        is_negligible = size < _NEGLIGIBLE_NOISE * _OVERFLOW_MARGIN
        return Measures(size.fma(0, noise).replace(is_negligible, 0), deficit.replace(is_negligible, 0))


class FilterMeasures:
    """Computes a vector of filters' factors of the noise and the deficit, one input channel of a slab at a time."""

    def __init__(self, bounds: Bounds, unit: Vector) -> None:
        v, self._taps = bounds.v, (bounds.down.taps, bounds.across.taps)
        self._v, self._plan, self._inverse_unit = v, bounds.plan, 1 / unit
        self._running_sums = [Variable(v.splat(0)) for _ in itertools.product(*self._taps)]
        self._farthest, self._total = Variable(v.splat(0)), Variable(v.splat(_LEAST_FILTER_SQUARE))

    def take(self, g: Square) -> list[Vector]:
        """Take the next input channel's taps, and return its two factors."""
        taps = [tap * self._inverse_unit for tap in itertools.chain(*g)]
        squares = _weighted_squares(taps, *self._taps)
        for total, tap in zip(self._running_sums, taps, strict=True):
            total.value += tap
        reach = _weighted_squares([total.value for total in self._running_sums], *self._taps)
        self._farthest.value = self._farthest.value.at_least(reach)
        self._total.value += squares
        deficit = len(taps) - _sum(abs(tap).at_most(1) for tap in taps)
        return [(squares + _LEAST_FILTER_SQUARE).where(_any_nonzero(g), 0), deficit]

    def finish(self, factor: Callable[[Int], Pointer]) -> None:
        """Raise the slab's noise factors if its sums may round worse than sums of independent terms do.

        Weights that keep one sign over many channels can lead a sum far away and back, so that it ends small but was
        rounded coarsely on the way. Weights that repeat can make the same rounding error again and again.
        """
        v, plan = self._v, self._plan
        repeats = Variable(v.splat(0))
        with v.loop(plan.depth - _PERIOD) as k:
            own = factor(k).load()
            repeats.value += own.like(1).where(own.equals(factor(k + _PERIOD).load()) & (own > 0), 0)
        alike = repeats.value * (_REPEATING * plan.depth * math.sqrt(plan.slabs) / max(plan.depth - _PERIOD, 1))
        growth = (self._farthest.value / self._total.value * _DRIFTING).at_least(alike * alike).at_least(1)
        with v.loop(plan.depth) as k:
            factor(k).store(factor(k).load() * growth)


def filters_at(v: JobFunction, weights: TensorRef, vector: Int, at: Sequence[Int]) -> Pointer:
    """Return the address of a vector of filters at [input channel, tap...]. Trailing indices may be left out."""
    (block,), strides = weights.desc.inner_blocks, weights.desc.strides
    vectors = block.size // v.lanes
    return v.view(weights).base + (vector % vectors * v.lanes + dot([vector // vectors, *at], strides[: len(at) + 1]))


def _sum(values: Iterable[Vector]) -> Vector:
    return functools.reduce(operator.add, values)


def _any_nonzero(values: Square) -> Vector:
    bits = functools.reduce(operator.or_, (value.reinterpreted("i32") for value in itertools.chain(*values)))
    return (bits << 1).differs(0)


def _weighted_squares(values: Line, down: Sequence[float], across: Sequence[float]) -> Vector:
    """Sum the weighted squares. Values of about equal weight are summed first, which saves most multiplications."""
    sums: dict[float, Vector] = {}
    for value, (a, b) in zip(values, itertools.product(down, across), strict=True):
        weight = 2 ** (math.ceil(2 * math.log2(a * b) - 1e-6) / 2)
        sums[weight] = value.fma(value, sums[weight]) if weight in sums else value * value
    (weight, first), *rest = sums.items()
    return functools.reduce(lambda total, each: each[1].fma(each[0], total), rest, first * weight)
