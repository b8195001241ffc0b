"""Choosing the GEMM's register tile, its cache blocks and its jobs."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dnnl_cpu_numba.ir import amx
from dnnl_cpu_numba.isa import Isa, Machine
from dnnl_cpu_numba.kernels.gemm_product import GemmSchedule, Product
from dnnl_cpu_numba.kernels.multipliers import Amx, Multiplier
from dnnl_cpu_numba.kernels.tiling import Tiling, ceil_div, clamped, even_block, open_block
from dnnl_runtime.plugin import choose, formula

_MOST_HEIGHT = 8  # Each row of a tile takes a general register.
_MOST_ROWS = 1024  # A job's row tables and partial sums are on the stack, which limits their size.
_MOST_PARTIALS = 1 << 15
_MOST_PACKED_WORDS = 1 << 16  # Weights that a job packs are on the stack too.
_MOST_DEPTH = 1024  # Longer sums are split into blocks for accuracy, even if they would fit the cache.
JOBS_PER_THREAD = 6
"""This many jobs keep the threads evenly busy when the amount of work is not known in advance."""
USUAL_ROWS, _DEEP_ROWS = 48, 192  # Rows of a job with open axes: enough to repay loading its weights.
_LEAST_JOB_CYCLES = 5000

# The costs that rank schedules, in cycles.
_COPY_CYCLES = 2
_PACKING_CYCLES = 4
_SHARED_CACHE_FLOATS_PER_CYCLE = 4
_MEMORY_FLOATS_PER_CYCLE = 1
_JOB_CYCLES = 300
_WAKING_CYCLES = 10_000


def panel_width(isa: Isa, n: int, multiplier: Multiplier | None = None) -> int:
    """Choose the width of a panel of weights. The row count plays no part, so packed weights serve every batch size."""
    return even_block(ceil_div(n, isa.lanes), 2 if isinstance(multiplier, Amx) else isa.tile_vectors) * isa.lanes


def jobs_per_thread(product: Product) -> int:
    """Return the jobs to aim for. There are fewer if jobs pack weights, since those that share columns repeat that."""
    return JOBS_PER_THREAD // 2 if product.packs_weights else JOBS_PER_THREAD


def choose_schedule(product: Product, machine: Machine) -> GemmSchedule:
    """Choose the tile height and the jobs for static shapes. Neither choice changes the order of a sum."""
    schedules = _candidates(product, machine, choose("tile rows", _heights(product, machine.isa)))
    return choose("jobs", sorted(schedules, key=lambda schedule: _cycles(product, schedule, machine)))


def schedule_for_any_rows(product: Product, machine: Machine) -> GemmSchedule:
    """Choose a schedule for a row count that is known only at run time. Its `rows` is the upper limit for a job.

    The depth is blocked as it is for static shapes, so both give the same bits.
    """
    height, (width, depth, most_panels) = _heights(product, machine.isa)[0], _cache_blocks(product, machine)
    fair_share = product.n // (jobs_per_thread(product) * machine.threads) if machine.threads > 1 else product.n
    columns = even_block(product.n, min(even_block(product.n, most_panels * width, width), fair_share), width)
    rows = _MOST_ROWS if depth.boxes == 1 else min(_MOST_ROWS, _MOST_PARTIALS // columns)
    rows = max(rows // height, 1) * height
    return GemmSchedule(
        height, width, Tiling((rows,), (rows,)), Tiling((product.n,), (columns,)), depth, rows_first=False
    )


def schedule_for_open_axes(product: Product, machine: Machine) -> GemmSchedule:
    """Choose jobs of a few tens of rows, with fewer columns each if there would be too few jobs for the threads."""
    height, (width, depth, most_panels) = _heights(product, machine.isa)[0], _cache_blocks(product, machine)
    panels, extents = ceil_div(product.n, width), [axis.output for axis in product.axes]
    if depth.boxes > 1:  # Each job reloads its weights, so it needs many rows, and room for their partial sums.
        most_panels = max(min(most_panels, _MOST_PARTIALS // (_DEEP_ROWS * width)), 1)
    most_panels = even_block(panels, most_panels)
    most_rows = _MOST_ROWS if depth.boxes == 1 else min(_MOST_ROWS, _MOST_PARTIALS // (most_panels * width))

    sharing = [1 if own else extent for extent, own in zip(extents, product.batch_strides, strict=True)]
    batches = math.prod(extent for extent, own in zip(extents, product.batch_strides, strict=True) if own)
    rows = math.prod(sharing)
    row_cycles = math.ceil(
        ceil_div(product.n, machine.isa.lanes) * math.prod(depth.extents) * product.multiplier.cycles
    )
    most_jobs = ceil_div(2 * JOBS_PER_THREAD * machine.threads, batches) if machine.threads > 1 else 1
    jobs = clamped(rows // ceil_div(_LEAST_JOB_CYCLES, row_cycles), 1, most_jobs)
    long_jobs = formula.greatest(rows // (USUAL_ROWS if depth.boxes == 1 else _DEEP_ROWS), 1)
    panels_each = open_block(panels, clamped(panels * long_jobs // jobs, 1, most_panels))
    column_boxes = clamped(ceil_div(panels, panels_each), 1, panels)
    row_boxes = clamped(ceil_div(jobs, column_boxes), 1, formula.greatest(long_jobs, ceil_div(jobs // 3, column_boxes)))
    blocks = Tiling.of_open(sharing, clamped(ceil_div(rows, row_boxes), height, max(most_rows, height))).blocks
    columns = Tiling((product.n,), (panels_each * width,))
    limits = (max(most_rows, height), min(most_panels * width, product.n))
    return GemmSchedule(height, width, Tiling(tuple(extents), blocks), columns, depth, rows_first=False, limits=limits)


def _heights(product: Product, isa: Isa) -> list[int]:
    """List the candidate heights of a register tile, the likeliest first."""
    if isinstance(product.multiplier, Amx):
        return [2 * amx.SIDE]
    vectors = panel_width(isa, product.n, product.multiplier) // isa.lanes
    usual = min(isa.tile_rows(vectors, product.multiplier.spare_registers), _MOST_HEIGHT)
    return list(range(usual, usual // 2, -1))


def _cache_blocks(product: Product, machine: Machine) -> tuple[int, Tiling, int]:
    """Return the width of a panel, the blocks of the depth, and the most panels in a job."""
    width = panel_width(machine.isa, product.n, product.multiplier)
    room = machine.l2_bytes // 2 // 4  # Words of weights; the other half of the cache is for src and dst.
    room = min(room, _MOST_PACKED_WORDS) if product.packs_weights else room
    depth = Tiling.of([*(axis.kernel for axis in product.axes), product.steps], min(room // width, _MOST_DEPTH), (16,))
    return width, depth, max(min(room // math.prod(depth.blocks), _MOST_PARTIALS) // width, 1)


def _candidates(product: Product, machine: Machine, height: int) -> Iterator[GemmSchedule]:
    n, (width, depth, most_panels) = product.n, _cache_blocks(product, machine)
    for block in dict.fromkeys(even_block(n, panels * width, width) for panels in _halvings(most_panels)):
        most_rows = _MOST_ROWS if depth.boxes == 1 else max(min(_MOST_ROWS, _MOST_PARTIALS // block), 1)
        for rows in dict.fromkeys(_row_tiling(product, most) for most in _halvings(most_rows)):
            for rows_first in (False, True):
                yield GemmSchedule(height, width, rows, Tiling((n,), (block,)), depth, rows_first)


def _halvings(start: int) -> list[int]:
    return [start >> shift for shift in range(start.bit_length())]


def _row_tiling(product: Product, most: int) -> Tiling:
    """Tile the outputs so that a job has at most `most` rows, which all use the same weights."""
    extents = tuple(axis.output for axis in product.axes)
    sharing = [1 if own else extent for extent, own in zip(extents, product.batch_strides, strict=True)]
    return Tiling(extents, Tiling.of(sharing, most).blocks)


def _cycles(product: Product, schedule: GemmSchedule, machine: Machine) -> float:
    """Estimate the busiest thread's cycles: products, loads from beyond its own cache, and overheads."""
    rows, columns = math.prod(schedule.rows.blocks), schedule.columns.blocks[0]
    depth, jobs = math.prod(schedule.depth.extents), schedule.rows.boxes * schedule.columns.boxes
    jobs_each = ceil_div(jobs, machine.threads)

    products = (
        _rows_paid_for(product, schedule) * ceil_div(columns, machine.isa.lanes) * depth * product.multiplier.cycles
    )
    products += product.copies_src * rows * depth / machine.isa.lanes * _COPY_CYCLES
    products += product.packs_weights * columns * depth / machine.isa.lanes * _PACKING_CYCLES

    batches = math.prod(e for e, own in zip(schedule.rows.extents, product.batch_strides, strict=True) if own)
    reaches = (
        min((n - 1) * a.stride + a.reach, n * a.kernel) for n, a in zip(schedule.rows.blocks, product.axes, strict=True)
    )
    src, weights = math.prod(reaches) * product.steps, depth * columns
    if schedule.rows_first:
        src_visits = ceil_div(jobs_each, schedule.columns.boxes) if src * 4 < machine.l2_bytes // 4 else jobs_each
        weights_visits = jobs_each
    else:
        src_visits = jobs_each
        weights_visits = ceil_div(jobs_each, schedule.rows.boxes // batches) if schedule.depth.boxes == 1 else jobs_each
    fetches = (src * src_visits + weights * weights_visits) / _SHARED_CACHE_FLOATS_PER_CYCLE
    # A thread waits for its first weights. Later ones are prefetched, as far as a job's rows leave time for that.
    fetches += math.prod(schedule.depth.blocks) * columns / _MEMORY_FLOATS_PER_CYCLE

    # Threads never finish together, so part of the last job's time is spent waiting.
    waiting = _WAKING_CYCLES + products / 4 if jobs > 1 and machine.threads > 1 else 0
    return jobs_each * (products + _JOB_CYCLES) + fetches + waiting


def _rows_paid_for(product: Product, schedule: GemmSchedule) -> float:
    """Estimate a job's cost in rows. Short tiles wait for their weights, and each border adds tiles of its own."""
    rows, borders = math.prod(schedule.rows.blocks), sum(axis.kernel > 1 for axis in product.axes)
    sums_weights = bool(product.zero_point or product.multiplier.shift)
    if isinstance(product.multiplier, Amx):
        return (ceil_div(rows, amx.SIDE) + borders + sums_weights + 0.5) * amx.SIDE
    return ceil_div(rows, schedule.height) * 0.25 + max(rows, 3) + 2 * (borders + sums_weights)
