"""Matmul of a few rows by f16, bf16, 8-bit or 4-bit weights on tensor cores. Reading the weights is all its cost."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import ceil_div, estimate, index_of
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import JobTraits, header
from dnnl_ocl.primitives.gemm import COLUMN, ROW
from dnnl_ocl.primitives.gemv import FewRows
from dnnl_ocl.primitives.lines import STRIP, WeightLines, in_lines, piece_of_weights, unquantized_gemm
from dnnl_ocl.tensor_cores import ptx, sheets
from dnnl_runtime.plugin import Declined, Matmul, require

_MOST_ROWS = 8
_MOST_AT_ONCE = 4
"""How many chunks a warp loads at once. That makes 64 KiB for each compute unit, which keeps the memory busy."""
_MOST_LONELY_ROUNDS = 16
_LANES = 2


class WarpShares(NamedTuple):
    """How the warps of a work-group share out its strips of columns; see kernels/gemv_tensor.cl."""

    strips: int
    across: int
    deep: int
    at_once: int
    passes: int
    rounds: int

    @staticmethod
    def best(strips: int, chunks: int, warps: int) -> WarpShares:
        def of(across: int) -> WarpShares:
            deep = min(warps // across, chunks)
            rounds = ceil_div(chunks, deep * _MOST_AT_ONCE)
            at_once = ceil_div(chunks, deep * rounds)
            return WarpShares(
                strips, across, ceil_div(chunks, at_once * rounds), at_once, ceil_div(strips, across), rounds
            )

        # A round takes about as long however many of its loads exist, and each pass ends at a barrier.
        candidates = map(of, range(1, min(strips, warps) + 1))
        return min(candidates, key=lambda each: (each.passes * each.rounds, each.passes, each.at_once))


def few_rows(problem: Matmul, caps: Capabilities) -> FewRows | None:
    with contextlib.suppress(Declined):
        return _few_rows(in_lines(problem), caps)
    return None


def _few_rows(problem: Matmul, caps: Capabilities) -> FewRows:
    """Each compute unit gets one work-group, for each block of rows."""
    gemm, lines, dtype = unquantized_gemm(problem), WeightLines.of(problem), problem.src.dtype
    src, group_size, is_float = gemm.src.tensor, caps.job_group_size, problem.weights.dtype.is_float
    require(dtype.bits == 16 and group_size >= 32, "it takes 16-bit rows, and whole warps")
    require(not is_float or not problem.attribute_values, "it scales only integers")
    require(not src.desc.inner_blocks and sheets.lies_in_pieces(src, src.desc.ndims - 1), "src is not in pieces")
    strips, chunks = ceil_div(problem.n, STRIP), ceil_div(problem.k, 4 * piece_of_weights(problem))
    shares = WarpShares.best(ceil_div(strips, caps.compute_units), chunks, group_size // 32)
    require(shares.rounds <= _MOST_LONELY_ROUNDS or 4 * strips >= caps.compute_units, "most units would be idle")

    rows = min(estimate(gemm.m), _MOST_ROWS if is_float else 2)
    local_bytes = 2 * rows * group_size + (0 if is_float else 128 + rows * (ceil_div(problem.k, 64) * 128 + 16))
    require(local_bytes <= caps.tensor_core_memory, "the rows do not fit local memory")
    grid = Grid.of_tiles(gemm.dims, ((COLUMN, STRIP * shares.strips), (ROW, rows)), group_size)
    step = gemm.step(
        "gemv_tensor.cl",
        replace(grid, lanes=_LANES, team=group_size, cooperates=True),
        {**lines.macros, **{name.upper(): count for name, count in shares._asdict().items()}, "ROWS": rows},
        operands=(replace(src, lane_axis=src.desc.ndims - 1, piece=sheets.piece_of(dtype)), *lines.tensors),
        headers=(
            ptx.basics(),
            header("fragments.cl"),
            ptx.mma("multiply", dtype, dtype),
            lines.source,
            *[header("levels.cl")] * (not is_float),
        ),
        note=f"mma.sync, {shares.across}x{shares.deep} warps",
    )
    weights = range(1, 1 + len(lines.tensors))
    traits = JobTraits(shares.passes * shares.rounds, local_bytes, awaits_itself=True, weights=weights)
    return FewRows(replace(step, traits=traits), index_of(gemm.m), _MOST_ROWS)
