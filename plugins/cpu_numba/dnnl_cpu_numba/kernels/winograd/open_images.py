"""Plans for images of open extents: one for small images, one for large ones, and the choice at each execution."""

from __future__ import annotations

import math
from dataclasses import replace

from dnnl_cpu_numba.isa import Machine
from dnnl_cpu_numba.kernels.tiling import ceil_div, clamped, is_less, is_open
from dnnl_cpu_numba.kernels.winograd.plan import Images, Tasks, WinogradPlan
from dnnl_cpu_numba.kernels.winograd.schedule import (
    LAYER_COST,
    best_plan,
    has_light_weights,
    most_kept_tiles,
    point_costs,
)
from dnnl_cpu_numba.runtime.program import Extent
from dnnl_runtime.plugin import WindowAxis, formula

_SMALL_PIXELS, _LARGE_PIXELS = 14 * 14, 120 * 120
_LEAST_BLOCK = 56  # The fewest tiles over which a task spreads the cost of transforming its weights.
_PERCENT = 100


def example(images: Images, *, is_large: bool) -> Images:
    """Fill in the open extents with those of a typical small or large input. Open sides get a batch of one."""
    known = math.prod(axis.output for axis in images.axes if not is_open(axis.input))
    wanted = max((_LARGE_PIXELS if is_large else _SMALL_PIXELS) // known, 1)
    sides = sum(is_open(axis.input) for axis in images.axes[1:])
    side = max(round(wanted ** (1 / max(sides, 1))), 1)

    def closed(axis: WindowAxis, outputs: int) -> WindowAxis:
        before, after = (0 if is_open(each) else each for each in (axis.before, axis.after))
        extent = max((outputs - 1) * axis.stride + axis.reach - before - after, 1)
        return axis._replace(input=extent, before=before, after=after) if is_open(axis.input) else axis

    mb = images.mb if not is_open(images.mb) else 1 if sides else wanted
    return images._replace(mb=mb, axes=tuple(map(closed, images.axes, (1, side, side))))


def open_plans(images: Images, machine: Machine) -> list[WinogradPlan]:
    """Return the plans for small and large images, or one if their transforms agree. Each works for any extents."""
    plans = (best_plan(example(images, is_large=is_large), machine) for is_large in (False, True))
    return [_opened(plan, images, machine) for plan in {plan.transforms: plan for plan in plans}.values()]


def _opened(plan: WinogradPlan, images: Images, machine: Machine) -> WinogradPlan:
    """Adapt a plan to open extents.

    With up to one block for each thread, threads divide the panels, and may share the transformed tiles. With more
    blocks, threads divide the blocks.
    """
    is_light = plan.holds_all_weights and has_light_weights(plan, machine)
    bands = plan.bands if is_light else max(plan.bands, ceil_div(_LEAST_BLOCK, plan.height))
    most, threads, tiles = bands * plan.height, machine.threads, math.prod(images.grid(plan.transforms))
    by_panels = 0 if is_light or plan.panels == 1 or threads == 1 else is_less(tiles, most * threads + 1)
    fewest = clamped(ceil_div(tiles, most), 1, tiles)
    even = clamped(ceil_div(fewest, threads) * threads, fewest, tiles // max(plan.height // 2, 1))
    block = clamped(ceil_div(tiles, clamped(even - (even - fewest) * by_panels, 1, even)), 1, most)
    panels_each = clamped(plan.panels - (plan.panels - 1) * by_panels, 1, plan.panels)
    pixels = images.mb * math.prod(axis.output for axis in images.axes)
    is_large = is_less(machine.l2_bytes * threads, 4 * pixels * (images.ic + images.oc))
    tasks = Tasks(block, panels_each, by_panels * is_less(most_kept_tiles(plan, machine), block), is_large)
    return replace(plan, images=images, bands=bands, shares_weights=is_light and plan.shares_weights, open_tasks=tasks)


def open_cost(plan: WinogradPlan) -> Extent:
    """Estimate a plan's cost as a size expression, in the units of `direct_cost`."""
    per_tile, of_weights = (round(_PERCENT * cost * plan.points / _products(plan)) for cost in point_costs(plan))
    return plan.tiles * per_tile + of_weights + _PERCENT * LAYER_COST // _products(plan)


def direct_cost(plan: WinogradPlan, advantage: float) -> Extent:
    """Estimate the direct convolution's cost, divided by the speedup that Winograd must reach to be chosen.

    The unit is a hundredth of the products of one tap at one pixel.
    """
    taps: Extent = plan.images.mb
    for axis in plan.images.axes:
        ends = [min(each, axis.kernel) for each in (axis.before, axis.after) if not is_open(each) and each > 0]
        taps *= formula.greatest(axis.output * axis.kernel - sum(n * (n + 1) // 2 for n in ends) // axis.stride, 0)
    return taps * round(_PERCENT / advantage)


def cheapest(costs: list[Extent]) -> list[Extent]:
    """Return size expressions that are 1 for the lowest cost and 0 for the others. The first wins a tie."""
    return [
        math.prod(is_less(cost, other + (n > own)) for n, other in enumerate(costs) if n != own)
        for own, cost in enumerate(costs)
    ]


def _products(plan: WinogradPlan) -> int:
    return plan.images.ic * ceil_div(plan.images.oc, plan.lanes)
