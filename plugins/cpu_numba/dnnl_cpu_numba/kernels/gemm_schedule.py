"""Choosing the GEMM's register tile, its cache blocks and its jobs."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dnnl_cpu_numba.ir import amx
from dnnl_cpu_numba.isa import Isa, Machine
from dnnl_cpu_numba.kernels.gemm_product import GemmSchedule, Product
from dnnl_cpu_numba.kernels.multipliers import Amx, Multiplier
from dnnl_cpu_numba.kernels.tiling import Tiling, ceil_div, even_block
from dnnl_runtime.plugin import choose

_MOST_HEIGHT = 8  # Each row of a tile takes a general register.
_MOST_ROWS = 1024  # Of a job, whose row tables and partial sums are on the stack.
_MOST_PARTIALS = 1 << 15
_MOST_DEPTH = 1024  # Longer sums go in blocks for the sake of accuracy, whatever the cache holds.
JOBS_PER_THREAD = 6
"""So many keep threads evenly busy when the work is not known beforehand."""

# The costs that rank schedules, in cycles.
_COPY_CYCLES = 2
_SHARED_CACHE_FLOATS_PER_CYCLE = 4
_JOB_CYCLES = 300
_WAKING_CYCLES = 10_000


def panel_width(isa: Isa, n: int, multiplier: Multiplier | None = None) -> int:
    """It depends on nothing else, so packed weights serve every batch size."""
    return even_block(ceil_div(n, isa.lanes), 2 if isinstance(multiplier, Amx) else isa.tile_vectors) * isa.lanes


def choose_schedule(product: Product, machine: Machine) -> GemmSchedule:
    """Neither choice changes the order of a sum."""
    schedules = _candidates(product, machine, choose("tile rows", _heights(product, machine.isa)))
    return choose("jobs", sorted(schedules, key=lambda schedule: _cycles(product, schedule, machine)))


def schedule_for_any_rows(product: Product, machine: Machine) -> GemmSchedule:
    """Its rows are the most of a job. The depth is cut as for known rows, so both give the same bits."""
    height, width, _, widest, depth, _ = next(_candidates(product, machine, _heights(product, machine.isa)[0]))
    fair_share = product.n // (JOBS_PER_THREAD * machine.threads) if machine.threads > 1 else product.n
    columns = even_block(product.n, min(widest.blocks[0], fair_share), width)
    rows = _MOST_ROWS if depth.boxes == 1 else min(_MOST_ROWS, _MOST_PARTIALS // columns)
    rows = max(rows // height, 1) * height
    return GemmSchedule(
        height, width, Tiling((rows,), (rows,)), Tiling((product.n,), (columns,)), depth, rows_first=False
    )


def _heights(product: Product, isa: Isa) -> list[int]:
    """Of a register tile, the likeliest first."""
    if isinstance(product.multiplier, Amx):
        return [2 * amx.SIDE]
    vectors = panel_width(isa, product.n, product.multiplier) // isa.lanes
    usual = min(isa.tile_rows(vectors, product.multiplier.spare_registers), _MOST_HEIGHT)
    return list(range(usual, usual // 2, -1))


def _candidates(product: Product, machine: Machine, height: int) -> Iterator[GemmSchedule]:
    n, width = product.n, panel_width(machine.isa, product.n, product.multiplier)
    room = machine.l2_bytes // 2 // 4  # Words of weights; the other half of the cache is for src and dst.
    depth = Tiling.of([*(axis.kernel for axis in product.axes), product.steps], min(room // width, _MOST_DEPTH), (16,))
    most_panels = max(min(room // math.prod(depth.blocks), _MOST_PARTIALS) // width, 1)
    for block in dict.fromkeys(even_block(n, panels * width, width) for panels in _halvings(most_panels)):
        most_rows = _MOST_ROWS if depth.boxes == 1 else max(min(_MOST_ROWS, _MOST_PARTIALS // block), 1)
        for rows in dict.fromkeys(_row_tiling(product, most) for most in _halvings(most_rows)):
            for rows_first in (False, True):
                yield GemmSchedule(height, width, rows, Tiling((n,), (block,)), depth, rows_first)


def _halvings(start: int) -> list[int]:
    return [start >> shift for shift in range(start.bit_length())]


def _row_tiling(product: Product, most: int) -> Tiling:
    """The rows of a job share their weights."""
    extents = tuple(axis.output for axis in product.axes)
    sharing = [1 if own else extent for extent, own in zip(extents, product.batch_strides, strict=True)]
    return Tiling(extents, Tiling.of(sharing, most).blocks)


def _cycles(product: Product, schedule: GemmSchedule, machine: Machine) -> float:
    """A rough time for the busiest thread: products, what its jobs fetch from beyond its own cache, and overheads."""
    rows, columns = math.prod(schedule.rows.blocks), schedule.columns.blocks[0]
    depth, jobs = math.prod(schedule.depth.extents), schedule.rows.boxes * schedule.columns.boxes
    jobs_each = ceil_div(jobs, machine.threads)

    products = (
        _rows_paid_for(product, schedule) * ceil_div(columns, machine.isa.lanes) * depth * product.multiplier.cycles
    )
    products += product.copies_src * rows * depth / machine.isa.lanes * _COPY_CYCLES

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

    # Threads never run alike, so the last job of one is half waited for.
    waiting = _WAKING_CYCLES + products / 4 if jobs > 1 and machine.threads > 1 else 0
    return jobs_each * (products + _JOB_CYCLES) + fetches + waiting


def _rows_paid_for(product: Product, schedule: GemmSchedule) -> float:
    """A tile of few rows waits for its weights. Each border of a job's box makes tiles of its own."""
    rows, borders = math.prod(schedule.rows.blocks), sum(axis.kernel > 1 for axis in product.axes)
    sums_weights = bool(product.zero_point or product.multiplier.shift)
    if isinstance(product.multiplier, Amx):
        return (ceil_div(rows, amx.SIDE) + borders + sums_weights + 0.5) * amx.SIDE
    return ceil_div(rows, schedule.height) * 0.25 + max(rows, 3) + 2 * (borders + sums_weights)
