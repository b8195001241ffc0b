"""Pooling and depthwise convolution."""

from __future__ import annotations

import math

import ml_dtypes

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.borders import require_few_segments
from dnnl_cpu_numba.kernels.depthwise import Depthwise, choose_patch
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.first_maximum import FirstMaximum
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.kernels.window import Average, Maximum, Reducer, WindowOperands
from dnnl_cpu_numba.kernels.window_gradient import MOST_TAPS, MaximumGradient
from dnnl_cpu_numba.primitives.images import axes_in_3d, channels_last, convolution_epilogue, in_3d, weights_in_3d
from dnnl_cpu_numba.primitives.quantization import QUANTIZATION_FEATURES, Quantization, check_product
from dnnl_cpu_numba.primitives.recipe import FLOATS, CpuImplementation, Recipe, is_plain, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Block, Convolution, Feature, Pooling, PoolingBackward, Rank, Tag, WindowAxis, require

_OVERLAPPING = {(2, 1), (3, 1), (4, 1), (5, 1)}
"""The (kernel, stride) pairs at which groups of 16 run faster here than as a GEMM."""
_OVERLAPPING_IN_F32 = {*_OVERLAPPING, (3, 2)}


class VectorPooling(CpuImplementation[Pooling]):
    name = "cpu_numba:pooling"
    family = Pooling

    def prepare(self, problem: Pooling, recipe: Recipe) -> None:
        require_few_segments(problem.axes)
        problem = problem.normalized()
        reducer: Reducer
        if problem.algorithm == "max":
            reducer = Maximum(_lowest(problem.dst))
        else:
            taps = math.prod(axis.kernel for axis in problem.axes)
            reducer = Average(taps, counts_padding=problem.algorithm == "avg_include_padding")
        src = _along_channels(recipe, TensorRef("src", problem.src))
        with recipe.output(Epilogue.of(problem), runs_along(1), "axb") as output:
            axes = (WindowAxis(problem.src.dims[0]), *problem.axes)
            recipe.passes.append(WindowOperands(axes, reducer, src, output.map(channels_last)))


class TrainingMaxPooling(CpuImplementation[Pooling]):
    name = "cpu_numba:max_pooling_training"
    family = Pooling
    features = (Feature.WORKSPACE, Feature.RUNTIME_DIMS)

    def check(self, problem: Pooling) -> None:
        _check_maxima(problem)

    def prepare(self, problem: Pooling, recipe: Recipe) -> None:
        src, dst, workspace = _as_they_lie(problem, "src", "dst", "workspace")
        axes = (WindowAxis(src.sized_dims[0]), *axes_in_3d(problem))
        recipe.passes.append(FirstMaximum(axes, src, dst, workspace, _lowest(problem.dst)))


class MaxPoolingGradient(CpuImplementation[PoolingBackward]):
    name = "cpu_numba:max_pooling_gradient"
    family = PoolingBackward
    features = (Feature.WORKSPACE, Feature.RUNTIME_DIMS)
    interface = 5

    def check(self, problem: PoolingBackward) -> None:
        _check_maxima(problem)
        require(not any(axis.is_open for axis in problem.axes), "needs known spatial extents")
        require(problem.axes[-1].stride <= MOST_TAPS, f"takes strides of up to {MOST_TAPS}")

    def prepare(self, problem: PoolingBackward, recipe: Recipe) -> None:
        diff_dst, diff_src, workspace = _as_they_lie(problem, "diff_dst", "diff_src", "workspace")
        axes = (WindowAxis(diff_dst.sized_dims[0]), *axes_in_3d(problem))
        recipe.passes.append(MaximumGradient(axes, diff_dst, diff_src, workspace))


