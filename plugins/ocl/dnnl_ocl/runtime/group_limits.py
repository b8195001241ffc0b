"""Planning a problem again when the driver refuses a kernel's work-group size.

Drivers such as Mali's, Adreno's and Apple's lower the limit for a kernel that needs many registers, and report that
only after compiling it. A kernel whose work items cooperate is generated for one size, so it needs a new plan.
"""

from __future__ import annotations

import contextlib
import warnings
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from dnnl_ocl.capabilities import power_of_two_below
from dnnl_ocl.codegen.step import KernelSource
from dnnl_ocl.composed import OclCompiler
from dnnl_ocl.implementation import OclPlan, groups_limited_to
from dnnl_ocl.runtime.discovery import MASK_VARIABLE
from dnnl_ocl.runtime.errors import reporting
from dnnl_runtime import DeviceError
from dnnl_runtime.plugin import Declined, Plan, composed_implementations

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice


class GroupTooLarge(DeviceError):
    limit: int
    """The largest work-group size that the driver allows for the kernel."""


def check_group(device: OclDevice, step: KernelSource, program: cl.Program) -> None:
    if not step.cooperates or step.group_size == 1:
        return
    limit = device.caps.kernel_group_size
    if not device.understates_groups:
        with reporting(f"ask for the limits of the kernel {step.name}"):
            kernel = cl.Kernel(program, step.name)
            limit = min(limit, kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle))
    if step.group_size > limit:
        error = GroupTooLarge(
            f"{device.name} runs the kernel {step.name} in work-groups of at most {limit}, and it was planned for"
            f" {step.group_size}; {MASK_VARIABLE}=work_group_size={limit} plans all kernels for that limit"
        )
        error.limit = limit
        raise error


def smaller_plan(plan: OclPlan[Any], error: GroupTooLarge) -> Plan[Any]:
    """Return a plan with the same layouts and smaller work-groups, from the same implementation or the composed one."""
    with groups_limited_to(power_of_two_below(error.limit)):
        try:
            smaller = _by_its_own_implementation(plan) or _composed(plan)
        except Declined as refusal:
            raise DeviceError(f"{error}; no smaller plan takes the problem: {refusal}") from None
    warnings.warn(f"{error}; without it, such kernels are compiled twice", RuntimeWarning, stacklevel=1)
    return smaller


def _by_its_own_implementation(plan: OclPlan[Any]) -> Plan[Any] | None:
    """Plan again with the same implementation, or return None if it declines or needs a larger scratchpad.

    The caller has already been told the scratchpad's size, and only a composed plan can allocate more by itself.
    """
    with contextlib.suppress(Declined):
        smaller = plan.replan()
        if not isinstance(smaller, OclPlan) or smaller.scratchpad <= plan.scratchpad:
            return smaller
    return None


def _composed(plan: OclPlan[Any]) -> Plan[Any]:
    for implementation in composed_implementations(OclCompiler()):
        if isinstance(plan.problem, implementation.family):
            return implementation.plan(plan.problem, plan.device)
    raise Declined(f"{plan.problem.kind} has no composed implementation")
