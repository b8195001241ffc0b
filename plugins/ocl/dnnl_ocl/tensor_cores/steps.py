"""The two tensor-core GEMM kernels: one whose work items copy any operand, and one that the copy engine feeds."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, cast

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import index_of, is_multiple, passed, steps_across
from dnnl_ocl.codegen.grid import Digit, Grid
from dnnl_ocl.codegen.step import JobTraits, Step, header
from dnnl_ocl.codegen.tensors import Scratchpad, Tensor
from dnnl_ocl.primitives.gemm import BATCH, COLUMN, PART, ROW, Gemm
from dnnl_ocl.tensor_cores import copy_engine, sheets
from dnnl_ocl.tensor_cores.sheets import Sheet
from dnnl_ocl.tensor_cores.tiles import TensorCoreTile
from dnnl_runtime.plugin import BinaryOp, EltwiseOp, SumOp, formula

_WIDEST_BAND = 2048
"""Work-groups go down a band of this many columns together, so that both operands stay in the cache."""
_SUMS_IN_A_JOB = 64
_MOST_STAGES_IN_A_JOB = 10
_STEPS_OF_A_STORE = 8
"""The cost of starting and storing a tile, in steps through the depth."""


class TiledGemm(NamedTuple):
    tile: TensorCoreTile
    src: Sheet
    weights: Sheet
    caps: Capabilities
    room: Scratchpad

    def step(self, gemm: Gemm) -> Step:
        return replace(self._streamed(gemm) if self.tile.streams else self._copying(gemm), job=self._job(gemm))

    def _job(self, gemm: Gemm) -> Step | None:
        """Return the same tile as a job. The resident kernel has few registers, so the tile may get more warps."""
        tile, caps = self.tile.copying(), self.caps
        if tile.m * tile.n > _SUMS_IN_A_JOB * tile.group_size:
            if tile.n // tile.warps_across % (2 * sheets.WARP_COLUMNS):
                tile = tile._replace(warps_down=2 * tile.warps_down)
            else:
                tile = tile._replace(warps_across=2 * tile.warps_across)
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
        macros = copy_engine.macros(3, self.src.dtype, self.tile.group_size)
        macros |= {"STAGES": self.tile.stages(self.caps), "ALTERNATES": self.tile.teams > 1}
        for sheet, matrix in zip((self.src, self.weights), gemm.matrices, strict=True):
            axes = (2, 1, 0) if sheet.along_depth else (1, 2, 0)
            dims, strides = [matrix.dims[axis] for axis in axes], [matrix.strides[axis] for axis in axes]
            macros[f"{sheet.tensor.name}_SHAPE"] = copy_engine.shape(dims, strides, sheet.dtype)
        step = self._step("gemm_streamed.cl", gemm, macros, copy_engine.maps(2, self.room, self.caps))
        stand_in = self._replace(tile=self.tile.copying())._copying(gemm)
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
            operands=(src.tensor, *weights.arguments, *src.padding, *others),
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
    """Return whether the only eltwise post-op is a GELU whose result is stored as f16 at once."""
    functions = [op for op in gemm.post_ops if not isinstance(op, BinaryOp | SumOp)]
    is_last = functions == [*gemm.post_ops[-1:]] == [EltwiseOp("gelu_erf", 0.0, 0.0)]
    return is_last and gemm.results[-1].desc.dtype == "f16" and all(t.name != "scales_dst" for t in gemm.results)


def can_stream(gemm: Gemm) -> bool:
    return gemm.matrices is not None and all(
        copy_engine.takes(matrix.dims, matrix.strides) and 1 not in matrix.dims[1:] for matrix in gemm.matrices
    )
