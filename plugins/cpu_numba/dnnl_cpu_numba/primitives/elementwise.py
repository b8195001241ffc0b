"""Eltwise, binary and reorder."""

from __future__ import annotations

from dnnl_cpu_numba.ir.conversions import STORED_AS
from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime.plugin import Binary, Eltwise, Reorder, require


class VectorEltwise(CpuImplementation[Eltwise]):
    name = "cpu_numba:eltwise"
    family = Eltwise

    def prepare(self, problem: Eltwise, recipe: Recipe) -> None:
        recipe.map(TensorRef("src", problem.src), Epilogue.of(problem, Operation(problem.function)))


class VectorBinary(CpuImplementation[Binary]):
    name = "cpu_numba:binary"
    family = Binary

    def prepare(self, problem: Binary, recipe: Recipe) -> None:
        operation = Operation.binary(problem.algorithm, TensorRef("src1", problem.src1))
        recipe.map(TensorRef("src0", problem.src0), Epilogue.of(problem, operation))


class VectorReorder(CpuImplementation[Reorder]):
    name = "cpu_numba:reorder"
    family = Reorder

    def check(self, problem: Reorder) -> None:
        src, dst = problem.src.dtype, problem.dst.dtype
        if problem.attrs.post_ops:
            super().check(problem)
        elif src == dst:
            require(src.bits >= 8, f"elements of {src} share bytes")
        else:  # Conversions pass through f32, which must not round on the way.
            require(src in STORED_AS and dst in STORED_AS and (src, dst) != ("s32", "bf16"), f"has no {src} to {dst}")

    def prepare(self, problem: Reorder, recipe: Recipe) -> None:
        recipe.map(TensorRef("src", problem.src), Epilogue.of(problem))
