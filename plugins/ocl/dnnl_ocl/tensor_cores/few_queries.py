"""Attention for one query or a few on tensor cores."""

from __future__ import annotations

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.step import header
from dnnl_ocl.primitives.query_rows import QueryRowsKernel, has_few_rows, rows_of
from dnnl_ocl.primitives.scores import FEATURE, PANEL
from dnnl_ocl.tensor_cores import ptx
from dnnl_runtime.plugin import Attention

_MOST_ROWS = 8
_MOST_DEPTH = 128
_ROW_BYTES = 4 * 68
_KEYS_OF_A_WARP = 16
_LANES = 2


def few_queries(problem: Attention, caps: Capabilities) -> QueryRowsKernel | None:
    depth, width, dtype = problem.key.dims[FEATURE], problem.value.dims[FEATURE], problem.key.dtype
    if not has_few_rows(problem) or depth > _MOST_DEPTH or depth % 8 or width % 8:
        return None
    rows, warps = min(rows_of(problem), _MOST_ROWS), caps.job_group_size // 32
    if not 0 < (local_bytes := warps * rows * _ROW_BYTES) <= caps.tensor_core_memory:
        return None
    return QueryRowsKernel(
        "attention_few.cl",
        *(rows, PANEL, _KEYS_OF_A_WARP * warps, _LANES, local_bytes),
        macros={"POWER_OF_TWO": "power_of_two"},
        headers=(ptx.basics(), header("quads.cl"), header("fragments.cl"), ptx.mma("multiply", dtype, dtype)),
        awaits_itself=True,
    )
