"""The loops of a Winograd convolution: three transforms, and the products between them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from dnnl_cpu_numba.ir import Condition, Int, Pointer, Span, Spot, Variable, Vector, View, dot
from dnnl_cpu_numba.isa import CACHE_LINE_FLOATS
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import ceil_div, is_open, unravel
from dnnl_cpu_numba.kernels.winograd.bounds import Bounds, FilterMeasures, filters_at
from dnnl_cpu_numba.kernels.winograd.guard import NoiseGuard
from dnnl_cpu_numba.kernels.winograd.plan import WinogradPlan
from dnnl_cpu_numba.kernels.winograd.transforms import along_both
from dnnl_cpu_numba.runtime.program import JobFunction, TensorRef

_CHANNELS_AHEAD = 12  # Nothing else prefetches a task's first weights, and stores hold up the next loads.
_FEW_TILES = 4  # With so few tiles across an image, most touch its border.


class Ahead(NamedTuple):
    """The data to prefetch during the products, when the memory bus would otherwise be idle."""

    weights: Callable[[Int], list[Pointer]]
    """Gives the addresses of the n-th cache line of the next weights."""
    lines: int
    fetch_pixels: Callable[[Int, Int], None]
    """Emits the prefetches of pixels for a (point, band)."""


class Stages:
    def __init__(self, v: JobFunction, plan: WinogradPlan, src: TensorRef, weights: TensorRef, units: Pointer) -> None:
        self.v, self.plan, self.src, self.weights, self.units = v, plan, src, weights, units
        self.bounds = Bounds(v, plan) if plan.is_guarded else None
        self.down, self.across = plan.transforms

    def tiles_of(self, block: Int) -> tuple[Int, Int]:
        """The first tile of a block, and how many it has."""
        v, plan, most = self.v, self.plan, self.v.size(self.plan.sharing.block)
        first, is_whole = block * most, not plan.open_tasks and not plan.tiles % plan.block
        return first, most if is_whole else v.minimum(most, v.size(plan.tiles) - first)

    def _height(self, tiles: Int, band: Int) -> Int:
        """Return the smallest band height that holds the tiles which are left for this band of the block."""
        height: Int = self.plan.height
        for lower in self.plan.heights[1:]:
            height = self.v.select(self.v.compare(tiles - band * self.plan.height, "<", lower + 1), lower, height)
        return height

    def transform_bands(self, block: Int, bands: Span, rows: Span, inputs: Pointer) -> None:
        """Transform the input tiles in some rows of each band. Rows past the last tile repeat that tile."""
        v, plan, (first_tile, tiles) = self.v, self.plan, self.tiles_of(block)
        zeros = self._zeros(plan.slabs_per_tap * plan.depth)
        with v.loop(*bands) as band, v.loop(rows.start, v.minimum(rows.stop, self._height(tiles, band))) as row:
            tile = first_tile + v.minimum(band * plan.height + row, tiles - 1)
            start = inputs + (band * plan.height * plan.depth + row * v.lanes)
            self._transform_tile(tile, zeros, start, self.activity(inputs, band * plan.height + row))

    def activity(self, inputs: Pointer, row: Int) -> Pointer:
        """Return the address of the activities of one tile of a block."""
        return inputs + (self.plan.slabs * self.plan.slab_size + row * self.plan.activity_size)

    def _transform_tile(self, tile: Int, zeros: Pointer, start: Pointer, activity: Pointer) -> None:
        v, plan, bounds, (planes, *axes) = self.v, self.plan, self.bounds, self.plan.images.axes
        src = v.view(self.src)
        image, plane, top, left = self._corner(tile)
        totals = (
            self._zeros((ceil_div(plan.points, CACHE_LINE_FLOATS) + 2) * CACHE_LINE_FLOATS) if bounds else zeros
        )  # Padded, since whole vectors read past the tile.
        with v.loop(planes.kernel) as tap:

            def place(point: int, channel: Int) -> Pointer:
                slab, k = tap * plan.slabs_per_tap + channel // plan.depth, channel % plan.depth
                return start + (slab * plan.slab_size + k * plan.height + point * plan.inputs_stride)

            corner = [plane * planes.stride + tap * planes.dilation, top, left]
            corner = [position - v.size(axis.before) for position, axis in zip(corner, (planes, *axes), strict=True)]
            for pixel in self._pixels(src.at([image, 0, *corner]), src.strides[3:], corner, zeros):
                for channel, d in self._each_vector(pixel):
                    for point, value in enumerate(chain(*along_both(self.down.inputs, self.across.inputs, d))):
                        place(point, channel).store(value)
                if bounds:  # This is a separate loop because the transform has no register to spare.
                    for channel, d in self._each_vector(pixel):
                        for point, value in enumerate(bounds.measure_tile(d), plan.points):
                            place(point, channel).store(value)
                    bounds.add_activity(pixel, lambda channel: place(plan.points + 1, channel).load(), totals)
        if bounds:
            bounds.store_activity(totals, top, left, activity)

    def _each_vector(self, pixel: Callable[[int], Pointer]) -> Iterator[tuple[Int, list[list[Vector]]]]:
        """Loop over a tile's channels by vectors. Yield the first channel, and the tile's inputs row by row."""
        for first, count in self.v.vectors(Span(0, self.plan.images.ic), self.plan.images.ic):
            channel = self.v.hidden(first)
            yield channel, [[(pixel(n) + channel).load(count) for n in each] for each in self._numbers]

    def transform_weights(self, panel: Int, slab: Int, vectors: Span, target: Pointer) -> None:
        """Transform a slab of a panel. Padding repeats the last channel: it meets zeros, or its sums are unused."""
        v, plan, bounds = self.v, self.plan, self.bounds
        *_, down, across = self.weights.strides
        taps = [[i * down + j * across for j in range(self.across.taps)] for i in range(self.down.taps)]
        with v.loop(*vectors) as vector:
            measures = bounds and FilterMeasures(bounds, self._unit(self._column(panel, vector) * v.lanes))

            def place(point: int, k: Int) -> Pointer:
                return target + (point * plan.weights_stride + k * plan.width + vector * v.lanes)

            with v.loop(plan.depth) as k:
                source = self.filter(panel, slab, vector, k)
                for tap in chain(*taps):
                    (source + (tap + _CHANNELS_AHEAD * self.weights.strides[1])).prefetch()
                g = [[(source + tap).load() for tap in row] for row in taps]
                for point, value in enumerate(measures.take(g) if measures else (), plan.points):
                    place(point, k).store(value)
                for point, value in enumerate(chain(*along_both(self.down.weights, self.across.weights, g))):
                    place(point, k).store(value)
                    place(point, k + 1).prefetch(write=True)
            if measures:
                measures.finish(functools.partial(place, plan.points))

    def filter(self, panel: Int, slab: Int, vector: Int, k: Int) -> Pointer:
        v, plan, ic = self.v, self.plan, self.plan.images.ic
        channel = slab % plan.slabs_per_tap * plan.depth + k
        channel = v.minimum(channel, ic - 1) if ic % plan.depth else channel
        return filters_at(v, self.weights, self._column(panel, vector), [channel, slab // plan.slabs_per_tap])

    def _column(self, panel: Int, vector: Int) -> Int:
        v, plan, oc = self.v, self.plan, self.plan.images.oc
        column = panel * plan.vectors + vector
        return v.minimum(column, (oc - 1) // v.lanes) if plan.panels * plan.width >= oc + v.lanes else column

    def _zeros(self, count: int) -> Pointer:
        v, zeros = self.v, self.v.stack(count, "float")
        with v.loop(count // v.lanes) as vector:
            (zeros + vector * v.lanes).store(v.splat(0))
        return zeros

    def multiply(self, inputs: Pointer, weights: Pointer, sums: Pointer, slab: Int, tiles: Int, ahead: Ahead) -> None:
        """Multiply one slab of a block's inputs by a panel's weights, at every point."""
        v, plan = self.v, self.plan
        chunks, bands = plan.depth // v.lanes, (tiles + (plan.height - 1)) // plan.height
        # All the next weights must be prefetched by the end, even if an open block has few bands.
        usual_bands = min(plan.bands, 2) if plan.open_tasks else plan.bands
        pace = min(ceil_div(ahead.lines, plan.points * usual_bands * chunks), v.lanes)
        points: Int = plan.stored_points
        if self.bounds and self.bounds.floor_channels < plan.images.ic:  # The other channels add no deficit.
            adds_deficit = v.compare(slab % plan.slabs_per_tap * plan.depth, "<", self.bounds.floor_channels)
            points = v.select(adds_deficit, points, points - 1)
        with v.loop(points) as point, v.loop(bands) as band:
            ahead.fetch_pixels(point, band)
            a = inputs + (point * plan.inputs_stride + band * plan.height * plan.depth)
            b = weights + point * plan.weights_stride
            first = sums + (band * plan.height * plan.vectors * plan.sums_stride + point * v.lanes)
            turn = (point * (bands if plan.open_tasks else plan.bands) + band) * chunks
            for height in v.cases(self._height(tiles, band), plan.heights):
                totals = [[Variable(v.splat(0)) for _ in range(plan.vectors)] for _ in range(height)]
                sums_each = ceil_div(height * plan.vectors, chunks)
                with v.loop(chunks) as chunk:
                    fetched = v.minimum((turn + chunk) * pace, ahead.lines)
                    for lane in range(v.lanes):
                        for pointer in ahead.weights(fetched + lane) if lane < pace else ():
                            pointer.prefetch(level=2)
                        for number in range(lane, sums_each, v.lanes):  # In L1, the sums would evict a and b.
                            (first + (chunk * sums_each + number) * plan.sums_stride).prefetch(level=2)
                        a_column = a + (chunk * plan.height * v.lanes + lane)
                        self._add_products(totals, a_column, b + (chunk * v.lanes + lane) * plan.width)
                for is_first in v.either(v.compare(slab, "==", 0)):
                    for number, total in enumerate(chain(*totals)):
                        place = first + number * plan.sums_stride
                        place.store(total.value if is_first else total.value + place.load())

    def _add_products(self, totals: list[list[Variable]], a: Pointer, b: Pointer) -> None:
        b_row = [(b + j * self.v.lanes).load() for j in range(self.plan.vectors)]
        for i, row in enumerate(totals):
            a_i = (a + i * self.v.lanes).broadcast()
            for total, b_j in zip(row, b_row, strict=True):
                total.add_product(a_i, b_j)

    def transform_sums(self, sums: Pointer, tile: Int, panel: Int, epilogue: Epilogue, activity: Pointer) -> None:
        """Apply the output transform and the epilogue to one tile of a panel."""
        v, plan, oc = self.v, self.plan, self.plan.images.oc
        image, plane, top, left = self._corner(tile)
        views = {tensor: v.view(tensor) for tensor in epilogue.tensors}
        halfway = View(v.stack(plan.points * v.lanes, "float"), (self.across.span * v.lanes, v.lanes), None)
        _, rows, columns = (v.size(axis.output) for axis in plan.images.axes)
        last_whole = (columns - 1) % self.across.size if isinstance(columns, int) else 0  # Every tile has this column.
        height = v.minimum(self.down.size, rows - top)
        channels = Span(panel * plan.width, v.minimum((panel + 1) * plan.width, oc))
        for channel, count in v.vectors(channels, oc):
            source = sums + (channel - channels.start) // v.lanes * plan.sums_stride
            guard = self.bounds and NoiseGuard(
                self.bounds, self.src, self.weights, channel // v.lanes, self._unit(channel)
            )
            screening = guard and guard.screen(source, activity)
            for j, column in enumerate(zip(*self._numbers, strict=True)):
                for i, value in enumerate(self.down.outputs([(source + n * v.lanes).load() for n in column])):
                    halfway.at([i, j]).store(value)
            is_clear = v.compare(screening.doubts, "==", 0) if screening else True
            # Results go through memory if they are in doubt, or if the epilogue is long and so emitted only once.
            for stores_at_once in v.either(v.all_of(epilogue.is_cheap, is_clear)):
                with v.loop(height) as y:
                    results = self.across.outputs([halfway.at([y, j]).load() for j in range(self.across.span)])
                    for j, value in enumerate(results):
                        if not stores_at_once:
                            halfway.at([y, j]).store(value)
                            continue
                        for _ in v.when(j <= last_whole or v.compare(left + j, "<", columns)):
                            epilogue.finish(value, views, Spot([image, channel, plane, top + y, left + j], count, 1))
                if stores_at_once:
                    continue
                if guard and screening:
                    guard.settle(screening, halfway, [image, plane, top, left])
                with v.loop(height) as y, v.loop(v.minimum(self.across.size, columns - left)) as x:
                    spot = Spot([image, channel, plane, top + y, left + x], count, 1)
                    epilogue.finish(halfway.at([y, x]).load(), views, spot)

    def _unit(self, channel: Int) -> Vector:
        return (self.units + channel).load()

    def fetch(
        self, image: TensorRef, block: Int, channels: Int, count: int, point: Int, band: Int, *, is_src: bool
    ) -> None:
        """Prefetch one point's share of the pixels that a band will read or write, starting at `channels`."""
        v, plan, (planes, down, across) = self.v, self.plan, self.plan.images.axes
        rows, view = self.down.span if is_src else self.down.size, v.view(image)
        each = ceil_div(plan.height * rows, plan.points)
        with v.loop(point * each, v.minimum((point + 1) * each, plan.height * rows)) as number:
            batch, plane, top, left = self._corner(
                block * v.size(plan.sharing.block) + band * plan.height + number // rows
            )
            if is_src:  # Only the pixels that the previous tile has not read.
                plane = plane * planes.stride + planes.reach - 1 - v.size(planes.before)
                top, left = top - down.before, left + self.across.taps - 1 - across.before
            start = view.at([batch, 0, plane, top + number % rows, left]) + channels
            with v.loop(ceil_div(count, CACHE_LINE_FLOATS)) as line:
                for j in range(self.across.size):
                    (start + (j * view.strides[-1] + line * CACHE_LINE_FLOATS)).prefetch(level=2)

    @property
    def _numbers(self) -> list[range]:
        """The indices of a tile's points, row by row."""
        return [range(i * self.across.span, (i + 1) * self.across.span) for i in range(self.down.span)]

    def _corner(self, tile: Int) -> list[Int]:
        """Return the [image, plane, row, column] of a tile's first output."""
        image, plane, row, column = unravel(tile, [self.v.size(count) for count in self.plan.grid])
        return [image, plane, row * self.down.size, column * self.across.size]

    def _pixels(
        self, first: Pointer, strides: Sequence[Int], corner: list[Int], zeros: Pointer
    ) -> Iterator[Callable[[int], Pointer]]:
        """Branch on whether a tile touches the border. In each branch, yield a function from a point to its pixel.

        Points in the padding get the address `zeros`.
        """
        v, (planes, down, across), (plane, top, left) = self.v, self.plan.images.axes, corner
        places = list(itertools.product(range(self.down.span), range(self.across.span)))

        def has(i: int, j: int) -> Condition:
            pairs = ((plane, planes), (top + i, down), (left + j, across))
            return v.all_of(*(v.is_within(at, v.size(axis.input)) for at, axis in pairs))

        has_inner_tiles = any(is_open(count) or count > _FEW_TILES for count in self.plan.grid[2:])
        for is_inner in v.either(v.all_of(has_inner_tiles, has(*places[0]), has(*places[-1]))):
            if is_inner:
                yield lambda n: first + dot(places[n], strides)
                continue
            table = v.stack(len(places))
            for n, place in enumerate(places):
                pixel = (first + dot(place, strides)).where(has(*place), zeros)
                v.do(f"store ptr {pixel}, ptr {table + n}")
            yield functools.partial(table.follow, element="float")
