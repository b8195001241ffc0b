"""Convolution backward by data, as one forward convolution for each phase of the strides.

With a stride of 2, the even inputs receive only every other tap, and the odd inputs receive the rest. So each such
phase is a stride-1 convolution of diff_dst with some of the taps, reversed, and no product is wasted. A depthwise
convolution is bound by memory, so it has a kernel that writes all phases in one pass.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.borders import require_few_segments
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.gemm_product import Product
from dnnl_cpu_numba.kernels.multipliers import choose_multiplier
from dnnl_cpu_numba.kernels.open_copy import OpenZeros
from dnnl_cpu_numba.kernels.window_gradient import MOST_TAPS, DepthwiseDataGradient
from dnnl_cpu_numba.primitives.images import axes_in_3d, channels_last, in_3d
from dnnl_cpu_numba.primitives.operands import LEAST_USES_OF_A_COPY, readable_src, readable_weights
from dnnl_cpu_numba.primitives.products import multiply
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import RUNTIME_DIM
from dnnl_runtime.plugin import ConvolutionBackwardData, Feature, WindowAxis, require

_MOST_PHASES = 8  # Each phase is compiled to code of its own.
_LEAST_CHANNELS = 8  # Fewer would leave most lanes idle.


class _Phase(NamedTuple):
    """One phase along one axis: its inputs, and the taps that contribute to them."""

    inputs: range
    taps: range
    window: WindowAxis
    """The window of the forward convolution over diff_dst."""


class ConvolutionDataGradient(CpuImplementation[ConvolutionBackwardData]):
    name = "cpu_numba:conv_data_gradient"
    family = ConvolutionBackwardData
    features = (Feature.RUNTIME_DIMS,)
    interface = 5

    def check(self, problem: ConvolutionBackwardData) -> None:
        super().check(problem)
        axes, is_depthwise = problem.axes, problem.g > 1 and problem.ic == problem.oc == 1
        require(problem.algorithm != "winograd", "is a direct algorithm")
        require(problem.g == 1 or is_depthwise, "takes no groups of more than one channel")
        require(is_depthwise or problem.ic >= _LEAST_CHANNELS, f"needs {_LEAST_CHANNELS} input channels or more")
        require(0 not in (*problem.diff_src.dims, *problem.diff_dst.dims), "takes no empty tensors")
        require(not any(axis.is_open for axis in axes), "needs known spatial extents")
        require(math.prod(axis.kernel for axis in axes) <= MOST_TAPS, f"takes up to {MOST_TAPS} taps")
        require(
            math.prod(axis.stride for axis in axes) <= _MOST_PHASES, f"takes strides of up to {_MOST_PHASES} phases"
        )
        is_special = is_depthwise or any(axis.stride > 1 for axis in axes) or all(axis.kernel == 1 for axis in axes)
        require(is_special, "leaves a dense window of stride 1 to the forward kernels, Winograd's among them")
        for name in ("diff_src", "diff_dst"):
            desc = problem.tensors[name]
            require(not (desc.is_runtime and desc.inner_blocks), f"{name} has both blocks and runtime dims")

    def resolve(self, problem: ConvolutionBackwardData, isa: Isa) -> ConvolutionBackwardData:
        return problem.resolve(diff_src="axb", diff_dst="axb")

    def prepare(self, problem: ConvolutionBackwardData, recipe: Recipe) -> None:
        weights = TensorRef("weights", problem.weights).insert_axes(0, int(not problem.has_group_axis))
        weights = weights.insert_axes(3, 3 - len(problem.axes)).permute_axes((0, 4, 5, 1, 2, 3))
        diff_dst, axes = TensorRef("diff_dst", problem.diff_dst), axes_in_3d(problem)
        with recipe.output(Epilogue(TensorRef("diff_src", problem.diff_src)), runs_along(1), "axb") as output:
            diff_src = channels_last(in_3d(output.dst))
            if problem.g > 1:
                _depthwise(recipe, axes, diff_dst, weights, diff_src)
                return
            require(RUNTIME_DIM not in diff_src.strides[1:], "the strides within an image of diff_src are not known")
            phases = list(itertools.product(*map(_phases, axes)))
            if len(phases) < math.prod(min(axis.stride, axis.input) for axis in axes):
                recipe.passes.append(OpenZeros(output.dst))
            _dense(recipe, phases, diff_dst, weights, diff_src)


def _dense(
    recipe: Recipe, phases: Sequence[Sequence[_Phase]], diff_dst: TensorRef, weights: TensorRef, diff_src: TensorRef
) -> None:
    """Add a GEMM for each phase. The weights are [1, tap..., oc, ic]."""
    _, *taps, oc, ic = weights.desc.dims
    multiplier = choose_multiplier(recipe.machine.isa, diff_dst.desc.dtype, weights.desc.dtype, k=oc, n=ic)
    src = channels_last(in_3d(readable_src(recipe, diff_dst, multiplier, k=1, uses=ic * math.prod(taps), layout="axb")))
    if has_taps := math.prod(taps) > 1:  # All phases then share one copy, and no later pass makes another.
        weights = readable_weights(recipe, weights, multiplier, LEAST_USES_OF_A_COPY)
    for phase in phases:
        inputs, own_taps, windows = zip(*phase, strict=True)
        axes, epilogue = (WindowAxis(src.sized_dims[0]), *windows), Epilogue(diff_src.sliced(1, inputs))
        multiply(recipe, Product(axes, src, weights.sliced(1, own_taps) if has_taps else weights, epilogue, multiplier))


def _depthwise(
    recipe: Recipe, axes: Sequence[WindowAxis], diff_dst: TensorRef, weights: TensorRef, diff_src: TensorRef
) -> None:
    """Add the depthwise kernel. The weights are [channel, tap..., 1, 1]."""
    diff_dst = channels_last(in_3d(diff_dst if runs_along(1)(diff_dst) else recipe.copy(diff_dst, "axb")))
    weights = recipe.copy(weights.permute_axes((5, 1, 2, 3, 0, 4)), "abx")
    weights = weights.seen_as(lambda desc: desc.reshape((*desc.dims[:4], desc.dims[-1])))
    recipe.passes.append(
        DepthwiseDataGradient((WindowAxis(diff_dst.sized_dims[0]), *axes), diff_dst, diff_src, weights)
    )


def _phases(axis: WindowAxis) -> Iterator[_Phase]:
    """Yield the phases to which at least one tap contributes."""
    stride, shared = axis.stride, math.gcd(axis.stride, axis.dilation)
    for first in range(min(stride, axis.input)):
        if met := [tap for tap in range(axis.kernel) if (first + axis.before - tap * axis.dilation) % stride == 0]:
            inputs, before = range(first, axis.input, stride), (met[-1] * axis.dilation - first - axis.before) // stride
            window = WindowAxis(axis.output, len(met), 1, axis.dilation // shared, before)
            window = window._replace(after=len(inputs) - window.output)
            require_few_segments([window])
            yield _Phase(inputs, range(met[-1], -1, -stride // shared), window)
