"""The gradient of a convolution's weights and bias."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.kernels.weights_gradient import MOST_TAPS, Blocking, WeightsGradientPass
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, is_plain, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import ConvolutionBackwardWeights, Tag, WindowAxis, require

_LEAST_CHANNELS = 8  # Fewer leave a tile too low to repay its tables.


class ConvolutionWeightsGradient(CpuImplementation[ConvolutionBackwardWeights]):
    name = "cpu_numba:conv_weights_gradient"
    family = ConvolutionBackwardWeights

    def check(self, problem: ConvolutionBackwardWeights) -> None:
        super().check(problem)
        require(problem.algorithm != "winograd", "is a direct algorithm")
        require(not problem.has_group_axis, "takes no groups")
        require(problem.ic >= _LEAST_CHANNELS, f"needs {_LEAST_CHANNELS} input channels or more")
        require(problem.src.size and problem.diff_dst.size, "takes no empty tensors")
        require(math.prod(axis.kernel for axis in problem.axes) <= MOST_TAPS, f"takes up to {MOST_TAPS} taps")

    def resolve(self, problem: ConvolutionBackwardWeights, isa: Isa) -> ConvolutionBackwardWeights:
        return problem.resolve(src="axb", diff_dst="axb", diff_weights=Tag(_outputs_last(problem.src.ndims)))

    def prepare(self, problem: ConvolutionBackwardWeights, recipe: Recipe) -> None:
        src, diff_dst, rank = TensorRef("src", problem.src), TensorRef("diff_dst", problem.diff_dst), problem.src.ndims
        if not (is_plain(src) and src.strides[1] == 1 and src.desc.dtype == "f32"):
            src = recipe.copy(src, "axb")
        if not runs_along(1)(diff_dst):
            diff_dst = recipe.copy(diff_dst, "axb")
        src, diff_dst = (_in_order(each, (0, *range(2, rank), 1)) for each in (src, diff_dst))
        axes = (WindowAxis(problem.mb), *problem.axes)
        blocking = Blocking.of(axes, problem.ic, problem.oc, recipe.machine.isa)
        with ExitStack() as stack:
            weights = _in_order(TensorRef("diff_weights", problem.diff_weights), _outputs_last(rank))
            gradients = stack.enter_context(_in_parts(recipe, weights, blocking.parts))
            bias = TensorRef("diff_bias", problem.diff_bias) if problem.diff_bias else None
            bias_gradients = bias and stack.enter_context(_in_parts(recipe, bias, blocking.parts))
            recipe.passes.append(WeightsGradientPass(axes, blocking, src, diff_dst, gradients, bias_gradients))


@contextmanager
def _in_parts(recipe: Recipe, result: TensorRef, count: int) -> Iterator[TensorRef]:
    """A tensor with a further axis first, which a later pass sums into the result, unless it is the result itself."""
    if count == 1 and runs_along(-1)(result):
        yield result.seen_as(lambda desc: desc.insert_axes(0))
        return
    one = MemoryDesc(result.desc.dims)
    parts = recipe.temporary(MemoryDesc((count, *one.dims)))
    yield parts
    first, *rest = (TensorRef(parts.argument, one, parts.byte_offset + n * one.nbytes) for n in range(count))
    recipe.map(first, Epilogue(result, tuple(Operation.binary("add", each) for each in rest)))


def _outputs_last(rank: int) -> tuple[int, ...]:
    return (*range(2, rank), 1, 0)


def _in_order(tensor: TensorRef, order: tuple[int, ...]) -> TensorRef:
    return tensor.seen_as(lambda desc: desc.permute_axes([order.index(axis) for axis in range(desc.ndims)]))
