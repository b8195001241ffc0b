"""Weights gradients: that of a convolution, with its bias, and the matmul that computes that of a dense layer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.borders import require_few_segments
from dnnl_cpu_numba.kernels.depthwise_weights_gradient import LEAST_OUTPUTS, DepthwiseWeightsGradient, channel_blocks
from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.kernels.multipliers import choose_multiplier
from dnnl_cpu_numba.kernels.output_parts import OutputParts, PartialSums
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.kernels.weights_gradient import MOST_TAPS, Blocking, WeightsGradientPass
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, is_plain, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.plugin import ConvolutionBackwardWeights, Feature, Matmul, Rank, Tag, WindowAxis, formula, require

_LEAST_MATMUL_EXTENT = 32  # For smaller matrices, the general GEMM is faster on the operands as they are.


class ConvolutionWeightsGradient(CpuImplementation[ConvolutionBackwardWeights]):
    name = "cpu_numba:conv_weights_gradient"
    family = ConvolutionBackwardWeights
    features = (Feature.RUNTIME_DIMS,)
    interface = 5

    def check(self, problem: ConvolutionBackwardWeights) -> None:
        super().check(problem)
        require(problem.algorithm != "winograd", "is a direct algorithm")
        require(problem.g == 1 or problem.ic == problem.oc == 1, "takes no groups of more than one channel")
        require(0 not in (*problem.src.dims, *problem.diff_dst.dims), "takes no empty tensors")
        require(math.prod(axis.kernel for axis in problem.axes) <= MOST_TAPS, f"takes up to {MOST_TAPS} taps")
        require_few_segments(problem.axes)

    def resolve(self, problem: ConvolutionBackwardWeights, isa: Isa) -> ConvolutionBackwardWeights:
        return problem.resolve(src="axb", diff_dst="axb", diff_weights=Tag(_outputs_last(problem)))

    def prepare(self, problem: ConvolutionBackwardWeights, recipe: Recipe) -> None:
        src, diff_dst = (_channels_last(recipe, TensorRef(name, problem.tensors[name])) for name in ("src", "diff_dst"))
        spatial = (TensorRef(name, problem.tensors[name]).sized_dims[2:] for name in problem.window_tensors)
        axes = (WindowAxis(TensorRef("src", problem.src).sized_dims[0]), *formula.sized_axes(problem, *spatial))
        channels = (problem.g,) if problem.g > 1 else (problem.ic, problem.oc)
        weights = _in_order(TensorRef("diff_weights", problem.diff_weights), _outputs_last(problem))
        bias = Epilogue(TensorRef("diff_bias", problem.diff_bias)) if problem.diff_bias else None
        with recipe.output(Epilogue(weights), runs_along(-1), "abx") as output:
            output = output.seen_as(lambda desc: desc.reshape((*(axis.kernel for axis in problem.axes), *channels)))
            (_depthwise if problem.g > 1 else _outer_products)(recipe, axes, src, diff_dst, output, bias)


class TransposedSrcMatmul(CpuImplementation[Matmul]):
    name = "cpu_numba:transposed_src_matmul"
    family = Matmul
    rank = Rank.TUNED + 1  # Ahead of the GEMM, which would copy both operands whole, and needs a known depth.
    features = (*CpuImplementation.features, Feature.RUNTIME_DIMS)

    def check(self, problem: Matmul) -> None:
        super().check(problem)
        for name, axis in (("src", -2), ("weights", -1)):
            desc = problem.tensors[name]
            is_ready = not desc.is_any and not desc.inner_blocks and desc.strides[axis] == 1
            require(is_ready, "is for a src that lies as [k, m], and weights that lie as [k, n]")
            require(set(desc.dims[:-2]) <= {1}, "takes one pair of matrices")
            require(desc.dims[axis] != RUNTIME_DIM, "needs known numbers of rows and columns")
        extents = (problem.src.dims[-2], *problem.weights.dims[-2:])
        is_large = all(extent == RUNTIME_DIM or extent >= _LEAST_MATMUL_EXTENT for extent in extents)
        require(is_large, f"takes at least {_LEAST_MATMUL_EXTENT} rows, columns and terms")

    def prepare(self, problem: Matmul, recipe: Recipe) -> None:
        bias = [Operation.binary("add", TensorRef("bias", problem.bias))] if problem.bias else []
        epilogue = Epilogue.of(problem, *bias)
        require(not any(each.desc.is_runtime for each in epilogue.tensors), "dst or an operand has runtime dims")
        src, weights = TensorRef("src", problem.src), TensorRef("weights", problem.weights)
        *batch, m, k = range(problem.src.ndims)
        depth = weights.sized_dims[-2] if problem.src.dims[-1] == RUNTIME_DIM else problem.src.dims[-1]
        src = src.permute_axes((*batch, k, m))
        if is_plain(epilogue.dst) and epilogue.dst.strides[-2] == 1:  # The transposed product is then row-major.
            src, weights, epilogue = weights, src, epilogue.map(lambda each: each.permute_axes((*batch, k, m)))
        axes = (*[WindowAxis(1)] * len(batch), WindowAxis(depth))
        with recipe.output(epilogue, runs_along(-1), "abx") as output:
            _outer_products(recipe, axes, src, weights, output, None)


def _outer_products(
    recipe: Recipe,
    axes: tuple[WindowAxis, ...],
    src: TensorRef,
    diff_dst: TensorRef,
    gradient: Epilogue,
    bias: Epilogue | None,
) -> None:
    isa, ic, oc = recipe.machine.isa, src.desc.dims[-1], diff_dst.desc.dims[-1]
    multiplier = choose_multiplier(isa, src.desc.dtype, diff_dst.desc.dtype, k=formula.estimate(_outputs(axes)), n=oc)
    taps = math.prod(axis.kernel for axis in axes)
    blocking = Blocking.of(taps, ic, oc, multiplier, isa)
    parts = OutputParts.of(axes, blocking.channels.boxes, blocking.least_outputs)
    if isinstance(parts.number, int):
        blocking = blocking.in_at_least(ceil_div(recipe.machine.threads, parts.number), taps)
    with in_parts(recipe, parts, gradient, bias) as (sums, bias_sums):
        assert sums
        recipe.passes.append(WeightsGradientPass(parts, blocking, src, diff_dst, sums, bias_sums))


def _depthwise(
    recipe: Recipe,
    axes: tuple[WindowAxis, ...],
    src: TensorRef,
    diff_dst: TensorRef,
    gradient: Epilogue,
    bias: Epilogue | None,
) -> None:
    channels = channel_blocks(src.desc.dims[-1], math.prod(axis.kernel for axis in axes), recipe.machine.isa)
    parts = OutputParts.of(axes, channels.boxes, LEAST_OUTPUTS)
    with in_parts(recipe, parts, gradient, bias) as (sums, bias_sums):
        assert sums
        recipe.passes.append(DepthwiseWeightsGradient(parts, channels, src, diff_dst, sums, bias_sums))


def _outputs(axes: Sequence[WindowAxis]) -> formula.Int:
    return formula.product([axis.output for axis in axes])


@contextmanager
def in_parts(recipe: Recipe, parts: OutputParts, *results: Epilogue | None) -> Iterator[list[PartialSums | None]]:
    """Yield a `PartialSums` for each result. On exit, append the passes that add up their parts."""

    def sums_of(epilogue: Epilogue) -> PartialSums:
        if parts.number == 1:
            return PartialSums(epilogue, 1, None)
        dims, count = epilogue.dst.desc.dims, parts.number
        desc = MemoryDesc((count if isinstance(count, int) else RUNTIME_DIM, *dims))
        return PartialSums(epilogue, count, recipe.temporary(desc, (count, *dims)))

    with ExitStack() as stack:
        outputs = [each and stack.enter_context(recipe.output(each, runs_along(-1), "abx")) for each in results]
        sums = [sums_of(each) if each else None for each in outputs]
        yield sums
        recipe.passes.extend(each for each in sums if each and each.room)


def _channels_last(recipe: Recipe, image: TensorRef) -> TensorRef:
    if not runs_along(1)(image):
        require(
            not (image.desc.is_runtime and image.desc.inner_blocks), f"{image.argument} has blocks and runtime dims"
        )
        image = recipe.copy(image, "axb", image.desc.dtype)
    return _in_order(image, (0, *range(2, image.desc.ndims), 1))


def _outputs_last(problem: ConvolutionBackwardWeights) -> tuple[int, ...]:
    """The axes of the weights, with the taps first, and the output channels or the groups last."""
    rank, oc = len(problem.weights_dims), int(problem.has_group_axis)
    taps, groups = range(oc + 2, rank), range(oc)
    return (*taps, oc + 1, oc, *groups) if problem.g > 1 else (*groups, *taps, oc + 1, oc)


def _in_order(tensor: TensorRef, order: tuple[int, ...]) -> TensorRef:
    return tensor.permute_axes([order.index(axis) for axis in range(tensor.desc.ndims)])
