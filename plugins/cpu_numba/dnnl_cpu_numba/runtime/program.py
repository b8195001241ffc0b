"""A kernel under construction: steps that run one after another, each split into independent jobs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import Builder, Index, Int, Pointer, View
from dnnl_cpu_numba.ir.conversions import STORED_AS
from dnnl_cpu_numba.isa import Isa
from dnnl_runtime import MemoryDesc


class Tensor(NamedTuple):
    """An argument of the kernel, or a part of its scratchpad."""

    argument: str
    desc: MemoryDesc
    byte_offset: int = 0

    @property
    def strides(self) -> tuple[int, ...]:
        """0 along an axis of extent 1, so that it broadcasts."""
        return tuple(stride * (extent > 1) for extent, stride in zip(self.desc.dims, self.desc.strides, strict=True))

    def seen_as(self, change: Callable[[MemoryDesc], MemoryDesc]) -> Tensor:
        """The same bytes under another descriptor."""
        return self._replace(desc=change(self.desc))


class Step(Builder):
    """One function, called once per job with the table of argument addresses."""

    def __init__(self, program: Program, jobs: int) -> None:
        super().__init__(f"step{len(program.steps)}", ["ptr %arguments", "i64 %job"], program.isa)
        self.jobs = jobs
        self.job: Int = Index.of(self, "%job") if jobs > 1 else 0
        self._slots = program.arguments

    def view(self, tensor: Tensor, strides: Sequence[int] | None = None, *, raw: bool = False) -> View:
        slot = self._slots.setdefault(tensor.argument, len(self._slots))
        start = Pointer(self, "%arguments", "i64").follow(slot, "i8") + tensor.byte_offset
        dtype = tensor.desc.dtype
        base = start.to(f"i{dtype.bits}" if raw else STORED_AS[dtype])
        return View(base, tensor.strides if strides is None else tuple(strides), None if raw else dtype)


class Program:
    def __init__(self, isa: Isa) -> None:
        self.isa = isa
        self.steps: list[Step] = []
        self.arguments: dict[str, int] = {}

    def step(self, jobs: int) -> Step:
        self.steps.append(Step(self, jobs))
        return self.steps[-1]
