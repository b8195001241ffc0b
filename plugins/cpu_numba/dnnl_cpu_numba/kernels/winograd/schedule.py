"""Choosing the transforms and the sizes of a Winograd convolution, by a count of cycles."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dnnl_cpu_numba.isa import Machine
from dnnl_cpu_numba.kernels.borders import segments
from dnnl_cpu_numba.kernels.tiling import ceil_div, even_block
from dnnl_cpu_numba.kernels.winograd.plan import Images, TileArithmetic, WinogradPlan
from dnnl_cpu_numba.kernels.winograd.transforms import POINTS, Transform
from dnnl_runtime.plugin import choose

_MOST_HEIGHT = 16
_MOST_WASTE = 1.5
_MOST_SHARED_BYTES = 1 << 26
_BLOCKS = (8, 16, 24, 48, 80, 128)
_FEW_THREADS = 4  # With more, the workers' copies would take too much memory.
_MOST_KEPT_INPUTS, _MOST_KEPT_WEIGHTS = 1.5, 2  # In multiples of the L2 size.

# Costs for one vector, in units of one vector FMA. They are fitted to timings on Zen 4.
_INPUT_COST, _WEIGHT_COST, _OUTPUT_COST = 8.0, 4.2, 10.0  # For one point of each transform.
_SUM_COST = 2.6  # For adding to the sums in memory.
_LOAD_COST = 0.1
# Extra costs for each multiple of the L2 size by which the buffers exceed that cache.
_FAR_SCATTER_COST, _FAR_FILL_COST, _FAR_READ_COST, _FARTHEST = 6.0, 2.5, 0.3, 11
LAYER_COST = 1_200_000  # The overhead of three steps with cold caches, as inside a model. Fitted on Zen 5.
_LEAST_CHAINS = 8  # Fewer accumulators cannot hide the FMA latency.


def transforms_for(images: Images) -> list[tuple[Transform, Transform]]:
    """List the candidate transforms for the two axes. Axes with equal tap counts get equal transforms."""
    options = [
        [Transform(span - axis.kernel + 1, axis.kernel) for span in POINTS if span > axis.kernel > 1]
        or [Transform(1, 1)] * (axis.kernel == 1)
        for axis in images.axes[1:]
    ]
    return [(a, b) for a, b in itertools.product(*options) if a.taps * b.taps > 1 and (a == b or a.taps != b.taps)]


def speedup(images: Images, machine: Machine) -> float:
    """Estimate the speedup over the direct convolution, which skips the taps that fall on padding."""
    taps = math.prod(sum(len(each.outputs) * len(each.taps) for each in segments(axis)) for axis in images.axes)
    direct = images.mb * taps * images.ic * ceil_div(images.oc, machine.isa.lanes)
    alone = machine._replace(threads=1)
    return direct / (cycles(_ranked(images, alone)[0], alone) + LAYER_COST)


def best_plan(images: Images, machine: Machine) -> WinogradPlan:
    """Choose the fastest plan. The arithmetic is chosen for one thread, so the thread count changes no bits."""
    alone = _ranked(images, machine._replace(threads=1))
    arithmetic = choose("transforms", list(dict.fromkeys(plan.arithmetic for plan in alone)))
    plans = alone if machine.threads == 1 else _ranked(images, machine, arithmetic)
    return without_sharing(choose("tasks", [plan for plan in plans if plan.arithmetic == arithmetic]), machine)


def without_sharing(plan: WinogradPlan, machine: Machine) -> WinogradPlan:
    """Let each of a few workers repeat the first step's transforms, if it can keep the results in its cache.

    That costs about as much as reading them from a nearby core, and far less than from a core with another L3 cache.
    """
    if plan.shares_inputs and plan.block <= most_kept_tiles(plan, machine):
        return replace(plan, shares_inputs=False)
    if plan.shares_weights and machine.threads <= _FEW_THREADS and has_light_weights(plan, machine):
        return replace(plan, shares_weights=False, keeps_weights=True)
    return plan


def most_kept_tiles(plan: WinogradPlan, machine: Machine) -> int:
    """Return the size of the largest block that workers should rather transform themselves than share."""
    fitting = int(_MOST_KEPT_INPUTS * machine.l2_bytes * plan.block / (4 * plan.inputs_size))
    return fitting if machine.threads <= _FEW_THREADS else 0


def has_light_weights(plan: WinogradPlan, machine: Machine) -> bool:
    return 4 * plan.all_weights <= _MOST_KEPT_WEIGHTS * machine.l2_bytes


@functools.lru_cache(maxsize=64)
def _ranked(images: Images, machine: Machine, arithmetic: TileArithmetic | None = None) -> list[WinogradPlan]:
    plans = (plan for plan in candidates(images, machine) if arithmetic in (None, plan.arithmetic))
    return sorted(plans, key=lambda plan: cycles(plan, machine))


def candidates(images: Images, machine: Machine) -> Iterator[WinogradPlan]:
    isa = machine.isa
    chunks, columns = ceil_div(images.ic, isa.lanes), ceil_div(images.oc, isa.lanes)
    divisors = [n * isa.lanes for n in range(1, 128 // isa.lanes + 1) if not chunks % n]
    depths = {max(depth for depth in divisors if depth <= most) for most in (16, 32, 64, 128)}
    pixels = images.mb * math.prod(axis.output for axis in images.axes)
    is_large = 4 * pixels * (images.ic + images.oc) > machine.l2_bytes * machine.threads
    products = {each: _tiles(images, each) * each[0].span * each[1].span for each in transforms_for(images)}
    promising = [each for each, count in products.items() if count < _MOST_WASTE * min(products.values())]
    for transforms, vectors in itertools.product(promising, range(1, min(isa.tile_vectors, columns) + 1)):
        tallest = min(isa.tile_rows(vectors), _MOST_HEIGHT)
        tiles = _tiles(images, transforms)
        panels = ceil_div(columns, vectors)
        shapes = _block_shapes(tiles, tallest, _BLOCKS)
        if ceil_div(tiles, tallest) * panels < machine.threads:  # Shorter bands give more tasks.
            shapes |= _block_shapes(tiles, max(tallest // 2, 1), [1]) | _block_shapes(tiles, max(tallest // 4, 1), [1])
        for depth, (height, bands) in itertools.product(sorted(depths), sorted(shapes)):
            sizes = (images, isa.lanes, transforms, height, vectors, depth, bands)
            options = [(panels, False, True), (1, True, False), (panels, False, False)]
            for plan in (WinogradPlan(*sizes, *each, machine.threads, is_large) for each in options):
                if (
                    4 * (plan.all_inputs * plan.shares_inputs + plan.all_weights * plan.shares_weights)
                    <= _MOST_SHARED_BYTES
                ):
                    yield plan


def _block_shapes(tiles: int, tallest: int, blocks: Sequence[int]) -> set[tuple[int, int]]:
    """Return (band height, bands in a block) for blocks of about each of the given numbers of tiles."""
    height = even_block(tiles, tallest)
    return {(height, even_block(ceil_div(tiles, height), max(block // height, 1))) for block in blocks}


def point_costs(plan: WinogradPlan) -> tuple[float, float]:
    """Estimate the cycles for each point of each tile, and for each point of the weights, on one thread."""
    ic, columns = plan.slabs * plan.depth, ceil_div(plan.images.oc, plan.lanes)
    products = ic * columns * (1 + _LOAD_COST * (1 / 2 + 1 / 8))
    transforms = ic / plan.lanes * _INPUT_COST + columns * (plan.slabs * _SUM_COST + _OUTPUT_COST)
    return products + transforms, ic * columns * _WEIGHT_COST


def _tiles(images: Images, transforms: tuple[Transform, Transform]) -> int:
    return math.prod(images.grid(transforms))


def cycles(plan: WinogradPlan, machine: Machine) -> float:
    """Estimate the cycles of the busiest thread."""

    def excess(floats: int) -> float:
        return min(max(4 * floats / machine.l2_bytes - 1, 0), _FARTHEST)

    # These count the vectors of an average block and one panel.
    tiles, chunks = ceil_div(plan.tiles, plan.height) * plan.height / plan.blocks, plan.slabs * plan.depth // plan.lanes
    inputs, weights, sums = (n * plan.points for n in (tiles * chunks, chunks * plan.width, tiles * plan.vectors))
    registers, innermost = plan.height * plan.vectors, plan.sums_size + plan.weights_size
    scatter = _FAR_SCATTER_COST * excess(innermost)
    far = excess(innermost + plan.inputs_size + plan.all_weights * plan.shares_weights)

    pace = max(1, _LEAST_CHAINS / registers) + _LOAD_COST * (plan.height + plan.vectors) / registers
    panel = weights * tiles * pace + sums * (plan.slabs * (_SUM_COST + scatter) + _OUTPUT_COST)
    panel += (inputs + weights * plan.shares_weights) * _FAR_READ_COST * far
    shared = own = 0.0
    if plan.shares_weights:
        cost = plan.panels * weights * (_WEIGHT_COST + _FAR_FILL_COST * excess(plan.all_weights))
        shared += cost / min(plan.panels * plan.slabs * plan.vectors, machine.threads)
    else:
        panel += weights * (_WEIGHT_COST + scatter)
    if plan.shares_inputs:
        cost = plan.blocks * inputs * (_INPUT_COST + _FAR_SCATTER_COST * excess(plan.all_inputs))
        shared += cost / min(ceil_div(plan.tiles, plan.shared_rows), machine.threads)
    else:
        own = inputs * (_INPUT_COST + _FAR_FILL_COST / 2 * far)
    rounds = ceil_div(plan.tasks, machine.threads) + 0.1 * (plan.workers > 1)  # Threads never finish together.
    return shared + (own + plan.panels_each * panel) * rounds
