"""Matmul, inner product and every pass of convolution on tensor cores."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import Extent, ceil_div, estimate, is_multiple, steps_across
from dnnl_ocl.codegen.grid import Digit, Grid
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.implementation import TYPES_WITHIN_F32
from dnnl_ocl.primitives.gemm import BATCH, COLUMN, PART, ROW, Gemm, Operand
from dnnl_ocl.primitives.gemm_forms import Product, factors, resolve_layouts, weights_axes
from dnnl_ocl.primitives.products import OclProduct
from dnnl_ocl.tensor_cores import sheets, tiles
from dnnl_ocl.tensor_cores.sheets import PANEL_BYTES, Packer, Sheet, piece_of
from dnnl_runtime.plugin import Feature, Matmul, Rank, choose, require, scales_argument, zero_points_argument

_LARGEST_BYTES = {"s8": 128, "u8": 255}
_WIDEST_BAND = 4096
"""Columns that the work-groups go down together, so that both operands are found in the cache."""


class TensorCoreProduct(OclProduct):
    method = "tensor_core"
    rank = (Rank.TUNED + Rank.SPECIALIZED) // 2
    features = (*OclProduct.features, Feature.SCALES, Feature.ZERO_POINTS)

    def resolve(self, problem: Product, caps: Capabilities) -> Product:
        sheets.require_tensor_cores(caps)
        left, right = (desc.dtype for desc in factors(problem))
        if left not in _LARGEST_BYTES or right not in _LARGEST_BYTES:
            require(left == right and left in ("f16", "bf16", "f32"), f"tensor cores do not multiply {left} by {right}")
            require(left != "f32" or problem.attrs.fpmath != "strict", "f32 would be cut to TF32; fpmath forbids that")
        is_bare = "bias" not in problem.tensors and not problem.attrs.changes_values and not left.is_float
        for name, desc in problem.arguments.items():
            may_be_s32 = name == zero_points_argument("dst") or (name == "dst" and is_bare)
            require(desc.dtype in TYPES_WITHIN_F32 or (may_be_s32 and desc.dtype == "s32"), f"{name} is {desc.dtype}")
        _require_late_quantization(problem)
        return resolve_layouts(problem, piece=piece_of(right))

    def multiply(self, gemm: Gemm, caps: Capabilities) -> Iterator[Step]:
        require(gemm.k != 0, "there is nothing to sum")
        dtypes = [operand.tensor.desc.dtype for operand in (gemm.src, gemm.weights)]
        if gemm.sums_integers:
            require(isinstance(gemm.k, int), "it cannot tell whether its integer sums would overflow")
            largest = gemm.taps * estimate(gemm.k) * _LARGEST_BYTES[dtypes[0]] * _LARGEST_BYTES[dtypes[1]]
            require(largest < 2**31, "its integer sums could overflow")
        packer = Packer(caps)
        src, weights = _sheet(gemm, gemm.src, gemm.m, packer), _sheet(gemm, gemm.weights, gemm.n, packer)
        least_n = 1 if weights.along_depth else weights.depth
        candidates = tiles.ranked(gemm, _steps(gemm, src), least_n, caps)
        require(candidates, f"no tile fits {caps.tensor_core_memory} bytes and work-groups of {caps.work_group_size}")
        tile, parts = choose("tensor core tile", candidates)
        yield from packer.steps
        multiply = functools.partial(_step, tile, src._replace(lines=tile.m), weights._replace(lines=tile.n), caps)
        yield from gemm.in_parts(parts, multiply, packer.room, caps)


def _require_late_quantization(problem: Product) -> None:
    """The epilogue can apply what is the same for all terms of a sum."""
    attrs = problem.attrs
    require(all(name == "dst" for name, _ in attrs.zero_points), "it takes zero points of dst alone")
    for name, quant in (*attrs.scales, *attrs.zero_points):
        require(max(quant.groups, default=1) == 1, f"it takes no groups in the quantization of {name}")
    require(not attrs.precomputed_reductions, "it has no use for precomputed reductions")
    if src := problem.arguments.get(scales_argument("src")):
        require(src.dims[-1] == 1 if isinstance(problem, Matmul) else src.size == 1, "the scales of src vary in a sum")
    if weights := problem.arguments.get(scales_argument("weights")):
        column_axis, depth_axis = weights_axes(problem)
        if isinstance(problem, Matmul):
            is_late = weights.dims[depth_axis] == 1
        else:
            is_late = (
                weights.size == 1 or weights.dims[: column_axis + 1] == factors(problem)[1].dims[: column_axis + 1]
            )
            is_late &= all(dim == 1 for dim in weights.dims[depth_axis:])
        require(is_late, "the scales of the weights are neither one for all nor one for each column")


def _sheet(gemm: Gemm, operand: Operand, lines: Extent, packer: Packer) -> Sheet:
    """Without its lines as yet. Only 16-bit elements can be read across the depth."""
    tensor, line_axis, depth_axis = operand
    dtype = tensor.desc.dtype
    axes = [axis for axis in (depth_axis, line_axis if dtype.bits == 16 else None) if axis is not None]
    require(axes, f"{dtype} operands must run along the sum, and this one spans several axes")
    axis = max(axes, key=lambda axis: (sheets.lies_in_pieces(tensor, axis), tensor.is_contiguous(axis, 1)))
    if gemm.has_groups and tensor.desc.ndims == 5:
        channels = gemm.k if axis == depth_axis else lines
        require(is_multiple(channels, piece_of(dtype)), f"a group's channels are no multiple of {piece_of(dtype)}")
    is_read_again = gemm.taps > 1 and line_axis is None
    return Sheet(packer.along(tensor, axis), 0, PANEL_BYTES // dtype.nbytes(1), axis == depth_axis, is_read_again)


def _padded_k(gemm: Gemm, sheet: Sheet) -> Extent:
    piece = piece_of(sheet.dtype)
    return gemm.k if gemm.taps == 1 else ceil_div(estimate(gemm.k), piece) * piece


def _steps(gemm: Gemm, sheet: Sheet) -> int:
    return ceil_div(gemm.taps * estimate(_padded_k(gemm, sheet)), sheet.depth)


def _step(tile: tiles.Tile, src: Sheet, weights: Sheet, caps: Capabilities, gemm: Gemm) -> Step:
    steps, stages = ceil_div(_steps(gemm, src), gemm.parts), tile.stages(caps)
    in_flight = int(sheets.has_wgmma(caps) and stages > 3)
    macros = {
        "TILE_M": tile.m,
        "TILE_N": tile.n,
        "TILE_K": src.depth,
        "PADDED_K": _padded_k(gemm, src),
        "PART_STEPS": steps,
        "STAGES": min(stages, steps + 1 + in_flight),
        "IN_FLIGHT": in_flight,
        **sheets.group_macros(tile.warps_down, tile.resident, caps),
    }
    multiply = sheets.product_source("multiply", src, weights, tile.n // tile.warps_across, caps)
    return gemm.step(
        "gemm_tensor.cl",
        _grid(gemm, tile, caps),
        macros,
        operands=(src.tensor, weights.tensor),
        headers=(header("results.cl"), *sheets.common_source(src, weights), multiply),
        note=f"{sheets.instruction_name(caps)}, {tile}",
    )


def _grid(gemm: Gemm, tile: tiles.Tile, caps: Capabilities) -> Grid:
    across = steps_across(gemm.n, tile.n)
    band = max(count for count in range(1, _WIDEST_BAND // tile.n + 1) if is_multiple(across, count))
    digits = (
        Digit(COLUMN, tile.n, band),
        Digit(ROW, tile.m, steps_across(gemm.m, tile.m)),
        Digit(COLUMN, tile.n * band, steps_across(gemm.n, tile.n * band)),
        Digit(BATCH, 1, gemm.batch),
        Digit(PART, 1, gemm.parts),
    )
    teams = {"team": tile.group_size, "most_teams": tile.resident * caps.compute_units}
    return Grid(gemm.dims, digits, tile.group_size, sheets.LANES, cooperates=True, **teams)
