"""Depthwise convolution. A vector holds channels, and a register tile is a patch of outputs along the last axes.

Neighbouring outputs in a patch share inputs and weights, so each is loaded once. At a border, branches skip the missing
inputs and outputs, so the same code serves every image size. The taps of the other axes are loops.

The kernel also handles small groups, several to a vector. An extra loop then runs over a group's input channels, and a
permutation broadcasts each to the lanes of its group. A group that fills a vector broadcasts from memory instead.
With VNNI, each turn of that loop takes a word of four u8 channels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from dnnl_cpu_numba.ir import Condition, Int, Pointer, Span, Spot, Variable, Vector, View, dots
from dnnl_cpu_numba.ir.shuffles import permuted
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.borders import each_region
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.stretches import fetch_next_stretch
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling, ceil_div, even_block, is_open
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import WindowAxis

_MOST_UNROLLED_PRODUCTS = 512
_MOST_VECTORS = 4
_RUN_OF_TAPS = 1024
_LEAST_FETCHED_BYTES = 8 << 20  # A smaller src is likely in a cache, and prefetches would only cost time.
_COLLIDING_BYTES = 2048  # Pixels a multiple of this apart share cache sets, so a one-row patch is faster for them.

_Place: TypeAlias = tuple[int, ...]


class _Side(NamedTuple):
    """One axis of a patch. Positions are relative to the patch's first input or output, which may be in the padding."""

    axis: WindowAxis
    size: int
    inputs: Span
    """The input positions that lie inside the image. Either end may be outside the patch."""
    outputs: Int
    """The number of outputs from the start of the patch to the end of the image."""

    @staticmethod
    def of(v: JobFunction, axis: WindowAxis, size: int, first: Int) -> _Side:
        padding = v.size(axis.before) - first * axis.stride
        return _Side(axis, size, Span(padding, padding + v.size(axis.input)), v.size(axis.output) - first)

    @property
    def uses(self) -> dict[int, list[tuple[int, int]]]:
        """Map each input position to the (output, tap) pairs that read it."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output, tap in itertools.product(range(self.size), range(self.axis.kernel)):
            uses.setdefault(output * self.axis.stride + tap * self.axis.dilation, []).append((output, tap))
        return dict(sorted(uses.items()))

    def has_input(self, v: JobFunction, position: int) -> Condition:
        axis = self.axis
        is_past_start = not is_open(axis.before) and position >= axis.before
        if is_open(axis.input, axis.after):
            is_before_end = not is_open(axis.after) and position < axis.reach - axis.after
        else:
            last_patch = (axis.output - 1) // self.size * self.size
            is_before_end = last_patch * axis.stride + position < axis.before + axis.input
        return v.all_of(
            is_past_start or v.compare(self.inputs.start, "<", position + 1),
            is_before_end or v.compare(position, "<", self.inputs.stop),
        )

    def has_output(self, v: JobFunction, position: int) -> Condition:
        output = self.axis.output
        fewest = 1 if is_open(output) else (output - 1) % self.size + 1
        return position < fewest or v.compare(position, "<", self.outputs)


@dataclass(frozen=True)
class Depthwise:
    """src is [input..., channel], and the epilogue's tensors are [output..., channel]. The first axis is the batch.

    The weights are [tap..., block, channel in the block], with one block for all channels or one for each vector. In
    the place of the batch's one tap, they have the input channels of a group, which are in words if `terms` is 4.
    """

    axes: tuple[WindowAxis, ...]
    patch: tuple[int, ...]
    src: TensorRef
    weights: TensorRef
    epilogue: Epilogue
    zero_point: TensorRef | None
    terms: int

    @property
    def steps(self) -> int:
        """The products that one tap adds to a vector of sums."""
        return self.weights.desc.dims[0]

    def __str__(self) -> str:
        return "VNNI " * (self.terms > 1) + f"patches of {'x'.join(map(str, self.patch)) or 1} with channels in lanes"

    def emit(self, program: KernelDraft) -> None:
        sizes = (*[1] * (len(self.axes) - len(self.patch)), *self.patch)
        looped, channels = len(self.axes) - len(self.patch), self.src.desc.dims[-1]
        fitting = program.isa.registers * 3 // 4 // math.prod(sizes) if len(self.patch) < 2 else 1
        width = even_block(ceil_div(channels, program.isa.lanes), min(fitting, _MOST_VECTORS)) * program.isa.lanes
        extents = [ceil_div(axis.output, size) for axis, size in zip(self.axes, sizes, strict=True)]
        work = self.steps * math.prod(sizes) * math.prod(axis.kernel for axis in self.axes)
        most = max(8 * JOB_ELEMENTS // work, 1)
        if is_open(*extents):
            columns = Tiling.of([channels], most, (width,))
            blocks = Tiling.of_open(extents, max(most // columns.blocks[0], 1)).blocks
            tiling = Tiling((*extents, channels), (*blocks, *columns.blocks))
        else:
            tiling = Tiling.of([*extents, channels], most, (width,))

        v = program.step(tiling.boxes)
        *box, job_channels = tiling.box(v, v.job)
        emitter = _TileEmitter(v, self, looped)
        for outputs, taps in each_region(v, list(self.axes[:looped]), box[:looped]):
            with v.loops([*outputs, *box[looped:]]) as place:
                corner = [position * size for position, size in zip(place, sizes, strict=True)]
                sides = list(map(partial(_Side.of, v), self.axes[looped:], self.patch, corner[looped:]))
                for channel, count in v.vectors(job_channels, channels, width=width):
                    spots = [Spot([channel + j], min(v.lanes, count - j)) for j in range(0, count, v.lanes)]
                    emitter.emit_tile(corner, [Span(0, self.steps % v.lanes or 1), *taps[1:]], sides, spots)


def choose_patch(axes: Sequence[WindowAxis], src: TensorRef, steps: int, isa: Isa) -> tuple[int, ...]:
    """Choose the squarest patch that fits the registers and the L1 cache, and whose unrolled code is not too long."""
    (rows, columns), is_dense = axes[-2:], all(axis.stride == 1 for axis in axes)
    is_roomy, planes, pitch = isa.registers >= 32, [], src.strides[-2]
    collides = is_roomy and pitch >= 0 and src.desc.dtype.nbytes(pitch) % _COLLIDING_BYTES == 0
    if rows.kernel > 1 and rows.output != 1 and steps == isa.lanes:
        planes = [(2, 8), (2, 4)]
    elif rows.kernel > 1 and rows.output != 1 and not collides:
        is_square = is_roomy and is_dense and 16 + min(rows.kernel, 4) * columns.kernel < isa.registers
        planes = [(4, 4), (2, 4)] if is_square else [(2, 4)]
    for most in (*planes, (8,)):
        own = list(zip(axes[-len(most) :], most, strict=True))
        sizes = tuple(size if is_open(axis.output) else even_block(axis.output, size) for axis, size in own)
        if math.prod(sizes) * math.prod(axis.kernel for axis, _ in own) <= _MOST_UNROLLED_PRODUCTS:
            return sizes
    return ()


class _TileEmitter:
    def __init__(self, v: JobFunction, kernel: Depthwise, looped: int) -> None:
        self._v, self._axes, self._looped, self._epilogue = v, kernel.axes, looped, kernel.epilogue
        self._steps, self._terms, self._blocks = kernel.steps, kernel.terms, kernel.weights.desc.dims[-2]
        self._src, self._weights = (v.view(each, raw=kernel.terms > 1) for each in (kernel.src, kernel.weights))
        self._views = {tensor: v.view(tensor) for tensor in kernel.epilogue.tensors}
        self._prepared = kernel.epilogue.prepared(v, self._views)
        self._zero_point = v.view(kernel.zero_point, (0,)).load(Spot([0], 1)) if kernel.zero_point else None
        least = _LEAST_FETCHED_BYTES // kernel.src.desc.dtype.nbytes(1)
        self._is_large = v.compare(least, "<", v.size(math.prod(kernel.src.sized_dims)))

    def emit_tile(self, corner: list[Int], taps: list[Span], sides: list[_Side], spots: list[Spot]) -> None:
        v, places = self._v, list(itertools.product(*(range(side.size) for side in sides)))
        zero = v.splat(0, "i32" if self._terms > 1 else "float")
        sums = [{place: Variable(zero) for place in places} for _ in spots]
        with self._in_runs([each for totals in sums for each in totals.values()]) as count_taps, v.loops(taps) as tap:
            count_taps()
            for spot, totals in zip(spots, sums, strict=True):
                self._add_products(totals, corner, tap, sides, spot)
        for _ in v.when(bool(sides) and self._is_large):
            for spot in spots:
                self._fetch_next_patch(corner, sides, spot.at[0])
        shared = self._epilogue.shared_by_rows(self._views, spots)
        reals = [{at: x.value.converted("float") for at, x in each.items()} for each in sums]
        for place, values in self._each_output(sides, reals):
            at = [start + offset for start, offset in zip(corner, [*[0] * self._looped, *place], strict=True)]
            for spot, value, known in zip(spots, values, shared, strict=True):
                self._epilogue.finish(value, self._views, spot._replace(at=[*at, *spot.at]), known, self._prepared)

    def _fetch_next_patch(self, corner: list[Int], sides: list[_Side], channel: Int) -> None:
        """Prefetch the next patch's outputs, and those of its inputs that the patches above it have not read."""
        v, (*_, rows, columns), height = self._v, self._axes, sides[0].size if len(sides) > 1 else 1
        origin = [start * axis.stride - v.size(axis.before) for axis, start in zip(self._axes, corner, strict=True)]
        for row in range(height):
            first = [*corner[:-2], corner[-2] + row, corner[-1], channel]
            fetch_next_stretch(v, self._views[self._epilogue.dst], first, sides[-1].size)
        reach = (height - 1) * rows.stride + rows.reach
        for row in range(reach - height * min(rows.stride, rows.kernel), reach):
            first = [*origin[:-2], origin[-2] + row, origin[-1], channel]
            fetch_next_stretch(v, self._src, first, sides[-1].size * columns.stride)

    @contextmanager
    def _in_runs(self, sums: Sequence[Variable]) -> Iterator[Callable[[], None]]:
        """Split long sums into runs, so that a large partial sum does not swallow all later terms.

        Yield a function that each iteration of the tap loop must call first. It sets the sums aside after each run.
        """
        v = self._v
        if self._steps * math.prod(axis.kernel for axis in self._axes) <= _RUN_OF_TAPS:
            yield lambda: None
            return
        turns = max(_RUN_OF_TAPS // math.prod(axis.kernel for axis in self._axes[self._looped :]), 1)
        turns = max(turns // v.lanes, 1) if self._steps == v.lanes else turns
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
        self, totals: dict[_Place, Variable], corner: list[Int], tap: list[Int], sides: list[_Side], spot: Spot
    ) -> None:
        """Add the products of one iteration of the tap loops to the patch's sums."""
        v = self._v
        origin = [start * axis.stride - v.size(axis.before) for axis, start in zip(self._axes, corner, strict=True)]
        far = [position * axis.dilation for position, axis in zip([0, *tap[1:]], self._axes, strict=False)]
        first = self._src.at([start + by for start, by in itertools.zip_longest(origin, far, fillvalue=0)] + [*spot.at])
        src = View(first, self._src.strides[self._looped :], self._src.dtype)
        if self._steps == v.lanes:
            copies = self._on_stack(src, sides, spot)
            with v.loops([Span(0, v.lanes)]) as (channel,):
                self._multiply(totals, [channel, *tap[1:]], sides, spot, lambda at: (copies[at] + channel).broadcast())
            return
        group = self._steps * self._terms
        firsts = Vector.constant(v, [lane // group * self._steps for lane in range(v.lanes)], "i32")
        channels = firsts + v.splat(tap[0], "i32") if group > 1 else None

        def load(at: _Place) -> Vector:
            is_narrow = self._terms > 1
            x = src.at([*at, 0]).to("i32").load(spot.lanes // 4) if is_narrow else self._centred(src, at, spot)
            return permuted(x, channels) if channels else x

        self._multiply(totals, tap, sides, spot, load)

    def _centred(self, src: View, at: _Place, spot: Spot) -> Vector:
        x = src.load(Spot([*at, 0], spot.lanes))
        return x - self._zero_point if self._zero_point else x

    def _on_stack(self, src: View, sides: list[_Side], spot: Spot) -> dict[_Place, Pointer]:
        """Copy the patch's inputs. Each is read once for every channel, and in src they may share a few cache sets."""
        v, uses = self._v, [side.uses for side in sides]
        room = v.stack(math.prod(map(len, uses)) * v.lanes, "float")
        copies = {at: room + number * v.lanes for number, at in enumerate(itertools.product(*uses))}
        for at in _each_place(v, uses, lambda number, position: sides[number].has_input(v, position)):
            copies[at].store(self._centred(src, at, spot))
            src.at([*at, v.lanes]).prefetch()  # The next group reads these.
        return copies

    def _multiply(
        self,
        totals: dict[_Place, Variable],
        tap: list[Int],
        sides: list[_Side],
        spot: Spot,
        load: Callable[[_Place], Vector],
    ) -> None:
        """Load each input of the patch once, and add its products to all the outputs that use it."""
        v, weights, uses = self._v, dict[_Place, Vector](), [side.uses for side in sides]
        channel = [spot.at[0] // v.lanes, 0] if self._blocks > 1 else [0, *spot.at]

        def load_weights(outer_taps: Iterable[_Place]) -> None:
            """Load weights before a branch, so that later inputs can reuse them."""
            for outer, inner in itertools.product(outer_taps, _places(side.axis.kernel for side in sides[1:])):
                if (own := (*outer, *inner)) not in weights:
                    weights[own] = self._weights.load(spot._replace(at=[*tap, *own, *channel]))

        def has_input(number: int, position: int) -> Condition:
            if not number:
                load_weights((k,) for _, k in uses[0][position])
            return sides[number].has_input(v, position)

        load_weights([()] * (not sides))
        for inputs in _each_place(v, uses, has_input):
            x = load(inputs)
            for users in itertools.product(*(own[position] for own, position in zip(uses, inputs, strict=True))):
                total, w = totals[tuple(output for output, _ in users)], weights[tuple(k for _, k in users)]
                total.value = dots.of_bytes(total.value, x, w) if self._terms > 1 else x.fma(w, total.value)

    def _each_output(
        self, sides: list[_Side], sums: list[dict[_Place, Vector]]
    ) -> Iterator[tuple[Sequence[Int], Sequence[Vector]]]:
        """Yield each output's position and sums. A long epilogue reads them from the stack, so it is emitted once."""
        v, sizes = self._v, [side.size for side in sides]
        if self._epilogue.is_cheap:
            for place in _each_place(v, list(map(range, sizes)), lambda number, at: sides[number].has_output(v, at)):
                yield place, [each[place] for each in sums]
            return
        strides = [math.prod([*sizes[axis:], len(sums), v.lanes]) for axis in range(len(sizes) + 1)]
        kept = View(v.stack(strides[0], "float"), (*strides[1:], v.lanes), None)
        for j, values in enumerate(sums):
            for place, value in values.items():
                kept.at([*place, j]).store(value)
        with v.loops([Span(0, v.minimum(side.size, side.outputs)) for side in sides]) as at:
            yield at, [kept.at([*at, j]).load() for j in range(len(sums))]


def _places(extents: Iterable[int]) -> Iterator[_Place]:
    return itertools.product(*map(range, extents))


def _each_place(
    v: JobFunction, positions: Sequence[Iterable[int]], exists: Callable[[int, int], Condition], outer: _Place = ()
) -> Iterator[_Place]:
    """Emit unrolled nested loops, with a branch that skips an iteration unless `exists(loop_number, position)`."""
    if len(outer) == len(positions):
        yield outer
        return
    for position in positions[len(outer)]:
        for _ in v.when(exists(len(outer), position)):
            yield from _each_place(v, positions, exists, (*outer, position))
