"""The two tensor-core GEMM kernels: one whose work items copy any operand, and one that the copy engine feeds."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, cast

from dnnl_ocl.capabilities import INT32_REACH, Capabilities
from dnnl_ocl.codegen.extents import Snippet, estimate, index_of, is_multiple, passed, scalars_of, steps_across
from dnnl_ocl.codegen.grid import Digit, Grid
from dnnl_ocl.codegen.step import JobTraits, Step, header
from dnnl_ocl.codegen.tensors import Scratchpad, Tensor
from dnnl_ocl.primitives.gemm import BATCH, COLUMN, PART, ROW, Gemm, Matrix
from dnnl_ocl.tensor_cores import sheets
from dnnl_ocl.tensor_cores.sheets import Sheet
from dnnl_ocl.tensor_cores.tiles import TensorCoreTile
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import BinaryOp, EltwiseOp, SumOp, formula

_WIDEST_BAND = 2048
"""Columns that the work-groups go down together, so that both operands are found in the cache."""
_MAP_BYTES = 128
_LEAST_STRIDE = 16
_SUMS_IN_A_JOB = 64
_MOST_STAGES_IN_A_JOB = 10
_STEPS_OF_A_STORE = 8
"""What the start and the end of a tile cost, in steps through the depth."""


class TiledGemm(NamedTuple):
    tile: TensorCoreTile
    src: Sheet
    weights: Sheet
    caps: Capabilities
    room: Scratchpad

    def step(self, gemm: Gemm) -> Step:
        return replace(self._streamed(gemm) if self.tile.streams else self._copying(gemm), job=self._job(gemm))

    def _job(self, gemm: Gemm) -> Step | None:
        """The same tile, with enough warps for the few registers of the resident kernel."""
        tile, caps = self.tile._replace(streams=False), self.caps
        if tile.m * tile.n > _SUMS_IN_A_JOB * tile.group_size:
            halves_columns = not tile.n // tile.warps_across % (2 * sheets.WARP_COLUMNS)
            doubled = "warps_across" if halves_columns else "warps_down"
            tile = tile._replace(**{doubled: 2 * getattr(tile, doubled)})
        starts_in_panel = tile.warps_across > 1 and not self.weights.along_depth and tile.n // tile.warps_across % 64
        if not sheets.may_be_job(caps) or starts_in_panel:
            return None
        stage_bytes = tile.lines * sheets.PANEL_BYTES
        job = self._replace(tile=tile)._copying(gemm, min(sheets.JOB_BYTES // stage_bytes, _MOST_STAGES_IN_A_JOB))
        waves = formula.ceil_div(index_of(job.grid.points), caps.compute_units)
        steps = self._steps(gemm)
        if not isinstance(gemm.k, int):
            steps = formula.ceil_div(gemm.k.index * gemm.taps, self.src.depth)
        effort = waves * (steps + _STEPS_OF_A_STORE) * tile.lines
        local_bytes = cast(int, job.macros["STAGES"]) * stage_bytes + sheets.ALIGNMENT
        weights = range(1, 1 + len(self.weights.arguments))
        return replace(job, traits=JobTraits(effort, local_bytes, awaits_itself=True, weights=weights, is_tiled=True))

    def _copying(self, gemm: Gemm, stages: int | None = None) -> Step:
        stages = stages or self.tile.stages(self.caps, self._grid(gemm).points)
        in_flight = int(sheets.has_wgmma(self.caps) and stages > 3)
        most_steps = steps if isinstance(steps := self._steps(gemm), int) else self.src.steps_through(gemm)
        macros = {"STAGES": min(stages, most_steps + 1 + in_flight), "IN_FLIGHT": in_flight}
        desc = self.src.tensor.desc
        # An offset is a row's plus a term's, unless blocks cut an axis along which both move.
        is_additive = all(block.axis in (0, self.src.tensor.lane_axis) for block in desc.inner_blocks)
        macros["KEEPS_ROWS"] = self.src.along_depth and is_additive
        macros["src_LONG_AXES"] = sum(1 << axis for axis, dim in enumerate(desc.dims) if dim != 1)
        step = self._step("gemm_tensor.cl", gemm, {**macros, "PADDED_K": self.src.padded_k(gemm)})
        return replace(step, headers=(*step.headers, header("padded_taps.cl")))

    def _streamed(self, gemm: Gemm) -> Step:
        assert gemm.matrices
        macros: dict[str, object] = {"STAGES": self.tile.stages(self.caps)}
        for sheet, matrix in zip((self.src, self.weights), gemm.matrices, strict=True):
            inner, *outer = (2, 1, 0) if sheet.along_depth else (1, 2, 0)
            strides = (
                sheet.dtype.nbytes(matrix.strides[axis]) if matrix.dims[axis] != 1 else _LEAST_STRIDE for axis in outer
            )
            shape = (matrix.dims[inner], *(matrix.dims[axis] for axis in outer), *strides)
            macros[f"{sheet.tensor.name}_SHAPE"] = Snippet(", ".join(map(str, shape)), scalars_of(shape))
        maps = self.room.take("maps", MemoryDesc((self.tile.resident * self.caps.compute_units, 2 * _MAP_BYTES), "u8"))
        step = self._step("gemm_streamed.cl", gemm, macros, replace(maps, is_output=True, lane_axis=1))
        stand_in = self._replace(tile=self.tile._replace(streams=False))._copying(gemm)
        headers, gaps = (*step.headers, header("copy_engine.cl")), sum(matrix.gaps for matrix in gemm.matrices)
        return replace(step, headers=headers, stand_in=stand_in, gaps=gaps)

    def _steps(self, gemm: Gemm) -> formula.Int:
        return gemm.steps_of_a_part(self.src.steps_through(gemm))

    def _step(self, file: str, gemm: Gemm, macros: dict[str, object], *others: Tensor) -> Step:
        tile, src, weights, caps, _ = self
        part_steps = passed("part_steps", self._steps(gemm))
        shape = {"TILE_M": tile.m, "TILE_N": tile.n, "TILE_K": src.depth, "PART_STEPS": part_steps}
        macros = {**macros, "ROUNDS_GELU_TO_F16": _rounds_gelu_to_f16(gemm)}
        multiply = sheets.product_source("multiply", src, weights, tile.n // tile.warps_across, caps)
        return gemm.step(
            file,
            self._grid(gemm),
            shape | sheets.group_macros((tile.warps_down, tile.warps_across), tile.resident, caps) | macros,
            operands=(src.tensor, *weights.arguments, *others),
            headers=(header("results.cl"), *sheets.common_source(src, weights), multiply, header("strips.cl")),
            note=f"{sheets.instruction_name(caps)}, {tile}",
        )

    def _grid(self, gemm: Gemm) -> Grid:
        tile, across = self.tile, steps_across(gemm.n, self.tile.n)
        band = max(count for count in range(1, _WIDEST_BAND // tile.n + 1) if is_multiple(across, count))
        digits = (
            Digit(COLUMN, tile.n, band),
            Digit(ROW, tile.m, steps_across(gemm.m, tile.m)),
            Digit(COLUMN, tile.n * band, steps_across(gemm.n, tile.n * band)),
            Digit(BATCH, 1, gemm.batch),
            Digit(PART, 1, gemm.parts),
        )
        teams = {"team": tile.group_size, "most_teams": tile.resident * self.caps.compute_units}
        return Grid(gemm.dims, digits, tile.group_size, sheets.LANES, cooperates=True, **teams)


def _rounds_gelu_to_f16(gemm: Gemm) -> bool:
    """Whether its one function is a GELU whose result goes straight to f16."""
    functions = [op for op in gemm.post_ops if not isinstance(op, BinaryOp | SumOp)]
    is_last = functions == [*gemm.post_ops[-1:]] == [EltwiseOp("gelu_erf", 0.0, 0.0)]
    return is_last and gemm.results[-1].desc.dtype == "f16" and all(t.name != "scales_dst" for t in gemm.results)


def can_stream(gemm: Gemm) -> bool:
    return gemm.matrices is not None and all(map(_suits_the_engine, gemm.matrices))


def _suits_the_engine(matrix: Matrix) -> bool:
    """It takes 32-bit indices, and no broadcast."""
    broadcasts = any(estimate(dim) > 1 and stride <= 0 for dim, stride in zip(matrix.dims, matrix.strides, strict=True))
    return not broadcasts and all(1 < estimate(dim) <= INT32_REACH for dim in matrix.dims[1:])
