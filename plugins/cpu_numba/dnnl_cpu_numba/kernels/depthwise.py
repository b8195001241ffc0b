"""Depthwise convolution. A vector holds channels, and a tile is a patch of outputs on the last axes.

Neighbours in a patch share their inputs and weights, so each is loaded once. Padding along its axes is known as the
code is written, and costs nothing. The taps of the other axes are loops.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable, Vector, View
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.borders import each_region, segments
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling, ceil_div, even_block, unravel
from dnnl_cpu_numba.runtime.program import Program, Step, Tensor
from dnnl_runtime.plugin import WindowAxis

_MOST_UNROLLED_PRODUCTS = 1500  # Of all patches together, each border having its own.
_MOST_VECTORS = 4
_RUN_OF_TAPS = 1024
_COLLIDING_BYTES = 2048  # Pixels a multiple of this apart share sets of the cache; a line of wide ones does better.

_Taps: TypeAlias = tuple[range, ...]
"""For each output along one side of a patch, those that meet the input."""


class _Patches(NamedTuple):
    """Along one axis, patches that follow each other and share their code."""

    patches: Span
    taps: _Taps


@dataclass(frozen=True)
class Depthwise:
    """src is [input..., channel], the weights [tap..., channel], and the epilogue's tensors [output..., channel]."""

    axes: tuple[WindowAxis, ...]
    patch: tuple[int, ...]
    src: Tensor
    weights: Tensor
    epilogue: Epilogue
    zero_point: Tensor | None

    def __str__(self) -> str:
        return f"patches of {'x'.join(map(str, self.patch)) or 1} with channels in lanes"

    def emit(self, program: Program) -> None:
        sizes = (*[1] * (len(self.axes) - len(self.patch)), *self.patch)
        looped, channels = len(self.axes) - len(self.patch), self.src.desc.dims[-1]
        fitting = program.isa.registers * 3 // 4 // math.prod(sizes) if len(self.patch) < 2 else 1
        width = even_block(ceil_div(channels, program.isa.lanes), min(fitting, _MOST_VECTORS)) * program.isa.lanes
        extents = [ceil_div(axis.output, size) for axis, size in zip(self.axes, sizes, strict=True)]
        work = math.prod(sizes) * math.prod(axis.kernel for axis in self.axes)
        tiling = Tiling.of([*extents, channels], max(8 * JOB_ELEMENTS // work, 1), (width,))

        v = program.step(tiling.boxes)
        *box, job_channels = tiling.box(v, v.job)
        emitter = _Emitter(v, self, looped)
        for outputs, taps in each_region(v, list(self.axes[:looped]), box[:looped]):
            with v.loops(outputs) as place:
                for corner, patch_taps in _each_patch(v, self.axes[looped:], self.patch, box[looped:]):
                    for channel, count in v.vectors(job_channels, channels, width=width):
                        spots = [Spot([channel + j], min(v.lanes, count - j)) for j in range(0, count, v.lanes)]
                        emitter.emit_tile([*place, *corner], taps, patch_taps, spots)


def choose_patch(axes: Sequence[WindowAxis], src: Tensor, isa: Isa) -> tuple[int, ...]:
    """The squarest that the registers and the first-level cache hold, if its code is not too long."""
    rows, is_dense = axes[-2], all(axis.stride == 1 for axis in axes)
    is_roomy, planes = isa.registers >= 32, []
    collides = is_roomy and src.desc.dtype.nbytes(src.strides[-2]) % _COLLIDING_BYTES == 0
    if rows.kernel > 1 and rows.output > 1 and not collides:
        planes = [(4, 4), (2, 4)] if is_roomy and is_dense else [(2, 4)]
    for most in (*planes, (8,)):
        sides = [(axis, even_block(axis.output, size)) for axis, size in zip(axes[-len(most) :], most, strict=True)]
        products = (sum(len(taps) for run in _runs(*side) for taps in run.taps) or 1 for side in sides)
        if math.prod(products) <= _MOST_UNROLLED_PRODUCTS:
            return tuple(size for _, size in sides)
    return ()


class _Emitter:
    def __init__(self, v: Step, kernel: Depthwise, looped: int) -> None:
        self._v, self._axes, self._looped, self._epilogue = v, kernel.axes, looped, kernel.epilogue
        self._src, self._weights = v.view(kernel.src), v.view(kernel.weights)
        self._views = {tensor: v.view(tensor) for tensor in kernel.epilogue.tensors}
        self._zero_point = v.view(kernel.zero_point, (0,)).load(Spot([0], 1)) if kernel.zero_point else None

    def emit_tile(self, corner: list[Int], taps: list[Span], patch_taps: list[_Taps], spots: list[Spot]) -> None:
        v, sides = self._v, [len(side) for side in patch_taps]
        sums = [{place: Variable(v.splat(0)) for place in itertools.product(*map(range, sides))} for _ in spots]
        with self._in_runs([each for totals in sums for each in totals.values()]) as count_taps, v.loops(taps) as tap:
            count_taps()
            for spot, totals in zip(spots, sums, strict=True):
                self._add_products(totals, corner, tap, patch_taps, spot)
        shared = self._epilogue.shared_by_rows(self._views, spots)
        for place, values in self._each_output(sides, [[each.value for each in totals.values()] for totals in sums]):
            at = [start + offset for start, offset in zip(corner, [*[0] * self._looped, *place], strict=True)]
            for spot, value, known in zip(spots, values, shared, strict=True):
                self._epilogue.finish(value, self._views, spot._replace(at=[*at, *spot.at]), known)

    @contextmanager
    def _in_runs(self, sums: Sequence[Variable]) -> Iterator[Callable[[], None]]:
        """Yields what each turn of the loop over taps must call first, to move long sums aside now and then.

        Else a large term could swallow every later one.
        """
        v = self._v
        if math.prod(axis.kernel for axis in self._axes) <= _RUN_OF_TAPS:
            yield lambda: None
            return
        turns = max(_RUN_OF_TAPS // math.prod(axis.kernel for axis in self._axes[self._looped :]), 1)
        earlier, taken = [Variable(v.splat(0)) for _ in sums], v.stack(1)
        taken[0] = 0

        def count_taps() -> None:
            for _ in v.when(v.compare(taken[0], "==", turns)):
                taken[0] = 0
                for total, run in zip(earlier, sums, strict=True):
                    total.value, run.value = total.value + run.value, v.splat(0)
            taken[0] += 1

        yield count_taps
        for total, run in zip(earlier, sums, strict=True):
            run.value += total.value

    def _add_products(
        self, totals: dict[tuple[int, ...], Variable], corner: list[Int], tap: list[Int], taps: list[_Taps], spot: Spot
    ) -> None:
        """Input by input, each to all the outputs that use it."""
        uses = (_uses(axis, side) for axis, side in zip(self._axes[self._looped :], taps, strict=True))
        origin = [start * axis.stride - axis.before for axis, start in zip(self._axes, corner, strict=True)]
        far = [position * axis.dilation for position, axis in zip(tap, self._axes, strict=False)]
        weights: dict[tuple[int, ...], Vector] = {}
        for inputs in itertools.product(*(side.items() for side in uses)):
            at = [start + by for start, by in zip(origin, [*far, *(by for by, _ in inputs)], strict=True)]
            x = self._src.load(spot._replace(at=[*at, *spot.at]))
            x = x - self._zero_point if self._zero_point else x
            for users in itertools.product(*(users for _, users in inputs)):
                place, own_tap = tuple(output for output, _ in users), tuple(k for _, k in users)
                if own_tap not in weights:
                    weights[own_tap] = self._weights.load(spot._replace(at=[*tap, *own_tap, *spot.at]))
                totals[place].add_product(x, weights[own_tap])

    def _each_output(self, sides: list[int], sums: list[list[Vector]]) -> Iterator[tuple[list[Int], Sequence[Vector]]]:
        """A long epilogue goes through memory, and is emitted for one output."""
        v, by_output = self._v, list(zip(*sums, strict=True))
        if self._epilogue.is_cheap:
            yield from ((unravel(number, sides), values) for number, values in enumerate(by_output))
            return
        kept = View(v.stack(len(by_output) * len(sums) * v.lanes, "float"), (len(sums) * v.lanes, v.lanes), None)
        for i, values in enumerate(by_output):
            for j, value in enumerate(values):
                kept.at([i, j]).store(value)
        with v.loop(len(by_output)) as number:
            yield unravel(number, sides), [kept.at([number, j]).load() for j in range(len(sums))]


def _uses(axis: WindowAxis, taps: _Taps) -> dict[int, list[tuple[int, int]]]:
    """By its distance from the first, the outputs that use an input, each with the tap."""
    uses: dict[int, list[tuple[int, int]]] = {}
    for output, own in enumerate(taps):
        for tap in own:
            uses.setdefault(output * axis.stride + tap * axis.dilation, []).append((output, tap))
    return dict(sorted(uses.items()))


def _each_patch(
    v: Step, axes: Sequence[WindowAxis], sizes: Sequence[int], box: Sequence[Span]
) -> Iterator[tuple[list[Int], list[_Taps]]]:
    """Loops in the kernel, with the first output of each patch in the box."""
    if not axes:
        yield [], []
        return
    for patches, taps in _runs(axes[0], sizes[0]):
        with v.loop(*v.overlap(box[0], patches)) as patch:
            for corner, inner_taps in _each_patch(v, axes[1:], sizes[1:], box[1:]):
                yield [patch * sizes[0], *corner], [taps, *inner_taps]


def _runs(axis: WindowAxis, size: int) -> Iterator[_Patches]:
    start = 0
    for segment in segments(axis):
        while start * size < segment.outputs.stop:
            stop = max(segment.outputs.stop // size, start + 1)
            outputs = range(start * size, min((start + 1) * size, axis.output))
            yield _Patches(Span(start, stop), tuple(map(axis.taps, outputs)))
            start = stop
