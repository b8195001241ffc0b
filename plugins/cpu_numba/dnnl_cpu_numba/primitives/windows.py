"""Pooling and depthwise convolution."""

from __future__ import annotations

import math

import ml_dtypes

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.window import Average, Maximum, Reducer, WeightedSum, Window
from dnnl_cpu_numba.primitives.products import convolution_epilogue
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, runs_along
from dnnl_cpu_numba.runtime.program import Tensor
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Convolution, Pooling, Rank, Tag, WindowAxis, require

_MOST_TAPS = 4096  # They are summed in f32, one after another.


class VectorPooling(CpuImplementation[Pooling]):
    name = "cpu_numba:pooling"
    family = Pooling

    def prepare(self, problem: Pooling, recipe: Recipe) -> None:
        problem = problem.normalized()
        reducer: Reducer
        if problem.algorithm == "max":
            reducer = Maximum(float(ml_dtypes.finfo(problem.dst.dtype.numpy).min))  # type: ignore[no-untyped-call]
        else:
            taps = math.prod(axis.kernel for axis in problem.axes)
            reducer = Average(taps, counts_padding=problem.algorithm == "avg_include_padding")
        _slide(problem, recipe, reducer, Epilogue.of(problem))


class DepthwiseConvolution(CpuImplementation[Convolution]):
    name = "cpu_numba:depthwise_conv"
    family = Convolution
    rank = Rank.SPECIALIZED

    def check(self, problem: Convolution) -> None:
        require(problem.g > 1 and problem.ic == problem.oc == 1, "needs groups of one channel each")
        require(problem.algorithm != "winograd", "is a direct algorithm")
        require(problem.weights.size <= problem.g * _MOST_TAPS, f"the kernel has over {_MOST_TAPS} taps")
        super().check(problem)

    def resolve(self, problem: Convolution, isa: Isa) -> Convolution:
        return problem.resolve(src="axb", dst="axb", weights=_groups_last(problem.weights))

    def prepare(self, problem: Convolution, recipe: Recipe) -> None:
        problem = problem.normalized()
        weights = Tensor("weights", problem.weights)
        if not runs_along(0)(weights):
            weights = recipe.copy(weights, _groups_last(weights.desc))
        groups, _, _, *kernel = weights.desc.dims
        weights = weights.seen_as(lambda desc: _channels_last(desc.reshape((1, groups, *kernel))))
        _slide(problem, recipe, WeightedSum(), convolution_epilogue(problem), weights)


def _slide(
    problem: Pooling | Convolution, recipe: Recipe, reducer: Reducer, epilogue: Epilogue, weights: Tensor | None = None
) -> None:
    src = Tensor("src", problem.src)
    if src.desc.size and not runs_along(1)(src):
        src = recipe.copy(src, "axb")
    with recipe.output(epilogue, runs_along(1), "axb") as output:
        axes = (WindowAxis(src.desc.dims[0]), *problem.axes)
        recipe.passes.append(
            Window(axes, reducer, src.seen_as(_channels_last), output.seen_as(_channels_last), weights)
        )


def _channels_last(desc: MemoryDesc) -> MemoryDesc:
    return desc.permute_axes((0, 4, 1, 2, 3))


def _groups_last(weights: MemoryDesc) -> Tag:
    return Tag((*range(1, weights.ndims), 0))
