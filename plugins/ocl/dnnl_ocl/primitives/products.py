"""Three portable ways to run a GEMM, each of which serves matmul, convolution and inner product."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple, cast

from dnnl_ocl.capabilities import Capabilities, power_of_two_above
from dnnl_ocl.codegen.extents import Extent, ceil_div, estimate, is_multiple, passed
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step, header, register_budget
from dnnl_ocl.codegen.tensors import SCRATCHPAD, Scratchpad, Tensor
from dnnl_ocl.implementation import OclImplementation, require_types, zero_padding
from dnnl_ocl.primitives import tiles, tilings
from dnnl_ocl.primitives.elementwise import elementwise_step
from dnnl_ocl.primitives.gemm import BATCH, COLUMN, PART, ROW, Gemm, GemmOperand
from dnnl_ocl.primitives.gemm_forms import Product, as_gemm, factors, resolve_layouts, weights_axes, weights_tag
from dnnl_ocl.primitives.gemv import FewRows, by_rows
from dnnl_ocl.primitives.lines import in_lines
from dnnl_ocl.primitives.windows import require_direct, require_float_product
from dnnl_runtime import DataType, MemoryDesc
from dnnl_runtime.plugin import ConvolutionPass, Declined, Matmul, Rank, choose, require

_ROWS_THAT_REPAY_PACKING = 64


class OclProduct(OclImplementation[Product]):
    method: ClassVar[str]
    additions = (*OclImplementation.additions, "runtime dims in convolution", "runtime dims in deconvolution")

    def __init__(self, family: type[Product], *, takes_integers: bool = False) -> None:
        """Only composed primitives set `takes_integers`: they check that the sums fit s32, and apply the attributes."""
        self._takes_integers = takes_integers
        self.family, self.name = family, f"ocl:{self.method}_{family.kind}"

    def resolve(self, problem: Product, caps: Capabilities) -> Product:
        if not (self._takes_integers and problem.result.dtype == "s32"):
            require_types(problem)
            require_float_product(*factors(problem))
        return resolve_layouts(problem, self.panel(problem, caps))

    def panel(self, problem: Product, caps: Capabilities) -> int | None:
        """Return how many columns of the weights should lie together, or None for all."""
        return None

    def steps(self, problem: Product, caps: Capabilities) -> Iterator[Step]:
        if isinstance(problem, ConvolutionPass):
            require_direct(problem)
        return self.multiply(as_gemm(problem), caps)

    @abstractmethod
    def multiply(self, gemm: Gemm, caps: Capabilities) -> Iterator[Step]: ...


class SimpleProduct(OclProduct):
    """Each work item computes one result."""

    method = "simple"

    def multiply(self, gemm: Gemm, caps: Capabilities) -> Iterator[Step]:
        yield gemm.step("gemm_simple.cl", gemm.item_per_tile(((COLUMN, 1), (ROW, 1), (BATCH, 1)), caps), {})


class TiledProduct(OclProduct):
    """A work-group stages tiles in local memory, and each work item keeps a block of sums in registers."""

    method = "tiled"
    rank = Rank.TUNED

    def resolve(self, problem: Product, caps: Capabilities) -> Product:
        """Runtime rows may turn out to be few, and the kernel for those needs weights that run along the sum."""
        resolved = super().resolve(problem, caps)
        if isinstance(problem, Matmul) and problem.dst.is_runtime:
            with contextlib.suppress(Declined):
                return in_lines(problem)
        return resolved

    def steps(self, problem: Product, caps: Capabilities) -> Iterator[Step]:
        is_open = isinstance(problem, Matmul) and problem.dst.is_runtime and not caps.is_cpu
        few = FewRows.portable(cast(Matmul, problem), caps) if is_open else None
        return by_rows(few, partial(super().steps, problem, caps))

    def multiply(self, gemm: Gemm, caps: Capabilities) -> Iterator[Step]:
        require(not caps.is_cpu, "a CPU's local memory is no faster than its caches")
        limits = f"work-groups of {caps.work_group_size} and {caps.local_memory} bytes of local memory"
        in_vectors = _width(gemm, gemm.src, gemm.m) == _width(gemm, gemm.weights, gemm.n) == tiles.LANES
        require(candidates := tiles.ranked(gemm, caps, in_vectors=in_vectors), f"no tile fits {limits}")
        return tilings.steps_of(gemm, choose("tile", candidates), partial(_tiled_step, caps), Scratchpad(), caps)


def _tiled_step(caps: Capabilities, tile: tiles.LocalTile, gemm: Gemm) -> Step:
    grid = Grid.of_tiles(gemm.dims, ((COLUMN, tile.n), (ROW, tile.m), (BATCH, 1), (PART, 1)), tile.group_size)
    (src, src_staging), (weights, weights_staging) = _staged(gemm, gemm.src, "M"), _staged(gemm, gemm.weights, "N")
    part_depth = passed("part_depth", gemm.steps_of_a_part(ceil_div(gemm.taps * estimate(gemm.k), tile.k)) * tile.k)
    most_terms = part_depth if isinstance(part_depth, int) and gemm.parts != 1 else "DEPTH"
    # Three such groups just fit a compute unit, and runtime rows would take a few registers more.
    is_tight = (tile.group_size, tile.item_m * tile.item_n) == (128, 64) and not isinstance(gemm.m, int)
    return gemm.step(
        "gemm_tiled.cl",
        replace(grid, lanes=tiles.LANES, team=tile.group_size, cooperates=True),
        {f"TILE_{name}": extent for name, extent in zip("MNK", tile, strict=False)}
        | {"ITEM_M": tile.item_m, "ITEM_N": tile.item_n, "PART_DEPTH": part_depth, "MOST_TERMS": most_terms}
        | {"REGISTER_BUDGET": register_budget(3, tile.group_size, caps) if is_tight else ""},
        operands=(src, weights),
        headers=(header("results.cl"), header("padded_taps.cl"), src_staging, weights_staging),
        note=str(tile),
    )


class RegisterBlock(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @staticmethod
    def fitting(columns: int, caps: Capabilities) -> RegisterBlock:
        """Fill three quarters of the vector registers with sums. There are 32 registers with 16 lanes, and else 16."""
        widest = caps.lanes(DataType.f32)
        lanes = min(widest, power_of_two_above(columns))
        sums, most_vectors = (24, 4) if widest == 16 else (12, 2) if caps.is_cpu else (4, 1)
        needed = max(ceil_div(columns, lanes), 1)
        vectors = ceil_div(needed, ceil_div(needed, most_vectors))
        return RegisterBlock(min(sums // vectors, 8), vectors, lanes)

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class RegisterProduct(OclProduct):
    """Each work item keeps a block of sums in registers, and reads its operands through the caches."""

    method = "register"
    rank = (Rank.GENERIC + Rank.TUNED) // 2

    def panel(self, problem: Product, caps: Capabilities) -> int | None:
        if not (weights := problem.tensors["weights"]).is_any:
            return None
        return RegisterBlock.fitting(weights.dims[weights_axes(problem)[0]], caps).columns

    def multiply(self, gemm: Gemm, caps: Capabilities) -> Iterator[Step]:
        weights, axis, depth_axis, _ = gemm.weights
        assert axis is not None and depth_axis is not None
        require(not weights.desc.is_runtime, "the weights have runtime dims, so they cannot be packed")
        block = RegisterBlock.fitting(estimate(gemm.n), caps)
        block = block._replace(rows=min(block.rows, estimate(gemm.m)))
        if _needs_packing(weights, axis, block, estimate(gemm.m)):
            tag = weights_tag(weights.desc.ndims, axis, depth_axis, block.columns)
            packed = MemoryDesc(weights.desc.dims, weights.desc.dtype, tag)
            target = Tensor("dst", packed, SCRATCHPAD, is_output=True)
            yield elementwise_step("copy.cl", (replace(weights, name="src"), target), caps)
            yield from zero_padding(packed, caps, SCRATCHPAD)  # What it holds is dropped, but subnormals are slow.
            weights = Tensor("weights", packed, SCRATCHPAD)
        # A CPU runs neighbours one after another, so they share a panel; elsewhere they read one row side by side.
        order = ((ROW, block.rows), (COLUMN, block.columns))[:: 1 if caps.is_cpu else -1]
        yield gemm.step(
            "gemm_register.cl",
            replace(gemm.item_per_tile((*order, (BATCH, 1)), caps), lanes=block.lanes),
            {"ROWS": block.rows, "VECTORS": block.vectors, "PADDED_N": weights.desc.padded_dims[axis]},
            operands=(gemm.src.tensor, replace(weights, lane_axis=axis)),
            note=f"{block.rows}x{block.columns} per item",
        )


def _needs_packing(weights: Tensor, axis: int, block: RegisterBlock, rows: int) -> bool:
    """The kernel reads only whole vectors, and reads them faster from panels than from long rows."""
    desc = weights.desc
    if not desc.size or block.lanes == 1:
        return False
    if not weights.is_contiguous(axis, block.lanes) or desc.padded_dims[axis] % block.lanes:
        return True
    is_one_panel = desc.dims[axis] <= block.columns or desc.block_dims[axis] == block.columns
    return rows >= _ROWS_THAT_REPAY_PACKING and not is_one_panel


def _staged(gemm: Gemm, operand: GemmOperand, lines: str) -> tuple[Tensor, str]:
    """Return the operand with vectors along its contiguous axis, and the source that stages it in local memory."""
    along_depth, width = _runs_along_depth(operand), _width(gemm, operand, gemm.m if lines == "M" else gemm.n)
    fields = {"lines": lines, "tile_lines": f"TILE_{lines}", "width": width, "along_depth": int(along_depth)}
    tensor, axis = operand.tensor, operand.depth_axis if along_depth else operand.line_axis
    return replace(tensor, lane_axis=1 if axis is None else axis), header("staging.cl", name=tensor.name, **fields)


def _width(gemm: Gemm, operand: GemmOperand, lines: Extent) -> int:
    """Return how many elements of the operand a work item can load at once."""
    tensor, line_axis, depth_axis, _ = operand
    axis, extent = (depth_axis, gemm.k) if _runs_along_depth(operand) else (line_axis, lines)
    if axis is None or not is_multiple(tensor.dims[axis], tiles.LANES):
        return 1
    return tiles.LANES if tensor.is_contiguous(axis, tiles.LANES) and is_multiple(extent, tiles.LANES) else 1


def _runs_along_depth(operand: GemmOperand) -> bool:
    tensor, line_axis, depth_axis, _ = operand
    if depth_axis is not None and tensor.is_contiguous(depth_axis, 1):
        return True
    return line_axis is not None and not tensor.is_contiguous(line_axis, 1)
