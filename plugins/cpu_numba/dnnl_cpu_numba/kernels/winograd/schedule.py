"""Choosing the transforms and the sizes of a Winograd convolution, by a count of cycles."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

from dnnl_cpu_numba.isa import Machine
from dnnl_cpu_numba.kernels.borders import segments
from dnnl_cpu_numba.kernels.tiling import ceil_div, even_block
from dnnl_cpu_numba.kernels.winograd.plan import Images, Plan
from dnnl_cpu_numba.kernels.winograd.transforms import POINTS, Transform

_MOST_HEIGHT = 16
_MOST_SHARED_BYTES = 1 << 26
_BLOCKS = (8, 16, 24, 32, 48, 64, 96, 128, 192)

# In the time of one vector product.
_TRANSFORM_COSTS = {"inputs": 6.0, "weights": 4.5, "sums": 5.0}  # Of a vector at a point.
_SUM_COST = 3.0  # Of adding a vector to the sums in memory.
_FAR_LINE_COST = 2.5  # Of a vector that the core's own cache does not hold.
_LEAST_CHAINS = 8  # Fewer sums than this wait for each other.


def transforms_for(images: Images) -> list[tuple[Transform, Transform]]:
    """Two axes of equal taps get equal transforms."""
    options = [
        [Transform(span - axis.kernel + 1, axis.kernel) for span in POINTS if span > axis.kernel > 1]
        or [Transform(1, 1)] * (axis.kernel == 1)
        for axis in images.axes[1:]
    ]
    return [(a, b) for a, b in itertools.product(*options) if a.taps * b.taps > 1 and (a == b or a.taps != b.taps)]


def speedup(images: Images, machine: Machine) -> float:
    """Over the direct sum, which skips the taps that fall on padding."""
    taps = math.prod(sum(len(each.outputs) * len(each.taps) for each in segments(axis)) for axis in images.axes)
    direct = images.mb * taps * images.ic * ceil_div(images.oc, machine.isa.lanes)
    alone = machine._replace(threads=1)
    return direct / cycles(best_plan(images, alone), alone)


@functools.lru_cache(maxsize=256)
def best_plan(images: Images, machine: Machine) -> Plan:
    """The transforms and the depth decide the bits, so they are those of one thread."""
    plans = candidates(images, machine)
    if machine.threads > 1:
        alone = best_plan(images, machine._replace(threads=1))
        plans = (plan for plan in plans if (plan.transforms, plan.depth) == (alone.transforms, alone.depth))
    return min(plans, key=lambda plan: cycles(plan, machine))


def candidates(images: Images, machine: Machine) -> Iterator[Plan]:
    isa = machine.isa
    chunks, columns = ceil_div(images.ic, isa.lanes), ceil_div(images.oc, isa.lanes)
    divisors = [n * isa.lanes for n in range(1, 128 // isa.lanes + 1) if not chunks % n]
    depths = {max(depth for depth in divisors if depth <= most) for most in (16, 32, 64, 128)}
    pixels = images.mb * math.prod(axis.output for axis in images.axes)
    is_large = 4 * pixels * (images.ic + images.oc) > machine.l2_bytes * machine.threads
    for transforms, vectors in itertools.product(transforms_for(images), range(1, min(isa.tile_vectors, columns) + 1)):
        tallest = min((isa.registers - vectors - 1) // vectors, _MOST_HEIGHT)
        tiles = Plan(images, isa.lanes, transforms, 1, 1, 1, 1, 1, False, False, 1).tiles
        height, panels = even_block(tiles, tallest), ceil_div(columns, vectors)
        band_counts = {even_block(ceil_div(tiles, height), max(block // height, 1)) for block in _BLOCKS}
        for depth, bands in itertools.product(sorted(depths), sorted(band_counts)):
            sizes = (images, isa.lanes, transforms, height, vectors, depth, bands)
            options = [(panels, False, True), (1, True, False), (panels, False, False)]
            for plan in (Plan(*sizes, *each, machine.threads, is_large) for each in options):
                if (
                    4 * (plan.all_inputs * plan.shares_inputs + plan.all_weights * plan.shares_weights)
                    <= _MOST_SHARED_BYTES
                ):
                    yield plan


def cycles(plan: Plan, machine: Machine) -> float:
    """Of the busiest thread."""
    points, chunks = plan.points, plan.slabs * plan.depth // plan.lanes
    inputs, weights = plan.block * chunks * points, chunks * plan.width * points  # In vectors; weights of a panel.
    sums, registers = plan.block * plan.vectors * points, plan.height * plan.vectors
    pace = max(1, _LEAST_CHAINS / registers) + 0.4 * (plan.height + plan.vectors) / registers
    panel = weights * plan.block * pace + sums * (plan.slabs * _SUM_COST + _TRANSFORM_COSTS["sums"])

    # What does not fit the cache beside the rest comes from further away each time.
    cache = machine.l2_bytes // 4 * 0.8
    own = plan.sums_size + (0 if plan.shares_weights else plan.weights_size)
    rest = own + plan.inputs_size + plan.all_weights * plan.shares_weights
    far = [min(max(2 * (size / cache - 1), 0), 1) * _FAR_LINE_COST for size in (own, rest)]
    panel += far[0] * 2 * (sums * plan.slabs + weights * (not plan.shares_weights))
    panel += far[1] * (inputs + weights * plan.shares_weights)

    making_inputs, making_weights = inputs * _TRANSFORM_COSTS["inputs"], weights * _TRANSFORM_COSTS["weights"]
    task = plan.panels_each * (panel + making_weights * (not plan.shares_weights))
    task += (making_inputs + far[1] * inputs) * (not plan.shares_inputs)
    shared = (making_inputs + 2 * inputs * _FAR_LINE_COST) * plan.blocks * plan.shares_inputs
    shared += (making_weights + 2 * weights * _FAR_LINE_COST) * plan.panels * plan.shares_weights
    fill = ceil_div(plan.tiles, plan.height) / (plan.blocks * plan.bands)
    rounds = max(ceil_div(plan.tasks, machine.threads) - 1, 0) * fill + (1.1 if plan.workers > 1 else 1)
    return shared / machine.threads + task * rounds
