"""The compiler of formulas, which gives this plugin every primitive that has no kernel of its own."""

from __future__ import annotations

from typing import Any

from dnnl_cpu_numba.isa import current_machine
from dnnl_cpu_numba.kernels.formula import Formula
from dnnl_cpu_numba.primitives.gradients import TransposedSrcMatmul
from dnnl_cpu_numba.primitives.narrow_weights import NarrowWeightsMatmul
from dnnl_cpu_numba.primitives.products import BrgemmConvolution, BrgemmMatmul
from dnnl_cpu_numba.primitives.recipe import CpuPlan
from dnnl_cpu_numba.primitives.row_dots import RowDotsMatmul
from dnnl_cpu_numba.primitives.windows import CpuDepthwise, CpuSmallGroups
from dnnl_cpu_numba.primitives.winograd import WinogradConvolution
from dnnl_runtime.plugin import Device, FormulaCompiler, Plan, Problem, Sizing, formula, require


class VectorCompiler(FormulaCompiler):
    plugin, device_kind = "cpu_numba", "cpu"
    products = (
        CpuDepthwise(),
        CpuSmallGroups(),
        WinogradConvolution(),
        BrgemmConvolution(takes_integers=True),
        TransposedSrcMatmul(),
        BrgemmMatmul(takes_integers=True),
    )
    matmuls = (NarrowWeightsMatmul(), RowDotsMatmul(), BrgemmMatmul())

    def plan(self, problem: Problem, stage: formula.Stage, device: Device) -> Plan[Any]:
        isa = current_machine().isa
        require(isa.has_f16 or all(buffer.storage != "f16" for buffer in stage.buffers), f"{isa} cannot convert f16")
        return CpuPlan(problem, isa, (Formula(stage, isa),), is_plain_data=False)

    def sizing(self, device: Device) -> Sizing:
        lanes = current_machine().isa.lanes
        return Sizing(lanes, busy_points=64, longest_strided_chunk=256, local_floats=1 << 15, has_s64=True)
