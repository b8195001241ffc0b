"""Passes that copy between layouts and types, or fill with zeros, for dims that may be known only at run time."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.kernels.formula import Formula
from dnnl_cpu_numba.runtime.program import KernelDraft, TensorRef
from dnnl_runtime.plugin import formula


@dataclass(frozen=True)
class OpenCopy:
    """A copy as plain data, which unlike its formula can be a disk cache key. dst must have no padding."""

    src: TensorRef
    dst: TensorRef

    def __str__(self) -> str:
        return f"copy {self.src.argument} to scratchpad"

    def emit(self, program: KernelDraft) -> None:
        src, dst = (formula.Tensor(each.argument, each.desc) for each in (self.src, self.dst))
        at = formula.variables("i", dst.dims)
        stage = formula.Stage.of(at, [dst.store(at, src[at])])
        if not stage.is_empty:
            Formula(formula.tidy(stage), program.isa).emit(program)


@dataclass(frozen=True)
class OpenZeros:
    dst: TensorRef

    def __str__(self) -> str:
        return f"zero {'the scratchpad' if self.dst.is_temporary else self.dst.argument}"

    def emit(self, program: KernelDraft) -> None:
        dst = formula.Tensor(self.dst.argument, self.dst.desc)
        at = formula.variables("i", dst.dims)
        Formula(formula.tidy(formula.Stage.of(at, [dst.store(at, formula.constant(0))])), program.isa).emit(program)
