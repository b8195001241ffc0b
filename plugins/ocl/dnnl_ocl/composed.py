"""The compiler of formulas, which gives this plugin every primitive that has no kernel of its own."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import reaches
from dnnl_ocl.codegen.formula_schedule import FEW_TERMS, ITEMS_PER_UNIT, NEIGHBOURS, Schedule, open_depth
from dnnl_ocl.codegen.formula_step import FormulaStep
from dnnl_ocl.codegen.formula_values import require_kinds
from dnnl_ocl.codegen.grid import group_size_for
from dnnl_ocl.implementation import OclPlan, planning_caps, require_limits
from dnnl_ocl.primitives.gemm_forms import WEIGHTS_GRADIENTS
from dnnl_ocl.primitives.gemv import Gemv
from dnnl_ocl.primitives.products import RegisterProduct, SimpleProduct, TiledProduct
from dnnl_ocl.primitives.windows import DepthwiseConvolution
from dnnl_ocl.tensor_cores import TensorCoreProduct
from dnnl_runtime import DataType
from dnnl_runtime.plugin import (
    Convolution,
    Device,
    FormulaCompiler,
    Matmul,
    Plan,
    Problem,
    Sizing,
    choose,
    formula,
)

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_MOST_LOCAL_BYTES = 1 << 17
_LOCAL_RESERVE = 1 << 9  # Bytes left free for rounding tiles up to whole vectors, and for the driver's own use.


class OclCompiler(FormulaCompiler):
    plugin = device_kind = "ocl"
    products = (
        DepthwiseConvolution(),
        *(
            method(family, takes_integers=True)
            for method in (TensorCoreProduct, TiledProduct, RegisterProduct, SimpleProduct)
            for family in (Matmul, Convolution)
        ),
        *(method(family) for method in (TensorCoreProduct, TiledProduct) for family in WEIGHTS_GRADIENTS),
    )
    matmuls = (TensorCoreProduct(Matmul), Gemv(), TiledProduct(Matmul), RegisterProduct(Matmul))

    def plan(self, problem: Problem, stage: formula.Stage, device: Device) -> Plan[Any]:
        caps = planning_caps(device)
        require_kinds(formula.walk(stage), caps)
        steps = tuple(_steps(stage, choose("schedule", Schedule.ranked(stage, caps)), caps))
        require_limits(steps, caps)
        return OclPlan(problem, cast("OclDevice", device), steps, partial(self.plan, problem, stage, device))

    def sizing(self, device: Device) -> Sizing:
        caps = planning_caps(device)
        room = min(caps.local_memory, _MOST_LOCAL_BYTES)
        floats = (room - min(_LOCAL_RESERVE, room // 8)) // 4
        sizing = Sizing(caps.lanes(DataType.f32), local_floats=floats, has_s64=caps.int64)
        sizing = sizing._replace(products_of_a_call=1 << (19 if caps.is_cpu else 28))
        if caps.is_cpu:
            return sizing._replace(busy_points=64, longest_strided_chunk=256)
        team = min(caps.work_group_size, 256)
        sizing = sizing._replace(neighbours=min(team, NEIGHBOURS))
        return sizing._replace(busy_points=caps.compute_units * ITEMS_PER_UNIT, team=team, shortest_chunk=1 << 13)


def _steps(stage: formula.Stage, schedule: Schedule, caps: Capabilities) -> Iterator[FormulaStep]:
    """Yield the kernels of a stage.

    If a reduction's length is a runtime dim, there is one kernel for long reductions and one for short ones. Only one
    of them runs at any given size.
    """
    if depth := open_depth(stage, schedule, caps):
        is_deep, group_size = reaches(depth, FEW_TERMS), group_size_for(schedule.points, caps)
        yield FormulaStep(stage, caps, schedule, is_deep)
        yield FormulaStep(stage, caps, Schedule(schedule.lanes, group_size, schedule.points, team=1), 1 - is_deep)
    else:
        yield FormulaStep(stage, caps, schedule)
