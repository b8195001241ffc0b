"""What the OpenCL implementations share, so that each states only its layouts and its steps."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar, cast

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.epilogue import epilogue_formula
from dnnl_ocl.codegen.formula_values import require_kinds
from dnnl_ocl.codegen.grid import Digit, Grid, group_size_for
from dnnl_ocl.codegen.step import KernelSource, Step
from dnnl_ocl.codegen.tensors import Tensor
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import (
    Device,
    ExpressionOp,
    Feature,
    Implementation,
    Kernel,
    Plan,
    Problem,
    Rank,
    formula,
    require,
    with_temporaries,
)

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

P = TypeVar("P", bound=Problem)

TYPES_WITHIN_F32 = ("f32", "f16", "bf16", "s8", "u8", "boolean")
"""Kernels compute in f32, which holds every value of these."""


class OclImplementation(Implementation[P]):
    """An implementation made of OpenCL kernels. The padding of its outputs is zeroed on its behalf."""

    device_kind = "ocl"
    rank: int = Rank.GENERIC
    features: Collection[Feature] = (
        Feature.ELTWISE_POST_OP,
        Feature.SUM_POST_OP,
        Feature.BINARY_POST_OP,
        Feature.PRELU_POST_OP,
        Feature.SELECT_POST_OP,
        Feature.RUNTIME_DIMS,
    )
    interface = 3
    additions: Collection[str] = ("expression post-ops",)
    """Those of `Problem.additions` that it takes. A `Step` generates the code of this one."""

    def resolve(self, problem: P, caps: Capabilities) -> P:
        """Give each `any` a layout, or decline."""
        require_types(problem)
        return problem.resolve()

    @abstractmethod
    def steps(self, problem: P, caps: Capabilities) -> Iterable[Step]:
        """The kernels that solve the resolved problem, in order. It may decline too."""

    def plan(self, problem: P, device: Device) -> Plan[P]:
        ocl_device = cast("OclDevice", device)
        caps = ocl_device.caps
        unknown = [what for what in problem.additions if what not in self.additions]
        require(not unknown, f"does not support {' or '.join(unknown)}")
        _check_expressions(problem, caps)
        problem = self.resolve(problem, caps)
        rounds = problem.keeps_integers and problem.attrs.changes_values
        require(not rounds, "its epilogue would round integers to f32")
        outputs = {name: problem.arguments[name] for name in problem.output_names}
        for name, desc in outputs.items():
            require(not (desc.is_runtime and desc.inner_blocks), f"{name} has both blocks and runtime dims")
        clearing = (step for name, desc in outputs.items() for step in zero_padding(desc, caps, name))
        steps = () if problem.is_empty else (*self.steps(problem, caps), *clearing)
        require_reach(steps, caps)
        plan = OclPlan(problem, ocl_device, steps)
        require(plan.scratchpad <= caps.max_allocation, f"the device cannot allocate {plan.scratchpad:,} bytes for it")
        temporaries = dict.fromkeys(each.temporary for step in steps for each in step.tensors if each.temporary)
        return with_temporaries(plan, device, list(temporaries))


@dataclass(frozen=True)
class OclPlan(Plan[P]):
    device: OclDevice
    steps: tuple[KernelSource, ...]

    @property
    def scratchpad(self) -> int:
        return max((step.scratchpad for step in self.steps), default=0)

    def build(self) -> Kernel:
        return self.device.kernel(self.steps)

    def restore(self, cache_blob: bytes) -> Kernel:
        return self.device.kernel(self.steps, cache_blob)

    def cache_blob_id(self) -> bytes:
        return self.device.cache_blob_id(self.steps)

    def describe(self) -> str:
        return ", then ".join(map(str, self.steps))


def _check_expressions(problem: Problem, caps: Capabilities) -> None:
    if expressions := [op for op in problem.attrs.post_ops if isinstance(op, ExpressionOp)]:
        for dtype in (desc.dtype for op in expressions for desc in op.operands):
            require(dtype in TYPES_WITHIN_F32, f"its epilogue cannot load the {dtype} operand of an expression")
        require_kinds(formula.walk(epilogue_formula(expressions, ())), caps)


def require_reach(steps: Iterable[KernelSource], caps: Capabilities) -> None:
    fits = caps.int64 or not any(step.outgrows_32_bits for step in steps)
    require(fits, "it needs 64-bit indices, and the device has no 64-bit integers")


def require_types(problem: Problem, allowed: Collection[str] = TYPES_WITHIN_F32) -> None:
    for name, desc in problem.arguments.items():
        require(desc.dtype in allowed, f"{name} is {desc.dtype}, expected one of {', '.join(allowed)}")


def zero_padding(desc: MemoryDesc, caps: Capabilities, argument: str = "dst") -> Iterator[Step]:
    """A step for each padded axis of an output."""
    tensors = (Tensor("dst", desc, argument, is_output=True),)
    for axis, (start, end) in enumerate(zip(desc.dims, desc.padded_dims, strict=True)):
        if start < end and desc.size:
            slab = (*desc.padded_dims[:axis], end - start, *desc.padded_dims[axis + 1 :])
            digits = tuple(Digit(each, 1, slab[each]) for each in dict.fromkeys((axis, *reversed(desc.order))))
            grid = Grid(slab, digits, group_size_for(desc.size // start * (end - start), caps))
            yield Step("zero_padding.cl", tensors, grid, {"AXIS": axis, "START": start})
