"""The base of all CPU implementations. A plan is a list of passes, with temporaries for layouts a kernel lacks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from dnnl_cpu_numba.isa import Isa, Machine, current_machine
from dnnl_cpu_numba.kernels.elementwise import Map, ZeroPadding
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.nests import can_nest
from dnnl_cpu_numba.kernels.open_copy import OpenCopy
from dnnl_cpu_numba.runtime.program import KernelDraft, Pass, TensorRef
from dnnl_runtime import Engine, MemoryDesc
from dnnl_runtime.plugin import (
    Device,
    ExpressionOp,
    Feature,
    Implementation,
    Kernel,
    Plan,
    Problem,
    Rank,
    Tag,
    Temporary,
    formula,
    is_tuned,
    require,
    with_temporaries,
)

P = TypeVar("P", bound=Problem)
FLOATS = ("f32", "f16", "bf16")


@dataclass(frozen=True)
class CpuPlan(Plan[P]):
    isa: Isa
    passes: tuple[Pass, ...]
    is_plain_data: bool = True
    """Whether the passes can be a disk cache key. The graph of a formula cannot."""

    def describe(self) -> str:
        return f"{self.isa}: " + ("; ".join(map(str, self.passes)) or "nothing to do")

    def program(self) -> KernelDraft:
        program = KernelDraft(self.isa)
        for each in self.passes:
            each.emit(program)
        return program

    def build(self) -> Kernel:
        # This loads LLVM's compiler, which planning does not need.
        from dnnl_cpu_numba.runtime.shortcut import kernel_for

        return kernel_for(self.isa, self.program, self.passes if self.is_plain_data else None)


class Recipe:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.passes: list[Pass] = []
        self.temporaries: list[Temporary] = []

    def temporary(self, desc: MemoryDesc, dims: Sequence[formula.Int] = (), order: Sequence[int] = ()) -> TensorRef:
        """Reserve scratchpad. With runtime dims, `dims` has an expression for each, and `order` orders the axes."""
        name = f"temporary {len(self.temporaries)}"
        self.temporaries.append(Temporary(name, desc, tuple(dims) or desc.dims, tuple(order)))
        return TensorRef(name, desc)

    def map(self, src: TensorRef | None, epilogue: Epilogue) -> None:
        """Add the passes for dst = epilogue(src) between any layouts, and zero dst's padding."""
        tensors = (*epilogue.tensors, src or epilogue.dst)
        require(not any(each.desc.is_runtime for each in tensors), "its elementwise pass takes no runtime dims")
        accepted = {epilogue.dst: epilogue.dst}

        def nestable(tensor: TensorRef) -> TensorRef:
            if tensor not in accepted:
                fits = can_nest([each.desc for each in (*accepted.values(), tensor)])
                accepted[tensor] = tensor if fits else self.copy(tensor, "abx", tensor.desc.dtype)
            return accepted[tensor]

        self.passes.append(Map(src and nestable(src), epilogue.map(nestable)))
        self._zero_padding(epilogue.dst)

    def copy(self, tensor: TensorRef, layout: str | Tag, dtype: str = "f32") -> TensorRef:
        """Add a reorder into a new temporary. With runtime dims, `tensor` must be a whole argument, not a view."""
        if tensor.desc.is_runtime:
            desc = MemoryDesc(tensor.desc.dims, dtype, layout)
            copy = self.temporary(desc, tensor.sized_dims, desc.order)
            self.passes.append(OpenCopy(tensor, copy))
            return copy
        copy = self.temporary(MemoryDesc(tensor.desc.dims, dtype, layout))
        self.map(tensor, Epilogue(copy))
        return copy

    @contextmanager
    def output(
        self, epilogue: Epilogue, suits: Callable[[TensorRef], bool], layout: str | Tag, dtype: str = "f32"
    ) -> Iterator[Epilogue]:
        """Yield the epilogue for a kernel to use.

        That is `epilogue` itself if `suits` accepts all its tensors. Otherwise the kernel stores to a temporary, and a
        later pass applies `epilogue` to that.
        """
        if all(map(suits, epilogue.tensors)):
            yield epilogue
            self._zero_padding(epilogue.dst)
        else:
            is_open = any(tensor.desc.is_runtime for tensor in epilogue.tensors)
            require(not is_open, "with runtime dims, dst and the operands must be channels-last")
            results = self.temporary(MemoryDesc(epilogue.dst.desc.dims, dtype, layout))
            yield Epilogue(results)
            self.map(results, epilogue)

    @contextmanager
    def aside(self) -> Iterator[list[Pass]]:
        """Collect the passes that are added inside the `with` block in a separate list."""
        outer, self.passes = self.passes, []
        yield self.passes
        self.passes = outer

    def _zero_padding(self, dst: TensorRef) -> None:
        if dst.desc.is_padded:
            self.passes.append(ZeroPadding(dst))


class CpuImplementation(Implementation[P]):
    device_kind = "cpu"
    rank: int = Rank.TUNED
    features: Collection[Feature] = (
        Feature.ELTWISE_POST_OP,
        Feature.SUM_POST_OP,
        Feature.BINARY_POST_OP,
        Feature.PRELU_POST_OP,
        Feature.SELECT_POST_OP,
    )
    interface = 3
    additions: Collection[str] = ()
    """The entries of `Problem.additions` that it supports, besides expression post-ops and runtime dims."""

    def plan(self, problem: P, device: Device) -> Plan[P]:
        machine = current_machine()
        return self.plan_for(problem, machine) if is_tuned() else _planned(self, problem, machine)

    def plan_for(self, problem: P, machine: Machine) -> Plan[P]:
        known = ("expression post-ops", f"runtime dims in {problem.kind}", *self.additions)
        unknown = [what for what in problem.additions if what not in known]
        require(not unknown, f"does not support {' or '.join(unknown)}")
        for op in problem.attrs.post_ops:
            is_whole = isinstance(op, ExpressionOp) and any(desc.dtype == "s32" for desc in op.operands)
            require(not is_whole, "its epilogue would round the s32 operand of an expression to f32")
        self.check(problem)
        has_f16 = machine.isa.has_f16 or all(desc.dtype != "f16" for desc in problem.arguments.values())
        require(has_f16, f"{machine.isa} cannot convert f16")
        problem, recipe = self.resolve(problem, machine.isa), Recipe(machine)
        if not problem.is_empty:
            self.prepare(problem, recipe)
        plan = CpuPlan(problem, machine.isa, tuple(recipe.passes))
        return with_temporaries(plan, Engine("cpu").device, recipe.temporaries)

    def check(self, problem: P) -> None:
        """Decline what this implementation cannot do."""
        for name, desc in problem.arguments.items():
            require(desc.dtype in FLOATS, f"{name} is {desc.dtype}, not one of {', '.join(FLOATS)}")

    def resolve(self, problem: P, isa: Isa) -> P:
        return problem.resolve()

    @abstractmethod
    def prepare(self, problem: P, recipe: Recipe) -> None: ...


@lru_cache(maxsize=256)  # Networks repeat their layers.
def _planned(implementation: CpuImplementation[P], problem: P, machine: Machine) -> Plan[P]:
    return implementation.plan_for(problem, machine)


def is_plain(tensor: TensorRef) -> bool:
    return not tensor.desc.inner_blocks


def runs_along(axis: int) -> Callable[[TensorRef], bool]:
    """Return a test of whether a tensor is contiguous or broadcast along an axis, so that vectors can be loaded."""
    return lambda tensor: is_plain(tensor) and tensor.strides[axis] in (0, 1)
