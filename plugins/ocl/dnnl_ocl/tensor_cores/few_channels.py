"""Convolutions whose channels fill little of a tile, restated with more of them.

The zeros that this brings in are no terms of a sum. `IS_TERM` says so to kernels/include/padded_taps.cl.
"""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import ceil_div, index_of, passed
from dnnl_ocl.primitives.gemm import Gemm
from dnnl_ocl.primitives.gemm_forms import Sliding
from dnnl_ocl.primitives.windows import Windows
from dnnl_ocl.tensor_cores import src_zero_point
from dnnl_ocl.tensor_cores.sheets import Packer, piece_of
from dnnl_runtime import InvalidArguments, MemoryDesc
from dnnl_runtime.plugin import Convolution, WindowAxis

_WIDTH = 32
"""The width of the narrowest tile, in channels."""
_WAVES_THAT_REPAY_A_STEP = 8
_MOST_GROWTH = 4
"""How much larger the copy of src with joined taps may be than a copy that only pads the channels."""


def joins_taps(problem: Convolution) -> bool:
    """Return whether to treat the taps along the width as further channels, which pays for an image's colours."""
    piece, width = piece_of(problem.src.dtype), problem.axes[-1]
    pieces = ceil_div(width.kernel * problem.ic, piece)
    is_thin = problem.g == 1 and 0 < 2 * problem.ic <= piece and width.kernel > 1
    return is_thin and pieces <= _MOST_GROWTH * width.stride and 0 not in problem.src.dims


def as_wide_gemm(problem: Convolution, packer: Packer, caps: Capabilities) -> Gemm:
    sliding = Sliding.of(problem)
    if joins_taps(problem) and (filters := _in_rows(sliding.filters.desc)):
        return _with_joined_taps(sliding, filters, packer)
    gemm, piece = sliding.correlation(), piece_of(problem.src.dtype)
    if problem.ic % piece or gemm.tiles(64, _WIDTH) >= _WAVES_THAT_REPAY_A_STEP * caps.compute_units:
        counts = range(_WIDTH // max(problem.ic, problem.oc, 1), 1, -1)
        if count := next((n for n in counts if not problem.g % n and not n * problem.ic % piece), None):
            return _with_joined_groups(sliding, count, packer) if problem.ic else gemm
    return gemm


def _in_rows(filters: MemoryDesc) -> MemoryDesc | None:
    """Return the filters as [1, oc, width * ic, depth, height, 1], or None if strides cannot describe that."""
    _, oc, ic, depth, height, width = filters.dims
    try:
        rows = filters.permute_axes((0, 1, 5, 2, 3, 4)).reshape((1, oc, depth, height, 1, width * ic))
    except InvalidArguments:
        return None
    return rows.permute_axes((0, 1, 3, 4, 5, 2))


def _with_joined_taps(sliding: Sliding, filters: MemoryDesc, packer: Packer) -> Gemm:
    inputs, windows, width = sliding.inputs, sliding.windows, sliding.axes[-1]
    batch, channels, depth, height, _ = inputs.dims
    columns = sliding.outputs.dims[4]
    macros = {
        "CHANNELS": channels,
        "ROW_INPUT": passed("row_input", width.input),
        "ROW_BEFORE": passed("row_before", width.before),
        "INPUT_OF(column, k)": f"((column) * {width.stride} - ROW_BEFORE + (k) / CHANNELS * {width.dilation})",
        "IS_TERM(x, w)": "is_within(INPUT_OF(x.i[4], x.i[1]), ROW_INPUT)",
    }
    dims = (batch, filters.dims[2], depth, height, columns)
    zero_point = src_zero_point.among(sliding.others)
    own = {**macros, "PADDING": "args.zero_points_src[0]" if zero_point else 0}
    rows = packer.gathered("joined_taps.cl", inputs, dims, (0, 2, 3, 4, 1), own, windows.reach, others=zero_point)
    axes = (*windows.axes[:2], WindowAxis(cast(int, index_of(columns))))
    flat = Windows(axes, (*windows.are_padded[:2], False), is_pointwise=False)
    gemm = sliding._replace(inputs=rows, filters=replace(sliding.filters, desc=filters), windows=flat).correlation()
    src = gemm.src._replace(is_padded=any(windows.are_padded))
    return replace(gemm, src=src, macros={**gemm.macros, **macros}, reach=windows.reach)


def _with_joined_groups(sliding: Sliding, count: int, packer: Packer) -> Gemm:
    """Join every `count` groups into one, whose weights are zero outside its diagonal blocks."""
    groups, oc, ic, *kernel = sliding.filters.desc.dims
    dims, macros = (groups // count, count * oc, count * ic, *kernel), {"JOINED": count, "OUTPUTS": oc, "INPUTS": ic}
    filters = packer.gathered("joined_groups.cl", sliding.filters, dims, (0, 1, 3, 4, 5, 2), macros)
    gemm = sliding._replace(filters=filters).correlation()
    is_term = {"IS_TERM(x, w)": f"(w.i[1] / {oc} == w.i[2] / {ic})"}
    return replace(gemm, weights=gemm.weights._replace(is_padded=True), macros={**gemm.macros, **is_term})
