"""Matmul with weights that the caller keeps as [n, k]."""

from __future__ import annotations

import math

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.alternatives import Alternatives
from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.kernels.row_dots import RowDots
from dnnl_cpu_numba.kernels.tiling import is_less
from dnnl_cpu_numba.primitives.products import BrgemmMatmul
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, is_plain, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime.plugin import Feature, Matmul, Rank, formula, require

_LEAST_DEPTH, _MOST_DEPTH = 128, 1 << 14
"""With fewer terms, adding up the lanes costs too much. With more, the sums would lose digits."""
_MOST_ROWS = 64
_MOST_ROWS_BESIDE_BF16_DOTS = 12


class RowDotsMatmul(CpuImplementation[Matmul]):
    name = "cpu_numba:row_dots_matmul"
    family = Matmul
    rank = Rank.TUNED + 1  # Ahead of the GEMM, which would transpose the weights in every execution.
    features = (*CpuImplementation.features, Feature.RUNTIME_DIMS)

    def check(self, problem: Matmul) -> None:
        super().check(problem)
        weights = problem.weights
        require(not weights.is_any and not weights.is_runtime, "is for weights in a layout that the caller has fixed")
        require(not weights.inner_blocks and weights.strides[-2] == 1, "needs the terms of a column side by side")
        require(math.prod(weights.dims[:-2]) == 1, "takes one matrix of weights")
        require(_LEAST_DEPTH <= problem.k <= _MOST_DEPTH, f"takes {_LEAST_DEPTH} to {_MOST_DEPTH} terms")
        require(not (problem.bias and problem.bias.is_runtime), "the bias has runtime dims")

    def prepare(self, problem: Matmul, recipe: Recipe) -> None:
        src, most = TensorRef("src", problem.src), _most_rows(problem, recipe.machine.isa)
        bias = [Operation.binary("add", TensorRef("bias", problem.bias))] if problem.bias else []
        epilogue = Epilogue.of(problem, *bias)
        require(is_plain(src) and src.strides[-1] == 1, "the rows of src are strided")
        require(all(map(runs_along(-1), epilogue.tensors)), "the rows of dst or of an operand are strided")
        rows = formula.product(epilogue.dst.sized_dims[:-1])
        require(not isinstance(rows, int) or rows <= most, f"takes up to {most} rows")
        weights = TensorRef("weights", problem.weights.reshape(problem.weights.dims[-2:]))
        dots = RowDots(src, weights, epilogue, rows if isinstance(rows, int) else most, recipe.machine.threads)
        if isinstance(rows, int):
            recipe.passes.append(dots)
            return
        with recipe.aside() as for_many_rows:
            BrgemmMatmul().prepare(problem, recipe)
        is_many = is_less(most, rows)
        recipe.passes.append(Alternatives(((1 - is_many, (dots,)), (is_many, tuple(for_many_rows)))))


def _most_rows(problem: Matmul, isa: Isa) -> int:
    """Return the most rows for this kernel. More rows repay transposing the weights for a GEMM."""
    has_dots = isa.has_bf16_dots and problem.src.dtype == problem.weights.dtype == "bf16"
    return _MOST_ROWS_BESIDE_BF16_DOTS if has_dots else _MOST_ROWS
