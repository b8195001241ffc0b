"""Prefetches the weights that a thread needs next, while it multiplies by the current ones.

A model's weights come from main memory. Without prefetches, a job's first band of rows would wait for all of them, and
the memory bus would then be idle during the other bands.
"""

from __future__ import annotations

import math

from dnnl_cpu_numba.ir import Int, Pointer
from dnnl_cpu_numba.isa import CACHE_LINE
from dnnl_cpu_numba.kernels.gemm_job import GemmJob, RegisterTile
from dnnl_cpu_numba.kernels.gemm_schedule import USUAL_ROWS
from dnnl_cpu_numba.kernels.tiling import ceil_div

_LEAST_BYTES = 1 << 17
_MOST_LINES_OF_A_STEP = 2
_MOST_ROWS = 1024  # With more rows than this, the wait for the weights is negligible.


class Lookahead:
    """Each band of a job prefetches its share of the next block of each panel. All distances are in bytes."""

    def __init__(self, job: GemmJob) -> None:
        product, schedule = job.product, job.schedule
        self._job, self._cursor, self._itemsize = job, job.v.stack(1), product.weights.desc.dtype.nbytes(1)
        self._block_bytes = math.prod(schedule.depth.blocks) * product.step_stride * self._itemsize
        self._rows = _sharing_rows(job)
        share = ceil_div(product.step_stride * self._itemsize * schedule.height, self._rows)
        self._pace = min(1 << (share - 1).bit_length(), _MOST_LINES_OF_A_STEP * CACHE_LINE)

    @staticmethod
    def of(job: GemmJob) -> Lookahead | None:
        weights = job.product.weights.desc
        is_large = bool(weights.inner_blocks) and not weights.is_runtime and weights.nbytes >= _LEAST_BYTES
        return Lookahead(job) if is_large and job.schedule.height < _sharing_rows(job) <= _MOST_ROWS else None

    def begin(self, tile: RegisterTile, block: Int) -> None:
        job, v, depth = self._job, self._job.v, self._job.schedule.depth
        *taps, steps = depth.box(v, (block + 1) % depth.boxes)
        is_last = v.compare(block, "==", depth.boxes - 1)
        column = tile.column + v.select(is_last, v.size(job.schedule.columns.blocks[0]), 0)
        self._first = job.weights_of(column)([tap.start for tap in taps], steps.start).to("i8")
        row = tile.row + (job.row_box * job.schedule.most_rows if _keeps_weights(job) else 0)
        self._cursor[0] = row * (self._block_bytes // self._rows)

    def for_tap(self, steps: Int) -> Pointer:
        """Return the address at which this tap's prefetches start, and advance the cursor past them."""
        start = self._cursor[0]
        self._cursor[0] = start + steps * self._pace
        return self._first + start

    def fetch(self, start: Pointer, turn: Int, copy: int) -> None:
        """Emit the prefetches of one step. `copy` is the step's index within the unrolled loop body."""
        if copy * self._pace % CACHE_LINE == 0:
            for offset in range(0, self._pace, CACHE_LINE):
                (start + (turn * self._pace + offset)).prefetch(level=2)


def _keeps_weights(job: GemmJob) -> bool:
    """Whether a thread's next jobs multiply other rows by the same weights."""
    schedule = job.schedule
    return not (schedule.limits or schedule.rows_first) and schedule.depth.boxes == 1


def _sharing_rows(job: GemmJob) -> int:
    """Count the rows that are multiplied by one block of weights before the next block is needed."""
    schedule = job.schedule
    if schedule.limits:
        return min(schedule.most_rows, USUAL_ROWS)
    return schedule.most_rows * (schedule.rows.boxes if _keeps_weights(job) else 1)
