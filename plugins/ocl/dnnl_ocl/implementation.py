"""The base class of the OpenCL implementations, with which each states only its layouts and its kernel launches."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.epilogue import epilogue_formula
from dnnl_ocl.codegen.formula_values import require_kinds
from dnnl_ocl.codegen.grid import Digit, Grid, group_size_for
from dnnl_ocl.codegen.parameters import most_pointers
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
"""The data types whose values are all exact in f32, the type that the kernels compute in."""

_group_limit: ContextVar[int] = ContextVar("dnnl_ocl_group_limit", default=0)


class OclImplementation(Implementation[P]):
    """An implementation made of OpenCL kernels. This class adds the kernels that zero the padding of its outputs."""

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
    """The `Problem.additions` that the implementation supports. `Step` itself generates expression post-ops."""

    def resolve(self, problem: P, caps: Capabilities) -> P:
        """Return the problem with a layout for each `any` tensor, or decline it."""
        require_types(problem)
        return problem.resolve()

    @abstractmethod
    def steps(self, problem: P, caps: Capabilities) -> Iterable[Step]:
        """Return the kernel launches that solve the resolved problem, in order. This method may also decline."""

    def plan(self, problem: P, device: Device) -> Plan[P]:
        ocl_device = cast("OclDevice", device)
        caps = planning_caps(device)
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
        require_limits(steps, caps)
        plan = OclPlan(problem, ocl_device, steps, partial(self.plan, problem, device))
        require(plan.scratchpad <= caps.max_allocation, f"the device cannot allocate {plan.scratchpad:,} bytes for it")
        temporaries = dict.fromkeys(each.temporary for step in steps for each in step.tensors if each.temporary)
        return with_temporaries(plan, device, list(temporaries))


@dataclass(frozen=True)
class OclPlan(Plan[P]):
    device: OclDevice
    steps: tuple[KernelSource, ...]
    replan: Callable[[], Plan[Any]] = field(compare=False, repr=False)
    """Plans the resolved problem again. It is called if the driver refuses a compiled kernel's work-group size."""

    @property
    def scratchpad(self) -> int:
        return max((step.scratchpad for step in self.steps), default=0)

    def build(self) -> Kernel:
        return self.device.build(self)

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


def planning_caps(device: Device) -> Capabilities:
    caps, limit = cast("OclDevice", device).caps, _group_limit.get()
    return replace(caps, work_group_size=min(caps.work_group_size, limit)) if limit else caps


@contextlib.contextmanager
def groups_limited_to(size: int) -> Iterator[None]:
    """Limit the work-group size of all plans that are made inside the `with` block."""
    token = _group_limit.set(size)
    try:
        yield
    finally:
        _group_limit.reset(token)


def require_limits(steps: Iterable[KernelSource], caps: Capabilities) -> None:
    for step in steps:
        reaches = caps.int64 or not step.outgrows_32_bits
        require(reaches, "it needs 64-bit indices, and the device has no 64-bit integers")
        pointers, most = len(step.pointers), most_pointers(caps)
        require(pointers <= most, f"a kernel would take {pointers} tensors, and the device allows {most}")
        fits = not step.cooperates or step.group_size <= caps.work_group_size
        require(fits, f"it needs work-groups of {step.group_size}, and the device allows {caps.work_group_size}")


def require_types(problem: Problem, allowed: Collection[str] = TYPES_WITHIN_F32) -> None:
    for name, desc in problem.arguments.items():
        require(desc.dtype in allowed, f"{name} is {desc.dtype}, expected one of {', '.join(allowed)}")


def zero_padding(desc: MemoryDesc, caps: Capabilities, argument: str = "dst") -> Iterator[Step]:
    """Yield a step for each padded axis of an output, which writes zeros to that axis's padding."""
    tensors = (Tensor("dst", desc, argument, is_output=True),)
    for axis, (start, end) in enumerate(zip(desc.dims, desc.padded_dims, strict=True)):
        if start < end and desc.size:
            slab = (*desc.padded_dims[:axis], end - start, *desc.padded_dims[axis + 1 :])
            digits = tuple(Digit(each, 1, slab[each]) for each in dict.fromkeys((axis, *reversed(desc.order))))
            grid = Grid(slab, digits, group_size_for(desc.size // start * (end - start), caps))
            yield Step("zero_padding.cl", tensors, grid, {"AXIS": axis, "START": start})