class CpuDepthwise(CpuImplementation[Convolution]):
    name = "cpu_numba:depthwise_conv"
    family = Convolution
    rank = Rank.SPECIALIZED
    features = (*CpuImplementation.features, *QUANTIZATION_FEATURES, Feature.RUNTIME_DIMS)

    def check(self, problem: Convolution) -> None:
        require(problem.algorithm != "winograd", "is a direct algorithm")
        check_product(problem, exact_below=2**24)

    def check_groups(self, problem: Convolution, isa: Isa) -> None:
        require(problem.g > 1 and problem.ic == problem.oc == 1, "needs groups of one channel each")

    def resolve(self, problem: Convolution, isa: Isa) -> Convolution:
        self.check_groups(problem, isa)
        weights, terms = problem.weights, _terms(problem, isa)
        layout = _vectors_first(weights, terms, isa.lanes) if problem.ic > 1 else _groups_last(weights)
        return problem.resolve(src="axb", dst="axb", weights=layout)

    def prepare(self, problem: Convolution, recipe: Recipe) -> None:
        quantization, isa = Quantization.of(problem), recipe.machine.isa
        terms, given = _terms(problem, isa), weights_in_3d(problem)
        weights = _by_vector(recipe, given, terms, isa.lanes) if problem.ic > 1 else _side_by_side(recipe, given)
        src = _along_channels(recipe, TensorRef("src", problem.src), problem.src.dtype if terms > 1 else "f32")
        with recipe.output(quantization.around(convolution_epilogue(problem)), runs_along(1), "axb") as output:
            axes = (WindowAxis(src.sized_dims[0]), *axes_in_3d(problem))
            patch, seen = choose_patch(axes, src, problem.ic // terms, isa), output.map(channels_last)
            recipe.passes.append(Depthwise(axes, patch, src, weights, seen, quantization.zero_point, terms))


class CpuSmallGroups(CpuDepthwise):
    name = "cpu_numba:small_groups_conv"

    def check_groups(self, problem: Convolution, isa: Isa) -> None:
        """Accept groups so small that a GEMM would leave most lanes of a vector idle."""
        require(problem.g > 1 and problem.ic == problem.oc > 1, "needs groups with equally many inputs and outputs")
        require({8: "avx2", 16: "avx512f"}.get(isa.lanes) in isa.features, "needs AVX2 or AVX-512")
        # A group of 16 fills a GEMM's vector, but needs a load for each product. Overlapping windows share theirs here.
        windows = _OVERLAPPING_IN_F32 if problem.src.dtype == "f32" else _OVERLAPPING
        overlapping = sum(axis.dilation == 1 and (axis.kernel, axis.stride) in windows for axis in problem.axes[-2:])
        is_direct = problem.src.dtype == "f32" or _terms(problem, isa) > 1
        widest = 16 if isa.lanes == 16 and is_direct and overlapping == 2 else isa.lanes // 2
        require(not widest % problem.ic, f"needs groups whose channels divide {widest}")


def _check_maxima(problem: Pooling | PoolingBackward) -> None:
    require(problem.workspace and problem.workspace.dtype == "u8", "is for max pooling with a workspace of u8")
    require(problem.taps <= MOST_TAPS, f"takes up to {MOST_TAPS} taps")
    for name in problem.roles:
        desc = problem.tensors[name]
        require(desc.dtype in FLOATS, f"{name} is {desc.dtype}, not one of {', '.join(FLOATS)}")
        require(0 not in desc.dims, "takes no empty tensors")


def _as_they_lie(problem: Pooling | PoolingBackward, *names: str) -> list[TensorRef]:
    tensors = [TensorRef(name, problem.tensors[name]) for name in names]
    require(all(is_plain(each) and each.strides[1] == 1 for each in tensors), "needs channels that lie side by side")
    return [channels_last(in_3d(each)) for each in tensors]


def _lowest(dst: MemoryDesc) -> float:
    return float(ml_dtypes.finfo(dst.dtype.numpy).min)  # type: ignore[no-untyped-call]


def _along_channels(recipe: Recipe, src: TensorRef, copy_type: str = "f32") -> TensorRef:
    is_ready = not src.desc.size or runs_along(1)(src)
    return channels_last(in_3d(src if is_ready else recipe.copy(src, "axb", copy_type)))


def _terms(problem: Convolution, isa: Isa) -> int:
    """Count the input channels in one product. VNNI takes four, if they need no offset."""
    is_plain_u8 = problem.src.dtype == "u8" and not problem.attrs.zero_point("src")
    return 4 if isa.has_vnni and is_plain_u8 and not problem.ic % 4 else 1


def _groups_last(weights: MemoryDesc) -> Tag:
    return Tag((*range(1, weights.ndims), 0))


def _vectors_first(weights: MemoryDesc, terms: int, lanes: int) -> Tag:
    """Return a layout for small groups in which the weights of each vector of dst's channels lie together.

    A vector reads many rows of them, which would share a few cache sets if they lay a power of two apart.
    """
    group = weights.dims[1]
    blocks = Block(lanes // group, 0), Block(group, 1), Block(terms, 2)
    return Tag(tuple(range(weights.ndims)), tuple(block for block in blocks if block.size > 1))


def _side_by_side(recipe: Recipe, weights: TensorRef) -> TensorRef:
    """[g, 1, 1, tap...] as [1, tap..., 1, g]."""
    if not (is_plain(weights) and weights.strides[0] == 1):
        weights = recipe.copy(weights, _groups_last(weights.desc))
    return weights.permute_axes((5, 4, 0, 1, 2, 3))


def _by_vector(recipe: Recipe, weights: TensorRef, terms: int, lanes: int) -> TensorRef:
    """[g, oc, ic, tap...] as [ic or a word of them, tap..., vector, lane]."""
    (groups, group, _, *kernel), tag = weights.desc.dims, _vectors_first(weights.desc, terms, lanes)
    if weights.desc != MemoryDesc(weights.desc.dims, "s8" if terms > 1 else weights.desc.dtype, tag):
        weights = recipe.copy(weights, tag, "s8" if terms > 1 else "f32")
    dims = (group // terms, *kernel, ceil_div(groups * group, lanes), lanes)
    return weights._replace(desc=MemoryDesc(dims, "s32" if terms > 1 else weights.desc.dtype, "eabcdf"))
