"""A kernel under construction: steps that run one after another, each split into independent jobs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import Builder, Index, Int, Pointer, View
from dnnl_cpu_numba.ir.conversions import STORED_AS
from dnnl_cpu_numba.isa import Isa
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import formula


class Tensor(NamedTuple):
    """An argument of the kernel, or one of its temporaries."""

    argument: str
    desc: MemoryDesc
    byte_offset: int = 0

    @property
    def is_temporary(self) -> bool:
        return self.argument.startswith("temporary ")

    @property
    def strides(self) -> tuple[int, ...]:
        """0 along an axis of extent 1, so that it broadcasts."""
        return tuple(stride * (extent > 1) for extent, stride in zip(self.desc.dims, self.desc.strides, strict=True))

    def seen_as(self, change: Callable[[MemoryDesc], MemoryDesc]) -> Tensor:
        """The same bytes under another descriptor."""
        return self._replace(desc=change(self.desc))


class Step(Builder):
    """One function, called once per job with the table of addresses and sizes."""

    def __init__(self, program: Program, jobs: formula.Int) -> None:
        super().__init__(f"step{len(program.steps)}", ["ptr %arguments", "i64 %job"], program.isa)
        self.jobs = jobs
        self.job: Int = Index.of(self, "%job") if jobs != 1 else 0
        self._slots = program.arguments
        self._entries: dict[formula.Buffer | formula.Size, str] = {}

    def view(self, tensor: Tensor, strides: Sequence[int] | None = None, *, raw: bool = False) -> View:
        start, dtype = self.address(formula.Buffer(tensor.argument, "u8")) + tensor.byte_offset, tensor.desc.dtype
        base = start.to(f"i{dtype.bits}" if raw else STORED_AS[dtype])
        return View(base, tensor.strides if strides is None else tuple(strides), None if raw else dtype)

    def address(self, buffer: formula.Buffer) -> Pointer:
        return Pointer(self, self._entry(buffer, "ptr"), "i8")

    def number(self, size: formula.Size) -> Int:
        return Index.of(self, self._entry(size, "i64"))

    def _entry(self, key: formula.Buffer | formula.Size, type: str) -> str:
        """Read once, at the start: LLVM cannot know that no store changes the table."""
        if key not in self._entries:
            place = self.at_entry(
                f"getelementptr i64, ptr %arguments, i64 {self._slots.setdefault(key, len(self._slots))}"
            )
            self._entries[key] = self.at_entry(f"load {type}, ptr {place}")
        return self._entries[key]


class Program:
    def __init__(self, isa: Isa) -> None:
        self.isa = isa
        self.steps: list[Step] = []
        self.arguments: dict[formula.Buffer | formula.Size, int] = {}

    def step(self, jobs: formula.Int) -> Step:
        self.steps.append(Step(self, jobs))
        return self.steps[-1]
