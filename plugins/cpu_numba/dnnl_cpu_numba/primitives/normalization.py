"""Softmax and batch normalization."""

from __future__ import annotations

from dnnl_cpu_numba.kernels.epilogue import Combine, Epilogue, Operation
from dnnl_cpu_numba.kernels.normalization import ChannelStatistics, SoftmaxLines
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, is_plain
from dnnl_cpu_numba.runtime.program import Tensor
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import BatchNormalization, EltwiseOp, Softmax, Tag


class VectorSoftmax(CpuImplementation[Softmax]):
    name = "cpu_numba:softmax"
    family = Softmax

    def prepare(self, problem: Softmax, recipe: Recipe) -> None:
        src = _without_blocks(recipe, Tensor("src", problem.src), problem.axis)
        with recipe.output(Epilogue.of(problem), is_plain, Tag(src.desc.order)) as output:
            takes_log = problem.algorithm == "log"
            recipe.passes.append(SoftmaxLines(src, output, problem.axis, takes_log, problem.inf_as_zero))


class VectorBatchNormalization(CpuImplementation[BatchNormalization]):
    name = "cpu_numba:batch_normalization"
    family = BatchNormalization

    def prepare(self, problem: BatchNormalization, recipe: Recipe) -> None:
        per_channel = MemoryDesc((1, problem.channels, *[1] * (problem.src.ndims - 2)))

        def vector(name: str) -> Tensor:
            return Tensor(name, per_channel) if name in problem.arguments else recipe.temporary(per_channel)

        def if_given(algorithm: str, name: str) -> list[Operation]:
            return [Combine(algorithm, vector(name))] if name in problem.arguments else []

        src, mean, variance = Tensor("src", problem.src), vector("mean"), vector("variance")
        if not src.desc.size:  # The statistics of nothing are zeros.
            recipe.map(None, Epilogue(mean))
            recipe.map(None, Epilogue(variance))
            return
        operations: list[Operation] = [Combine("sub", mean)]
        if not problem.use_global_stats:
            mean_error = vector("mean error")
            recipe.passes.append(ChannelStatistics(_without_blocks(recipe, src, 1), mean, mean_error, variance))
            operations.append(Combine("sub", mean_error))

        gain, inverse_deviation = vector("gain"), (EltwiseOp("linear", 1, problem.epsilon), EltwiseOp("pow", 1, -0.5))
        recipe.map(variance, Epilogue(gain, (*inverse_deviation, *if_given("mul", "scale"))))
        operations += [Combine("mul", gain), *if_given("add", "shift")]
        if problem.addend is not None:
            operations.append(Combine("add", Tensor("addend", problem.addend)))
        if problem.fuse_relu:
            operations.append(EltwiseOp("relu", 0, 0))
        recipe.map(src, Epilogue.of(problem, *operations))


def _without_blocks(recipe: Recipe, src: Tensor, innermost: int) -> Tensor:
    if is_plain(src):
        return src
    return recipe.copy(src, Tag((*(axis for axis in src.desc.order if axis != innermost), innermost)))
