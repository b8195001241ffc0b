"""Matmul of a few float rows with quantized weights, as in generating text."""

from __future__ import annotations

import math

from dnnl_cpu_numba.ir.conversions import STORED_AS
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.kernels.gemm_schedule import panel_width
from dnnl_cpu_numba.kernels.narrow_weights import NarrowProduct
from dnnl_cpu_numba.primitives.recipe import FLOATS, CpuImplementation, Recipe, is_plain, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Block, Feature, Matmul, Tag, require, scales_argument, zero_points_argument

_MOST_ROWS = 32  # More repay widening the weights once, in the scratchpad.
_MOST_TERMS = 256
_PARAMETERS = (scales_argument("weights"), zero_points_argument("weights"))


class NarrowWeightsMatmul(CpuImplementation[Matmul]):
    name = "cpu_numba:narrow_weights_matmul"
    family = Matmul
    features = (*CpuImplementation.features, Feature.SCALES, Feature.ZERO_POINTS)

    def check(self, problem: Matmul) -> None:
        dtype = problem.weights.dtype
        require(
            problem.src.dtype in FLOATS and dtype in ("s8", "u8", "s4", "u4"), "is for floats times narrow integers"
        )
        require(math.prod(problem.dst.dims[:-2]) == 1 and problem.m <= _MOST_ROWS, f"takes up to {_MOST_ROWS} rows")
        require(
            problem.attribute_values.keys() <= set(_PARAMETERS), "takes scales and zero points of the weights alone"
        )
        for name, desc in problem.arguments.items():
            require(name == "weights" or desc.dtype in STORED_AS, f"{name} is {desc.dtype}")
        require(problem.k and _group(problem), f"the terms that share a scale must fill words of {32 // dtype.bits}")

    def resolve(self, problem: Matmul, isa: Isa) -> Matmul:
        *batch, k, n = range(problem.dst.ndims)
        layout = Tag(
            (*batch, n, k), (Block(panel_width(isa, problem.n), n), Block(32 // problem.weights.dtype.bits, k))
        )
        problem = problem.resolve(weights=layout)
        packed = MemoryDesc(problem.weights.dims, problem.weights.dtype, layout)
        require(problem.weights.same_layout(packed), "needs the weights in a layout of its own; ask for 'any'")
        return problem

    def prepare(self, problem: Matmul, recipe: Recipe) -> None:
        src, weights = TensorRef("src", problem.src), TensorRef("weights", problem.weights)
        if not (is_plain(src) and src.desc.dtype == "f32"):
            src = recipe.copy(src, "abx")
        descs = problem.arguments
        scales, zero_points = (TensorRef(name, _matrix(descs[name])) if name in descs else None for name in _PARAMETERS)
        bias = [Operation.binary("add", TensorRef("bias", problem.bias))] if problem.bias else []
        with recipe.output(Epilogue.of(problem, *bias), runs_along(-1), "abx") as output:
            operands = src.seen_as(_matrix), weights.seen_as(_matrix)
            width = panel_width(recipe.machine.isa, problem.n)
            recipe.passes.append(
                NarrowProduct(*operands, width, _group(problem), scales, zero_points, output.seen_as(_matrix))
            )


def _matrix(desc: MemoryDesc) -> MemoryDesc:
    return desc.reshape(desc.dims[-2:])


def _group(problem: Matmul) -> int:
    """The terms of a partial sum; 0 if none fills whole words, or if a parameter is shared by a part of the columns."""
    counts = [problem.arguments[name].dims[-2:] for name in _PARAMETERS if name in problem.arguments]
    if any(columns not in (1, problem.n) for _, columns in counts):
        return 0
    shared, terms = (
        math.gcd(problem.k, *(problem.k // groups for groups, _ in counts)),
        32 // problem.weights.dtype.bits,
    )
    return max((n for n in range(terms, _MOST_TERMS + 1, terms) if not shared % n), default=0)
