"""Matmul, inner product and every pass of convolution on tensor cores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import Extent, estimate, is_multiple
from dnnl_ocl.codegen.step import Step
from dnnl_ocl.codegen.tensors import Tensor, identifier
from dnnl_ocl.implementation import TYPES_WITHIN_F32
from dnnl_ocl.primitives import tilings
from dnnl_ocl.primitives.gemm import Gemm, GemmOperand
from dnnl_ocl.primitives.gemm_forms import Product, factors, resolve_layouts, weights_axes
from dnnl_ocl.primitives.gemv import FewRows, by_rows
from dnnl_ocl.primitives.lines import LEVELS, SCALES, ZERO_POINTS, WeightLines, in_lines, unquantized_gemm
from dnnl_ocl.primitives.products import OclProduct
from dnnl_ocl.primitives.windows import require_direct
from dnnl_ocl.tensor_cores import sheets, src_zero_point, tiles
from dnnl_ocl.tensor_cores.few_channels import as_wide_gemm, joins_taps
from dnnl_ocl.tensor_cores.few_rows import few_rows
from dnnl_ocl.tensor_cores.sheets import PANEL_BYTES, Packer, Sheet, piece_of
from dnnl_ocl.tensor_cores.steps import TiledGemm, can_stream
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import (
    Convolution,
    Feature,
    Matmul,
    Rank,
    choose,
    require,
    scales_argument,
    zero_points_argument,
)

_LARGEST_BYTES = {"s8": 128, "u8": 255}


class TensorCoreProduct(OclProduct):
    method = "tensor_core"
    rank = (Rank.TUNED + Rank.SPECIALIZED) // 2
    features = (*OclProduct.features, Feature.SCALES, Feature.ZERO_POINTS)
    reads_quant_tags = True

    def resolve(self, problem: Product, caps: Capabilities) -> Product:
        sheets.require_tensor_cores(caps)
        left, right = (desc.dtype for desc in factors(problem))
        if isinstance(problem, Matmul) and left == "f16" and right in LEVELS:
            return _with_levels(problem)
        if left not in _LARGEST_BYTES or right not in _LARGEST_BYTES:
            require(left == right and left in ("f16", "bf16", "f32"), f"tensor cores do not multiply {left} by {right}")
            require(left != "f32" or problem.attrs.fpmath != "strict", "f32 would be cut to TF32; fpmath forbids that")
        is_bare = "bias" not in problem.tensors and not problem.attrs.changes_values and not left.is_float
        require(set(map(str, problem.attrs.tags.values())) <= {"any"}, "needs row-major scales and zero points")
        for name, desc in problem.arguments.items():
            may_be_s32 = name == zero_points_argument("dst") or (name == "dst" and is_bare)
            require(desc.dtype in TYPES_WITHIN_F32 or (may_be_s32 and desc.dtype == "s32"), f"{name} is {desc.dtype}")
        _require_late_quantization(problem)
        is_thin = isinstance(problem, Convolution) and joins_taps(problem)
        return resolve_layouts(problem, piece=1 if is_thin else piece_of(right))

    def steps(self, problem: Product, caps: Capabilities) -> Iterator[Step]:
        if isinstance(problem, Convolution):
            require_direct(problem)
            packer = Packer(caps)
            return self.multiply(as_wide_gemm(problem, packer, caps), caps, packer=packer)
        if not isinstance(problem, Matmul):
            return super().steps(problem, caps)
        few = few_rows(problem, caps) or FewRows.portable(problem, caps)
        if problem.src.dtype.is_float and problem.weights.dtype in LEVELS:
            return by_rows(few, partial(self._multiply_by_levels, problem, caps))
        return by_rows(few, partial(super().steps, problem, caps))

    def _multiply_by_levels(self, problem: Matmul, caps: Capabilities) -> Iterator[Step]:
        """Multiply by integer weights. Scales that are the same for all terms of a sum are left to the epilogue."""
        gemm, scales = unquantized_gemm(problem), problem.arguments.get(SCALES)
        if scales and scales.dims[-2] == 1 and scales.dims[-1] in (1, problem.n):
            late = Tensor(identifier(SCALES), scales, SCALES, lane_axis=scales.ndims - 1)
            return self.multiply(
                replace(gemm, results=(late, *gemm.results)), caps, WeightLines.of(problem, [ZERO_POINTS])
            )
        require(not scales or scales.dtype == "f16", "for many rows, scales that vary in a sum must be f16")
        return self.multiply(gemm, caps, WeightLines.of(problem))

    def multiply(
        self, gemm: Gemm, caps: Capabilities, levels: WeightLines | None = None, packer: Packer | None = None
    ) -> Iterator[Step]:
        require(gemm.k != 0, "there is nothing to sum")
        dtypes = [operand.tensor.desc.dtype for operand in (gemm.src, gemm.weights)]
        zero_point = src_zero_point.among(gemm.results)
        if gemm.sums_integers:
            require(isinstance(gemm.k, int), "it cannot tell whether its integer sums would overflow")
            largest_src = _LARGEST_BYTES["u8" if zero_point else dtypes[0]]
            largest = gemm.taps * estimate(gemm.k) * largest_src * _LARGEST_BYTES[dtypes[1]]
            require(largest < 2**31, "its integer sums could overflow")
        packer = packer or Packer(caps)
        src = _sheet(gemm, gemm.src, gemm.m, packer)._replace(padding=zero_point if gemm.src.is_padded else ())
        if levels:
            widened = replace(gemm.weights.tensor, desc=MemoryDesc(gemm.weights.tensor.desc.dims, "f16"))
            weights = Sheet(widened, 0, src.depth, along_depth=True, levels=levels)
        else:
            weights = _sheet(gemm, gemm.weights, gemm.n, packer)
        may_stream = not (packer.steps or levels) and can_stream(gemm)
        gemm = src_zero_point.compensated(gemm, weights.tensor, packer)
        candidates = tiles.ranked(gemm, src, weights, caps, may_stream=may_stream)
        require(candidates, f"no tile fits {caps.tensor_core_memory} bytes and work-groups of {caps.work_group_size}")
        tiling = choose("tensor core tile", candidates)

        def multiply(tile: tiles.TensorCoreTile, part: Gemm) -> Step:
            sheets = src._replace(lines=tile.m), weights._replace(lines=tile.n)
            return TiledGemm(tile, *sheets, caps, packer.room).step(part)

        yield from packer.steps
        yield from tilings.steps_of(gemm, tiling, multiply, packer.room, caps)


def _with_levels(problem: Matmul) -> Matmul:
    if zero_points := problem.arguments.get(ZERO_POINTS):
        require(zero_points.dtype in _LARGEST_BYTES, f"its zero points have 8 bits, not {zero_points.dtype}")
    return in_lines(problem, step=piece_of(problem.src.dtype))


def _require_late_quantization(problem: Product) -> None:
    """Decline quantization that varies within a sum, since the epilogue sees only the finished sums."""
    attrs = problem.attrs
    require(not attrs.zero_point("weights"), "it takes no zero points of the weights")
    src_zero_point.require_supported(problem)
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


def _sheet(gemm: Gemm, operand: GemmOperand, lines: Extent, packer: Packer) -> Sheet:
    """Return an operand's sheet, whose `lines` the tile sets later. Only 16-bit sheets can be transposed."""
    tensor, line_axis, depth_axis, _ = operand
    dtype = tensor.desc.dtype
    axes = [] if depth_axis is None else [depth_axis]
    if line_axis is not None and dtype.bits == 16:
        run = tensor.dims[line_axis]  # If the lines go on along another axis, no piece may span the joint.
        axes += [line_axis] * (run == lines or is_multiple(run, piece_of(dtype)))
    require(axes, f"its pieces of {dtype} would have to run along the sum, which spans several axes")
    axis = max(axes, key=lambda axis: (sheets.lies_in_pieces(tensor, axis), tensor.is_contiguous(axis, 1)))
    if gemm.has_groups and tensor.desc.ndims == 5:
        channels = gemm.k if axis == depth_axis else lines
        require(is_multiple(channels, piece_of(dtype)), f"a group's channels are no multiple of {piece_of(dtype)}")
    is_read_again = gemm.taps > 1 and line_axis is None and dtype.nbytes(estimate(gemm.k)) < PANEL_BYTES
    return Sheet(packer.along(tensor, axis), 0, PANEL_BYTES // dtype.nbytes(1), axis == depth_axis, is_read_again)
